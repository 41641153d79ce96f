"""The workers' side of the tables: finding keys, counting by slot, and writing each row's codes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.reduction import Reduction, Sum
from zarrboost.kernels import host
from zarrboost.kernels.host import exact
from zarrboost.train.categories.scheme import Scheme
from zarrboost.train.categories.sketch import Sketch, SketchBuilder
from zarrboost.train.categories.tracker import Parts, keys_of
from zarrboost.train.state import LEARN, N_SLOTS, FitState


@dataclass(frozen=True, eq=False)
class KeySet:
    """Some of a tensor's keys, in ascending order."""

    tensor: Parts
    keys: Array

    @cached_property
    def _index(self) -> tuple[Array, Array]:
        return host.index_keys(self.keys)

    def __reduce__(self) -> tuple[type[KeySet], tuple[Parts, Array]]:
        return KeySet, (self.tensor, self.keys)


def _positions(key_sets: Sequence[KeySet], state: FitState) -> Iterator[tuple[int, Array]]:
    """Yield each key set's number, and the position of every row's key in that set."""
    for number, keys in keys_of([key_set.tensor for key_set in key_sets], state.block):
        yield number, state.device.keys.find_keys(*key_sets[number]._index, keys)


@dataclass(frozen=True, eq=False)
class FindKeys(Reduction[FitState, list[SketchBuilder], list[Sketch]]):
    """A reduction that gives a sketch of each tensor's keys."""

    tensors: Sequence[Parts]
    expected: Sequence[int]
    limit: int
    stream: int
    name = "find-keys"

    def start(self) -> list[SketchBuilder]:
        return [SketchBuilder(self.limit, min(expected, 1 << 15)) for expected in self.expected]

    def add(self, accumulator: list[SketchBuilder], state: FitState) -> list[SketchBuilder]:
        if state.learns_in(0):
            kernels = state.device.statistics
            ranks = kernels.row_ranks(self.stream, state.block.first_row, state.block.weight)
            for number, keys in keys_of(self.tensors, state.block):
                accumulator[number].add(*kernels.first_met(keys, ranks, self.limit))
        return accumulator

    def finish(self, accumulator: list[SketchBuilder]) -> list[Sketch]:
        return [builder.finish() for builder in accumulator]

    def merge(self, first: list[Sketch], second: list[Sketch]) -> list[Sketch]:
        return [one.merge(other, self.limit) for one, other in zip(first, second)]


@dataclass(frozen=True, eq=False)
class SumTerms(Sum[FitState, Array]):
    """A reduction that gives the exact sums by channel of the training rows' terms, or of their absolute values."""

    scheme: Scheme
    centres: Array
    absolute: bool
    name = "sum-terms"

    def start(self) -> Array:
        return exact.zeros(self.scheme.n_channels)

    def add(self, sums: Array, state: FitState) -> Array:
        for _, terms in self.scheme.terms_by_tile(state.block, self.centres) if state.learns_in(0) else ():
            for total, channel in zip(sums, np.abs(terms, out=terms) if self.absolute else terms):
                exact.add_weights(total, channel)
        return sums


class _Counting(NamedTuple):
    counts: list[Array]
    scratch: Array  # for a block's terms, since fresh pages for each would cost more than the counting


@dataclass(frozen=True, eq=False)
class CountKeys(Reduction[FitState, _Counting, list[Array]]):
    """A reduction that sums the rows' terms in fixed point, as (orders, keys, slots, channels) for each key set."""

    key_sets: Sequence[KeySet]
    scheme: Scheme
    centres: Array
    scales: Array  # by channel
    dtype: np.dtype
    n_orders: int  # the first so many
    name = "count-keys"

    @property
    def array_bytes(self) -> int:
        n_sums = sum(len(own.keys) * count_channels(own.tensor, self.scheme) for own in self.key_sets)
        return self.n_orders * N_SLOTS * n_sums * self.dtype.itemsize

    def start(self) -> _Counting:
        shapes = ((len(own.keys), N_SLOTS, count_channels(own.tensor, self.scheme)) for own in self.key_sets)
        return _Counting([np.zeros((self.n_orders, *shape), self.dtype) for shape in shapes], np.empty(0, self.dtype))

    def add(self, accumulator: _Counting, state: FitState) -> _Counting:
        counts, scratch = accumulator
        if state.data_set == LEARN and state.order < self.n_orders:
            size = self.scheme.n_channels * state.block.n_rows
            scratch = scratch if len(scratch) >= size else np.empty(size, self.dtype)
            whole = scratch[:size].reshape(self.scheme.n_channels, -1)
            for rows, terms in self.scheme.terms_by_tile(state.block, self.centres):
                whole[:, rows] = np.multiply(terms, self.scales[:, None], out=terms)
            for number, positions in _positions(self.key_sets, state):
                state.device.statistics.count_by_slot(counts[number][state.order], positions, state.slots, whole)
        return _Counting(counts, scratch)

    def finish(self, accumulator: _Counting) -> list[Array]:
        return accumulator.counts


def count_channels(tensor: Parts, scheme: Scheme) -> int:
    """Count the channels of a tensor's sums. A combination lacks the last, since its rows need no counting."""
    return scheme.n_channels - (tensor.complexity > 1)


@dataclass(frozen=True, eq=False)
class TranslateKeys(Sum[FitState, list[Array]]):
    """A reduction that gives CatBoost's key for each of ours."""

    key_sets: Sequence[KeySet]
    name = "translate-keys"

    def start(self) -> list[Array]:
        return [np.zeros(len(key_set.keys) + 1, np.uint64) for key_set in self.key_sets]

    def add(self, accumulator: list[Array], state: FitState) -> list[Array]:
        if not state.learns_in(0):
            return accumulator
        for number, positions in _positions(self.key_sets, state):
            tensor = self.key_sets[number].tensor
            keys = state.device.memory.zeros(state.block.n_rows, np.uint64)
            for category in tensor.categories:
                state.device.keys.chain_category(keys, state.block.hashes[category])
            for cut in tensor.cuts:
                state.device.keys.chain_range(keys, state.block.bins[cut.column], cut.low, cut.high)
            state.device.statistics.keep_largest(accumulator[number], positions, keys)
        return accumulator

    def merge(self, first: list[Array], second: list[Array]) -> list[Array]:
        return [np.maximum(*pair) for pair in zip(first, second)]


@dataclass(frozen=True, eq=False)
class SlotTable:
    """A tensor's codes as (orders, statistics, keys + 1, slots + 1), the last key standing for all others."""

    tensor: Parts
    keys: Array
    codes: Array
    counts: dict[str, Array]  # over all slots, as the model keeps them


class FillStatistics:
    """The update that writes the codes of tensors that take over columns, each from its first column on."""

    def __init__(self, tables: dict[int, SlotTable]) -> None:
        self.entries = {column: (KeySet(table.tensor, table.keys), table.codes) for column, table in tables.items()}
        self.large = bool(tables)

    def apply(self, state: FitState) -> None:
        entries = list(self.entries.items())
        for number, positions in _positions([key_set for _, (key_set, _) in entries], state):
            column, (_, codes) = entries[number]
            first = column - state.n_binned
            target = state.arrays["statistics"][first : first + codes.shape[1]]
            state.device.statistics.write_codes(codes[state.order], positions, state.slots, target)
        state.arrays.changed("statistics")
        state.unwritten = state.layouts
