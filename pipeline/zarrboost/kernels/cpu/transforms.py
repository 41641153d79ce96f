"""Functions of whole arrays of scores, which are (dimensions, rows)."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import kernel
from zarrboost.kernels.cpu.maths import exp, log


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


def logistic(scores: Array) -> Array:
    return 1.0 / (1.0 + exponentials(-scores))


def softmax(scores: Array) -> Array:
    shares = exponentials(scores - scores.max(axis=0))
    return shares / sum(shares[1:], shares[0])  # NumPy's own order of adding depends on the number of rows
