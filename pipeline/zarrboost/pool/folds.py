"""Folds for cross-validation, which select rows of a pool without copying it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu import maths
from zarrboost.kernels.streams import stream


@dataclass(frozen=True)
class Fold:
    """The held-out or the training rows of fold `number`.

    `scheme` is "hash" (of the group, or else of the row's number), "blocks" of consecutive rows, or "time", which
    trains on the blocks before the held-out one.
    """

    scheme: str
    number: int
    count: int
    held_out: bool
    seed: int
    table_rows: int = 0

    def mask(self, first_row: int, n_rows: int, groups: Array | None) -> Array:
        """Rows are numbered as in the table, before any filter."""
        bits, rows = stream(self.seed, "folds"), np.arange(first_row, first_row + n_rows)
        if self.scheme == "time":
            block = rows * (self.count + 1) // self.table_rows
            return block == self.number + 1 if self.held_out else block <= self.number
        if self.scheme == "blocks":
            return (rows * self.count // self.table_rows == self.number) == self.held_out
        fold = maths.draws_at(bits, rows.astype(np.uint64) if groups is None else groups) % np.uint64(self.count)
        return (fold == self.number) == self.held_out
