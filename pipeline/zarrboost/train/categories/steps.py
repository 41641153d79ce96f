"""The workers' side of the tables: finding keys, counting by slot, and writing each row's codes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.cache import Step
from zarrboost.kernels.cpu import keys as key_kernels
from zarrboost.kernels.devices import to_host
from zarrboost.train.categories.scheme import Scheme
from zarrboost.train.categories.sketch import Sketch, SketchBuilder, row_ranks
from zarrboost.train.categories.tracker import Parts, keys_of
from zarrboost.train.chunks import LEARN, N_SLOTS, Chunk


@dataclass(frozen=True, eq=False)
class KeySet:
    """Some of a tensor's keys, ascending."""

    tensor: Parts
    keys: Array

    @cached_property
    def _index(self) -> tuple[Array, Array]:
        return key_kernels.index_keys(self.keys)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeySet, (self.tensor, self.keys)


def _positions(key_sets: Sequence[KeySet], chunk: Chunk) -> Any:
    """Each key set's number, and the position of every row's key in it."""
    for number, keys in keys_of([key_set.tensor for key_set in key_sets], chunk):
        yield number, chunk.device.keys.find_keys(*key_sets[number]._index, keys)


@dataclass(frozen=True, eq=False)
class FindKeys(Step):
    """Gives a sketch of each tensor."""

    tensors: Sequence[Parts]
    expected: Sequence[int]
    limit: int
    stream: int
    name = "find-keys"

    def start(self, group: int) -> list[SketchBuilder]:
        return [SketchBuilder(self.limit, min(expected, 1 << 15)) for expected in self.expected]

    def add(self, accumulator: list[SketchBuilder], chunk: Chunk, group: int) -> None:
        if chunk.learns_in(0):
            ranks = row_ranks(self.stream, chunk.first_row, to_host(chunk.weight))
            for number, keys in keys_of(self.tensors, chunk):
                accumulator[number].add(to_host(keys), ranks)

    def finish(self, accumulator: list[SketchBuilder]) -> list[Sketch]:
        return [builder.finish() for builder in accumulator]

    def combine(self, first: list[Sketch], second: list[Sketch]) -> list[Sketch]:
        return [one.merge(other, self.limit) for one, other in zip(first, second)]


@dataclass(frozen=True, eq=False)
class CountKeys(Step):
    """Sums, for each key set, (orders, keys, slots, lanes)."""

    key_sets: Sequence[KeySet]
    scheme: Scheme
    n_orders: int
    dtype: type
    name = "count-keys"

    def start(self, group: int) -> list[Array]:
        return [
            np.zeros((self.n_orders, len(own.keys), N_SLOTS, self.scheme.lanes), self.dtype) for own in self.key_sets
        ]

    def add(self, accumulator: list[Array], chunk: Chunk, group: int) -> None:
        if chunk.data_set == LEARN:
            targets = self.scheme.targets(to_host(chunk.label))
            for number, positions in _positions(self.key_sets, chunk):
                chunk.device.statistics.count_by_slot(
                    accumulator[number][chunk.order], positions, chunk.slots, chunk.weight, targets
                )


@dataclass(frozen=True, eq=False)
class TranslateKeys(Step):
    """Gives CatBoost's key for each of ours."""

    key_sets: Sequence[KeySet]
    repeats: Sequence[int]  # how many more times each tensor's first category is folded in
    name = "translate-keys"

    def start(self, group: int) -> list[Array]:
        return [np.zeros(len(key_set.keys) + 1, np.uint64) for key_set in self.key_sets]

    def add(self, accumulator: list[Array], chunk: Chunk, group: int) -> None:
        if not chunk.learns_in(0):
            return
        for number, positions in _positions(self.key_sets, chunk):
            tensor, keys = self.key_sets[number].tensor, chunk.device.zeros(chunk.n_rows, np.uint64)
            for category in tensor.categories[:1] * self.repeats[number] + tensor.categories:
                chunk.device.keys.chain_category(keys, chunk.hashes[category])
            for cut in tensor.cuts:
                chunk.device.keys.chain_range(keys, chunk.bins[cut.column], cut.low, cut.high)
            np.maximum.at(accumulator[number], to_host(positions), to_host(keys))

    def combine(self, first: list[Array], second: list[Array]) -> list[Array]:
        return [np.maximum(*pair) for pair in zip(first, second)]


@dataclass(frozen=True, eq=False)
class SlotTable:
    """A tensor's codes as (orders, statistics, keys + 1, slots + 1), the last key standing for all others."""

    tensor: Parts
    keys: Array
    codes: Array
    counts: dict[str, Array]  # over all slots, as the model keeps them


class Shelve:
    """The log's entry for tensors that take over columns, each from its first column on."""

    def __init__(self, tables: dict[int, SlotTable]) -> None:
        self.entries = {column: (KeySet(table.tensor, table.keys), table.codes) for column, table in tables.items()}

    def apply(self, chunk: Chunk) -> None:
        entries = list(self.entries.items())
        for number, positions in _positions([key_set for _, (key_set, _) in entries], chunk):
            column, (_, codes) = entries[number]
            chunk.device.statistics.write_codes(
                codes[chunk.order], positions, chunk.slots, chunk.bins[column : column + codes.shape[1]]
            )
        chunk.changed("bins")

    def forget(self, tensor: Parts) -> None:
        """Leave out a tensor that no tree used, since catching up has no need of it."""
        self.entries = {column: entry for column, entry in self.entries.items() if entry[0].tensor != tensor}

    def drop_indexes(self) -> None:
        self.entries = {column: (KeySet(own.tensor, own.keys), codes) for column, (own, codes) in self.entries.items()}
