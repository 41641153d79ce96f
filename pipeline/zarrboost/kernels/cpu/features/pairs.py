"""Judging numeric combinations on a sample of the rows."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import kernel
from zarrboost.kernels.cpu.losses.formulas import Formula
from zarrboost.kernels.cpu.losses.pointwise import TILE, derive


@kernel
def gradients_at(formula: Formula, scores: Array, label: Array, weight: Array, rows: Array) -> Array:
    """Give (rows, dimensions + 1): the weighted gradients of some ascending rows, and then their mean Hessian."""
    last, at = len(scores), 0
    derivatives, terms = np.empty((last, 2, TILE)), np.zeros((len(rows), last + 1))
    while at < len(rows):
        first = rows[at] // TILE * TILE
        derive(formula, scores, label, first, min(TILE, len(weight) - first), derivatives)
        while at < len(rows) and rows[at] < first + TILE:
            for k in range(last):
                terms[at, k] = derivatives[k, 0, rows[at] - first] * weight[rows[at]]
                terms[at, last] += max(derivatives[k, 1, rows[at] - first], 0.0) * weight[rows[at]] / last
            at += 1
    return terms


@kernel
def gain_of_bins(values: Array, borders: Array, terms: Array, regularizer: float) -> float:
    """Give the gain if each bin of the values were a leaf."""
    bins, sums = np.zeros(len(values), np.int32), np.zeros((len(borders) + 1, terms.shape[1]))
    for border in borders:
        for row in range(len(values)):
            bins[row] += np.int32(values[row] > border)
    for row in range(len(values)):
        for lane in range(terms.shape[1]):
            sums[np.uint64(bins[row]), lane] += terms[row, lane]
    gain = 0.0
    for of_bin in sums:
        for gradient in of_bin[:-1]:
            gain += gradient * gradient / (of_bin[-1] + regularizer)
    return gain
