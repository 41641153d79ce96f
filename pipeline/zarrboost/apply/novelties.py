"""Counting, or refusing, the values that a model never had in training, while a table is predicted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from zarrboost.apply import results
from zarrboost.apply.row_function import RowFunction
from zarrboost.arrays import Array
from zarrboost.model import keys
from zarrboost.model.borders import HIGHEST, WIDEST
from zarrboost.model.novelty import Novelty
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.spans import Span


class Watch:
    """A count, by feature, of the rows with values that training never saw. Each task has its own, added here."""

    def __init__(self, novelty: Novelty, strict: bool) -> None:
        self.novelty, self._strict, self.counts = novelty, strict, Counter[int]()

    def tables(self, function: RowFunction, dataset: Dataset) -> Iterator[pa.Table]:
        """Yield the results' tables in order, and count the new values in the same pass."""
        task = partial(self._table, function, results.result_schema(function, dataset))
        executor, spans = results.plan_tasks(function, dataset)
        for table, counts in executor.map(function.name, task, spans, streaming=True):
            self.counts += counts
            yield table

    def count(self, dataset: Dataset) -> None:
        """Count the new values in a pass of their own."""
        self.counts += sum(dataset.executor.map("novelties", self._count, dataset.spans()), Counter())

    def _note(self, batch: PoolBatch) -> None:
        novelty, columns = self.novelty, batch.reading.columns
        floats, positions = batch.data.floats([columns[feature] for feature in novelty.gapless])
        gaps = np.isnan(floats) | (floats == -HIGHEST) | (floats == -WIDEST)  # a stored pool has a border for them
        found = {feature: gaps[:, at] for feature, at in zip(novelty.gapless, positions)} if gaps.any() else {}
        hashes = dict(zip(novelty.listed, batch.hashes(novelty.listed)))
        found |= {feature: _unseen(novelty, feature, own) for feature, own in hashes.items()}
        for feature, odd in found.items():
            if self._strict and odd.any():
                row = int(odd.argmax())
                levels = batch.select(slice(row, row + 1)).levels(columns[feature], 1) if feature in hashes else None
                raise novelty.refusal(feature, batch.first_row + row, *(levels or {}).values())
            self.counts[feature] += int(odd.sum())

    def _table(self, function: RowFunction, schema: pa.Schema, span: Span) -> tuple[pa.Table, Counter[int]]:
        own = Watch(self.novelty, self._strict)
        return function.table_of_span(schema, span, own._note), own.counts

    def _count(self, span: Span) -> Counter[int]:
        own = Watch(self.novelty, self._strict)
        for batch in span.batches():
            own._note(batch)
        return own.counts


def _unseen(novelty: Novelty, feature: int, hashes: Array) -> Array:
    """Tell which rows have a level that training never saw. Each distinct level is looked up once."""
    levels = np.unique(hashes)
    return np.isin(hashes, levels[novelty.unseen(feature, keys.signed(levels))])
