"""Per-row values and derivatives of the losses in `formulas`.

Scores and labels are (dimensions or columns, rows).
Kernels work on a tile of rows at a time, so that their intermediate results stay in the first-level cache.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import get_args

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import by_type, inline, kernel
from zarrboost.kernels.cpu.losses import formulas
from zarrboost.kernels.cpu.losses.formulas import Formula
from zarrboost.kernels.cpu.maths import exp, log
from zarrboost.kernels.cpu.vectors import interleave, prefer_widest

TILE = 512


# Whichever part of a point a loop does not use is compiled away.
_at_point = by_type({kind: kind.at_point for kind in get_args(Formula) if hasattr(kind, "at_point")})


def _derive_points(formula: Formula, scores: Array, label: Array, first: int, count: int, out: Array) -> None:
    prefer_widest()
    for k in range(len(scores)):
        raw, labels, gradient, hessian = scores[k, first:], label[min(k, len(label) - 1), first:], out[k, 0], out[k, 1]
        for row in range(count):
            _, gradient[row], hessian[row] = _at_point(formula, k, raw[row], np.float64(labels[row]))
            interleave()


def _derive_softmax(formula: Formula, scores: Array, label: Array, first: int, count: int, out: Array) -> None:
    _softmax_derivatives(_exponentiate(scores, first, count, out), label[0, first:], count, out)


@inline
def _softmax_derivatives(total: Array, labels: Array, count: int, out: Array) -> None:
    """Work out the derivatives from what `_exponentiate` leaves."""
    prefer_widest()
    for row in range(count):
        total[row] = 1.0 / total[row]
    for k in range(len(out) - 1, -1, -1):  # the first dimension comes last, since it holds the totals
        gradient, hessian = out[k, 0], out[k, 1]
        for row in range(count):
            probability = gradient[row] * total[row]
            gradient[row] = (1.0 if labels[row] == k else 0.0) - probability
        for row in range(count):
            size = abs(gradient[row])
            hessian[row] = size * (1.0 - size)


def _derive_given(formula: formulas.Given, scores: Array, label: Array, first: int, count: int, out: Array) -> None:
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
        raw = scores[k, first:]
        for row in range(count):
            highest[row] = max(highest[row], raw[row])
    for k in range(len(scores)):
        raw, shares = scores[k, first:], out[k, 0]
        for row in range(count):
            shares[row] = exp(raw[row] - highest[row])
            interleave()
        for row in range(count):
            total[row] += shares[row]
    return total


def _add_point_values(formula: Formula, scores: Array, label: Array, out: Array) -> None:
    prefer_widest()
    for k in range(len(scores)):
        raw, labels = scores[k], label[min(k, len(label) - 1)]
        for row in range(len(out)):
            out[row] += _at_point(formula, k, raw[row], np.float64(labels[row]))[0]
            interleave()


def _add_softmax_values(formula: Formula, scores: Array, label: Array, out: Array) -> None:
    prefer_widest()
    work = np.empty((len(scores), 2, TILE))
    for first in range(0, len(out), TILE):
        _softmax_values(scores, label, first, work, out[first : first + TILE])


@inline
def _softmax_values(scores: Array, label: Array, first: int, work: Array, values: Array) -> Array:
    """Work out the rows' losses, and give what `_exponentiate` does."""
    prefer_widest()
    total, labels = _exponentiate(scores, first, len(values), work), label[0, first:]
    for row in range(len(values)):
        values[row] = log(total[row])
        interleave()
    for row in range(len(values)):
        values[row] += work[1, 1, row] - scores[np.uint64(labels[row]), np.uint64(first + row)]
    return total


_add_values = by_type({formulas.Softmax: _add_softmax_values}, otherwise=_add_point_values)


def _evaluate_points(formula: Formula, scores: Array, label: Array, first: int, out: Array, values: Array) -> None:
    prefer_widest()
    for k in range(len(scores)):
        raw, labels, gradient, hessian = scores[k, first:], label[min(k, len(label) - 1), first:], out[k, 0], out[k, 1]
        for row in range(len(values)):
            value, gradient[row], hessian[row] = _at_point(formula, k, raw[row], np.float64(labels[row]))
            values[row] += value
            interleave()


def _evaluate_softmax(formula: Formula, scores: Array, label: Array, first: int, out: Array, values: Array) -> None:
    _softmax_derivatives(_softmax_values(scores, label, first, out, values), label[0, first:], len(values), out)


def _evaluate_given(formula: Formula, scores: Array, label: Array, first: int, out: Array, values: Array) -> None:
    derive(formula, scores, label, first, len(values), out)
    values[:] = np.nan


# As `derive`, and with the same `exp` fills zeroed `values` as `row_values` does.
evaluate: Callable[..., None] = by_type(
    {formulas.Softmax: _evaluate_softmax, formulas.Given: _evaluate_given}, otherwise=_evaluate_points
)


@kernel
def row_values(formula: Formula, scores: Array, label: Array) -> Array:
    """Give each row's loss, summed over dimensions."""
    prefer_widest()
    out = np.zeros(scores.shape[1])
    _add_values(formula, scores, label, out)
    return out


@kernel
def derivatives(formula: Formula, scores: Array, label: Array) -> Array:
    """Give (2, dimensions, rows): the gradients, and the Hessians' diagonals."""
    out, tile = np.empty((2, *scores.shape)), np.empty((len(scores), 2, TILE))
    for first in range(0, scores.shape[1], TILE):
        count = min(TILE, scores.shape[1] - first)
        derive(formula, scores, label, first, count, tile)
        for k in range(len(scores)):
            for row in range(count):
                out[0, k, first + row], out[1, k, first + row] = tile[k, 0, row], tile[k, 1, row]
    return out
