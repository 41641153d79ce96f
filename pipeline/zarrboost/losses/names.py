"""Losses by the names that CatBoost gives them."""

from __future__ import annotations

from zarrboost.errors import ParameterError, suggest
from zarrboost.losses.base import Loss
from zarrboost.losses.classification import Logloss, MultiClass
from zarrboost.losses.regression import RMSE

_LOSSES: dict[str, type[Loss]] = {"RMSE": RMSE, "Logloss": Logloss, "MultiClass": MultiClass}


def make_loss(name: str) -> Loss:
    if name not in _LOSSES:
        raise ParameterError(f"loss_function={name!r} is not supported. {suggest(name, _LOSSES)}")
    return _LOSSES[name]()
