"""CatBoost-style gradient boosting on tables larger than memory."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from zarrboost.errors import InputError, InputWarning
from zarrboost.version import __version__

if TYPE_CHECKING:
    from zarrboost.api.catboost.classes import (
        EFeaturesSelectionAlgorithm,
        EFstrType,
        EShapCalcType,
        MultiTargetCustomMetric,
        MultiTargetCustomObjective,
    )
    from zarrboost.api.catboost.pool import Pool
    from zarrboost.api.cross_validation import cross_val_predict, cv
    from zarrboost.api.estimators import ZarrBoost, ZarrBoostClassifier, ZarrBoostRanker, ZarrBoostRegressor, load_model
    from zarrboost.api.quantize import quantize
    from zarrboost.api.summing import sum_models
    from zarrboost.model.serving.predictor import Predictor
    from zarrboost.store.pool import StoredPool, open_pool

__all__ = [
    "EFeaturesSelectionAlgorithm",
    "EFstrType",
    "EShapCalcType",
    "InputError",
    "InputWarning",
    "MultiTargetCustomMetric",
    "MultiTargetCustomObjective",
    "Pool",
    "Predictor",
    "StoredPool",
    "ZarrBoost",
    "ZarrBoostClassifier",
    "ZarrBoostRanker",
    "ZarrBoostRegressor",
    "__version__",
    "cross_val_predict",
    "cv",
    "load_model",
    "open_pool",
    "quantize",
    "sum_models",
]

# Imported on first use, so that `zarrboost --help` and Dask workers load only what they need.
_HOMES = {
    **dict.fromkeys(["EFeaturesSelectionAlgorithm", "EFstrType", "EShapCalcType"], "api.catboost.classes"),
    **dict.fromkeys(["MultiTargetCustomMetric", "MultiTargetCustomObjective"], "api.catboost.classes"),
    "Pool": "api.catboost.pool",
    "Predictor": "model.serving.predictor",
    "ZarrBoost": "api.estimators",
    "cross_val_predict": "api.cross_validation",
    "StoredPool": "store.pool",
    "ZarrBoostClassifier": "api.estimators",
    "ZarrBoostRanker": "api.estimators",
    "cv": "api.cross_validation",
    "ZarrBoostRegressor": "api.estimators",
    "load_model": "api.estimators",
    "open_pool": "store.pool",
    "quantize": "api.quantize",
    "sum_models": "api.summing",
}


def __getattr__(name: str) -> object:
    if name in ("metrics", "mlflow", "utils"):
        return import_module(f"zarrboost.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'zarrboost' has no attribute {name!r}")
    return getattr(import_module(f"zarrboost.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
