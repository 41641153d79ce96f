"""Per-row values and derivatives of the losses, unweighted. `pointwise.cuh` repeats them operation for operation.

Scores and labels are (dimensions or columns, rows). Derivatives are signed so that a step is +gradient / hessian.
Kernels work on a tile of rows at a time, so that their intermediate results stay in the first-level cache.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels import formulas
from zarrboost.kernels.cpu.jit import by_type, inline, kernel
from zarrboost.kernels.cpu.maths import exp, log
from zarrboost.kernels.cpu.vectors import prefer_widest

TILE = 512


def _squared(formula: Any, k: int, score: float, label: float) -> tuple[float, float, float]:
    error = label - score
    return error * error, error, 1.0


def _pinball(formula: Any, k: int, score: float, label: float) -> tuple[float, float, float]:
    error = label - score
    slope = formula.alphas[k] - (1.0 if error < 0 else 0.0)
    return error * slope * formula.factor, slope if abs(error) > 1e-12 * abs(score) else 0.0, 1.0


def _huber(formula: Any, k: int, score: float, label: float) -> tuple[float, float, float]:
    error, delta = label - score, formula.delta
    size = abs(error)
    value = size * size / 2 if size < delta else delta * (size - delta / 2)
    # The true Hessian is zero beyond delta, which sends a leaf of outliers flying. This bound never overshoots.
    return value, min(max(error, -delta), delta), delta / max(size, delta)


def _poisson(formula: Any, k: int, score: float, label: float) -> tuple[float, float, float]:
    mean = exp(score)
    return mean - label * score, label - mean, mean


def _tweedie(formula: Any, k: int, score: float, label: float) -> tuple[float, float, float]:
    low, high = 1 - formula.power, 2 - formula.power
    seen, expected = label * exp(score * low), exp(score * high)
    return expected / high - seen / low, seen - expected, high * expected - low * seen


def _logistic(formula: Any, k: int, score: float, label: float) -> tuple[float, float, float]:
    # Both probabilities come from the odds, so that neither is the rounding error of one minus the other.
    odds = exp(-abs(score))
    larger = 1.0 / (1.0 + odds)
    smaller = odds * larger
    positive, negative = (larger, smaller) if score > 0 else (smaller, larger)
    value = (log(1.0 + odds) + (max(score, 0.0) - label * score)) * formula.factor
    return value, label * negative - (1.0 - label) * positive, larger * smaller


# The value, gradient and Hessian in one dimension. Whichever a loop does not use is compiled away.
_at_point = by_type(
    {
        formulas.Squared: _squared,
        formulas.Pinball: _pinball,
        formulas.Huber: _huber,
        formulas.Poisson: _poisson,
        formulas.Tweedie: _tweedie,
        formulas.Logistic: _logistic,
    }
)


def _derive_points(formula: Any, scores: Array, label: Array, first: int, count: int, out: Array) -> None:
    prefer_widest()
    for k in range(len(scores)):
        own, labels, gradient, hessian = scores[k, first:], label[min(k, len(label) - 1), first:], out[k, 0], out[k, 1]
        for row in range(count):
            _, gradient[row], hessian[row] = _at_point(formula, k, own[row], np.float64(labels[row]))


def _derive_softmax(formula: Any, scores: Array, label: Array, first: int, count: int, out: Array) -> None:
    prefer_widest()
    total, labels = _exponentiate(scores, first, count, out), label[0, first:]
    for row in range(count):
        total[row] = 1.0 / total[row]
    for k in range(len(scores) - 1, -1, -1):  # the first dimension comes last, since it holds the totals
        gradient, hessian = out[k, 0], out[k, 1]
        for row in range(count):
            probability = gradient[row] * total[row]
            gradient[row] = (1.0 if labels[row] == k else 0.0) - probability
        for row in range(count):
            size = abs(gradient[row])
            hessian[row] = size * (1.0 - size)


def _derive_given(formula: Any, scores: Array, label: Array, first: int, count: int, out: Array) -> None:
    for k in range(len(scores)):
        for row in range(count):
            out[k, 0, row], out[k, 1, row] = formula.gradient[k, first + row], formula.hessian[k, first + row]


# Fills out[dimension, 0 or 1, :count] with the gradient and the Hessian's diagonal of the rows from `first` on.
derive: Callable[..., None] = by_type(
    {formulas.Softmax: _derive_softmax, formulas.Given: _derive_given}, otherwise=_derive_points
)


@inline
def _exponentiate(scores: Array, first: int, count: int, out: Array) -> Array:
    """Fill out[:, 0] with exp(score - the highest), out[1, 1] with the highest, and return their sums, out[0, 1]."""
    prefer_widest()
    total, highest = out[0, 1], out[1, 1]
    for row in range(count):
        total[row], highest[row] = 0.0, -np.inf
    for k in range(len(scores)):
        own = scores[k, first:]
        for row in range(count):
            highest[row] = max(highest[row], own[row])
    for k in range(len(scores)):
        own, shares = scores[k, first:], out[k, 0]
        for row in range(count):
            shares[row] = exp(own[row] - highest[row])
        for row in range(count):
            total[row] += shares[row]
    return total


def _add_point_values(formula: Any, scores: Array, label: Array, out: Array) -> None:
    prefer_widest()
    for k in range(len(scores)):
        own, labels = scores[k], label[min(k, len(label) - 1)]
        for row in range(len(out)):
            out[row] += _at_point(formula, k, own[row], np.float64(labels[row]))[0]


def _add_softmax_values(formula: Any, scores: Array, label: Array, out: Array) -> None:
    prefer_widest()
    work = np.empty((len(scores), 2, TILE))
    for first in range(0, len(out), TILE):
        values, labels = out[first : first + TILE], label[0, first:]
        total = _exponentiate(scores, first, len(values), work)
        for row in range(len(values)):
            values[row] = log(total[row])
        for row in range(len(values)):
            values[row] += work[1, 1, row] - scores[np.uint64(labels[row]), np.uint64(first + row)]


_add_values = by_type({formulas.Softmax: _add_softmax_values}, otherwise=_add_point_values)


@kernel
def row_values(formula: formulas.Formula, scores: Array, label: Array) -> Array:
    """Each row's loss, summed over dimensions."""
    prefer_widest()
    out = np.zeros(scores.shape[1])
    _add_values(formula, scores, label, out)
    return out
