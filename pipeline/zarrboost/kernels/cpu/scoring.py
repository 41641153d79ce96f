"""Scoring every split of a level from its histogram."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.kernels.cpu.jit import Array, inline, kernel
from zarrboost.kernels.cpu.maths import draw


@inline
def _noise(quantiles: Array, stream: int, position: int) -> float:
    return quantiles[draw(stream, position) & np.uint64(len(quantiles) - 1)]


@inline
def _sum_pairs(cells: Array, sides: Array) -> None:
    """`_sum_sides` for thresholds in one dimension, which is nearly all the work of most fits."""
    gradient = weight = 0
    for cell in range(len(cells)):
        gradient += cells[cell, 0]
        weight += cells[cell, 1]
    left_gradient = left_weight = 0
    for cell in range(len(cells)):
        left_gradient += cells[cell, 0]
        left_weight += cells[cell, 1]
        left, right = float(left_gradient), float(gradient - left_gradient)
        sides[0, cell], sides[1, cell] = left * left, left_weight
        sides[2, cell], sides[3, cell] = right * right, weight - left_weight


@inline
def _sum_sides(cells: Array, one_hot: bool, sides: Array, total: Array, running: Array) -> None:
    """Fill sides[:, bin] with the squared gradient norm and the weight on one side of a split, then on the other."""
    last = cells.shape[1] - 1
    for lane in range(last + 1):
        total[lane] = running[lane] = 0
    for cell in range(len(cells)):
        for lane in range(last + 1):
            total[lane] += cells[cell, lane]
    for cell in range(len(cells)):
        for lane in range(last + 1):
            running[lane] = cells[cell, lane] + (0 if one_hot else running[lane])
        left_square = right_square = 0.0
        for lane in range(last):
            left, right = float(running[lane]), float(total[lane] - running[lane])
            left_square += left * left
            right_square += right * right
        sides[0, cell], sides[1, cell] = left_square, running[last]
        sides[2, cell], sides[3, cell] = right_square, total[last] - running[last]


@kernel
def score_columns(
    histogram: Array,
    offsets: Array,
    one_hot: Array,
    first_column: int,
    regularizer: float,
    unit: float,
    cosine: bool,
    noise_scale: float,
    noise_quantiles: Array,
    stream: int,
) -> tuple[Array, Array]:
    """Each column's best bin, and its score; minus infinity for a column that cannot be split.

    The regularizer is in the histogram's units, and `unit` turns gradient**2 / weight back into real ones. As in
    CatBoost, noise is drawn to pick a bin within a column, and drawn afresh for the column's score.
    """
    n_columns, lanes = len(offsets) - 1, histogram.shape[2]
    best_bins, scores = np.zeros(n_columns, np.int64), np.full(n_columns, -np.inf)
    sides, gain, norm = np.empty((4, 256)), np.empty(256), np.empty(256)
    total, running = np.empty(lanes, np.int64), np.empty(lanes, np.int64)
    regularizer = max(regularizer, 1e-9)  # an empty side then adds zero
    for column in range(n_columns):
        n_splits = offsets[column + 1] - offsets[column] - 1
        for split in range(n_splits):
            gain[split] = norm[split] = 0.0
        for leaf in range(len(histogram)):
            cells = histogram[leaf, offsets[column] : offsets[column + 1]]
            if lanes == 2 and not one_hot[column]:
                _sum_pairs(cells, sides)
            else:
                _sum_sides(cells, one_hot[column], sides, total, running)
            for split in range(n_splits):
                left_weight, right_weight = sides[1, split], sides[3, split]
                left_inverse = 1.0 / (left_weight + regularizer) if left_weight > 0 else 0.0
                right_inverse = 1.0 / (right_weight + regularizer) if right_weight > 0 else 0.0
                left, right = sides[0, split] * left_inverse, sides[2, split] * right_inverse
                gain[split] += left + right
                norm[split] += left * left_inverse * left_weight + right * right_inverse * right_weight
        position, best_noisy = (first_column + column) * 256, -np.inf
        for split in range(n_splits):
            score = gain[split] * unit
            if cosine and score > 0:
                score /= math.sqrt(norm[split] * unit)
            noisy = score + noise_scale * _noise(noise_quantiles, stream, position + split)
            if noisy > best_noisy:
                best_noisy, best_bins[column], scores[column] = noisy, split, score
        scores[column] += noise_scale * _noise(noise_quantiles, stream, position + 255)
    return best_bins, scores


@kernel
def child_weights(histogram: Array, start: int, stop: int, low: int, high: int) -> Array:
    """The weight of each leaf after the column in cells [start, stop) sends its bins [low, high] to the right."""
    n_leaves, last = len(histogram), histogram.shape[2] - 1
    out = np.zeros(2 * n_leaves, np.int64)
    for leaf in range(n_leaves):
        for cell in range(start, stop):
            out[leaf + n_leaves * (low <= cell - start <= high)] += histogram[leaf, cell, last]
    return out


@kernel
def first_redundant_split(weights: Array, depth: int) -> int:
    """The first split that nowhere separates two leaves with weight, or -1."""
    for level in range(depth):
        separates = False
        for leaf in range(len(weights)):
            separates |= weights[leaf] > 0 and weights[leaf ^ (1 << level)] > 0
        if not separates:
            return level
    return -1
