"""CatBoost-style gradient boosting on tables larger than memory."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from zarrboost.errors import InputError
from zarrboost.version import __version__

if TYPE_CHECKING:
    from zarrboost.estimators.classifier import ZarrBoostClassifier
    from zarrboost.estimators.cross_validation import cv
    from zarrboost.estimators.loading import load_model
    from zarrboost.estimators.ranker import ZarrBoostRanker
    from zarrboost.estimators.regressor import ZarrBoostRegressor
    from zarrboost.quantization.quantize import quantize
    from zarrboost.sources.pool import Pool
    from zarrboost.store.pool import StoredPool, open_pool

__all__ = [
    "InputError",
    "Pool",
    "StoredPool",
    "ZarrBoostClassifier",
    "ZarrBoostRanker",
    "ZarrBoostRegressor",
    "__version__",
    "cv",
    "load_model",
    "open_pool",
    "quantize",
]

# Imported on first use, so that `zarrboost --help` and Dask workers load only what they need.
_HOMES = {
    "Pool": "sources.pool",
    "StoredPool": "store.pool",
    "ZarrBoostClassifier": "estimators.classifier",
    "ZarrBoostRanker": "estimators.ranker",
    "cv": "estimators.cross_validation",
    "ZarrBoostRegressor": "estimators.regressor",
    "load_model": "estimators.loading",
    "open_pool": "store.pool",
    "quantize": "quantization.quantize",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'zarrboost' has no attribute {name!r}")
    return getattr(import_module(f"zarrboost.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
