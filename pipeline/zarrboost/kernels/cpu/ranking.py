"""Losses and metrics over groups of rows. Group g is rows starts[g] to starts[g + 1], less those without weight."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import kernel
from zarrboost.kernels.cpu.maths import log, sigmoid

_LN2 = 0.6931471805599453


@kernel
def centred(values: Array, weight: Array, starts: Array) -> tuple[Array, Array]:
    """The values less their group's weighted mean, and the share of its group's weight that a row does not have."""
    out, others = np.zeros_like(values), np.zeros_like(values)
    for group in range(len(starts) - 1):
        total = mass = 0.0
        for row in range(starts[group], starts[group + 1]):
            total += weight[row] * values[row]
            mass += weight[row]
        for row in range(starts[group], starts[group + 1] if mass > 0 else 0):
            out[row], others[row] = values[row] - total / mass, 1 - weight[row] / mass
    return out, others


@kernel
def _ranked(scores: Array, gains: Array, weight: Array, start: int, stop: int) -> tuple[Array, Array]:
    """A group's rows by falling score, the least relevant of tied ones first; and its gains, falling."""
    rows = start + np.flatnonzero(weight[start:stop])
    rows = rows[np.argsort(gains[rows], kind="mergesort")]
    ideal = gains[rows[::-1]]
    return rows[np.argsort(-scores[rows], kind="mergesort")], ideal


@kernel
def _discounts(starts: Array) -> Array:
    longest = 0
    for group in range(len(starts) - 1):
        longest = max(longest, starts[group + 1] - starts[group])
    out = np.empty(longest)
    for position in range(longest):
        out[position] = _LN2 / log(position + 2.0)
    return out


@kernel
def ndcg(scores: Array, gains: Array, weight: Array, starts: Array, top: int) -> tuple[Array, Array]:
    """Each group's NDCG, which is 1 if nothing is relevant, and the mean weight of its rows."""
    out, group_weight = np.ones(len(starts) - 1), np.zeros(len(starts) - 1, np.float32)
    discounts = _discounts(starts)
    for group in range(len(out)):
        rows, ideal = _ranked(scores, gains, weight, starts[group], starts[group + 1])
        reached = best = mass = 0.0
        for position in range(len(rows)):
            mass += weight[rows[position]]
            if position < top:
                reached += gains[rows[position]] * discounts[position]
                best += ideal[position] * discounts[position]
        out[group], group_weight[group] = reached / best if best > 0 else 1.0, mass / max(len(rows), 1)
    return out, group_weight


@kernel
def lambda_derivatives(scores: Array, gains: Array, weight: Array, starts: Array, top: int) -> tuple[Array, Array]:
    """LambdaMart: a logistic loss on each pair with a row in the `top`, weighted by what swapping them does to NDCG.

    A group's total pull is damped to its logarithm, so that large groups do not drown small ones.
    """
    gradient, hessian, discounts = np.zeros_like(scores), np.zeros_like(scores), _discounts(starts)
    for group in range(len(starts) - 1):
        rows, ideal = _ranked(scores, gains, weight, starts[group], starts[group + 1])
        best = total = 0.0
        for position in range(min(top, len(rows))):
            best += ideal[position] * discounts[position]
        for first in range(min(top, len(rows)) if best > 0 else 0):
            for second in range(first + 1, len(rows)):
                good, bad = rows[first], rows[second]
                good, bad = (good, bad) if gains[good] > gains[bad] else (bad, good)
                swap = (gains[good] - gains[bad]) * (discounts[first] - discounts[second]) / best
                if swap > 0:
                    wrong = sigmoid(scores[bad] - scores[good])
                    gradient[good] += swap * wrong
                    gradient[bad] -= swap * wrong
                    hessian[good] += swap * wrong * (1 - wrong)
                    hessian[bad] += swap * wrong * (1 - wrong)
                    total += 2 * swap * wrong
        factor = log(1 + total) / _LN2 / total if total > 1e-9 else 1 / _LN2
        for row in rows:
            gradient[row] *= factor
            hessian[row] *= factor
    return gradient, hessian
