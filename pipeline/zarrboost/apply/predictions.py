"""Predictions of every type for a batch of rows."""

from __future__ import annotations

import numpy as np

from zarrboost.apply.applier import forest_bins
from zarrboost.apply.results import RowFunction
from zarrboost.errors import ParameterError, suggest
from zarrboost.kernels.cpu import derivatives
from zarrboost.kernels.cpu.jit import Array
from zarrboost.model.forest import Forest
from zarrboost.model.trees import Model
from zarrboost.sources.batches import Batch

PREDICTION_TYPES = ("RawFormulaVal", "Class", "Probability", "LogProbability")


def class_array(classes: list[object]) -> Array:
    return np.array(classes, object if isinstance(classes[0], str) else None)


class Predictions(RowFunction):
    name = "predict"

    def __init__(self, model: Model, forest: Forest, prediction_type: str | None) -> None:
        self._type = prediction_type or ("RawFormulaVal" if model.classes is None else "Class")
        if self._type not in PREDICTION_TYPES:
            raise ParameterError(f"prediction_type={self._type!r} is unknown. {suggest(self._type, PREDICTION_TYPES)}")
        if model.classes is None and self._type != "RawFormulaVal":
            raise ParameterError(f"prediction_type={self._type!r} needs classes, but the model's loss is {model.loss}.")
        self._forest, self._classes = forest, class_array(model.classes or [0])
        self.dtype = self._classes.dtype if self._type == "Class" else np.dtype(np.float64)
        if self._type.endswith("Probability"):
            prefix = "probability" if self._type == "Probability" else "log_probability"
            self.columns = [f"{prefix}_{value}" for value in self._classes]
        elif self._type == "Class" or model.dimensions == 1:
            self.columns = ["prediction"]
        else:
            self.columns = [f"prediction_{value}" for value in model.classes or range(model.dimensions)]
        self.shape = () if self.columns == ["prediction"] else (len(self.columns),)

    def __call__(self, batch: Batch) -> Array:
        raw = self._forest.raw_predictions(forest_bins(self._forest, batch))
        if batch.has("baseline"):
            raw += batch.baseline().T
        if self._type == "RawFormulaVal":
            return raw.reshape(batch.n_rows, *self.shape)
        if self._type == "Class":
            return self._classes[(raw[:, 0] > 0).astype(np.intp) if raw.shape[1] == 1 else raw.argmax(axis=1)]
        scores = raw.T.copy()
        probability = (
            derivatives.logistic(np.vstack([-scores, scores])) if len(scores) == 1 else derivatives.softmax(scores)
        )
        return (probability if self._type == "Probability" else derivatives.logarithms(probability)).T
