"""Scoring every split of a level from its histogram."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.kernels.cpu.jit import Array, inline, kernel
from zarrboost.kernels.cpu.maths import draw

# How a column is split: above a bin, at one bin, or above a bin under one of the priors that its codes combine.
ORDERED, ONE_HOT, JOINT = range(3)


@inline
def _noise(quantiles: Array, stream: int, position: int) -> float:
    return quantiles[draw(stream, position) & np.uint64(len(quantiles) - 1)]


@inline
def _sum_pairs(cells: Array, direction: int, regularizer: float, sides: Array) -> None:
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
        if (
            direction
            and direction * (right * (left_weight + regularizer) - left * (weight - left_weight + regularizer)) < 0
        ):
            # The sides would break a monotone constraint, so they will share one value.
            sides[0, cell], sides[1, cell], sides[2, cell], sides[3, cell] = (left + right) ** 2, weight, 0.0, 0.0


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
def _sum_gains(
    histogram: Array, start: int, stop: int, one_hot: bool, direction: int, regularizer: float, work: Array, sums: Array
) -> None:
    """Fill work[4] and work[5] with the numerator and the norm of each split of the column in cells [start, stop)."""
    sides, gain, norm = work[:4], work[4], work[5]
    n_splits = stop - start - 1
    for split in range(n_splits):
        gain[split] = norm[split] = 0.0
    for leaf in range(len(histogram)):
        if histogram.shape[2] == 2 and not one_hot:
            _sum_pairs(histogram[leaf, start:stop], direction, regularizer, sides)
        else:
            _sum_sides(histogram[leaf, start:stop], one_hot, sides, sums[0], sums[1])
        for split in range(n_splits):
            left_weight, right_weight = sides[1, split], sides[3, split]
            left_inverse = 1.0 / (left_weight + regularizer) if left_weight > 0 else 0.0
            right_inverse = 1.0 / (right_weight + regularizer) if right_weight > 0 else 0.0
            left, right = sides[0, split] * left_inverse, sides[2, split] * right_inverse
            gain[split] += left + right
            norm[split] += left * left_inverse * left_weight + right * right_inverse * right_weight


@kernel
def _separate_priors(histogram: Array, start: int, joint_bins: Array, out: Array) -> None:
    """Turn the joint codes from cell `start` on into 16 bins for each of three priors."""
    lanes = histogram.shape[2]
    for leaf in range(len(histogram)):
        source, target = histogram[leaf, start:].reshape(-1), out[leaf].reshape(-1)
        for at in range(len(target)):
            target[at] = 0
        for code in range(joint_bins.shape[1]):
            if source[np.uint64(code * lanes + lanes - 1)] or source[np.uint64(code * lanes)]:
                for prior in range(3):
                    first = (prior * 16 + joint_bins[prior, code]) * lanes
                    for lane in range(lanes):
                        target[np.uint64(first + lane)] += source[np.uint64(code * lanes + lane)]


@kernel
def best_split(
    histogram: Array,
    offsets: Array,
    kinds: Array,
    directions: Array,
    factors: Array,
    joint_bins: Array,
    first_column: int,
    regularizer: float,
    unit: float,
    cosine: bool,
    noise_scale: float,
    noise_quantiles: Array,
    stream: int,
) -> tuple[float, int, int, int]:
    """The best score, and its column, prior (or -1) and bin. A column whose factor is zero is passed over.

    The regularizer is in the histogram's units, and `unit` turns gradient**2 / weight back into real ones. As in
    CatBoost, noise is drawn to pick a bin within a column, and drawn afresh for its score, which the factor multiplies.
    """
    work, sums = np.empty((6, 256)), np.empty((2, histogram.shape[2]), np.int64)
    separated = np.empty((len(histogram), 48, histogram.shape[2]), np.int64)
    best = -np.inf, 0, -1, 0
    for column in range(len(kinds)):
        if factors[column] == 0:
            continue
        joint = kinds[column] == JOINT
        if joint:
            _separate_priors(histogram, offsets[column], joint_bins, separated)
        for prior in range(3 if joint else 1):
            start, stop = (16 * prior, 16 * prior + 16) if joint else (offsets[column], offsets[column + 1])
            _sum_gains(
                separated if joint else histogram,
                start,
                stop,
                kinds[column] == ONE_HOT,
                directions[column],
                regularizer,
                work,
                sums,
            )
            position = ((first_column + column) * 4 + prior) * 256
            best_noisy, best_bin, best_score = -np.inf, 0, 0.0
            for split in range(stop - start - 1):
                score = work[4, split] * unit
                if cosine and score > 0:
                    score /= math.sqrt(work[5, split] * unit)
                noisy = score + noise_scale * _noise(noise_quantiles, stream, position + split)
                if noisy > best_noisy:
                    best_noisy, best_bin, best_score = noisy, split, score
            score = (best_score + noise_scale * _noise(noise_quantiles, stream, position + 255)) * factors[column]
            if score > best[0]:
                best = score, column, prior if joint else -1, best_bin
    return best


@kernel
def child_weights(histogram: Array, start: int, stop: int, goes_right: Array) -> Array:
    """The weight of each leaf after a split of the column in cells [start, stop)."""
    n_leaves, last = len(histogram), histogram.shape[2] - 1
    out = np.zeros(2 * n_leaves, np.int64)
    for leaf in range(n_leaves):
        for cell in range(start, stop):
            out[leaf + n_leaves * goes_right[cell - start]] += histogram[leaf, cell, last]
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
