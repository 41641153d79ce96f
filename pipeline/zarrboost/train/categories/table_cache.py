"""The tables that a fit's coordinator holds. A new coordinator can remake each from its tensor and its size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.splits import CtrTable
from zarrboost.train.categories.limits import Limits
from zarrboost.train.categories.reductions import FillStatistics, KeySet, SlotTable
from zarrboost.train.categories.sketch import RANKS, Sketch
from zarrboost.train.categories.tables import TableBuilder
from zarrboost.train.categories.tracker import Parts

_LEAST_ROWS_PER_KEY = 1.05  # below this a combination is all but an id, and no row has a history to learn from


class TensorAssignment(NamedTuple):
    """The log's entry for tensors that take over columns."""

    tensors: dict[int, Parts]  # by their first column
    sizes: dict[Parts, int]  # in keys
    dropped: tuple[Parts, ...] = ()  # that leave without having been used, so that catching up can pass them over
    steady: tuple[Parts, ...] = ()  # whose statistics are of all rows, for training rows too


class TableCache:
    def __init__(self, builder: TableBuilder, limits: Limits) -> None:
        self._builder, self._limits = builder, limits
        self._sizes: dict[Parts, int] = {}  # of the tensors that have columns, or that a tree has used
        self._keys: dict[Parts, Array] = {}  # that were found, and have no table yet
        self._tables: dict[Parts, SlotTable] = {}
        self._steady: set[Parts] = set()

    def size_singles(self, tensors: Sequence[Parts], most_keys: Sequence[int]) -> list[int]:
        """Find the keys of each single feature, and give their numbers."""
        sketches: list[Sketch] = []
        for sketch in self._builder.sketches(tensors, most_keys, self._limits.single):
            limit = self._limits.fair_single([len(found.keys) for found in (*sketches, sketch)])
            sketches = [found.cut(limit) for found in (*sketches, sketch)]
        return [self._keep_keys(tensor, sketches.pop(0)) for tensor in tensors]

    def size_combinations(self, tensors: Sequence[Parts], most_keys: Sequence[int], room: int) -> list[int | None]:
        """Count each combination's keys. Give 0 if they pass the `room` that is left, and None if it is like an id."""
        sizes: list[int | None] = []
        for tensor, sketch in zip(tensors, self._builder.sketches(tensors, most_keys, self._limits.combination)):
            if self._is_like_an_id(sketch):
                sizes.append(None)
            else:
                sizes.append(size := self._keep_keys(tensor, sketch) if len(sketch.keys) <= room else 0)
                room -= size
        return sizes

    def note(self, assignment: TensorAssignment) -> None:
        self._sizes.update(assignment.sizes)
        self._steady.update(assignment.steady)
        for tensor in assignment.dropped:
            for held in self._sizes, self._keys, self._tables:
                held.pop(tensor, None)

    def update_for(self, assignment: TensorAssignment) -> FillStatistics:
        wanted = {column: tensor for column, tensor in assignment.tensors.items() if tensor in self._sizes}
        return FillStatistics(dict(zip(wanted, self._tables_of(list(wanted.values())))))

    def model_tables(self, tensors: Sequence[Parts]) -> list[CtrTable]:
        return list(self._builder.model_tables(self._tables_of(tensors)))

    def _tables_of(self, tensors: Sequence[Parts]) -> list[SlotTable]:
        new = [tensor for tensor in tensors if tensor not in self._tables]
        for tensor in [tensor for tensor in new if tensor not in self._keys]:
            size = self._sizes[tensor]
            self._keep_keys(tensor, next(self._builder.sketches([tensor], [size], size)))
        for table in self._builder.slot_tables([KeySet(tensor, self._keys[tensor]) for tensor in new]):
            if table.tensor in self._steady:
                table.codes[...] = table.codes[..., -1:]
            self._tables[table.tensor] = table
            del self._keys[table.tensor]
        return [self._tables[tensor] for tensor in tensors]

    def _keep_keys(self, tensor: Parts, sketch: Sketch) -> int:
        self._keys[tensor] = np.sort(sketch.keys)
        return len(sketch.keys)

    def _is_like_an_id(self, sketch: Sketch) -> bool:
        rows_met = self._builder.n_rows * sketch.bound / RANKS
        return len(sketch.keys) >= 1000 and rows_met < _LEAST_ROWS_PER_KEY * len(sketch.keys)
