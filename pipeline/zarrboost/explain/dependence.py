"""Partial dependence: the mean prediction when every row is given the same value of one or two features."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from zarrboost.apply.applier import Applier
from zarrboost.apply.forest import Forest
from zarrboost.apply.predictions import with_baseline
from zarrboost.arrays import Array
from zarrboost.engine.reduction import Sum
from zarrboost.errors import InputError, ParameterError
from zarrboost.explain.diagnostics import Output
from zarrboost.explain.groupings import Column, grouped_sums, quantiles
from zarrboost.kernels.cpu import exact
from zarrboost.losses.base import add_to_mean
from zarrboost.model.borders import Borders, bins_among, to_float32
from zarrboost.model.splits import wide_features
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool
from zarrboost.pool.profiling.profiles import sample_ranks
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.spans import Span


@dataclass(frozen=True)
class Altered:
    """Rows in which some features have other values or hashes: one for all rows, or one for each copy of one row."""

    batch: PoolBatch
    values: Mapping[int, float | Array]
    copies: int = 1

    def scores(self, forest: Forest) -> Array:
        return with_baseline(forest.raw_predictions(forest.binarizer.bins(self)), self.batch)

    @property
    def n_rows(self) -> int:
        return self.batch.n_rows * self.copies

    def bin(self, features: Sequence[int], borders: Borders, out: Array) -> None:
        self.batch.bin(features, borders, out)
        if self.copies > 1:
            out[: len(features), 1:] = out[: len(features), :1]
        for row, feature in enumerate(features):
            if feature in self.values:
                out[row] = bins_among(borders.values[row], self.values[feature])

    def hashes(self, features: Sequence[int]) -> Array:
        hashes = np.tile(self.batch.hashes(features), self.copies)
        for row, feature in enumerate(features):
            if feature in self.values:
                hashes[row] = self.values[feature]
        return hashes


@dataclass(frozen=True)
class _Means(Sum[PoolBatch, Array]):
    forest: Forest
    output: Output
    points: Sequence[Mapping[int, float]]
    n_rows: int
    max_rows: int
    name = "dependence"

    def start(self) -> Array:
        return exact.zeros(len(self.points), 2)

    def add(self, sums: Array, batch: PoolBatch) -> Array:
        batch = _sampled(batch, self.n_rows, self.max_rows)
        for total, point in zip(sums, self.points) if batch.n_rows else ():
            raw = Altered(batch, point).scores(self.forest)
            add_to_mean(total, np.ascontiguousarray(self.output.pick(self.output.function.link(raw))), batch.weight)
        return sums


def _sampled(batch: PoolBatch, n_rows: int, max_rows: int) -> PoolBatch:
    return batch.select(np.flatnonzero((sample_ranks(batch, n_rows) <= max_rows) & (batch.weight > 0)))


def partial_dependence(
    applier: Applier, pool: Pool, given: Sequence[str | int], n_values: int, max_rows: int, output: Output
) -> pd.DataFrame:
    schema = applier.model.schema
    if len(set(features := schema.find(given, "features"))) != len(features) or len(features) not in (1, 2):
        raise ParameterError("features must be one feature, or two different ones.")
    dataset = applier.open(pool, ["weight", "group_weight", "baseline"])
    wide = wide_features(applier.model.splits)
    grids = [_grid(dataset, feature, n_values, max_rows, feature in wide) for feature in features]
    points = [dict(zip(features, values)) for values in itertools.product(*(values for values, _ in grids))]
    means = mean_predictions(applier.forest, dataset, points, max_rows, output)
    names = [schema.names[feature] for feature in features]
    index = pd.MultiIndex.from_product([labels for _, labels in grids], names=names)
    return pd.DataFrame({"prediction": means}, index if len(names) == 2 else index.get_level_values(0))


def mean_predictions(
    forest: Forest, dataset: Dataset, points: Sequence[Mapping[int, float]], max_rows: int, output: Output
) -> Array:
    """Average the sampled rows' predictions for each point, with its values in place of their own."""
    means = _Means(forest, output, points, dataset.n_rows, max_rows)
    totals, weights = exact.to_float(dataset.executor.reduce(means, Span.batches, dataset.spans())).T
    if not weights.any():
        raise InputError(
            "Partial dependence needs rows with weight, and with values of the feature. The table has none."
        )
    return totals / weights


def _grid(
    dataset: Dataset, feature: int, count: int, max_rows: int, wide: bool
) -> tuple[list[float], Sequence[object]]:
    """Give a number's quantiles or the sample's commonest levels, as the model takes them and as they are shown."""
    column, dataset = Column.of(dataset, feature, "features")
    if not column.is_category:
        found = quantiles(dataset, column.numbers, (np.arange(count) + 0.5) / count)
        values = (found if wide else np.unique(to_float32(found))).tolist()
        return values, values
    hashes = heaviest_levels(dataset, column, count, max_rows)
    return list(hashes), column.texts(dataset, hashes)


def heaviest_levels(dataset: Dataset, column: Column, count: int, max_rows: int) -> list[int]:
    """Give the hashes of the `count` levels with the most weight in the sample."""
    weights = grouped_sums(dataset, partial(_weights, column, dataset.n_rows, max_rows), 2 * max_rows + 100)
    return sorted(weights, key=lambda value: -weights[value][0])[:count]


def _weights(column: Column, n_rows: int, max_rows: int, batch: PoolBatch) -> tuple[Array, list[Array]]:
    batch = _sampled(batch, n_rows, max_rows)
    return column.hashes(batch), [batch.weight]
