"""The sums over rows that leaf values are found from."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import SCORE_BUCKETS
from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.jit import bare_inline, inline, kernel
from zarrboost.kernels.cpu.losses.formulas import Formula
from zarrboost.kernels.cpu.losses.pointwise import TILE, derive
from zarrboost.kernels.cpu.maths import truncate
from zarrboost.kernels.cpu.pointers import advanced, start_of
from zarrboost.kernels.cpu.vectors import add_vector, interleave, prefer_widest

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
    counted = exact.count_ones(weight) >= 0
    if counted:
        _count_rows(sums[last], leaf, weight)
    for first in range(0, len(leaf), TILE):
        leaves, weights = leaf[first : first + TILE], weight[first:]
        derive(formula, scores, label, first, len(leaves), terms)
        if extra.ndim == 3:
            _add_class_products(extra, leaves, terms, label[0, first:], weights, scale)
        for k in range(last):
            for j in range(2):
                values = terms[k, j]
                for row in range(len(leaves)):
                    values[row] *= weights[row]
            if extra.ndim == 4:
                _add_by_score(extra[k].reshape(-1), leaves, scores[k, first:], terms[k, 1], scale, work)
        for row in range(0 if counted else len(leaves)):
            terms[last, 0, row], terms[last, 1, row] = weights[row], weights[row] > 0
        for k in range(last + 1 - counted):
            exact.tally(sums[k], parts[k], exponents[k], terms[k], leaves, work)
            if (first + TILE) % exact.TALLY_ROWS == 0 or first + TILE >= len(leaf):
                exact.settle(sums[k], parts[k], exponents[k])


@kernel
def add_leaf_sizes(sums: Array, leaf: Array, weight: Array) -> None:
    """Add to exact sums (2, leaves): the weight, and the rows that have any."""
    if exact.count_ones(weight) >= 0:
        _count_rows(sums, leaf, weight)
    else:
        exact.add_weights_by_cell(sums[0], leaf, weight)
        _count_rows(sums[1:], leaf, weight)


@kernel
def _count_rows(sums: Array, leaf: Array, weight: Array) -> None:
    """Add each leaf's rows with weight to all its sums. Where weights are zeros and ones, that is its weight too."""
    counts = np.zeros(sums.shape[1], np.int64)
    for row in range(len(leaf)):
        counts[leaf[row]] += weight[row] > 0
    for j in range(len(sums)):
        limbs = sums[j].reshape(-1)
        for cell in range(len(counts)):
            exact.add(limbs, cell, np.float64(counts[cell]))


@bare_inline
def _add_by_score(cells: Array, leaf: Array, scores: Array, hessian: Array, scale: float, work: Array) -> None:
    """Add the Hessian to cells[leaf, bucket of the score, 0], and to entry 1 the same times the place in the bucket."""
    prefer_widest()
    at, whole, part = work[:TILE], work[TILE : 2 * TILE], work[2 * TILE :]
    for row in range(len(leaf)):
        place = min(max(scores[row] / BUCKET_WIDTH + SCORE_BUCKETS / 2, 0.0), SCORE_BUCKETS - 0.5)
        bucket, mass = np.int32(place) & (SCORE_BUCKETS - 1), hessian[row] * scale
        at[row] = 2 * (leaf[row] * SCORE_BUCKETS + bucket)
        whole[row], part[row] = truncate(mass), truncate(mass * (place - bucket))
        interleave()
    for row in range(len(leaf)):
        cell, mass, offset = u64(at[row]), whole[row], part[row]
        cells[cell] += mass
        cells[cell + u64(1)] += offset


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
            target = advanced(start_of(products), 4 * (np.int64(leaf[row]) * products.shape[1] + vector))
            add_vector(target, advanced(start_of(work), 4 * row))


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
