"""Leaf values from the leaves' sums: Newton steps, and the nearest values that are monotone."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import kernel
from zarrboost.kernels.cpu.losses.leaves import BUCKET_WIDTH, SCORE_BUCKETS
from zarrboost.kernels.cpu.maths import exp, log, sigmoid


@kernel
def read_buckets(buckets: Array) -> tuple[Array, Array, Array]:
    """List the buckets in use, by leaf and dimension: where each one's start, their shares, and their probabilities."""
    dimensions, n_leaves = buckets.shape[0], buckets.shape[1]
    starts = np.zeros(n_leaves * dimensions + 1, np.int64)
    shares, probabilities = np.empty(buckets.size // 2), np.empty(buckets.size // 2)
    used = 0
    for leaf in range(n_leaves):
        for k in range(dimensions):
            total = 0
            for bucket in range(SCORE_BUCKETS):
                total += buckets[k, leaf, bucket, 0]
            for bucket in range(SCORE_BUCKETS):
                mass = buckets[k, leaf, bucket, 0]
                if mass > 0:
                    place = bucket + buckets[k, leaf, bucket, 1] / mass
                    shares[used], probabilities[used] = (
                        mass / total,
                        sigmoid((place - SCORE_BUCKETS / 2) * BUCKET_WIDTH),
                    )
                    used += 1
            starts[leaf * dimensions + k + 1] = used
    return starts, shares[:used], probabilities[:used]


@kernel
def shift_logistic(
    gradient: Array, hessian: Array, starts: Array, shares: Array, probabilities: Array, shift: Array
) -> tuple[Array, Array, float]:
    """Give the gradient, Hessian and change in loss, by leaf and dimension, once `shift` is added to the scores.

    Moving a score by d raises its probability p by p (1 - p) (e**d - 1) / (1 + p (e**d - 1)). The first factor is the
    row's Hessian, whose sum is known exactly. Only the rest, which varies slowly with p, is taken at a bucket's mean
    score, so the error is a small share of the step and vanishes with it.
    """
    new_gradient, new_hessian, change = np.empty_like(gradient), np.empty_like(hessian), 0.0
    for leaf in range(len(shift)):
        for k in range(shift.shape[1]):
            step, cell = shift[leaf, k], leaf * shift.shape[1] + k
            growth = exp(step)
            rise = curvature = loss = 0.0
            for bucket in range(starts[cell], starts[cell + 1]):
                p, share = probabilities[bucket], shares[bucket]
                divisor = 1.0 + p * (growth - 1.0)
                rise += share * (growth - 1.0) / divisor
                curvature += share * growth / (divisor * divisor)
                loss += share * (log(divisor) - p * step) / (p * (1.0 - p))
            if starts[cell] == starts[cell + 1]:  # too light for the fixed point: treat the loss as a parabola
                rise, curvature, loss = step, 1.0, step * step / 2
            new_gradient[leaf, k] = gradient[leaf, k] - hessian[leaf, k] * rise
            new_hessian[leaf, k] = hessian[leaf, k] * curvature
            change += hessian[leaf, k] * loss - step * gradient[leaf, k]
    return new_gradient, new_hessian, change


@kernel
def newton_steps(gradient: Array, hessian: Array, regularizer: float) -> Array:
    steps = np.empty_like(gradient)
    for leaf in range(len(steps)):
        for k in range(steps.shape[1]):
            divisor = hessian[leaf, k] + regularizer
            steps[leaf, k] = gradient[leaf, k] / divisor if divisor > 0 else 0.0
    return steps


@kernel
def solve_logistic(
    gradient: Array, hessian: Array, starts: Array, shares: Array, probabilities: Array, regularizer: float, steps: int
) -> Array:
    """Give the leaves' values after so many Newton steps. One that does not lower the loss is halved in all leaves."""
    values, trial, lowest = np.zeros_like(gradient), np.empty_like(gradient), 0.0
    move = newton_steps(gradient, hessian, regularizer)
    for _ in range(steps):
        for at in np.ndindex(values.shape):
            trial[at] = values[at] + move[at]
            move[at] /= 2
        new_gradient, new_hessian, change = shift_logistic(gradient, hessian, starts, shares, probabilities, trial)
        if change < lowest:
            values, trial, move, lowest = trial, values, newton_steps(new_gradient, new_hessian, regularizer), change
    return values


@kernel
def solve_classes(gradient: Array, diagonal: Array, products: Array, unit: float, regularizer: float) -> Array:
    """Give each leaf's Newton step with the full softmax Hessian, by Cholesky's method.

    LAPACK is avoided because its last bits depend on the processor.
    """
    n_classes = gradient.shape[1]
    steps, lower = np.zeros_like(gradient), np.empty((n_classes, n_classes))
    for leaf in range(len(gradient)):
        step, pairs = steps[leaf], products[leaf].reshape(-1)
        for j in range(n_classes):
            # The Hessian is singular, since its rows sum to zero. Rounding must not push it below that.
            others = 0.0
            for k in range(n_classes):
                others += pairs[max(j, k) * (max(j, k) - 1) // 2 + min(j, k)] * unit if k != j else 0.0
            for k in range(j + 1):
                if k < j:
                    entry = -pairs[j * (j - 1) // 2 + k] * unit
                else:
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


@kernel
def pool_adjacent_violators(values: Array, weights: Array) -> Array:
    """Give the nearest non-decreasing rows to these, in weighted squares."""
    out = np.empty_like(values)
    means, masses, ends = np.empty(values.shape[1]), np.empty(values.shape[1]), np.empty(values.shape[1], np.int64)
    for line in range(len(values)):
        count = 0
        for at in range(values.shape[1]):
            mean, mass = values[line, at], weights[line, at]
            while count and means[count - 1] > mean:
                count -= 1
                mean, mass = (mean * mass + means[count] * masses[count]) / (mass + masses[count]), mass + masses[count]
            means[count], masses[count], ends[count] = mean, mass, at + 1
            count += 1
        for block in range(count):
            for at in range(ends[block - 1] if block else 0, ends[block]):
                out[line, at] = means[block]
    return out
