"""Per-row values and derivatives of the losses, unweighted.

Scores, labels and results are (dimensions, rows). Derivatives are signed so that a Newton step is +gradient / hessian.
"""

from __future__ import annotations

import numpy as np

from zarrboost.kernels.cpu.jit import Array, kernel
from zarrboost.kernels.cpu.maths import exp, log, sigmoid


@kernel
def logistic(scores: Array) -> Array:
    out = np.empty_like(scores)
    for k in range(len(scores)):
        for row in range(scores.shape[1]):
            out[k, row] = sigmoid(scores[k, row])
    return out


@kernel
def logistic_derivatives(scores: Array, label: Array) -> tuple[Array, Array]:
    gradient, hessian = np.empty_like(scores), np.empty_like(scores)
    for k in range(len(scores)):
        for row in range(scores.shape[1]):
            # Both probabilities come from the odds, so that neither is the rounding error of one minus the other.
            odds = exp(-scores[k, row])
            positive = 1.0 / (1.0 + odds)
            negative = odds * positive
            gradient[k, row] = label[k, row] * negative - (1.0 - label[k, row]) * positive
            hessian[k, row] = positive * negative
    return gradient, hessian


@kernel
def logistic_loss(scores: Array, label: Array) -> Array:
    """The cross entropy, averaged over dimensions."""
    out = np.zeros(scores.shape[1])
    share = 1.0 / len(scores)
    for k in range(len(scores)):
        for row in range(scores.shape[1]):
            score = scores[k, row]
            out[row] += share * (log(1.0 + exp(-abs(score))) + (max(score, 0.0) - label[k, row] * score))
    return out


@kernel
def _shifted_exponentials(scores: Array) -> tuple[Array, Array, Array]:
    """exp(score - the row's highest score), each row's sum of them, and its highest score."""
    n_rows = scores.shape[1]
    highest, total, out = scores[0].copy(), np.zeros(n_rows), np.empty_like(scores)
    for k in range(1, len(scores)):
        for row in range(n_rows):
            highest[row] = max(highest[row], scores[k, row])
    for k in range(len(scores)):
        for row in range(n_rows):
            value = exp(scores[k, row] - highest[row])
            out[k, row] = value
            total[row] += value
    return out, total, highest


@kernel
def softmax(scores: Array) -> Array:
    out, total, _ = _shifted_exponentials(scores)
    for k in range(len(scores)):
        for row in range(scores.shape[1]):
            out[k, row] /= total[row]
    return out


@kernel
def softmax_derivatives(scores: Array, label: Array) -> tuple[Array, Array]:
    """The gradient and the Hessian's diagonal. The label is a class index."""
    gradient, hessian = softmax(scores), np.empty_like(scores)
    for k in range(len(scores)):
        for row in range(scores.shape[1]):
            probability = gradient[k, row]
            gradient[k, row] = (1.0 if label[0, row] == k else 0.0) - probability
            hessian[k, row] = probability * (1.0 - probability)
    return gradient, hessian


@kernel
def softmax_loss(scores: Array, label: Array) -> Array:
    _, out, highest = _shifted_exponentials(scores)
    for row in range(len(out)):
        out[row] = log(out[row])
    for row in range(len(out)):
        out[row] += highest[row] - scores[int(label[0, row]), row]
    return out


@kernel
def logarithms(values: Array) -> Array:
    out = np.empty_like(values)
    for k in range(len(values)):
        for row in range(values.shape[1]):
            out[k, row] = log(values[k, row])
    return out


@kernel
def exponentials(values: Array) -> Array:
    out = np.empty_like(values)
    for k in range(len(values)):
        for row in range(values.shape[1]):
            out[k, row] = exp(values[k, row])
    return out
