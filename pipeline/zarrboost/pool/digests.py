"""A digest of a table's rows as they are read, which no border, format or division of the work changes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.reduction import Sum
from zarrboost.kernels.cpu.digests import digest
from zarrboost.kernels.streams import stream
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.folds import FOLD
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.spans import Span

_COLUMNS_AT_ONCE = 64


def batch_digest(batch: PoolBatch) -> Array:
    """Give one uint64, to be added to other batches' with wraparound."""
    return digest(stream("source"), batch.first_row, batch.n_rows, _contents(batch))


def dataset_digest(dataset: Dataset) -> int:
    """Take the digest of all rows, in a pass of its own."""
    return int(dataset.executor.reduce(_Digesting(), Span.batches, dataset.spans())[0])


class _Digesting(Sum[PoolBatch, Array]):
    name = "digest"

    def start(self) -> Array:
        return np.zeros(1, np.uint64)

    def add(self, total: Array, batch: PoolBatch) -> Array:
        return total + batch_digest(batch)


def _contents(batch: PoolBatch) -> Iterator[Array]:
    floats, positions = batch.data.floats(batch.reading.numbers)
    for first in range(0, len(positions), _COLUMNS_AT_ONCE):
        yield floats.T[positions[first : first + _COLUMNS_AT_ONCE]].astype(np.float64, copy=False)
    for name in batch.reading.categories:
        yield batch.data.hashes(name).astype(np.uint32)
    for role in sorted(batch.reading.roles.keys() - {FOLD}):
        as_text = role == "group_id" or (role == "label" and batch.label_type == "text")
        yield batch.role_hashes(role) if as_text else batch.numbers(role)
    if batch.reading.fold_weights is not None:
        yield batch.reading.fold_weights[batch.fold_ids]
