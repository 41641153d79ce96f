"""The losses that kernels work out by themselves. `pointwise.cuh` repeats them operation for operation.

Each is a type of its own, so that numba compiles only those that are used, and so that it tells a kernel on either
device which loss is meant. Derivatives are unweighted, and signed so that a step is +gradient / hessian.
"""

from __future__ import annotations

from typing import NamedTuple

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import inline
from zarrboost.kernels.cpu.maths import exp, log

LN2 = 0.6931471805599453

Point = tuple[float, float, float]  # the value, the gradient and the Hessian in dimension k of one row


class Squared(NamedTuple):
    def at_point(self, k: int, score: float, label: float) -> Point:
        error = label - score
        return error * error, error, 1.0


class Pinball(NamedTuple):
    alphas: Array  # by dimension
    factor: float  # on the value

    def at_point(self, k: int, score: float, label: float) -> Point:
        error = label - score
        slope = self.alphas[k] - (1.0 if error < 0 else 0.0)
        return error * slope * self.factor, slope if abs(error) > 1e-12 * abs(score) else 0.0, 1.0


class Huber(NamedTuple):
    delta: float

    def at_point(self, k: int, score: float, label: float) -> Point:
        error, delta = label - score, self.delta
        size = abs(error)
        value = size * size / 2 if size < delta else delta * (size - delta / 2)
        # The true Hessian is zero beyond delta, which sends a leaf of outliers flying. This bound never overshoots.
        return value, min(max(error, -delta), delta), delta / max(size, delta)


class Poisson(NamedTuple):
    def at_point(self, k: int, score: float, label: float) -> Point:
        mean = exp(score)
        return mean - label * score, label - mean, mean


class Tweedie(NamedTuple):
    power: float

    def at_point(self, k: int, score: float, label: float) -> Point:
        low, high = 1 - self.power, 2 - self.power
        seen, expected = label * exp(score * low), exp(score * high)
        return expected / high - seen / low, seen - expected, high * expected - low * seen


class Logistic(NamedTuple):
    factor: float  # on the value

    def at_point(self, k: int, score: float, label: float) -> Point:
        return _logistic(score, label, self.factor)


@inline
def _logistic(score: float, label: float, factor: float) -> Point:
    # Both probabilities come from the odds, so that neither is the rounding error of one minus the other.
    odds = exp(-abs(score))
    larger = 1.0 / (1.0 + odds)
    smaller = odds * larger
    positive, negative = (larger, smaller) if score > 0 else (smaller, larger)
    value = (log(1.0 + odds) + (max(score, 0.0) - label * score)) * factor
    return value, label * negative - (1.0 - label) * positive, larger * smaller


class OneVsAll(NamedTuple):
    """A loss of several classes, whose label is a class's index."""

    factor: float  # on the value

    def at_point(self, k: int, score: float, label: float) -> Point:
        return _logistic(score, 1.0 if label == k else 0.0, self.factor)


class Gamma(NamedTuple):
    def at_point(self, k: int, score: float, label: float) -> Point:
        ratio = label * exp(-score)
        return ratio + score, ratio - 1.0, ratio


class Expectile(NamedTuple):
    alpha: float

    def at_point(self, k: int, score: float, label: float) -> Point:
        error = label - score
        side = self.alpha if error > 0 else 1 - self.alpha
        return side * error * error, 2 * side * error, 2 * side


class LogCosh(NamedTuple):
    def at_point(self, k: int, score: float, label: float) -> Point:
        error = label - score
        size = abs(error)
        small = exp(-2 * size)
        slope = (1.0 - small) / (1.0 + small)
        if size <= 1e-4:  # where the general formulas would be mostly rounding
            return error * error / 2, error, 1.0
        # As for Huber, the Hessian is a bound that never overshoots.
        return size + log(1.0 + small) - LN2, slope if error > 0 else -slope, slope / size


class Softmax(NamedTuple):
    """A loss of several classes, whose label is a class's index."""


class Given(NamedTuple):
    """Derivatives that were worked out beforehand, as (dimensions, rows)."""

    gradient: Array
    hessian: Array


Formula = (
    Squared | Pinball | Huber | Poisson | Tweedie | Logistic | Softmax | Given | OneVsAll | Gamma | Expectile | LogCosh
)
