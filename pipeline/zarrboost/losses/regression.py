"""Losses and metrics for numeric labels."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.derivatives import exponentials, logarithms
from zarrboost.kernels.cpu.jit import Array
from zarrboost.losses.base import Labelled, Loss, MeanMetric, Metric, number_between, weighted_mean


def _over_dimensions(terms: Array) -> Array:
    """The sum for each row, in an order that the number of rows cannot change, as NumPy's own may."""
    return sum(terms[1:], terms[0])


class RMSE(MeanMetric, Loss):
    boost_from_average = True
    unit_hessian = True

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        return _over_dimensions(np.square(rows.label - scores))

    def value(self, summary: Array) -> float:
        return math.sqrt(super().value(summary))

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, None]:
        return rows.label - scores, None

    def best_constant(self, mean_label: Array, sample: Array, sample_weight: Array) -> Array:
        return mean_label


class MultiRMSE(RMSE):
    bootstrap = "Bayesian"
    many_labels = True


class MultiQuantile(MeanMetric, Loss):
    curvature = "quantile"
    boost_from_average = True
    unit_hessian = True

    def __init__(self, alpha: str) -> None:
        self.alphas = np.array([number_between("alpha", own, 0, 1) for own in alpha.split(",")])

    def dimensions(self, n_labels: int) -> int:
        return len(self.alphas)

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        error = rows.label - scores
        return _over_dimensions(error * (self.alphas[:, None] - (error < 0))) / len(self.alphas)

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, None]:
        return (self.alphas[:, None] - (rows.label < scores)) * (
            np.abs(rows.label - scores) > 1e-12 * np.abs(scores)
        ), None

    def best_constant(self, mean_label: Array, sample: Array, sample_weight: Array) -> Array:
        order = np.lexsort((sample_weight, sample))
        mass = np.cumsum(sample_weight[order], dtype=np.float64)
        return sample[order][np.searchsorted(mass, self.alphas * mass[-1])].astype(np.float64)


class Quantile(MultiQuantile):
    def __init__(self, alpha: str = "0.5") -> None:
        super().__init__(str(float(alpha)))


class MAE(MultiQuantile):
    def __init__(self) -> None:
        super().__init__("0.5")

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        return np.abs(rows.label[0] - scores[0])


class Huber(MeanMetric, Loss):
    leaf_steps = 4  # since its cautious steps fall short when most residuals exceed delta
    boost_from_average = True

    def __init__(self, delta: str) -> None:
        self._delta = number_between("delta", delta, 0, math.inf)

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        size = np.abs(rows.label[0] - scores[0])
        return np.where(size < self._delta, size * size / 2, self._delta * (size - self._delta / 2))

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        # The true Hessian is zero beyond delta, which sends a leaf of outliers flying. This bound never overshoots.
        error = rows.label - scores
        return np.clip(error, -self._delta, self._delta), self._delta / np.maximum(np.abs(error), self._delta)

    def best_constant(self, mean_label: Array, sample: Array, sample_weight: Array) -> Array:
        return MAE().best_constant(mean_label, sample, sample_weight)


class Poisson(MeanMetric, Loss):
    curvature = "exponential"
    leaf_steps = 10
    label_range = (0, math.inf)

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        return (exponentials(scores) - rows.label * scores)[0]

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        mean = exponentials(scores)
        return rows.label - mean, mean

    def best_constant(self, mean_label: Array, sample: Array, sample_weight: Array) -> Array:
        return logarithms(np.maximum(mean_label, 1e-30)[None])[0]


class Tweedie(Poisson):
    curvature = "diagonal"
    leaf_steps = 1
    boost_from_average = True  # from zero, a step on large labels would take hundreds of trees to arrive

    def __init__(self, variance_power: str) -> None:
        self._power = number_between("variance_power", variance_power, 1, 2)

    def _terms(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        return rows.label * exponentials(scores * (1 - self._power)), exponentials(scores * (2 - self._power))

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        seen, expected = self._terms(scores, rows)
        return (expected / (2 - self._power) - seen / (1 - self._power))[0]

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        seen, expected = self._terms(scores, rows)
        return seen - expected, (self._power - 1) * seen + (2 - self._power) * expected


class MAPE(MeanMetric):
    def row_values(self, scores: Array, rows: Labelled) -> Array:
        label = rows.label[0]
        return np.abs(label - scores[0]) / np.where(label == 0, 1, np.abs(label))


class R2(Metric):
    higher_is_better = True

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        label = rows.label[0].astype(np.float64)
        return np.array(
            [weighted_mean(terms, rows.weight) for terms in (np.square(label - scores[0]), label, label * label)]
        )

    def value(self, summary: Array) -> float:
        sums = exact.to_float(summary)
        error, mean, mean_square = sums[:, 0] / (sums[0, 1] or np.nan)
        variance = mean_square - mean * mean
        return float(1 - error / variance) if variance > 0 else float(error == 0)
