"""From raw scores to each type of prediction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import ParameterError, suggest
from zarrboost.model import maths, outputs
from zarrboost.model.ensemble import Model

RAW, EXPONENT, SORTED, WITH_VARIANCE = "RawFormulaVal", "Exponent", "SortedQuantiles", "RMSEWithUncertainty"
CLASS, PROBABILITY, LOG_PROBABILITY = _OF_CLASSES = "Class", "Probability", "LogProbability"
TYPES = RAW, EXPONENT, *_OF_CLASSES, SORTED, WITH_VARIANCE
PLAIN = "plain"  # what CatBoost's plain class gives unless asked: raw scores, but here with quantiles in order
_LOSSES = {SORTED: ("MultiQuantile", "Quantile"), WITH_VARIANCE: (WITH_VARIANCE,)}


class Maths(NamedTuple):
    """Functions of two-dimensional arrays."""

    exponentials: Callable[[Array], Array] = maths.exponentials
    logarithms: Callable[[Array], Array] = maths.logarithms


def usual_type(model: Model) -> str:
    if outputs.classifies(model):
        return CLASS
    if outputs.family(model.loss) == WITH_VARIANCE:
        return WITH_VARIANCE
    if outputs.family(model.loss) == "MultiQuantile":
        return SORTED
    return EXPONENT if outputs.predicts_exponent(model.loss) else RAW


class Link:
    """The map from raw scores to predictions. `labels` name a prediction's entries, and are None for a lone value."""

    def __init__(self, model: Model, prediction_type: str | None, maths: Maths = Maths()) -> None:  # noqa: B008
        self.type = prediction_type or usual_type(model)
        self._maths = maths
        loss = outputs.family(model.loss)
        if self.type == PLAIN:
            self.type = SORTED if usual_type(model) == SORTED else RAW
        if self.type not in TYPES:
            raise ParameterError(f"prediction_type={self.type!r} is unknown. {suggest(str(self.type), TYPES)}")
        if (self.type in _OF_CLASSES and not outputs.classifies(model)) or loss not in _LOSSES.get(self.type, [loss]):
            needed = " or ".join(_LOSSES.get(self.type, ["classes"]))
            raise ParameterError(f"prediction_type={self.type!r} needs {needed}, but the model's loss is {model.loss}.")
        self.classes = outputs.class_array(model)
        self.dividing = outputs.dividing_score(model)
        self.each_label = outputs.predicts_each_label(model.loss)
        self.independent = self.each_label or loss == "MultiClassOneVsAll"
        self.dtype = self.classes.dtype if self.type == CLASS else np.dtype(np.float64)
        several = self.each_label or self.type in _OF_CLASSES[1:] or (self.type != CLASS and model.dimensions > 1)
        self.labels = self.classes.tolist() if several else None
        if self.type == SORTED:
            alphas = outputs.settings(model.loss).get("alpha", "0.5").split(",")
            self.ranks = np.argsort(np.argsort(list(map(float, alphas))))

    def __call__(self, raw: Array) -> Array:
        """Turn raw scores of (rows, dimensions) into predictions."""
        if self.type == CLASS:
            if self.each_label:
                return (raw > 0).astype(self.dtype)
            return self.classes[
                (raw[:, 0] > self.dividing).astype(np.intp) if raw.shape[1] == 1 else raw.argmax(axis=1)
            ]
        if self.type in _OF_CLASSES:
            probability = self._probabilities(raw.T.copy())
            return (probability if self.type == PROBABILITY else self._maths.logarithms(probability)).T
        if self.type == EXPONENT:
            raw = self._maths.exponentials(raw.reshape(1, -1)).reshape(raw.shape)
        elif self.type == SORTED:
            raw = np.sort(raw, axis=1)[:, self.ranks]
        elif self.type == WITH_VARIANCE:
            raw = np.column_stack([raw[:, 0], self._maths.exponentials(2 * raw[None, :, 1])[0]])
        return raw if self.labels else raw[:, 0]

    def of_one(self, raw: Array) -> Any:
        """Give a single row's prediction without the rows' axis. A lone value is one of Python's."""
        if self.type == PROBABILITY and raw.size == 1 and not self.independent:
            score = raw.item()
            return np.array([1.0 / (1.0 + maths.exponential(score)), 1.0 / (1.0 + maths.exponential(-score))])
        return self(raw)[0] if self.labels else self(raw).tolist()[0]

    def _probabilities(self, scores: Array) -> Array:
        if self.independent or len(scores) == 1:
            return 1.0 / (
                1.0 + self._maths.exponentials(-scores if self.independent else np.concatenate([scores, -scores]))
            )
        shares = self._maths.exponentials(scores - scores.max(axis=0))
        return shares / sum(shares[1:], shares[0])  # NumPy's own order of adding depends on the number of rows
