"""Losses that describe a label's distribution: its spread, or a time that is known only within bounds."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.kernels.cpu.losses import survival
from zarrboost.kernels.cpu.maths import scalar_log
from zarrboost.kernels.cpu.transforms import exponentials, logarithms
from zarrboost.losses.base import (
    HostLoss,
    Labelled,
    MeanMetric,
    Residuals,
    deviation_of,
    mean_of,
    named,
    number_between,
)

_LOG_ROOT_TAU = 0.9189385332046728
_NOISES = {"Normal": survival.NORMAL, "Logistic": survival.LOGISTIC, "Extreme": survival.EXTREME}


@named
class RMSEWithUncertainty(MeanMetric, HostLoss):
    """This loss fits a normal distribution's mean, and the logarithm of its deviation.

    Steps follow the natural gradient, and divide by the expected Hessian. The mean's gradient is in units of the
    labels' deviation, so that the search for splits weighs both dimensions alike at any scale.
    """

    boost_from_average = True
    depends_on_spread = True
    _deviation = 1.0

    def take_units(self, mean_label: Array, sample: Array, sample_weight: Array) -> None:
        self._deviation = deviation_of(sample, sample_weight)
        self.step_units = np.array([self._deviation, 1.0])

    def residuals(self, scores: Array, rows: Labelled) -> Residuals:
        return Residuals(rows.label - scores[0])

    def dimensions(self, n_labels: int) -> int:
        return 2

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        return _LOG_ROOT_TAU + scores[1] + self._squares(scores, rows) / 2

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        squares = self._squares(scores, rows)
        # Newton's step on the logarithm never passes a half upwards, and the expected Hessian's not downwards.
        hessian = np.array([np.ones_like(squares), 1 + squares])
        return np.array([(rows.label[0] - scores[0]) / self._deviation, squares - 1]), hessian

    def _squares(self, scores: Array, rows: Labelled) -> Array:
        return np.square(rows.label[0] - scores[0]) * exponentials(-2 * scores[1:])[0] * (rows.weight > 0)

    def best_constant(self, mean_label: Array, sample: Array, sample_weight: Array) -> Array:
        variance = mean_of(np.square(sample - mean_label[0]), sample_weight)
        return np.array([mean_label[0], scalar_log(variance or 1.0) / 2])


@named
class SurvivalAft(MeanMetric, HostLoss):
    """This loss fits the logarithm of a time from a lower and an upper bound, with -1 or infinity for none."""

    many_labels = True
    boost_from_average = True
    label_range = (-1, math.inf)
    hessian_unit = None
    near = 1.0  # standard units from its bounds, within which a row has its true Hessian

    def __init__(self, dist: str = "Normal", scale: str = "1") -> None:
        if dist not in _NOISES:
            raise ValueError("dist must be Normal, Logistic or Extreme")
        self._noise, self._scale = _NOISES[dist], number_between("scale", scale, 0, math.inf)

    def dimensions(self, n_labels: int) -> int:
        return 1

    def require_labels(self, n_labels: int) -> None:
        if n_labels != 2:
            raise InputError(
                f"SurvivalAft takes two label columns, not {n_labels}: the lower and the upper bound of the time, "
                "which are equal for an event, and -1 or infinity where there is none."
            )

    def suits(self, labels: str, dimensions: int, n_labels: int) -> bool:
        return n_labels == 2 and super().suits(labels, dimensions, n_labels)

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        return self._points(scores, rows)[0]

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        points = self._points(scores, rows)
        return points[1:2], points[2:]

    def _points(self, scores: Array, rows: Labelled) -> Array:
        lower, upper = rows.label.astype(np.float64)
        sound = ((lower >= 0) | (lower == -1)) & (((upper > 0) & (upper >= lower)) | (upper == -1))
        if len(bad := np.flatnonzero(~sound & (rows.weight > 0))):
            raise InputError(
                f"SurvivalAft has a row with the bounds {lower[bad[0]]:g} and {upper[bad[0]]:g}. The upper must be "
                "above 0 and at least the lower, or infinity or -1 if the event has not come."
            )
        return survival.failure_times(self._noise, self._scale, self.near, scores[0], lower, upper)

    def best_constant(self, mean_label: Array, sample: Array, sample_weight: Array) -> Array:
        known = sample > 0
        times = logarithms(sample[None, known].astype(np.float64))[0]
        return np.array([mean_of(times, sample_weight[known]) if known.any() else 0.0])
