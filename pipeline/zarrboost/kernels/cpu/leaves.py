"""Second-order summaries of leaves, and the Newton steps taken from them."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.kernels.cpu.jit import Array, kernel
from zarrboost.kernels.cpu.maths import ROUNDER, ROUNDER_BITS, exp, float_bits, log, sigmoid

SCORE_BUCKETS = 64
_BUCKET_WIDTH = 0.25


@kernel
def add_hessian_by_score(
    buckets: Array, leaf: Array, scores: Array, hessian: Array, weight: Array, scale: float
) -> None:
    """Add each row's weighted Hessian, in fixed point, to buckets[dimension, leaf, bucket of its score]."""
    for k in range(len(scores)):
        cells = buckets[k].reshape(-1)
        for row in range(len(leaf)):
            bucket = min(max(scores[k, row] / _BUCKET_WIDTH + SCORE_BUCKETS / 2, 0.0), SCORE_BUCKETS - 1.0)
            cell = np.uint64(leaf[row]) * np.uint64(SCORE_BUCKETS) + np.uint64(np.int64(bucket) & (SCORE_BUCKETS - 1))
            cells[cell] += np.int64(hessian[k, row] * weight[row] * scale)


@kernel
def shift_logistic(gradient: Array, hessian: Array, buckets: Array, shift: Array) -> tuple[Array, Array, float]:
    """The leaves' gradient and Hessian, and the change in loss, after adding `shift` to their rows' scores.

    Moving a score by d raises its probability p by p (1 - p) (e**d - 1) / (1 + p (e**d - 1)). The first factor is the
    row's Hessian, whose sum is known exactly. Only the rest, which varies slowly with p, is taken at a bucket's
    middle, so the error is a small share of the step and vanishes with it. All but `buckets` are (leaves, dimensions).
    """
    middles = np.empty(SCORE_BUCKETS)
    for bucket in range(SCORE_BUCKETS):
        middles[bucket] = sigmoid((bucket + 0.5 - SCORE_BUCKETS / 2) * _BUCKET_WIDTH)
    new_gradient, new_hessian, change = np.empty_like(gradient), np.empty_like(hessian), 0.0
    terms = np.empty((3, SCORE_BUCKETS))
    for leaf in range(len(shift)):
        for k in range(shift.shape[1]):
            step = shift[leaf, k]
            growth = exp(step)
            for bucket in range(SCORE_BUCKETS):
                p = middles[bucket]
                divisor = 1.0 + p * (growth - 1.0)
                inverse = 1.0 / divisor
                terms[0, bucket] = (growth - 1.0) * inverse
                terms[1, bucket] = growth * inverse * inverse
                terms[2, bucket] = (log(divisor) - p * step) / (p * (1.0 - p))
            mass = rise = curvature = loss = 0.0
            for bucket in range(SCORE_BUCKETS):
                share = float(buckets[k, leaf, bucket])
                mass += share
                rise += share * terms[0, bucket]
                curvature += share * terms[1, bucket]
                loss += share * terms[2, bucket]
            if mass == 0:  # too light for the fixed point: treat the loss as a parabola
                mass, rise, curvature, loss = 1.0, step, 1.0, step * step / 2
            unit = hessian[leaf, k] / mass
            new_gradient[leaf, k] = gradient[leaf, k] - unit * rise
            new_hessian[leaf, k] = unit * curvature
            change += unit * loss - step * gradient[leaf, k]
    return new_gradient, new_hessian, change


@kernel
def add_class_products(products: Array, leaf: Array, probability: Array, weight: Array, scale: float) -> None:
    """Add weight * p[j] * p[k], in fixed point and below 2**51, to products[leaf, j, k] for every k < j."""
    n_classes = len(probability)
    padded = np.zeros(products.shape[2])
    for row in range(len(leaf)):
        for k in range(n_classes):
            padded[k] = probability[k, row]
        scaled, cells = weight[row] * scale, products[leaf[row]]
        for j in range(1, n_classes):
            factor = scaled * padded[j]
            if factor >= 0.5:
                for k in range(j):
                    cells[j, k] += float_bits(factor * padded[k] + ROUNDER) - ROUNDER_BITS


@kernel
def solve_classes(gradient: Array, diagonal: Array, products: Array, unit: float, regularizer: float) -> Array:
    """Each leaf's Newton step with the full softmax Hessian, by Cholesky's method.

    LAPACK is avoided because its last bits depend on the processor.
    """
    n_classes = gradient.shape[1]
    steps, lower = np.zeros_like(gradient), np.empty((n_classes, n_classes))
    for leaf in range(len(gradient)):
        step = steps[leaf]
        for j in range(n_classes):
            # The Hessian is singular, since its rows sum to zero. Rounding must not push it below that.
            others = 0.0
            for k in range(n_classes):
                others += products[leaf, max(j, k), min(j, k)] * unit
            for k in range(j + 1):
                entry = -products[leaf, j, k] * unit
                if k == j:
                    entry = max(diagonal[leaf, j], others) * (1 + 1e-9) + regularizer
                for i in range(k):
                    entry -= lower[j, i] * lower[k, i]
                lower[j, k] = entry / lower[k, k] if k < j else (math.sqrt(entry) if entry > 0 else np.inf)
            step[j] = gradient[leaf, j]
            for k in range(j):
                step[j] -= lower[j, k] * step[k]
            step[j] /= lower[j, j]
        for j in range(n_classes - 1, -1, -1):
            for k in range(j + 1, n_classes):
                step[j] -= lower[k, j] * step[k]
            step[j] /= lower[j, j]
    return steps
