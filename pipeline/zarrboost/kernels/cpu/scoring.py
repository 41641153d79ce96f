"""Choosing a level's split from the gains, and what follows from it for the next level."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.gains import ONE_HOT
from zarrboost.kernels.cpu.jit import kernel
from zarrboost.kernels.cpu.maths import draw
from zarrboost.kernels.cpu.vectors import prefer_widest

u64 = np.uint64


@kernel
def best_split(
    gains: Array,
    offsets: Array,
    factors: Array,
    weights: Array,
    reached: float,
    first_column: int,
    unit: float,
    cosine: bool,
    noise_scale: float,
    quantiles: Array,
    stream: int,
) -> tuple[float, int, int, float]:
    """The best rank, and its column, bin and noise-free score. A factor of zero leaves a column out.

    `unit` turns gradient**2 / weight back into real units. As in CatBoost, noise is drawn to pick a bin within a
    column, and drawn afresh for its score, which the factor multiplies. The noise is one of `quantiles`.
    The rank is the score less the one `reached` by the level before, times the column's weight if that is above zero.
    """
    prefer_widest()
    scores, noisy, mask = np.empty(gains.shape[1]), np.empty(256), u64(len(quantiles) - 1)
    for split in range(len(scores)):
        score = gains[0, split] * unit
        scores[split] = score / math.sqrt(gains[1, split] * unit) if cosine and score > 0 else score
    best = -np.inf, 0, 0, 0.0
    for column in range(len(factors)):
        if factors[column] == 0:
            continue
        n_splits = offsets[column + 1] - offsets[column] - 1
        plain, position = scores[offsets[column] :], (first_column + column) * 1024
        for split in range(n_splits):
            noisy[split] = plain[split] + noise_scale * quantiles[draw(stream, position + split) & mask]
        highest, bin_ = -np.inf, 0
        for split in range(n_splits):
            if noisy[split] > highest:
                highest, bin_ = noisy[split], split
        score = (plain[bin_] + noise_scale * quantiles[draw(stream, position + 255) & mask]) * factors[column]
        rank = (score - reached) * (weights[column] if score > reached else 1.0)
        if rank > best[0]:
            best = rank, column, bin_, plain[bin_] * factors[column]
    return best


@kernel
def child_weights(
    histogram: Array,
    kept: Array,
    built_right: Array,
    totals: Array,
    start: int,
    kind: int,
    split: int,
) -> Array:
    """The weight of each leaf after a split of the column whose cells begin at `start`, once `sum_gains` has run."""
    n_leaves, n_parents, last = len(totals), len(built_right), histogram.shape[2] - 1
    out = np.zeros(2 * n_leaves, np.int64)
    for slot in range(len(histogram)):
        built = slot + n_parents if n_parents and built_right[slot] else slot
        for code in range(split if kind == ONE_HOT else 0, split + 1):
            out[built] += histogram[slot, start + code, last]
        if n_parents and n_leaves <= len(kept):
            out[built ^ n_parents] = kept[built ^ n_parents, last, start + split]
        elif n_parents:
            out[built ^ n_parents] = kept[slot, last, start + split] - out[built]
    for leaf in range(n_leaves):
        other = totals[leaf, last] - out[leaf]
        out[leaf], out[leaf + n_leaves] = (other, out[leaf]) if kind == ONE_HOT else (out[leaf], other)
    return out


@kernel
def lighter_children(weights: Array) -> tuple[Array, Array]:
    """The slot of each leaf, which is -1 for the heavier of two siblings, and whether each parent's right is built."""
    n_parents = len(weights) // 2
    slot_of_leaf, built_right = np.full(len(weights), -1, np.int32), np.empty(n_parents, np.bool_)
    for parent in range(n_parents):
        built_right[parent] = weights[parent + n_parents] < weights[parent]
        slot_of_leaf[parent + n_parents * built_right[parent]] = parent
    return slot_of_leaf, built_right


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


@kernel
def level_means(cells: Array, smoothing: float, means: Array) -> Array:
    """Fill means (dimensions, levels) with each level's excess over its leaves' means, and give their spreads."""
    spreads, masses, last = np.zeros(len(means)), np.zeros(cells.shape[1]), len(means)
    means[:] = 0.0
    for leaf in cells:
        mass = max(leaf[:, last].sum(), 1)
        for lane in range(last):
            mean = leaf[:, lane].sum() / mass
            for level in range(len(leaf)):
                means[lane, level] += leaf[level, lane] - mean * leaf[level, last]
        for level in range(len(leaf)):
            masses[level] += leaf[level, last]
    for lane in range(last):
        for level in range(len(masses)):
            means[lane, level] /= masses[level] + smoothing
            spreads[lane] += means[lane, level] ** 2 * masses[level]
    return spreads
