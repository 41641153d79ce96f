"""What a model's raw scores stand for, as its loss's name tells."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import ParameterError
from zarrboost.model.ensemble import ClassLabel, Model

# A user's own: CatBoost's names for one of a single label and of several numbers, and ours for several yes or no
CUSTOM_LOSSES = "PythonUserDefinedPerObject", "PythonUserDefinedMultiTarget", "PythonUserDefinedMultiLabel"
CUSTOM_LOSS, CUSTOM_TARGETS, CUSTOM_LABELS = CUSTOM_LOSSES

# How raw scores become predictions. These include losses that only CatBoost trains with, whose models we apply.
_EXPONENTIAL = ("Poisson", "Tweedie", "Gamma")
_INDEPENDENT = ("MultiLogloss", "MultiCrossEntropy", CUSTOM_LABELS)
_RANKING = ("Query", "PairLogit", "YetiRank", "LambdaMart", "Stochastic", "GroupQuantile")


def family(name: str | None) -> str:
    """Give a loss's name without its settings."""
    return (name or "").partition(":")[0]


def settings(name: str | None) -> dict[str, str]:
    return dict(pair.partition("=")[::2] for pair in (name or "").partition(":")[2].split(";") if pair)


def predicts_exponent(loss: str | None) -> bool:
    return family(loss) in _EXPONENTIAL


def predicts_each_label(loss: str | None) -> bool:
    """Tell whether each dimension is a yes or no of its own."""
    return family(loss) in _INDEPENDENT


def ranks(loss: str | None) -> bool:
    return family(loss).startswith(_RANKING)


def has_open_bounds(loss: str | None) -> bool:
    """Tell whether the labels are two bounds, of which the upper may be infinite."""
    return family(loss) == "SurvivalAft"


def classifies(model: Model) -> bool:
    return model.classes is not None or predicts_each_label(model.loss)


def _are_unsigned(classes: Sequence[ClassLabel]) -> bool:
    """Tell whether any class is too large for int64, so that NumPy would make floats of them."""
    return any(type(value) is int and value >= 2**63 for value in classes)


def class_array(model: Model) -> Array:
    """Give the classes, or for a model of several labels their positions."""
    classes = model.classes or list(range(model.dimensions))
    return np.array(classes, object if isinstance(classes[0], str) else np.uint64 if _are_unsigned(classes) else None)


def dividing_score(model: Model) -> float:
    """Give the raw score above which a model of one dimension predicts its second class."""
    if model.threshold is None:
        return 0.0
    if not 0 < model.threshold < 1:
        return math.copysign(math.inf, model.threshold - 0.5)
    return -math.log(1 / model.threshold - 1)


def with_threshold(model: Model, threshold: float | None) -> Model:
    if model.classes is None or model.dimensions > 1:
        raise ParameterError(f"A threshold needs a model of two classes, but this one's loss is {model.loss}.")
    return replace(model, threshold=threshold)


def label_columns(model: Model) -> int:
    if family(model.loss) == "SurvivalAft":
        return 2
    several = predicts_each_label(model.loss) or family(model.loss).startswith(("MultiRMSE", CUSTOM_TARGETS))
    return model.dimensions if several or (model.loss is None and model.classes is None) else 1


def estimates_label(loss: str | None) -> bool:
    """Tell whether a prediction can be set beside its label."""
    return not (ranks(loss) or family(loss) in ("SurvivalAft", "Cox"))


_SCORES = {
    **dict.fromkeys(["Logloss", "CrossEntropy", "Focal"], "log-odds"),
    "MultiClass": "the inputs of a softmax",
    "MultiClassOneVsAll": "each class's own log-odds",
    "RMSEWithUncertainty": "a mean and the logarithm of a deviation",
    "Cox": "logarithms of hazards",
    **dict.fromkeys(["SurvivalAft", "LogLinQuantile"], "logarithms"),
}


def meaning_of_scores(loss: str | None) -> str | None:
    """Say what a loss's raw scores stand for. Only its author knows that of a user's own."""
    if loss is None or family(loss) in CUSTOM_LOSSES:
        return None
    if predicts_exponent(loss):
        return "logarithms"
    return "each label's own log-odds" if predicts_each_label(loss) else _SCORES.get(family(loss), "the predictions")
