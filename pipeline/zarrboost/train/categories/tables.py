"""The leader's side of the tables: rounds over the cached rows, in shards that fit the memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine import host
from zarrboost.engine.rounds import Rounds
from zarrboost.kernels.cpu.statistics import sum_slots
from zarrboost.kernels.streams import stream
from zarrboost.model.splits import CtrTable
from zarrboost.train.categories.reductions import CountKeys, FindKeys, KeySet, SlotTable, TranslateKeys
from zarrboost.train.categories.scheme import Scheme
from zarrboost.train.categories.sketch import Sketch
from zarrboost.train.categories.tracker import Parts
from zarrboost.train.state import N_SLOTS, FitState

Item = TypeVar("Item")
SKETCH_BYTES = 48  # per key, while it is being found


@dataclass(frozen=True)
class TableBuilder:
    rounds: Rounds[FitState]
    scheme: Scheme
    n_orders: int
    n_rows: int
    round_bytes: int  # the most that one task's result should take

    def sketches(self, tensors: Sequence[Parts], most_keys: Sequence[int], limit: int) -> Iterator[Sketch]:
        """`most_keys` bounds each tensor's number of keys, as far as is known."""
        sizes = [min(keys, limit, self.n_rows) for keys in most_keys]
        for together in in_rounds(zip(tensors, sizes), [size * SKETCH_BYTES for size in sizes], self.round_bytes):
            reduction = FindKeys(
                [tensor for tensor, _ in together], [size for _, size in together], limit, stream("ranks")
            )
            yield from self.rounds.reduce_blocks(reduction)

    def slot_tables(self, key_sets: Sequence[KeySet]) -> list[SlotTable]:
        statistics, lanes = self.scheme.statistics, self.scheme.lanes
        largest = self.n_rows * max(statistic.unit for statistic in statistics)
        dtype = np.int32 if largest < 2**31 else np.int64
        key_bytes = self.n_orders * N_SLOTS * lanes * np.dtype(dtype).itemsize
        shard = max(self.round_bytes // key_bytes, 1)
        shards = [
            (number, start) for number, key_set in enumerate(key_sets) for start in range(0, len(key_set.keys), shard)
        ]
        sizes = [min(shard, len(key_sets[number].keys) - start) * key_bytes for number, start in shards]

        codes = [
            host.zeros(
                (self.n_orders, len(statistics) - (key_set.tensor.complexity > 1), len(key_set.keys) + 1, N_SLOTS + 1),
                np.uint8,
            )
            for key_set in key_sets
        ]
        totals = [np.empty((len(key_set.keys), lanes), np.int64) for key_set in key_sets]
        for together in in_rounds(shards, sizes, self.round_bytes):
            parts = [
                KeySet(key_sets[number].tensor, key_sets[number].keys[start : start + shard])
                for number, start in together
            ]
            all_counts = self.rounds.reduce_blocks(CountKeys(parts, self.scheme, self.n_orders, dtype))
            for (number, start), counts in zip(together, all_counts):
                keys = slice(start, start + counts.shape[1])
                sum_slots(counts[0], totals[number][keys])
                self._encode(counts, codes[number][:, :, keys])
        tables = []
        for key_set, of_set, total in zip(key_sets, codes, totals):
            self._encode(np.zeros((self.n_orders, 1, N_SLOTS, lanes), dtype), of_set[:, :, -1:])
            tables.append(SlotTable(key_set.tensor, key_set.keys, of_set, self.scheme.counts(total)))
            for of_order in of_set if key_set.tensor.complexity == 1 else ():
                statistics[-1].encode_frequencies(np.append(tables[-1].counts["Counter"], 0), of_order[-1])
        return tables

    def model_tables(
        self, tables: Sequence[SlotTable], kinds: Sequence[set[str]], repeats: Sequence[int]
    ) -> Iterator[CtrTable]:
        """The tables under CatBoost's keys, each with only the kinds of statistic that trees use."""
        sizes = [32 * len(table.keys) for table in tables]
        for together in in_rounds(zip(tables, kinds, repeats), sizes, self.round_bytes):
            reduction = TranslateKeys(
                [KeySet(table.tensor, table.keys) for table, _, _ in together], [count for _, _, count in together]
            )
            for (table, used, _), new_keys in zip(together, self.rounds.reduce_blocks(reduction)):
                keys, order = np.unique(new_keys[:-1], return_index=True)
                counts = {kind: table.counts[kind][order] for kind in sorted(used)}
                denominators = {"Counter": int(table.counts["Counter"].max())} if "Counter" in used else {}
                yield CtrTable(keys, counts, denominators, self.n_rows)

    def _encode(self, counts: Array, codes: Array) -> None:
        for of_order, out in zip(counts, codes):
            for statistic, column in zip(self.scheme.statistics[:-1], out):
                statistic.encode(of_order, column)


def in_rounds(items: Iterable[Item], sizes: Sequence[int], round_bytes: int) -> Iterator[list[Item]]:
    """Runs of items whose sizes fit a round together."""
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
