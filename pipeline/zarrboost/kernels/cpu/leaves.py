"""Second-order summaries of leaves, and the Newton steps taken from them."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.jit import Array, inline, kernel
from zarrboost.kernels.cpu.maths import exp, log, sigmoid
from zarrboost.kernels.cpu.pointwise import TILE, derive
from zarrboost.kernels.cpu.vectors import add_vector, prefer_widest
from zarrboost.kernels.formulas import Formula

SCORE_BUCKETS = 64
BUCKET_WIDTH = 0.25
u64 = np.uint64


@kernel
def add_leaf_sums(
    formula: Formula, scores: Array, label: Array, weight: Array, leaf: Array, sums: Array, extra: Array, scale: float
) -> None:
    """Add to exact sums (dimensions + 1, 2, leaves): each dimension's gradient and Hessian, then weight and rows.

    The shape of `extra` says what is added to it, in fixed point: nothing, the Hessian by bucket of score if it has
    four axes, or the products of class probabilities if it has three.
    """
    prefer_widest()
    last = len(scores)
    terms, work = np.empty((last + 1, 2, TILE)), np.empty(4 * TILE, np.int64)
    parts, exponents = np.zeros((last + 1, sums.shape[2], 4), np.int64), np.full((last + 1, 2), -1000)
    for first in range(0, len(leaf), TILE):
        own, weights = leaf[first : first + TILE], weight[first:]
        derive(formula, scores, label, first, len(own), terms)
        if extra.ndim == 3:
            _add_class_products(extra, own, terms, label[0, first:], weights, scale)
        for k in range(last):
            for j in range(2):
                values = terms[k, j]
                for row in range(len(own)):
                    values[row] *= weights[row]
            if extra.ndim == 4:
                _add_by_score(extra[k].reshape(-1), own, scores[k, first:], terms[k, 1], scale, work)
        for row in range(len(own)):
            terms[last, 0, row], terms[last, 1, row] = weights[row], weights[row] > 0
        for k in range(last + 1):
            exact.tally(sums[k], parts[k], exponents[k], terms[k], own, work)
            if (first + TILE) % exact.TALLY_ROWS == 0 or first + TILE >= len(leaf):
                exact.settle(sums[k], parts[k], exponents[k])


@inline
def _add_by_score(cells: Array, leaf: Array, scores: Array, hessian: Array, scale: float, work: Array) -> None:
    """Add the Hessian to cells[leaf, bucket of the score, 0], and to entry 1 the same times the place in the bucket."""
    prefer_widest()
    at, whole, part = work[:TILE], work[TILE : 2 * TILE], work[2 * TILE :]
    for row in range(len(leaf)):
        place = min(max(scores[row] / BUCKET_WIDTH + SCORE_BUCKETS / 2, 0.0), SCORE_BUCKETS - 0.5)
        bucket, mass = np.int32(place) & (SCORE_BUCKETS - 1), hessian[row] * scale
        at[row], whole[row], part[row] = 2 * (leaf[row] * SCORE_BUCKETS + bucket), mass, mass * (place - bucket)
    for row in range(len(leaf)):
        cell, mass, offset = u64(at[row]), whole[row], part[row]
        cells[cell] += mass
        cells[cell + u64(1)] += offset


def products_shape(n_leaves: int, n_classes: int) -> tuple[int, int, int]:
    """The pairs of classes are filled up to vectors of four."""
    return n_leaves, -(-(n_classes * (n_classes - 1) // 2) // 4), 4


@inline
def _add_class_products(products: Array, leaf: Array, terms: Array, label: Array, weight: Array, scale: float) -> None:
    """Add weight * p[j] * p[k] for each k < j to products[leaf, pair // 4, pair % 4], at pair j (j - 1) / 2 + k."""
    prefer_widest()
    count, n_classes = len(leaf), len(terms) - 1
    shares, work = np.empty((n_classes + 1, TILE)), np.empty(4 * TILE, np.int64)
    for k in range(n_classes):
        for row in range(count):
            shares[k, row] = (1.0 if label[row] == k else 0.0) - terms[k, 0, row]
    scaled, pairs, j, k = shares[n_classes], np.empty((4, 2), np.int64), 1, 0
    for row in range(count):
        scaled[row] = weight[row] * scale
    for vector in range(products.shape[1]):
        for lane in range(4):  # the padding gets the last pair again, and is never read
            pairs[lane, 0], pairs[lane, 1] = j, k
            j, k = (j, k + 1) if k + 1 < j else (j + 1, 0) if j + 1 < n_classes else (j, k)
        a0, a1, a2, a3 = shares[pairs[0, 0]], shares[pairs[1, 0]], shares[pairs[2, 0]], shares[pairs[3, 0]]
        b0, b1, b2, b3 = shares[pairs[0, 1]], shares[pairs[1, 1]], shares[pairs[2, 1]], shares[pairs[3, 1]]
        for row in range(count):
            work[4 * row], work[4 * row + 1] = scaled[row] * a0[row] * b0[row], scaled[row] * a1[row] * b1[row]
            work[4 * row + 2], work[4 * row + 3] = scaled[row] * a2[row] * b2[row], scaled[row] * a3[row] * b3[row]
        for row in range(count):
            add_vector(products, 4 * (np.int64(leaf[row]) * products.shape[1] + vector), work, 4 * row)


@kernel
def read_buckets(buckets: Array) -> tuple[Array, Array, Array]:
    """The buckets in use, by leaf and dimension: where each one's start, their shares, and their probabilities."""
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
    """The gradient, Hessian and change in loss, by leaf and dimension, after adding `shift` to the rows' scores.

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
    """Leaf values after so many Newton steps, of which one that does not lower the loss is halved in all leaves."""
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
    """Each leaf's Newton step with the full softmax Hessian, by Cholesky's method.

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
def add_by_residual(
    sums: Array, leaf: Array, scores: Array, label: Array, weight: Array, scale: float, prefixes: Array, shift: int
) -> None:
    """Add weights to sums[dimension, leaf, bucket] by the bits of the residuals as float32, made to sort as integers.

    After `shift` bits are dropped, the last bits pick the bucket, and those before must equal the leaf's prefix.
    """
    n_buckets = u64(sums.shape[2])
    for k in range(len(scores)):
        for row in range(len(leaf)):
            signed = np.int64(np.float32(label[0, row] - scores[k, row]).view(np.int32))
            key = ((signed ^ ((signed >> 31) | 0x80000000)) & 0xFFFFFFFF) >> shift
            bucket = u64(key - prefixes[k, leaf[row]] * sums.shape[2])
            if bucket < n_buckets:
                sums[k, leaf[row], bucket] += np.int64(weight[row] * scale)


@kernel
def pool_adjacent_violators(values: Array, weights: Array) -> Array:
    """The nearest non-decreasing rows to these, in weighted squares."""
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
