"""The best split for a whole level of a symmetric tree, from one group of columns' histograms."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import (
    LEVELS,
    ONE_HOT,
    ONE_LEVEL,
    ORDERED,
    PLAIN,
    SET,
    SIDED,
    Level,
    LevelSplit,
    SplitParams,
)
from zarrboost.kernels.cpu.jit import kernel
from zarrboost.kernels.cpu.maths import draw
from zarrboost.kernels.cpu.split import level_orders
from zarrboost.kernels.cpu.split.level_gains import child_hessians, sum_gains
from zarrboost.kernels.cpu.split.orders import scratch_for
from zarrboost.kernels.cpu.vectors import prefer_widest
from zarrboost.kernels.layouts import Group
from zarrboost.kernels.noise import noise_quantiles

_NOTHING_KEPT = np.zeros((0, 0, 0), np.int64)
_DRAWS_PER_COLUMN, _DRAWS_PER_ORDER = 1024, 512
u64: Any = np.uint64


def best_split(histogram: Array, kept: Array | None, group: Group, params: SplitParams, level: Level) -> LevelSplit:
    """Find the group's best split. `sum_gains` describes `kept`, which is None if any column has several orders."""
    if kept is None and (SET in params.kinds[group.columns] or params.missing[group.columns].max() >= 0):
        return _best_in_any_order(histogram, group, params, level)
    own, offsets = group.columns, group.offsets
    leaves, kinds = (histogram, _NOTHING_KEPT if kept is None else kept, level.built_right), params.kinds[own]
    gains, totals = sum_gains(*leaves, offsets, kinds, params.directions[own], params.l2)
    rank, at, split, score = _choose(gains, offsets, *_plain_orders(own.start, own.stop), params, level)
    hessians = child_hessians(*leaves, totals, offsets[at], kinds[at], split)
    return LevelSplit(rank, score, hessians, own.start + at, split, ONE_LEVEL if kinds[at] == ONE_HOT else PLAIN)


@functools.lru_cache(64)
def _plain_orders(first_column: int, end: int) -> tuple[Array, Array]:
    """Give the column and the first draw of each order, where every column has only one."""
    columns = np.arange(first_column, end)
    return columns, columns * _DRAWS_PER_COLUMN


def _best_in_any_order(histogram: Array, group: Group, params: SplitParams, level: Level) -> LevelSplit:
    scratch = scratch_for(histogram.shape[2] + 1)
    listed = level_orders.list_orders(histogram, group.first_column, group.offsets, params, scratch)
    leaves = listed.histogram, _NOTHING_KEPT, level.built_right
    kinds = np.where(listed.variants == ONE_LEVEL, ONE_HOT, ORDERED)
    gains, totals = sum_gains(*leaves, listed.offsets, kinds, params.directions[listed.columns], params.l2)
    level_orders.charge_for_chance(gains, listed, params.chance_gain)
    first_draws = listed.columns * _DRAWS_PER_COLUMN + listed.is_second * _DRAWS_PER_ORDER
    rank, at, split, score = _choose(gains, listed.offsets, listed.columns, first_draws, params, level)

    column, variant, threshold = int(listed.columns[at]), int(listed.variants[at]), split + int(listed.shifts[at])
    hessians = child_hessians(*leaves, totals, listed.offsets[at], kinds[at], split)
    best = LevelSplit(rank, score, hessians, column, threshold, variant)
    if variant == SIDED:
        return best._replace(members=level_orders.sided_set(threshold, params.missing[column]).tobytes())
    if variant != LEVELS:
        return best
    first_bin, end = group.offsets[column - group.first_column :][:2]
    left, right = np.split(hessians, 2)
    sums, left_is_lighter = histogram[:, first_bin:end], bool(left.sum() < right.sum())
    members, flipped = level_orders.level_set(sums, split + 1, left_is_lighter, params.smoothing, scratch)
    return best._replace(
        threshold=0, members=members.tobytes(), hessians=np.append(right, left) if flipped else hessians
    )


def _choose(
    gains: Array, offsets: Array, columns: Array, first_draws: Array, params: SplitParams, level: Level
) -> tuple[float, int, int, float]:
    """Pass only what the kernel needs, since on a small table numba's look at each argument shows."""
    noise = params.noise_scale, noise_quantiles(params.gumbel), params.stream
    ranking = params.factors, params.weights, level.reached, params.unit, params.cosine
    return _best_ranked(gains, offsets, columns, first_draws, *ranking, *noise)


@kernel
def _best_ranked(
    gains: Array,
    offsets: Array,
    columns: Array,
    first_draws: Array,
    factors: Array,
    weights: Array,
    reached: float,
    unit: float,
    cosine: bool,
    scale: float,
    quantiles: Array,
    stream: int,
) -> tuple[float, int, int, float]:
    """Give the best rank, the place of its column and of its split there, and its score without noise.

    As in CatBoost, noise is drawn to pick a split within a column, and drawn afresh for its score, which the column's
    factor multiplies. The rank is the score less the one `reached`, times the column's weight if that is above zero.
    """
    prefer_widest()
    scores, noisy, mask = np.empty(gains.shape[1]), np.empty(256), u64(len(quantiles) - 1)
    for split in range(len(scores)):
        score = gains[0, split] * unit
        scores[split] = score / math.sqrt(gains[1, split] * unit) if cosine and score > 0 else score
    best = -np.inf, 0, 0, 0.0
    for at in range(len(columns)):
        factor, n_splits = factors[columns[at]], offsets[at + 1] - offsets[at] - 1
        if factor == 0 or n_splits == 0:
            continue
        plain, position = scores[offsets[at] :], first_draws[at]
        for split in range(n_splits):
            noisy[split] = plain[split] + scale * quantiles[draw(stream, position + split) & mask]
        highest, chosen = -np.inf, 0
        for split in range(n_splits):
            if noisy[split] > highest:
                highest, chosen = noisy[split], split
        score = (plain[chosen] + scale * quantiles[draw(stream, position + 255) & mask]) * factor
        rank = (score - reached) * (weights[columns[at]] if score > reached else 1.0)
        if rank > best[0]:
            best = rank, at, chosen, plain[chosen] * factor
    return best


@kernel
def lighter_children(hessians: Array) -> tuple[Array, Array]:
    """Give each leaf's slot, which is -1 for the heavier of two siblings, and whether each parent's right is built."""
    n_parents = len(hessians) // 2
    slot_of_leaf, built_right = np.full(len(hessians), -1, np.int32), np.empty(n_parents, np.bool_)
    for parent in range(n_parents):
        built_right[parent] = hessians[parent + n_parents] < hessians[parent]
        slot_of_leaf[parent + n_parents * built_right[parent]] = parent
    return slot_of_leaf, built_right


@kernel
def first_redundant_split(hessians: Array, depth: int) -> int:
    """Find the first split that nowhere separates two leaves with rows, or give -1."""
    for level in range(depth):
        separates = False
        for leaf in range(len(hessians)):
            separates |= hessians[leaf] > 0 and hessians[leaf ^ (1 << level)] > 0
        if not separates:
            return level
    return -1
