"""`get_feature_importance`: choosing the kind of importance, and the leaf weights that it rests on."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from zarrboost.apply.applier import Applier
from zarrboost.apply.leaf_statistics import leaf_counts, leaf_statistics
from zarrboost.apply.passes import Total
from zarrboost.arrays import Array
from zarrboost.errors import InputError, ParameterError, suggest
from zarrboost.explain import structure
from zarrboost.explain.loss_change import loss_function_change
from zarrboost.explain.shap import ShapValues, needs_dataset_weights
from zarrboost.explain.sweeps import prediction_diff
from zarrboost.kernels.cpu import exact
from zarrboost.model.ensemble import Model
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.spans import Span

TYPES = ("PredictionValuesChange", "LossFunctionChange", "Interaction", "ShapValues", "PredictionDiff")
_TRACE = 1e-20  # of the heaviest leaf's weight


def importance_type(name: object) -> str:
    """Check the name of a kind of importance. CatBoost's enumeration and its name for the default are accepted."""
    name = str(getattr(name, "name", name))
    if name not in (*TYPES, "FeatureImportance"):
        raise ParameterError(f"The importance type {name!r} is not supported. {suggest(name, TYPES)}")
    return TYPES[0] if name == "FeatureImportance" else name


def importances(applier: Applier, kind: str, pool: Pool | None) -> Array:
    """Compute the features' importances of any kind but ShapValues."""
    model = applier.model
    if kind == "Interaction":
        return structure.interactions(model)
    if kind == "PredictionDiff":
        return prediction_diff(applier, _required(pool, kind))
    if kind == "LossFunctionChange":
        pool = _required(pool, kind)
        return loss_function_change(applier, _shap_weights(applier, pool), pool)
    if pool is None and not model.leaf_weights.any():
        raise InputError("The model's file has no leaf weights, so its importances need data. Pass some.")
    weights = model.leaf_weights if pool is None else leaf_statistics(applier, pool)
    return structure.prediction_values_change(model, weights)


def shap_values(applier: Applier, pool: Pool | None, keep: Sequence[str] = ()) -> tuple[ShapValues, Dataset]:
    model, pool = applier.model, _required(pool, "ShapValues")
    row_bytes = 16 * model.dimensions * len(model.schema.names)
    dataset = applier.open(pool, ["baseline"], keep, row_bytes)
    return ShapValues(model, applier.forest, _shap_weights(applier, pool)), dataset


def shap_sizes(applier: Applier, pool: Pool) -> Array:
    """Compute each feature's weighted sum of absolute SHAP values."""
    function, _ = shap_values(applier, pool)
    dataset = applier.open(pool, ["weight", "group_weight", "baseline"], row_bytes=24 * len(function.columns))
    summing = Total("shap-sizes", partial(_sizes, function))
    return exact.to_float(dataset.executor.reduce(summing, Span.batches, dataset.spans()))[:-1]


def _sizes(function: ShapValues, batch: PoolBatch) -> Array:
    sums = exact.zeros(function.shape[-1])
    sizes = np.abs(function(batch)).reshape(batch.n_rows, -1, len(sums))
    for total, by_output in zip(sums, sizes.T):
        exact.add_weighted(total, np.ascontiguousarray(sum(by_output)), batch.weight)
    return sums


def as_frame(model: Model, kind: str, values: Array) -> pd.DataFrame:
    """Make a frame of importances, largest first, under the column names that CatBoost gives them."""
    if kind == "Interaction":
        pairs = pd.DataFrame(values[:, :2].astype(np.int64), columns=["First Feature Index", "Second Feature Index"])
        return pairs.assign(Interaction=values[:, 2])
    frame = pd.DataFrame({"Feature Id": model.schema.names, "Importances": values})
    return frame.sort_values("Importances", ascending=False, kind="stable", ignore_index=True)


def _required(pool: Pool | None, kind: str) -> Pool:
    if pool is None:
        raise InputError(f"{kind} needs data. Pass a table or a Pool.")
    return pool


def _shap_weights(applier: Applier, pool: Pool) -> Array:
    model = applier.model
    if not needs_dataset_weights(model):
        return model.leaf_weights
    weights = model.leaf_weights + leaf_statistics(applier, pool)
    # A leaf without any weight counts as zero, so the values of a row of weight zero in it would not add up.
    if (is_lost := (weights == 0) & applier.forest.values.any(axis=1)).any():
        weights[is_lost] = leaf_counts(applier, pool)[is_lost] * _TRACE * (weights.max() or 1)
    return weights
