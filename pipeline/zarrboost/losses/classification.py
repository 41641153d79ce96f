"""Losses for classes, and metrics of the predicted class."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu import exact, transforms
from zarrboost.kernels.cpu.losses import formulas
from zarrboost.losses.base import (
    CLASSES,
    DECISIONS,
    PROBABILITIES,
    TWO_CLASSES,
    Labelled,
    MeanMetric,
    Metric,
    PointwiseLoss,
    mean_of,
    named,
)

_LEAST_SHARE = 1e-9  # that a class without training rows starts from
_BISECTIONS = 40


@named
class Logloss(PointwiseLoss):
    labels = TWO_CLASSES
    curvature = "logistic"
    leaf_steps = 10

    def formula(self, scores: Array, rows: Labelled) -> formulas.Formula:
        return formulas.Logistic(1 / len(scores))

    def best_constant(self, mean_label: Array, sample: Array, sample_weight: Array) -> Array:
        share = np.clip(mean_label, 1e-15, 1 - 1e-15)[None]
        return transforms.logarithms(share / (1 - share))[0]

    def best_shift(self, mean_label: Array, baseline: Array, sample: Labelled) -> Array:
        """Find by bisection the shift at which the mean probability is the mean label."""
        alone = self.best_constant(mean_label, baseline, sample.weight)
        low, high = alone - baseline.max(axis=1), alone - baseline.min(axis=1)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            probabilities = transforms.logistic(baseline + middle[:, None])
            above = [mean_of(row, sample.weight) for row in probabilities] > mean_label
            low, high = np.where(above, low, middle), np.where(above, middle, high)
        return low


@named
class CrossEntropy(Logloss):
    labels = PROBABILITIES
    label_range = (0, 1)


@named
class MultiLogloss(CrossEntropy):
    many_labels = True


@named
class MultiClass(PointwiseLoss):
    labels = CLASSES
    curvature = "softmax"
    bootstrap = "Bayesian"

    def formula(self, scores: Array, rows: Labelled) -> formulas.Formula:
        return formulas.Softmax()

    def best_constant(self, mean_label: Array, sample: Array, sample_weight: Array) -> Array:
        return transforms.logarithms(np.maximum(mean_label, _LEAST_SHARE)[None])[0]


@named
class MultiClassOneVsAll(PointwiseLoss):
    labels = CLASSES
    bootstrap = "Bayesian"

    def formula(self, scores: Array, rows: Labelled) -> formulas.Formula:
        return formulas.OneVsAll(1 / len(scores))


@named
class BrierScore(MeanMetric):
    labels = TWO_CLASSES

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        return np.square(transforms.logistic(scores)[0] - rows.label[0])


@named
class Accuracy(MeanMetric):
    """The share of rows that are predicted right. Where a row has several labels, all must be right."""

    takes = DECISIONS
    higher_is_better = True

    def suits(self, labels: str, dimensions: int, n_labels: int) -> bool:
        return labels in (TWO_CLASSES, CLASSES, PROBABILITIES)

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        if len(scores) > len(rows.label):
            return (scores.argmax(axis=0) == rows.label[0]).astype(np.float64)
        return ((scores > 0) == (rows.label > 0.5)).all(axis=0).astype(np.float64)


class _ByClass(Metric[Array]):
    """A metric that sums each class's weight among the rows predicted right, the predictions, and the labels."""

    labels = TWO_CLASSES
    takes = DECISIONS
    higher_is_better = True

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        predicted = scores.argmax(axis=0) if len(scores) > 1 else scores[0] > 0
        label = rows.label[0] if len(scores) > 1 else rows.label[0] > 0.5
        summary = exact.zeros(3, max(len(scores), 2))
        weights = rows.weight * (predicted == label), rows.weight, rows.weight
        for sums, classes, weight in zip(summary, (label, predicted, label), weights):
            exact.add_weights_by_cell(sums, classes.astype(np.uint16), weight)
        return summary


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


@named
class Precision(_ByClass):
    def value(self, summary: Array) -> float:
        right, predicted, _ = exact.to_float(summary)[:, 1]
        return _ratio(right, predicted)


@named
class Recall(_ByClass):
    def value(self, summary: Array) -> float:
        right, _, labelled = exact.to_float(summary)[:, 1]
        return _ratio(right, labelled)


@named
class F1(_ByClass):
    def value(self, summary: Array) -> float:
        right, predicted, labelled = exact.to_float(summary)[:, 1]
        return _ratio(2 * right, predicted + labelled)


class _AnyClasses(_ByClass):
    def suits(self, labels: str, dimensions: int, n_labels: int) -> bool:
        return labels == CLASSES or super().suits(labels, dimensions, n_labels)


@named
class TotalF1(_AnyClasses):
    """The mean of the classes' F1, weighted by their labels' weight."""

    def value(self, summary: Array) -> float:
        by_class = exact.to_float(summary).T
        total = sum(labelled * _ratio(2 * right, predicted + labelled) for right, predicted, labelled in by_class)
        return _ratio(total, sum(by_class[:, 2]))


@named
class BalancedAccuracy(_AnyClasses):
    """The mean recall of the classes that occur."""

    def value(self, summary: Array) -> float:
        recalls = [right / labelled for right, _, labelled in exact.to_float(summary).T if labelled]
        return _ratio(math.fsum(recalls), len(recalls))


def _shares(summary: Array) -> tuple[float, Array, Array]:
    """Give how far the accuracy is above chance, and each class's share of the predictions and of the labels."""
    sums = exact.to_float(summary)
    right, predicted, labelled = sums / (math.fsum(sums[2]) or 1)
    return math.fsum(right) - math.fsum(predicted * labelled), predicted, labelled


@named
class MCC(_AnyClasses):
    def value(self, summary: Array) -> float:
        gain, *shares = _shares(summary)
        return _ratio(gain, math.sqrt(math.prod(max(1 - math.fsum(own * own), 0) for own in shares)))


@named
class Kappa(_AnyClasses):
    def value(self, summary: Array) -> float:
        gain, predicted, labelled = _shares(summary)
        return _ratio(gain, 1 - math.fsum(predicted * labelled))


@named
class HammingLoss(Accuracy):
    """The share of labels that are predicted wrongly."""

    higher_is_better = False

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        if len(scores) > len(rows.label):
            return 1 - super().row_values(scores, rows)
        return ((scores > 0) != (rows.label > 0.5)).sum(axis=0) / len(scores)
