"""Losses for numeric labels."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.losses import formulas
from zarrboost.kernels.cpu.maths import scalar_exp, scalar_log
from zarrboost.kernels.cpu.transforms import exponentials, logarithms
from zarrboost.losses.base import (
    LOGARITHMS,
    HostLoss,
    Labelled,
    Loss,
    MeanMetric,
    PointwiseLoss,
    Residuals,
    deviation_of,
    mean_of,
    named,
    number_between,
    quantiles_of,
    typical_size,
)

_REWEIGHINGS = 20
_SMALL_SHARE = 0.1  # of the labels, which count as small


class _AroundTheMean(Loss):
    """A loss whose residuals are plain errors, and which starts from their mean unless it knows better."""

    boost_from_average = True

    def residuals(self, scores: Array, rows: Labelled) -> Residuals:
        return Residuals(rows.label - scores)

    def best_constant(self, mean_label: Array, sample: Array, sample_weight: Array) -> Array:
        return mean_label

    def best_shift(self, mean_label: Array, baseline: Array, sample: Labelled) -> Array:
        return np.array([mean_of(residuals, sample.weight) for residuals in sample.label - baseline])


@named
class RMSE(_AroundTheMean, PointwiseLoss):
    def formula(self, scores: Array, rows: Labelled) -> formulas.Formula:
        return formulas.Squared()

    def value(self, summary: Array) -> float:
        return math.sqrt(super().value(summary))


@named
class MultiRMSE(RMSE):
    bootstrap = "Bayesian"
    many_labels = True


class _Robust(Loss):
    """A loss that outliers hardly move. Its residuals keep their order, but far ones grow only as their logarithm."""

    boost_from_average = True
    alphas = np.array([0.5])  # the quantiles that a fit starts from
    _typical_error = 1.0

    def take_units(self, mean_label: Array, sample: Array, sample_weight: Array) -> None:
        median = quantiles_of(sample, sample_weight, np.array([0.5]))
        self._typical_error = typical_size(sample - median, sample_weight)

    def residuals(self, scores: Array, rows: Labelled) -> Residuals:
        return Residuals(_compressed((rows.label - scores[len(scores) // 2]) / self._typical_error))

    def best_constant(self, mean_label: Array, sample: Array, sample_weight: Array) -> Array:
        return quantiles_of(sample, sample_weight, self.alphas)

    def best_shift(self, mean_label: Array, baseline: Array, sample: Labelled) -> Array:
        return np.diag([self.best_constant(mean_label, rest, sample.weight) for rest in sample.label - baseline]).copy()


def _compressed(values: Array) -> Array:
    return np.copysign(logarithms(1 + np.abs(values)), values)


@named
class MultiQuantile(_Robust, PointwiseLoss):
    curvature = "quantile"

    def __init__(self, alpha: str) -> None:
        self.alphas = np.array([number_between("alpha", text, 0, 1) for text in alpha.split(",")])
        self.depends_on_spread = bool((self.alphas != 0.5).any())

    def dimensions(self, n_labels: int) -> int:
        return len(self.alphas)

    def formula(self, scores: Array, rows: Labelled) -> formulas.Formula:
        return formulas.Pinball(self.alphas, 1 / len(self.alphas))


@named
class Quantile(MultiQuantile):
    def __init__(self, alpha: str = "0.5") -> None:
        super().__init__(str(float(alpha)))


@named
class MAE(MultiQuantile):
    def __init__(self) -> None:
        super().__init__("0.5")

    def formula(self, scores: Array, rows: Labelled) -> formulas.Formula:
        return formulas.Pinball(self.alphas, 2.0)


@named
class Huber(_Robust, PointwiseLoss):
    hessian_unit = None
    leaf_steps = 4  # since its cautious steps fall short when most residuals exceed delta

    def __init__(self, delta: str) -> None:
        self._delta = number_between("delta", delta, 0, math.inf)

    def formula(self, scores: Array, rows: Labelled) -> formulas.Formula:
        return formulas.Huber(self._delta)


@named
class Poisson(PointwiseLoss):
    takes = LOGARITHMS
    curvature = "exponential"
    boost_from_average = True  # from zero, very small or large labels would take hundreds of trees to reach
    leaf_steps = 10
    label_range = (0.0, math.inf)
    bounds_steps = True
    power = 1.0  # of the mean, in the variance

    def formula(self, scores: Array, rows: Labelled) -> formulas.Formula:
        return formulas.Poisson()

    def take_units(self, mean_label: Array, sample: Array, sample_weight: Array) -> None:
        """Count the penalty in events, whose size is that of a small weighted label above zero: for counts, 1."""
        mean_weight = math.fsum(sample_weight) / len(sample_weight)
        event = typical_size(sample * sample_weight, sample_weight, _SMALL_SHARE) / mean_weight
        self.hessian_unit = event * scalar_exp((1 - self.power) * scalar_log(float(mean_label[0]) or 1.0))

    def residuals(self, scores: Array, rows: Labelled) -> Residuals:
        """Give each label over its mean, and the root of that with even noise, which tells low levels apart too."""
        ratios = rows.label * exponentials(-scores)
        hessian = exponentials((2 - self.power) * scores)
        return Residuals(np.concatenate([ratios, _powers(ratios, 1 - self.power / 2)]) * hessian, hessian[0])

    def best_constant(self, mean_label: Array, sample: Array, sample_weight: Array) -> Array:
        return logarithms(np.maximum(mean_label, 1e-30)[None])[0]

    def best_shift(self, mean_label: Array, baseline: Array, sample: Labelled) -> Array:
        """Find the shift with which the predictions have the labels' total."""
        exposure = mean_of(exponentials(baseline - baseline.max())[0], sample.weight)
        alone = self.best_constant(mean_label, baseline, sample.weight)
        return alone - logarithms(np.array([[exposure]]))[0] - baseline.max()


@named
class Tweedie(Poisson):
    curvature = "diagonal"
    leaf_steps = 1

    def __init__(self, variance_power: str) -> None:
        self.power = number_between("variance_power", variance_power, 1, 2)

    def formula(self, scores: Array, rows: Labelled) -> formulas.Formula:
        return formulas.Tweedie(self.power)


@named
class Gamma(Tweedie):
    label_range = (math.ulp(0.0), math.inf)

    def __init__(self) -> None:
        self.power = 2.0

    def formula(self, scores: Array, rows: Labelled) -> formulas.Formula:
        return formulas.Gamma()

    def take_units(self, mean_label: Array, sample: Array, sample_weight: Array) -> None:
        """Keep the penalty in rows, since the Hessians have no unit."""

    def residuals(self, scores: Array, rows: Labelled) -> Residuals:
        label = np.where(rows.weight > 0, rows.label, 1.0)
        return Residuals(np.concatenate([label * exponentials(-scores), logarithms(label) - scores]))

    def best_shift(self, mean_label: Array, baseline: Array, sample: Labelled) -> Array:
        ratios = sample.label[0] * exponentials(baseline.min() - baseline)[0]
        return np.array([scalar_log(mean_of(ratios, sample.weight)) - baseline.min()])


@named
class Expectile(_AroundTheMean, PointwiseLoss):
    leaf_steps = 3

    def __init__(self, alpha: str = "0.5") -> None:
        self._alpha = number_between("alpha", alpha, 0, 1)
        self.depends_on_spread = self._alpha != 0.5

    def formula(self, scores: Array, rows: Labelled) -> formulas.Formula:
        return formulas.Expectile(self._alpha)

    def best_constant(self, mean_label: Array, sample: Array, sample_weight: Array) -> Array:
        value = 0.0
        for _ in range(_REWEIGHINGS):
            factors = np.where(sample > value, self._alpha, 1 - self._alpha).astype(np.float32)
            value = mean_of(sample, sample_weight * factors)
        return np.array([value])

    def best_shift(self, mean_label: Array, baseline: Array, sample: Labelled) -> Array:
        return self.best_constant(mean_label, (sample.label - baseline)[0], sample.weight)


@named
class LogCosh(Huber):
    def __init__(self) -> None:
        pass

    def formula(self, scores: Array, rows: Labelled) -> formulas.Formula:
        return formulas.LogCosh()


@named
class Lq(_AroundTheMean, MeanMetric, HostLoss):
    """The mean of the errors' sizes to the power q. Its Hessian is a bound, so that no step overshoots below q = 2."""

    hessian_unit = None

    def __init__(self, q: str) -> None:
        self._power = number_between("q", q, 1, math.inf)
        self._deviation = 1.0

    def take_units(self, mean_label: Array, sample: Array, sample_weight: Array) -> None:
        """Take errors in the labels' deviations, so that their powers stay within range. Steps are the same."""
        self._deviation = deviation_of(sample, sample_weight)

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        return _powers(rows.label - scores, self._power)[0]

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        error, power = rows.label - scores, self._power
        slope = power * _powers(np.maximum(np.abs(error) / self._deviation, 1e-6), power - 2)
        return slope * error, slope * max(power - 1, 1)


def _powers(values: Array, power: float) -> Array:
    """Raise the absolute values to a power."""
    return exponentials(power * logarithms(np.maximum(np.abs(values), 1e-30)))


def relative_weights(label: Array, weight: Array) -> Array:
    """Divide the weights by the labels' absolute values, of which zero counts as one."""
    return (weight / np.where(label == 0, 1, np.abs(label.astype(np.float64)))).astype(np.float32)


@named
class MAPE(MeanMetric, HostLoss):
    """The mean absolute percentage error, whose leaves are medians under `relative_weights`."""

    curvature = "quantile"
    boost_from_average = True
    alphas = np.array([0.5])
    hessian_unit = None
    _small_label = 1.0

    def take_units(self, mean_label: Array, sample: Array, sample_weight: Array) -> None:
        self._small_label = typical_size(sample, sample_weight, _SMALL_SHARE)

    def residuals(self, scores: Array, rows: Labelled) -> Residuals:
        return Residuals(_compressed(rows.label / self._small_label) - _compressed(scores / self._small_label))

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        label = rows.label[0]
        return np.abs(label - scores[0]) / np.where(label == 0, 1, np.abs(label))

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        factors = relative_weights(rows.label, np.ones(1)).astype(np.float64)
        return np.sign(rows.label - scores) * factors, factors

    def best_constant(self, mean_label: Array, sample: Array, sample_weight: Array) -> Array:
        return MAE().best_constant(mean_label, sample, relative_weights(sample, sample_weight))

    def best_shift(self, mean_label: Array, baseline: Array, sample: Labelled) -> Array:
        weight = relative_weights(sample.label[0], sample.weight)
        return MAE().best_constant(mean_label, (sample.label - baseline)[0], weight)
