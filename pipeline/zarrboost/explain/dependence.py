"""Partial dependence: the mean prediction when every row is given the same value of one or two features."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from zarrboost.apply.applier import Applier
from zarrboost.apply.forest import Forest
from zarrboost.apply.passes import Total
from zarrboost.apply.predictions import with_baseline
from zarrboost.arrays import Array
from zarrboost.errors import InputError, ParameterError
from zarrboost.explain.diagnostics import Output
from zarrboost.explain.groupings import Column, grouped_sums, quantiles
from zarrboost.kernels.cpu import exact
from zarrboost.losses.base import add_to_mean
from zarrboost.model.borders import Borders, bins_among, to_float32
from zarrboost.model.splits import wide_features
from zarrboost.param_rules import COLUMNS, whole
from zarrboost.params import clean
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


def _sampled(batch: PoolBatch, n_rows: int, max_rows: int) -> PoolBatch:
    return batch.select(np.flatnonzero((sample_ranks(batch, n_rows) <= max_rows) & (batch.weight > 0)))


def partial_dependence(
    applier: Applier, pool: Pool, given: Any, grid_size: int, max_rows: int, prediction_type: str | None, output: object
) -> pd.DataFrame:
    schema = applier.model.schema
    applier = applier.asked_for(prediction_type)
    chosen = Output.of(applier, output, prediction_type)
    n_values = clean("grid_size", grid_size, whole(1, 1000))
    max_rows = clean("max_rows", max_rows, whole(1))
    features = schema.find(clean("features", [given] if np.ndim(given) == 0 else given, COLUMNS), "features")
    if len(set(features)) != len(features) or len(features) not in (1, 2):
        raise ParameterError("features must be one feature, or two different ones.")
    dataset = applier.open(pool, ["weight", "group_weight", "baseline"])
    wide = wide_features(applier.model.splits)
    grids = [_grid(dataset, feature, n_values, max_rows, feature in wide) for feature in features]
    points = [dict(zip(features, values)) for values in itertools.product(*(values for values, _ in grids))]
    means = mean_predictions(applier.forest, dataset, points, max_rows, chosen)
    names = [schema.names[feature] for feature in features]
    index = pd.MultiIndex.from_product([labels for _, labels in grids], names=names)
    return pd.DataFrame({"prediction": means}, index if len(names) == 2 else index.get_level_values(0))


def mean_predictions(
    forest: Forest, dataset: Dataset, points: Sequence[Mapping[int, float]], max_rows: int, output: Output
) -> Array:
    """Average the sampled rows' predictions for each point, with its values in place of their own."""
    n_rows = dataset.n_rows

    def weighted_sums(batch: PoolBatch) -> Array:
        batch = _sampled(batch, n_rows, max_rows)
        sums = exact.zeros(len(points), 2)
        for total, point in zip(sums, points) if batch.n_rows else ():
            raw = Altered(batch, point).scores(forest)
            add_to_mean(total, np.ascontiguousarray(output.pick(output.function.link(raw))), batch.weight)
        return sums

    sums = dataset.executor.reduce(Total("dependence", weighted_sums), Span.batches, dataset.spans())
    if sums is None or not sums.any():
        raise InputError(
            "Partial dependence needs rows with weight, and with values of the feature. The table has none."
        )
    totals, weights = exact.to_float(sums).T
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
