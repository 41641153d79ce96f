"""How the scores of a few rows change as one feature at a time passes through the model's bins."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.apply.forest import Forest
from zarrboost.apply.passes import map_batches
from zarrboost.arrays import Array
from zarrboost.errors import InputError, ParameterError
from zarrboost.explain.dependence import Altered
from zarrboost.explain.diagnostics import Output, span_name
from zarrboost.model.borders import Borders, border_array, in_order, missing_ends, one_in_each_bin, ordinary
from zarrboost.model.limits import MAX_BORDERS
from zarrboost.model.schema import Schema
from zarrboost.param_rules import COLUMNS
from zarrboost.params import clean
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.batches import PoolBatch

_MOST_ROWS = 1000


def model_borders(forest: Forest, feature: int) -> Array:
    """List all borders at which any split cuts a numeric feature, also within a combination."""
    binarizer = forest.binarizer
    own = itertools.compress(binarizer.borders.values, (at == feature for at in binarizer.numbers))
    return in_order(np.concatenate([np.empty(0, np.float32), *own]))


def bins_of(batch: PoolBatch, feature: int, borders: Array, nan_high: bool) -> Array:
    """Bin a feature by any number of borders. A model that was continued may have more than a byte counts."""
    parts = [border_array(borders[first : first + MAX_BORDERS]) for first in range(0, len(borders), MAX_BORDERS)]
    out = np.zeros((len(parts), batch.n_rows), np.uint8)
    batch.bin([feature] * len(parts), Borders(parts, [nan_high] * len(parts)), out)
    return out.sum(axis=0, dtype=np.int32)


def bin_names(borders: Array) -> list[str]:
    """Name each bin of a feature. An extreme border at either end makes a bin of missing values."""
    known = ordinary(borders)
    first, last = missing_ends(borders)
    names = [span_name(known, key) for key in range(len(known) + 1)]
    return ["missing"] * first + names + ["missing"] * last


def find_features(schema: Schema, given: Any, parameter: str) -> dict[str | int, int]:
    """Find the features' positions, keyed by the names or positions that were given."""
    keys = clean(parameter, [given] if isinstance(given, int | np.integer) else given, COLUMNS)
    return dict(zip(keys, schema.find(keys, parameter)))


def sweep(
    applier: Applier, pool: Pool, given: Any, prediction_type: str | None, output: object, plot: bool
) -> tuple[list[dict[int, list[float]]], list[Any]]:
    """Give each row's predictions by feature and bin, and with `plot` a figure for each of the `given` features."""
    model = applier.model
    if not (features := list(find_features(model.schema, given, "features_to_change").values())):
        raise ParameterError("features_to_change is empty. Name a numeric feature or more.")
    chosen = Output.of(applier, output, prediction_type)
    dataset = applier.asked_for(prediction_type).open(pool, ["baseline"])
    if categories := [model.schema.names[at] for at in features if at in model.schema.categories]:
        raise InputError(f"{categories[0]!r} is a category, which has no bins. Use calc_feature_statistics for it.")
    if not 0 < dataset.n_rows <= _MOST_ROWS:
        raise InputError(
            f"Each row gets a curve, so the table needs 1 to {_MOST_ROWS:,}, and has {dataset.n_rows:,}. Pass a few, "
            "or use partial_dependence."
        )
    borders = {feature: model_borders(applier.forest, feature) for feature in features}
    scores = _scores_with(applier.forest, dataset, {at: one_in_each_bin(own) for at, own in borders.items()})
    curves = {at: np.array([chosen.pick(chosen.function.link(raw)) for raw in own]) for at, own in scores.items()}
    by_row = [dict(zip(curves, map(np.ndarray.tolist, own))) for own in zip(*curves.values())]
    if not plot:
        return by_row, []
    from zarrboost.plots import diagnostics

    own_bins = np.concatenate(map_batches(dataset, "bins", partial(_own_bins, borders, model.nan_high)), axis=1)
    return by_row, [
        diagnostics.sweep(model.schema.names[at], bin_names(borders[at]), curves[at], bins)
        for at, bins in zip(borders, own_bins)
    ]


def prediction_diff(applier: Applier, pool: Pool) -> Array:
    """Measure how far a change of each feature alone can move two rows' scores towards each other, summed.

    A category is tried with the other row's level.
    """
    forest, model = applier.forest, applier.model
    if model.dimensions > 1:
        raise ParameterError(f"PredictionDiff needs one output, but the model has {model.dimensions}. Use ShapValues.")
    dataset = applier.open(pool, ["baseline"])
    if dataset.n_rows != 2:
        raise InputError(f"PredictionDiff compares two rows, but the table has {dataset.n_rows:,}. Pass two.")
    scores, hashes = map(np.concatenate, zip(*map_batches(dataset, "predict", partial(_scores_and_hashes, forest))))
    tried = {at: one_in_each_bin(model_borders(forest, at)) for at in set(forest.binarizer.numbers)}
    tried |= dict(zip(forest.binarizer.categories, hashes.T))
    towards, reach = np.where(scores < scores[::-1], 1, -1), np.zeros(len(model.schema.names))
    for feature, changed in _scores_with(forest, dataset, tried).items():
        reach[feature] = ((changed[:, :, 0] - scores) * towards).max(axis=1).sum()
    return reach


def _scores_with(forest: Forest, dataset: Dataset, tried: Mapping[int, Array]) -> dict[int, Array]:
    """Score the rows with each feature set to each of its `tried` values, as (rows, values, dimensions)."""
    found = map_batches(dataset, "sweep", partial(_of_each_row, forest, tried))
    return dict(zip(tried, map(np.array, zip(*itertools.chain.from_iterable(found)))))


def _of_each_row(forest: Forest, tried: Mapping[int, Array], batch: PoolBatch) -> list[list[Array]]:
    rows = (batch.select(slice(row, row + 1)) for row in range(batch.n_rows))
    return [[Altered(row, {at: own}, len(own)).scores(forest) for at, own in tried.items()] for row in rows]


def _own_bins(borders: Mapping[int, Array], nan_high: frozenset[int], batch: PoolBatch) -> Array:
    return np.array([bins_of(batch, at, own, at in nan_high) for at, own in borders.items()])


def _scores_and_hashes(forest: Forest, batch: PoolBatch) -> tuple[Array, Array]:
    return Altered(batch, {}).scores(forest), batch.hashes(forest.binarizer.categories).T
