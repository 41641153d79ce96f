"""`Block`: binned rows, which never change."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from zarrboost.arrays import Array, read_only
from zarrboost.engine.memory import allocators
from zarrboost.engine.memory.arrays import Arrays


class Block:
    """Whole groups of consecutive rows, as kernels take them. Any number of fits may read it at once.

    `arrays`, on some device, has the properties below, each with the rows on its last axis. `groups`, on the host,
    has "starts", unless the rows have no groups.
    """

    row_offsets = np.zeros(0, np.uint32)  # from `first_row` on, if the rows are not consecutive

    def __init__(self, first_row: int, n_rows: int, arrays: Arrays, groups: Arrays | None = None) -> None:
        self.first_row, self.n_rows = first_row, n_rows
        self.grouped = groups is not None
        self.arrays, self._groups = arrays, groups or Arrays(starts=np.array([0, n_rows]))
        self.n_columns = len(arrays.at_rest()["bins"])

    @property
    def bins(self) -> Array:
        """The rows' bins, as uint8 (columns, rows)."""
        return read_only(self.arrays["bins"])

    @property
    def hashes(self) -> Array:
        """The hashes of the rows' levels, as uint32 (categorical features, rows)."""
        return read_only(self.arrays["hashes"])

    @property
    def label(self) -> Array:
        """The labels (columns, rows), as float32 unless they need float64. A class is given as its index."""
        return read_only(self.arrays["label"])

    @property
    def weight(self) -> Array:
        """The rows' weights as float32, which include the group's weight and the class's."""
        return read_only(self.arrays["weight"])

    @property
    def baseline(self) -> Array:
        """The scores to start from, as float64 (dimensions, rows). It has no dimensions if there is no baseline."""
        return read_only(self.arrays["baseline"])

    @property
    def group_starts(self) -> Array:
        """The row at which each group starts, and last the number of rows. Without groups, all rows are one."""
        return read_only(self._groups["starts"])

    def firsts(self) -> Array:
        """Give a uint8 for each row, which is 1 if the row starts a group."""
        flags = np.zeros(self.n_rows, np.uint8)
        flags[self.group_starts[:-1]] = self.grouped
        return flags

    def put_away(self) -> None:
        self.arrays.put_away()
        self._groups.put_away()


class Weighed(Block):
    """Another block's rows, under one of the arrays in `weights`."""

    def __init__(self, block: Block, weights: Arrays, name: str) -> None:
        vars(self).update(vars(block))
        self._weights, self._name = weights, name

    @property
    def weight(self) -> Array:
        return self._weights[self._name]

    def put_away(self) -> None:
        super().put_away()
        self._weights.put_away()


class Picked(Block):
    """A copy of the rows that have weight, from blocks in order, each with its weights. There are no groups."""

    def __init__(self, sources: Sequence[tuple[Block, Array]]) -> None:
        first = sources[0][0]
        chosen = [np.flatnonzero(weight) for _, weight in sources]
        row_offsets = [rows + (block.first_row - first.first_row) for rows, (block, _) in zip(chosen, sources)]
        self.row_offsets = np.concatenate(row_offsets).astype(np.uint32)
        weights = [weight[rows] for rows, (_, weight) in zip(chosen, sources)]
        arrays = Arrays()
        arrays["weight"] = np.concatenate(weights, dtype=np.float32)
        for name in "bins", "hashes", "label", "baseline":
            arrays[name] = allocators.zeros((len(first.arrays[name]), len(self.row_offsets)), first.arrays[name].dtype)
            parts = np.split(arrays[name], np.cumsum([len(rows) for rows in chosen[:-1]], dtype=np.intp), axis=1)
            for part, rows, (block, _) in zip(parts, chosen, sources):
                for target, column in zip(part, block.arrays[name]):
                    column.take(rows, 0, target, "clip")  # the one mode that needs no buffer
        super().__init__(first.first_row, len(self.row_offsets), arrays)
