"""How well a model fits labelled rows: the ROC curve, the confusion matrix, and actual against expected."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from zarrboost.apply.applier import Applier
from zarrboost.apply.evaluation import StagedMetrics, open_labelled
from zarrboost.apply.predictions import Predictions
from zarrboost.arrays import Array
from zarrboost.errors import InputError, ParameterError, shorten
from zarrboost.explain.groupings import Column, OfBatch, grouped_sums, quantiles
from zarrboost.kernels.cpu.transforms import logistic
from zarrboost.losses.curves import ScoreHistogram
from zarrboost.model import links, outputs
from zarrboost.model.ensemble import Model
from zarrboost.pool.pool import Pool
from zarrboost.pool.profiling.weights import weight_unit
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.labels import Target


def _target(model: Model) -> Target:
    """Give the model's target without class weights, which were for training."""
    return Target(Target.of(model).classes)


def roc_curve(applier: Applier, pool: Pool) -> pd.DataFrame:
    if applier.model.classes is None or applier.model.dimensions > 1:
        raise ParameterError(f"A ROC curve needs two classes, but the model's loss is {applier.model.loss}.")
    dataset, metrics = open_labelled(applier, pool, ["AUC"])
    staged = StagedMetrics(applier.forest, metrics, [len(applier.forest.trees)])
    [[summary]] = dataset.executor.reduce(staged, applier.blocks(_target(applier.model)), dataset.spans())
    [found] = cast(list[ScoreHistogram], summary)
    negative, positive = np.cumsum(np.pad(found.descending(), ((0, 0), (1, 0))), axis=1)
    if not (negative[-1] and positive[-1]):
        raise InputError("A ROC curve needs rows of both classes, but the table has only one.")
    lowest, highest = (logistic(edges[None, ::-1].copy())[0] for edges in found.edges())
    thresholds = np.r_[1.0, (lowest[:-1] + highest[1:]) / 2, 0.0]
    return pd.DataFrame({"fpr": negative / negative[-1], "tpr": positive / positive[-1], "threshold": thresholds})


def confusion_matrix(applier: Applier, pool: Pool) -> pd.DataFrame:
    if not (classes := applier.model.classes):
        raise ParameterError(f"A confusion matrix needs one class a row, but the model's loss is {applier.model.loss}.")
    dataset, _ = open_labelled(applier, pool, [])
    terms = partial(_confused, Predictions(applier, links.RAW), _target(applier.model), len(classes))
    matrix = np.zeros((len(classes), len(classes)))
    for key, [weight] in grouped_sums(dataset, terms, matrix.size).items():
        matrix.flat[key] = weight * weight_unit(dataset)
    return pd.DataFrame(matrix, pd.Index(classes, name="actual"), pd.Index(classes, name="predicted"))


def _confused(function: Predictions, target: Target, n_classes: int, batch: PoolBatch) -> tuple[Array, list[Array]]:
    raw, (label, weight) = function(batch), target.encode(batch)
    predicted = raw > function.link.dividing if raw.ndim == 1 else raw.argmax(axis=1)
    return np.rint(label[0]).astype(np.int64) * n_classes + predicted, [weight]


@dataclass(frozen=True)
class Output:
    """One number for each row: the prediction, or a class's probability."""

    function: Predictions
    target: Target
    position: int

    @classmethod
    def of(cls, applier: Applier, output: object, prediction_type: str | None = None) -> Output:
        model = applier.model
        usual = links.PROBABILITY if outputs.classifies(model) else None
        if prediction_type == links.CLASS:
            raise ParameterError("Classes have no mean. Use prediction_type='Probability'.")
        function = Predictions(applier, prediction_type or usual)
        labels: list[object] = [*(function.link.labels or model.outputs)]
        if output is None and model.dimensions > 1 and function.link.type != links.WITH_VARIANCE:
            raise ParameterError(f"The model has several outputs. Give output, as one of {shorten(labels)}.")
        if output is not None and output not in labels:
            raise ParameterError(f"output={output!r} is not among the model's outputs, which are {shorten(labels)}.")
        return cls(function, _target(model), labels.index(model.outputs[0] if output is None else output))

    def pick(self, predictions: Array) -> Array:
        return predictions if predictions.ndim == 1 else predictions[:, self.position]

    def expected(self, batch: PoolBatch) -> Array:
        return self.pick(self.function(batch))

    def actual(self, batch: PoolBatch) -> Array:
        label = self.target.encode(batch).label.astype(np.float64)
        if self.target.classes:
            return (label[0] == self.position).astype(np.float64)
        if self.function.link.type == links.PROBABILITY and not self.function.link.each_label:
            return label[0] if self.position else 1 - label[0]
        return label[min(self.position, len(label) - 1)]


def actual_vs_expected(applier: Applier, pool: Pool, by: str | int | None, n_bins: int, output: object) -> pd.DataFrame:
    if not outputs.estimates_label(applier.model.loss):
        raise ParameterError(
            f"The scores of {applier.model.loss} do not estimate the label, so the two do not compare."
        )
    chosen = Output.of(applier, output)
    dataset, _ = open_labelled(applier, pool, [])
    column = None
    if by is not None:
        column, dataset = Column.of(dataset, by, "by")
    edges = None
    values = (column.hashes if column.is_category else column.numbers) if column else None
    if not (column and column.is_category):
        edges = quantiles(dataset, values or chosen.expected, np.arange(1, n_bins) / n_bins)
    found = {
        key: sums for key, sums in grouped_sums(dataset, partial(compared, chosen, values, edges)).items() if sums[1]
    }
    rows, weight, actual, expected = np.array(list(found.values())).reshape(-1, 4).T
    table = pd.DataFrame({"rows": rows.astype(np.int64), "weight": weight * weight_unit(dataset)})
    table["actual"], table["expected"] = actual / weight, expected / weight
    table["ratio"] = table["actual"] / table["expected"]
    if edges is not None:
        table.index = pd.Index([span_name(edges, key) for key in found], name=column.name if column else "prediction")
        return table
    assert column is not None
    table.index = pd.Index(column.texts(dataset, list(found)), name=column.name)
    return table.sort_index().sort_values("weight", ascending=False, kind="stable")


def compared(
    chosen: Output, values: OfBatch | None, edges: Array | None, batch: PoolBatch
) -> tuple[Array, list[Array]]:
    """Give each row's group, and what it adds to the sums of rows, weights, labels and predictions."""
    expected, weight = chosen.expected(batch), batch.weight.astype(np.float64)
    keys = values(batch) if values else expected
    if edges is not None:
        keys = np.where(np.isnan(keys), len(edges) + 1, np.searchsorted(edges, keys))
    return keys, [weight > 0, weight, weight * chosen.actual(batch), weight * expected]


def span_name(edges: Array, key: int) -> str:
    bounds = [-np.inf, *edges.tolist(), np.inf]
    digits = next((count for count in range(3, 17) if len({f"{edge:.{count}g}" for edge in bounds}) == len(bounds)), 17)
    low, high = (float(f"{bound:.{digits}g}") for bound in bounds[min(key, len(edges)) :][:2])
    return "missing" if key > len(edges) else f"({low:.{max(digits, 9)}g}, {high:.{max(digits, 9)}g}]"
