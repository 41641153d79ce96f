"""The coordinator's side of the tables: rounds over the cached rows, in shards that fit the memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.memory import allocators
from zarrboost.engine.rounds import Rounds
from zarrboost.errors import InputError
from zarrboost.kernels.host import exact
from zarrboost.kernels.streams import stream
from zarrboost.model.splits import CtrTable
from zarrboost.train.categories.reductions import (
    CountKeys,
    FindKeys,
    KeySet,
    SlotTable,
    SumTerms,
    TranslateKeys,
    count_channels,
)
from zarrboost.train.categories.scheme import Scheme, count_shift
from zarrboost.train.categories.sketch import Sketch
from zarrboost.train.categories.tracker import Parts
from zarrboost.train.state import N_SLOTS, FitState

Item = TypeVar("Item")
SKETCH_BYTES = 48  # per key, while it is being found
_FEW_ROWS = 1 << 19  # for which int32 sums leave a typical term ten bits


class _FixedPoint(NamedTuple):
    centres: Array  # by target
    scales: Array  # by channel
    row_weight: float  # the mean


class _Building:
    """A table while its shards are counted."""

    def __init__(self, key_set: KeySet, scheme: Scheme, n_orders: int, fixed: _FixedPoint) -> None:
        self.key_set, self.n_keys = key_set, len(key_set.keys)
        self.n_channels = count_channels(key_set.tensor, scheme)
        self._encoder = scheme.encoder(self.n_keys, fixed.scales, fixed.row_weight)
        self._row_bits = int(fixed.scales[-1]).bit_length() - 1
        self._is_single = key_set.tensor.complexity == 1
        self._n_means = len(scheme.statistics) - 1
        self._frequency = scheme.frequency
        self._rows = np.zeros(self.n_keys * self._is_single, np.int64)
        n_statistics = self._n_means + self._is_single
        self._codes = allocators.zeros((n_orders, n_statistics, self.n_keys + 1, N_SLOTS + 1), np.uint8)

    def observe(self, counts: Array, keys: slice) -> None:
        self._encoder.observe(counts, keys)
        if self._is_single:
            self._rows[keys] = counts[:, :, -1].sum(axis=1) >> self._row_bits

    def encode(self, counts: Array, keys: slice) -> None:
        for of_order, codes in zip(counts, self._codes):
            self._encoder.encode(of_order, codes[: self._n_means, keys])
            if self._is_single:
                self._frequency.encode(of_order[:, :, -1] >> self._row_bits, self._most_rows, codes[-1, keys])

    @cached_property
    def _most_rows(self) -> int:
        return int(self._rows.max())

    def finished(self, dtype: np.dtype) -> SlotTable:
        self.encode(np.zeros((len(self._codes), 1, N_SLOTS, self.n_channels), dtype), slice(-1, None))  # for other keys
        counts = self._encoder.model_counts(self._codes[0, : self._n_means, :-1, -1])
        if self._is_single:
            counts["Counter"] = (self._rows[:, None] >> count_shift(self._most_rows)).astype(np.int32)
        return SlotTable(self.key_set.tensor, self.key_set.keys, self._codes, counts)


@dataclass(frozen=True)
class TableBuilder:
    rounds: Rounds[FitState]
    scheme: Scheme
    n_orders: int
    n_rows: int
    round_bytes: int  # the most that one task's result should take

    def sketches(self, tensors: Sequence[Parts], most_keys: Sequence[int], limit: int) -> Iterator[Sketch]:
        """Yield a sketch of each tensor's keys, whose number is at most its `most_keys` as far as is known."""
        sizes = [min(keys, limit, self.n_rows) for keys in most_keys]
        for together in in_rounds(zip(tensors, sizes), [size * SKETCH_BYTES for size in sizes], self.round_bytes):
            some, expected = zip(*together)
            yield from self.rounds.reduce_blocks(FindKeys(list(some), list(expected), limit, stream("ranks")))

    def slot_tables(self, key_sets: Sequence[KeySet]) -> list[SlotTable]:
        """Count and encode the keys. A table that does not fit one round is counted twice, first to be observed."""
        fixed = self._fixed_point
        shard_keys = max(self.round_bytes // self._key_bytes(self.scheme.n_channels), 1)
        tables = [_Building(own, self.scheme, self.n_orders, fixed) for own in key_sets]
        shards = [
            (table, slice(start, min(start + shard_keys, table.n_keys)))
            for table in tables
            for start in range(0, table.n_keys, shard_keys)
        ]
        large = [(table, keys) for table, keys in shards if table.n_keys > shard_keys]
        for table, keys, counts in self._counted(large, n_orders=1):
            table.observe(counts[0], keys)
        for table, keys, counts in self._counted(shards, self.n_orders):
            if table.n_keys <= shard_keys:
                table.observe(counts[0], keys)
            table.encode(counts, keys)
        return [tables.pop(0).finished(self._dtype) for _ in key_sets]

    def model_tables(self, tables: Sequence[SlotTable]) -> Iterator[CtrTable]:
        """Yield the tables as a model holds them, under CatBoost's keys."""
        sizes = [32 * len(table.keys) for table in tables]
        for together in in_rounds(tables, sizes, self.round_bytes):
            key_sets = [KeySet(table.tensor, table.keys) for table in together]
            translated = self.rounds.reduce_blocks(TranslateKeys(key_sets))
            for table, new_keys in zip(together, translated):
                keys, order = np.unique(new_keys[:-1], return_index=True)
                counts = {kind: own[order] for kind, own in table.counts.items()}
                denominators = {"Counter": int(counts["Counter"].max())} if "Counter" in counts else {}
                yield CtrTable(keys, counts, denominators, self.n_rows)

    @cached_property
    def _fixed_point(self) -> _FixedPoint:
        """The targets' centres, and for each channel a power of two that scales it so that no sum overflows."""
        centres = np.zeros(self.scheme.n_means)
        weight, *sums = exact.to_float(self.rounds.reduce_blocks(SumTerms(self.scheme, centres, absolute=False)))
        if self.scheme.is_centred:
            centres = np.array(sums[: len(centres)]) / (weight or 1.0)
        sizes = exact.to_float(self.rounds.reduce_blocks(SumTerms(self.scheme, centres, absolute=True)))
        if not np.isfinite(sizes).all():
            raise InputError("The labels are too far from the starting scores to be added up. Check the baseline.")
        scales = np.ldexp(1.0, 8 * self._dtype.itemsize - 2 - np.frexp(sizes)[1])
        return _FixedPoint(centres, scales, (weight or 1.0) / self.n_rows)

    @property
    def _dtype(self) -> np.dtype:
        """The integer type of the sums. A variance is a small difference of two sums, so it needs more bits."""
        return np.dtype(np.int32 if self.n_rows < _FEW_ROWS and not self.scheme.loss.depends_on_spread else np.int64)

    def _key_bytes(self, n_channels: int) -> int:
        return self.n_orders * N_SLOTS * n_channels * self._dtype.itemsize

    def _counted(
        self, shards: list[tuple[_Building, slice]], n_orders: int
    ) -> Iterator[tuple[_Building, slice, Array]]:
        sizes = [(keys.stop - keys.start) * self._key_bytes(table.n_channels) for table, keys in shards]
        for together in in_rounds(shards, sizes, self.round_bytes * self.n_orders // n_orders):
            parts = [KeySet(table.key_set.tensor, table.key_set.keys[keys]) for table, keys in together]
            fixed = self._fixed_point
            counting = CountKeys(parts, self.scheme, fixed.centres, fixed.scales, self._dtype, n_orders)
            for (table, keys), counts in zip(together, self.rounds.reduce_blocks(counting)):
                yield table, keys, counts


def in_rounds(items: Iterable[Item], sizes: Sequence[int], round_bytes: int) -> Iterator[list[Item]]:
    """Divide the items into runs whose sizes fit one round together."""
    together: list[Item] = []
    total = 0
    for item, size in zip(items, sizes):
        if together and total + size > round_bytes:
            yield together
            together, total = [], 0
        together.append(item)
        total += size
    if together:
        yield together
