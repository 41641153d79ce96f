"""What a model's raw scores stand for, as its loss's name tells."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.ensemble import Model

CUSTOM_LOSS = "PythonUserDefinedPerObject"  # CatBoost's name for a user's own

# How raw scores become predictions. These include losses that only CatBoost trains with, whose models we apply.
_EXPONENTIAL = ("Poisson", "Tweedie")
_INDEPENDENT = ("MultiLogloss", "MultiCrossEntropy")
_RANKING = ("Query", "PairLogit", "YetiRank", "LambdaMart", "Stochastic", "GroupQuantile")


def family(name: str | None) -> str:
    """A name without its settings."""
    return (name or "").partition(":")[0]


def predicts_exponent(loss: str | None) -> bool:
    return family(loss) in _EXPONENTIAL


def predicts_each_label(loss: str | None) -> bool:
    """Whether each dimension is a yes or no of its own."""
    return family(loss) in _INDEPENDENT


def ranks(loss: str | None) -> bool:
    return family(loss).startswith(_RANKING)


def classifies(model: Model) -> bool:
    return model.classes is not None or predicts_each_label(model.loss)


def class_array(model: Model) -> Array:
    """The classes, or for a model of several labels their positions."""
    classes = model.classes or list(range(model.dimensions))
    return np.array(classes, object if isinstance(classes[0], str) else None)
