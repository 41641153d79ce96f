"""The leaf that each row falls in."""

from __future__ import annotations

import numpy as np

from zarrboost.apply.results import RowFunction
from zarrboost.kernels.cpu.jit import Array
from zarrboost.model.forest import Forest
from zarrboost.sources.batches import Batch


class LeafIndexes(RowFunction):
    name = "leaf-indexes"
    title = "leaf_index"
    dtype = np.dtype(np.uint32)

    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        self.columns = [f"tree_{tree}" for tree in forest.trees]
        self.axes = {"tree": list(forest.trees)}

    def __call__(self, batch: Batch) -> Array:
        return self._forest.leaf_indexes(self._forest.binarizer.bins(batch)).T.astype(self.dtype)
