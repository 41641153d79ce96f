"""The leaf that each row falls in."""

from __future__ import annotations

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.apply.forest import Forest
from zarrboost.apply.results import results
from zarrboost.apply.row_function import RowFunction
from zarrboost.arrays import Array
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.batches import PoolBatch


class LeafIndexes(RowFunction):
    name = "leaf-indexes"
    title = "leaf_index"
    dtype = np.dtype(np.uint32)

    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        self.columns = [f"tree_{tree}" for tree in forest.trees]
        self.axes = {"tree": list(forest.trees)}

    def __call__(self, batch: PoolBatch) -> Array:
        return self._forest.leaf_indexes(self._forest.binarizer.bins(batch)).T.astype(self.dtype)


def leaf_indexes(applier: Applier, pool: Pool) -> object:
    dataset = applier.open(pool, [], row_bytes=8 * len(applier.forest.trees))
    return results(LeafIndexes(applier.forest), dataset, pool.data)
