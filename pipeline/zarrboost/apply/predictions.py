"""Predictions of every type for a batch of rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.apply.row_function import RowFunction
from zarrboost.arrays import Array
from zarrboost.errors import InputError, ParameterError, suggest
from zarrboost.kernels.cpu import transforms
from zarrboost.model.outputs import class_array, classifies, family, predicts_each_label, predicts_exponent
from zarrboost.pool.batches import PoolBatch
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool

_OF_SCORES = ("RawFormulaVal", "Exponent")
_OF_CLASSES = ("Class", "Probability", "LogProbability")


class Predictions(RowFunction):
    name = "predict"

    def __init__(self, applier: Applier, prediction_type: str | None) -> None:
        model = applier.model
        default = "Class" if classifies(model) else "Exponent" if predicts_exponent(model.loss) else "RawFormulaVal"
        self._type = prediction_type or default
        if self._type not in _OF_SCORES + _OF_CLASSES:
            raise ParameterError(
                f"prediction_type={self._type!r} is unknown. {suggest(self._type, _OF_SCORES + _OF_CLASSES)}"
            )
        if self._type in _OF_CLASSES and not classifies(model):
            raise ParameterError(f"prediction_type={self._type!r} needs classes, but the model's loss is {model.loss}.")
        self._forest, self._classes = applier.forest, class_array(model)
        self._each_label = predicts_each_label(model.loss)
        self._independent = self._each_label or family(model.loss) == "MultiClassOneVsAll"
        self.dtype = self._classes.dtype if self._type == "Class" else np.dtype(np.float64)
        self.title = {"Probability": "probability", "LogProbability": "log_probability"}.get(self._type, "prediction")
        single = (
            self.title == "prediction" and not self._each_label and (self._type == "Class" or model.dimensions == 1)
        )
        self.axes = {} if single else {"class": self._classes.tolist()}
        self.columns = [self.title] if single else [f"{self.title}_{value}" for value in self._classes]

    @property
    def fixed_dtype(self) -> np.dtype:
        return np.array(self._classes.tolist()).dtype if self.dtype == object else self.dtype

    def __call__(self, batch: PoolBatch) -> Array:
        raw = self._forest.raw_predictions(self._forest.binarizer.bins(batch))
        if batch.has("baseline"):
            if len(baseline := batch.baseline()) != raw.shape[1]:
                raise InputError(f"The baseline must have {raw.shape[1]} column(s), but has {len(baseline)}.")
            raw += baseline.T
        if self._type in _OF_SCORES:
            return (transforms.exponentials(raw.reshape(1, -1)) if self._type == "Exponent" else raw).reshape(
                -1, *self.shape
            )
        if self._type == "Class" and self._each_label:
            return (raw > 0).astype(self.dtype)
        if self._type == "Class":
            return self._classes[(raw[:, 0] > 0).astype(np.intp) if raw.shape[1] == 1 else raw.argmax(axis=1)]
        probability = self._probabilities(raw.T.copy())
        return (probability if self._type == "Probability" else transforms.logarithms(probability)).T

    def _probabilities(self, scores: Array) -> Array:
        if self._independent:
            return transforms.logistic(scores)
        return transforms.logistic(np.vstack([-scores, scores])) if len(scores) == 1 else transforms.softmax(scores)


def predictions(
    applier: Applier, pool: Pool, prediction_type: str | None, keep: Sequence[str]
) -> tuple[Predictions, Dataset]:
    return Predictions(applier, prediction_type), applier.open(pool, ["baseline"], keep)
