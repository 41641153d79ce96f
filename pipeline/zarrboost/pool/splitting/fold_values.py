"""The values of the column that deals rows to folds: where their rows are, and in what order they come."""

from __future__ import annotations

import itertools
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from zarrboost.engine.reduction import Sum
from zarrboost.model.schema import MISSING_LEVEL
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.folds import FOLD
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.spans import Span
from zarrboost.pool.splitting import periods
from zarrboost.readers.types.levels import to_hashes

MOST_VALUES = 10_000


@dataclass(frozen=True)
class FoldValues:
    """The values of a column of folds, by their hashes. Only `texts` covers rows without weight."""

    texts: dict[int, str] = field(default_factory=dict)
    rows: Counter[int] = field(default_factory=Counter)
    extents: dict[int, tuple[int, int]] = field(default_factory=dict)  # the first row and the last
    declared: frozenset[tuple[int, ...]] = frozenset()  # the categories of each ordered Categorical that was met

    def __add__(self, other: FoldValues) -> FoldValues:
        extents = dict(self.extents)
        for value, (first, last) in other.extents.items():
            before = extents.get(value, (first, last))
            extents[value] = min(first, before[0]), max(last, before[1])
        return FoldValues(self.texts | other.texts, self.rows + other.rows, extents, self.declared | other.declared)

    @property
    def has_missing(self) -> bool:
        return any(self.texts[value] == MISSING_LEVEL for value in self.rows)

    def ascending(self) -> list[int]:
        """Sort the values, by number if all are numbers, and the missing one last."""
        present = [value for value in self.rows if self.texts[value] != MISSING_LEVEL]
        present.sort(key=lambda value: (self.texts[value], value))
        with suppress(ValueError):
            present = sorted(present, key=lambda value: float(self.texts[value]))
        return present + [value for value in self.rows if self.texts[value] == MISSING_LEVEL]

    def one_after_another(self) -> list[int] | None:
        """List the values as the rows have them, if the rows of each end before those of the next begin."""
        values = sorted(self.extents, key=self.extents.__getitem__)
        are_apart = all(self.extents[one][1] < self.extents[other][0] for one, other in itertools.pairwise(values))
        return values if are_apart else None

    def chronological(self) -> list[int] | None:
        """List the values in order of time, if their type or their texts tell it."""
        declared = {tuple(value for value in order if value in self.rows) for order in self.declared}
        if len(whole := [order for order in declared if len(order) == len(self.rows)]) == 1:
            return list(whole[0])
        values = self.ascending()
        texts = [self.texts[value] for value in values]
        if (order := periods.in_order(texts)) is None:
            return None
        values = [values[at] for at in order]
        # Months without a year may start in any month, as the rows would then show.
        is_doubtful = periods.are_bare_months(texts) and self.one_after_another() not in (None, values)
        return None if is_doubtful else values


def fold_values(dataset: Dataset) -> FoldValues | None:
    """Find the values of the column of folds in a pass, or give None if they are more than `MOST_VALUES`."""
    roles = dataset.only([FOLD, "weight", "group_weight"], numbers=(), categories=())
    return roles.executor.reduce(_Counting(), Span.batches, roles.spans())


class _Counting(Sum[PoolBatch, FoldValues | None]):
    name = "fold-values"

    def start(self) -> FoldValues:
        return FoldValues()

    def add(self, total: FoldValues | None, batch: PoolBatch) -> FoldValues | None:
        if total is None or (texts := batch.fold_values(MOST_VALUES)) is None:
            return None
        weighted = np.flatnonzero(batch.weight > 0)
        hashes, numbers = batch.fold_hashes()[weighted], batch.first_row + weighted
        values, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
        from_the_end = np.unique(hashes[::-1], return_index=True)[1]
        extents = zip(numbers[firsts].tolist(), numbers[::-1][from_the_end].tolist())
        rows = Counter(dict(zip(values.tolist(), counts.tolist())))
        return self.merge(total, FoldValues(texts, rows, dict(zip(values.tolist(), extents)), _declared(batch)))

    def merge(self, first: FoldValues | None, second: FoldValues | None) -> FoldValues | None:
        if first is None or second is None or len((both := first + second).texts) > MOST_VALUES:
            return None
        return both


def _declared(batch: PoolBatch) -> frozenset[tuple[int, ...]]:
    column = batch.by_role.get(FOLD, batch.data).column(batch.reading.roles[FOLD][0])
    if not (isinstance(column, pa.DictionaryArray) and column.type.ordered):
        return frozenset()
    return frozenset([tuple(to_hashes(column.dictionary, "folds").astype(np.uint32).tolist())])
