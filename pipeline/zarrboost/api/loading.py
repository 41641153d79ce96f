"""`load_model`."""

from __future__ import annotations

import os
from typing import Any

from zarrboost.api.base import ZarrBoost
from zarrboost.api.classifier import ZarrBoostClassifier
from zarrboost.api.ranker import ZarrBoostRanker
from zarrboost.api.regressor import ZarrBoostRegressor
from zarrboost.store.location import Location
from zarrboost.store.models import read_model


def load_model(path: str | os.PathLike[str], *, storage_options: dict[str, Any] | None = None) -> ZarrBoost:
    """The fitted estimator in a .zbm file, or in CatBoost's .json or .cbm. No code is run from the file."""
    model = read_model(Location.of(path, storage_options))
    estimators: list[ZarrBoost] = [ZarrBoostClassifier(), ZarrBoostRegressor(), ZarrBoostRanker()]
    return next(estimator for estimator in estimators if estimator._suits(model))._adopt_saved(model)
