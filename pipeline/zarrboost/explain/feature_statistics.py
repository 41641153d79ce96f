"""The label, the prediction and the partial dependence in each of the model's bins of a feature, or of its levels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.apply.evaluation import open_labelled
from zarrboost.apply.results import results
from zarrboost.apply.row_function import RowFunction
from zarrboost.arrays import Array
from zarrboost.errors import InputError, ParameterError, shorten
from zarrboost.explain.dependence import heaviest_levels, mean_predictions
from zarrboost.explain.diagnostics import Output, compared
from zarrboost.explain.groupings import Column, grouped_sums
from zarrboost.explain.sweeps import bin_names, bins_of, find_features, model_borders
from zarrboost.model.borders import one_in_each_bin
from zarrboost.model.inputs.cityhash import level_hash
from zarrboost.model.inputs.levels import Levels
from zarrboost.model.schema import Schema
from zarrboost.param_rules import whole
from zarrboost.params import clean
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.batches import PoolBatch

_MOST_LEVELS = 255


class _Numbering(RowFunction):
    name = title = "bin"
    dtype = np.dtype(np.int32)

    def __post_init__(self) -> None:
        self.axes, self.columns = {}, [self.title]


@dataclass
class _Bins(_Numbering):
    feature: int
    borders: Array
    nan_high: bool

    def __call__(self, batch: PoolBatch) -> Array:
        return bins_of(batch, self.feature, self.borders, self.nan_high)


@dataclass
class _Levels(_Numbering):
    """The numbering of rows by their level's position in a list, or by the list's length for any other level."""

    column: Column
    hashes: Array

    def __call__(self, batch: PoolBatch) -> Array:
        own, order = self.column.hashes(batch), np.argsort(self.hashes)
        positions = order[np.searchsorted(self.hashes, own, sorter=order).clip(max=len(order) - 1)]
        return np.where(self.hashes[positions] == own, positions, len(order)).astype(self.dtype)


def feature_statistics(
    applier: Applier,
    pool: Pool,
    features: Any,
    levels: Any,
    max_rows: int,
    prediction_type: str | None,
    output: object,
    plot: bool,
) -> dict[Any, Any]:
    """Give the statistics of one feature, or for several a dict of them, as `calc_feature_statistics` does."""
    schema = applier.model.schema
    chosen = Output.of(applier, output, prediction_type)
    max_rows = clean("max_rows", max_rows, whole(1))
    alone = features is not None and np.ndim(features) == 0
    used = [name for at, name in enumerate(schema.names) if at not in schema.ignored]
    asked = find_features(schema, used if features is None else features, "feature")
    if levels is not None and not isinstance(levels, Mapping):
        if not alone:
            raise ParameterError("For several features, cat_feature_values must be a dict by feature.")
        levels = {features: levels}
    named = find_features(schema, levels or (), "cat_feature_values")
    levels = {at: [levels[key]] if np.isscalar(levels[key]) else list(levels[key]) for key, at in named.items()}
    found = {}
    dataset, _ = open_labelled(applier.asked_for(prediction_type), pool, [])
    for key, at in asked.items():
        found[key] = own = _of_feature(applier, dataset, pool.data, at, levels.get(at), max_rows, chosen)
        if plot:
            from zarrboost.plots import diagnostics

            groups = bin_names(own["borders"]) if "borders" in own else list(map(str, own["cat_values"]))
            diagnostics.feature_statistics(schema.names[at], groups, own)
    return found.popitem()[1] if alone else found


def _of_feature(
    applier: Applier,
    dataset: Dataset,
    source: object,
    feature: int,
    levels: Sequence[object] | None,
    max_rows: int,
    output: Output,
) -> dict[str, Any]:
    """Compute a feature's statistics under CatBoost's keys. `levels` default to the heaviest in the sample.

    The rows have labels, and `source` is their table as the user passed it.
    """
    model = applier.model
    found: dict[str, Any]
    numbering: _Numbering
    if feature in model.schema.categories:
        column, dataset = Column.of(dataset, feature, "feature")
        if levels is None:
            hashes = heaviest_levels(dataset, column, _MOST_LEVELS, max_rows)
            levels = column.texts(dataset, hashes)
        else:
            hashes = _hashes(levels, model.schema, feature)
        values = np.array(hashes, np.uint32)
        found, numbering = {"cat_values": np.array(levels, object)}, _Levels(column, values)
    else:
        if levels is not None:
            raise InputError(f"cat_feature_values is for categories, which {model.schema.names[feature]!r} is not.")
        borders = model_borders(applier.forest, feature)
        values = one_in_each_bin(borders)
        found = {"borders": borders}
        numbering = _Bins(feature, borders, feature in model.nan_high)

    varied = mean_predictions(applier.forest, dataset, [{feature: own} for own in values.tolist()], max_rows, output)
    sums = np.zeros((len(values) + 1, 4))
    for key, of_bin in grouped_sums(dataset, partial(compared, output, numbering, None), len(sums)).items():
        sums[key] = of_bin
    rows, weight, actual, expected = sums[:-1].T
    weight[weight == 0] = np.nan
    return found | {
        "binarized_feature": results(numbering, dataset.only([]), source),
        "mean_target": actual / weight,
        "mean_prediction": expected / weight,
        "objects_per_bin": rows.astype(np.int64),
        "predictions_on_varying_feature": varied,
    }


def _hashes(levels: Sequence[object], schema: Schema, feature: int) -> list[int]:
    try:
        hashes = [level_hash(Levels(schema, feature).text(level)) for level in levels]
    except (TypeError, ValueError):
        hashes = []
    if not 0 < len(set(hashes)) == len(levels):
        raise InputError(f"cat_feature_values must list levels, each once, but has [{shorten(levels)}].")
    return hashes
