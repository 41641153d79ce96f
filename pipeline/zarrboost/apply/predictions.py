"""Predictions of every type for a batch of rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.apply.row_function import RowFunction
from zarrboost.arrays import Array
from zarrboost.errors import InputError, ParameterError, suggest
from zarrboost.kernels.cpu import transforms
from zarrboost.model.outputs import (
    class_array,
    classifies,
    dividing_score,
    family,
    predicts_each_label,
    predicts_exponent,
)
from zarrboost.pool.adopting import warn_of_unused_weights
from zarrboost.pool.batches import PoolBatch
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.labels import require_labels
from zarrboost.pool.pool import Pool
from zarrboost.pool.spans import Span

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
        self._each_label, self._dividing = predicts_each_label(model.loss), dividing_score(model)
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
            return self._classes[
                (raw[:, 0] > self._dividing).astype(np.intp) if raw.shape[1] == 1 else raw.argmax(axis=1)
            ]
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


def paired_predictions(applier: Applier, pool: Pool) -> tuple[Array, Array, Array | None]:
    """The labels, the predictions and any weights of the rows that have weight, in memory."""
    function, dataset = Predictions(applier, None), applier.open(pool, ["label", "weight", "group_weight", "baseline"])
    if not dataset.width("label"):
        raise InputError("A score needs labels. Pass y, or a Pool with a label.")
    warn_of_unused_weights(dataset, applier.model.roles)
    if dataset.table.header and pool.label is not None and pool.weight is None:  # score(X, y) asks for no weights
        dataset = dataset.only(["label", "baseline"])
    spans = dataset.executor.map("score", partial(_paired, function), dataset.spans())
    if not (parts := [part for of_span in spans for part in of_span]):
        raise InputError("A score needs rows with weight, but the table has none.")
    labels, predicted, weights = map(np.concatenate, zip(*parts))
    return labels, predicted, weights if dataset.width("weight") or dataset.width("group_weight") else None


def _paired(function: Predictions, span: Span) -> list[tuple[Array, Array, Array]]:
    parts = []
    for batch in span.batches():
        require_labels(batch)
        if (batch := batch.select(np.flatnonzero(batch.weight))).n_rows:
            if len(batch.reading.roles["label"]) > 1:
                labels = batch.numbers("label").T
            else:
                labels = np.asarray(batch.label_column) if batch.label_type == "text" else batch.exact_labels()
            parts.append((labels, function(batch), batch.weight))
    return parts
