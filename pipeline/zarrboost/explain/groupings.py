"""Rows in groups, by a number's quantiles or by a category's levels, and exact sums within the groups."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from zarrboost.apply.passes import Total
from zarrboost.arrays import Array
from zarrboost.engine.reduction import Sum
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import exact
from zarrboost.losses.curves import ScoreHistogram
from zarrboost.model.borders import are_for_missing
from zarrboost.model.inputs.cityhash import level_hash
from zarrboost.model.schema import CATEGORY, WORDS
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.features import require_columns
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.spans import Span
from zarrboost.readers.types.arrow import is_categorical

MOST_LEVELS = 10_000
_MOST_ROWS = (1 << 16) - 1  # of a batch, whose groups are numbered in 16 bits

OfBatch = Callable[[PoolBatch], Array]
Level = tuple[str, int]  # a column's name, and the hash of one of its values


@dataclass(frozen=True)
class _Grouped(Sum[PoolBatch, dict[int, Array]]):
    terms: Callable[[PoolBatch], tuple[Array, Sequence[Array]]]
    most: int
    name = "grouped"

    def start(self) -> dict[int, Array]:
        return {}

    def add(self, total: dict[int, Array], batch: PoolBatch) -> dict[int, Array]:
        of_rows, terms = self.terms(batch)
        keys, codes = np.unique(of_rows, return_inverse=True)
        sums = exact.zeros(len(terms), len(keys))
        for of_term, values in zip(sums, terms):
            exact.add_weights_by_cell(of_term, codes.astype(np.uint16), np.ascontiguousarray(values, np.float64))
        return self.merge(total, dict(zip(keys.tolist(), sums.swapaxes(0, 1))))

    def merge(self, first: dict[int, Array], second: dict[int, Array]) -> dict[int, Array]:
        if len(merged := first | {key: first.get(key, 0) + sums for key, sums in second.items()}) > self.most:
            raise InputError(f"The column has more than {self.most:,} levels. Group the rows by a coarser one.")
        return merged


def grouped_sums(
    dataset: Dataset, terms: Callable[[PoolBatch], tuple[Array, Sequence[Array]]], most: int = MOST_LEVELS
) -> dict[int, Array]:
    """Sum values by key, in the order of the keys. `terms` gives each row's key, and what it adds."""
    narrow = dataset.only(batch_rows=min(dataset.reading.batch_rows, _MOST_ROWS))
    found = narrow.executor.reduce(_Grouped(terms, most), Span.batches, narrow.spans())
    return {key: exact.to_float(np.ascontiguousarray(found[key])) for key in sorted(found)}


def _spread(values_of: OfBatch, batch: PoolBatch) -> ScoreHistogram:
    values = values_of(batch).astype(np.float64)
    return ScoreHistogram.of(values, np.zeros(len(values)), batch.weight * np.isfinite(values))


def quantiles(dataset: Dataset, values: OfBatch, shares: Array) -> Array:
    """Find the distinct values up to which the rows have these shares of the weight. They may be a little high."""
    found = dataset.executor.reduce(Total("quantiles", partial(_spread, values)), Span.batches, dataset.spans())
    if found is None or not len(found.keys):
        return np.empty(0)
    cumulative = np.cumsum(found.descending()[0][::-1])
    return np.unique(found.edges()[1][np.searchsorted(cumulative, shares * cumulative[-1])])


@dataclass(frozen=True)
class Column:
    """A feature, or another column of the table."""

    name: str
    is_category: bool

    @classmethod
    def of(cls, dataset: Dataset, given: str | int, purpose: str) -> tuple[Column, Dataset]:
        """Find a column by name or position, and give it with the same rows in batches that have it."""
        schema, reading = dataset.schema, dataset.reading
        if isinstance(given, str) and given not in schema.names:
            [name] = require_columns(dataset.table, [given], purpose)
            is_category = is_categorical(dataset.table.types[name])
        else:
            [feature] = schema.find([given], purpose)
            [name] = require_columns(dataset.table, [dataset.columns[feature]], purpose)
            is_category = schema.kinds[feature] == CATEGORY
        if (header := dataset.table.header) and dict(zip(header.schema.names, header.schema.uses)).get(
            name, "ignored"
        ) == "ignored":
            raise InputError(f"The stored pool does not have the values of {name!r}. Pass the table itself.")
        kind = "categories" if is_category else "numbers"
        return cls(name, is_category), dataset.only(**{kind: list(dict.fromkeys([*getattr(reading, kind), name]))})

    def numbers(self, batch: PoolBatch) -> Array:
        """Give the column's values as float64. A stored pool has the upper border of each value's bin."""
        floats, [at] = batch.data.floats([self.name])
        values = floats[:, at].astype(np.float64)
        return np.where(are_for_missing(values) & (values < 0), np.nan, values)

    def hashes(self, batch: PoolBatch) -> Array:
        return batch.data.hashes(self.name, batch.reading.spellings.get(self.name, WORDS)).astype(np.uint32)

    def texts(self, dataset: Dataset, hashes: Sequence[int]) -> list[str]:
        """Find the texts of these hashes, in one pass. One that a stored pool lacks is shown as its hash."""
        found = level_texts(dataset, {(self.name, value) for value in hashes})
        return [found.get((self.name, value), f"#{value}") for value in hashes]


def level_texts(dataset: Dataset, wanted: Collection[Level]) -> dict[Level, str]:
    """Find the texts of those of the `wanted` levels that the table has. The pass ends once it has met them all."""
    names = sorted({name for name, _ in wanted})

    def of_span(span: Span) -> dict[Level, str]:
        return {
            (name, value): text
            for batch in span.batches()
            for name in names
            for value, text in (batch.levels(name, batch.n_rows) or {}).items()
            if (name, value) in wanted
        }

    some = dataset.only([], numbers=(), categories=names)
    found: dict[Level, str] = {}
    for texts in some.executor.map("levels", of_span, some.spans(), streaming=True):
        found |= texts
        if len(found) == len(wanted):
            break
    # A stored pool gives an empty text for each level whose text it lacks.
    return {(name, value): text for (name, value), text in found.items() if text or value == level_hash("")}
