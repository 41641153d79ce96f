"""The best split of one node, from its histogram."""

from __future__ import annotations

from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import LEVELS, ONE_HOT, ONE_LEVEL, PLAIN, SET, SIDED, SplitParams
from zarrboost.kernels.cpu.histogram.narrow import unpack
from zarrboost.kernels.cpu.jit import bare_helper, bare_inline, pasted
from zarrboost.kernels.cpu.maths import bits_float, float_bits
from zarrboost.kernels.cpu.pointers import Pointer, advanced, start_of
from zarrboost.kernels.cpu.split import orders
from zarrboost.kernels.cpu.split.candidates import (
    Candidates,
    NodeState,
    highest_offered_draw,
    is_a_gain,
    is_offered,
    rank_split,
)
from zarrboost.kernels.cpu.split.gain import bounded_leaf, shrunk, split_gain
from zarrboost.kernels.cpu.split.orders import FEW_LEVELS, Column, Scratch, read_sum
from zarrboost.kernels.cpu.vectors import as_float, one_vector_at_a_time, prefer_widest

_FORBIDDEN = -1e300  # the score of a split that breaks a limit or a constraint
i64: Any = np.int64


@bare_helper
def score_node(
    histogram: Array,
    first_column: int,
    offsets: Array,
    node: int,
    params: SplitParams,
    candidates: Candidates,
    scratch: Scratch,
) -> None:
    """Note any split of a group's columns that beats the node's best so far."""
    sums, packed = start_of(histogram), candidates.nodes[node].packed
    _add_up(sums, offsets[1], packed, scratch.total)
    if not _is_large_enough(scratch.total, params):
        return
    # The same code is compiled twice, since a packed histogram's loops are much quicker when they know that it is.
    if packed:
        _score_columns(sums, i64(1), first_column, offsets, node, params, candidates, scratch)
    else:
        _score_columns(sums, max(histogram.shape[1], 2), first_column, offsets, node, params, candidates, scratch)


@bare_inline
def _add_up(sums: Pointer, n_bins: int, packed: bool, total: Array) -> None:
    """Add up the first column, which has all the node's rows as any other does."""
    n_words = 1 if packed else len(total)
    for word in range(n_words):
        of_word = 0
        for bin_ in range(n_bins):
            of_word += sums[bin_ * n_words + word]
        total[word] = of_word
    if packed:
        total[0], total[1] = unpack(total[0])


@bare_inline
def _is_large_enough(total: Array, params: SplitParams) -> bool:
    enough_hessian = not params.hessian_channel or total[params.hessian_channel] >= 2 * params.least_hessian
    enough_rows = not params.count_channel or total[params.count_channel] >= 2 * params.least_rows
    return total[params.dimensions] >= 2 and enough_hessian and enough_rows


@bare_inline
def _score_columns(
    sums: Pointer,
    n_words: int,
    first_column: int,
    offsets: Array,
    node: int,
    params: SplitParams,
    candidates: Candidates,
    scratch: Scratch,
) -> None:
    state, highest_draw = candidates.nodes[node], highest_offered_draw(node, params, candidates)
    unsplit = _unsplit_score(scratch.total, state, params)
    for at in range(len(offsets) - 1):
        number, count = first_column + at, i64(0)
        if not is_offered(number, node, highest_draw, params, candidates):
            continue
        column = Column(advanced(sums, offsets[at] * n_words), offsets[at + 1] - offsets[at], n_words)
        for is_second in range(2):
            variant, count, level = _sum_left(column, number, is_second, count, params, scratch)
            if count < 2:
                break
            key = _best_key(count - 1, n_words, params.directions[number], state, params, scratch)
            gain = bits_float(key & ~255) - unsplit
            if not key or not is_a_gain(gain, unsplit, params):
                continue
            gain -= orders.gain_by_chance(count, params.chance_gain) if variant == LEVELS else 0.0
            gain, rank = rank_split(gain, node, number, params, candidates.quantiles)
            if rank > state.rank:
                state.gain, state.rank, state.column, state.variant = gain, rank, number, variant
                _describe(column, 255 - (key & 255), count, level, state, candidates.members[node], params, scratch)


@pasted
def _sum_left(
    column: Column, number: int, is_second: int, count: int, params: SplitParams, scratch: Scratch
) -> tuple[int, int, int]:
    """Fill the left sums of a column's first order, or of its second if it has one, after a first of `count` bins.

    Give its variant and its number of bins. For the heaviest level against the rest, that level comes third.
    """
    kind, missing, left = params.kinds[number], params.missing[number], scratch.left
    dimensions = 1 if column.n_words == 1 else params.dimensions
    if not is_second and kind == SET:
        count = orders.sum_bins(column, False, scratch.levels, scratch)
        orders.sort_levels(count, column.n_words, dimensions, params.smoothing, scratch)
        orders.sum_sorted_levels(count, column.n_words, scratch)
        return LEVELS, count, -1
    if not is_second and kind == ONE_HOT:  # whose last bin has the other levels, and is no split
        listed = Column(column.sums, column.n_bins - 1, column.n_words)
        return ONE_LEVEL, orders.sum_bins(listed, False, left, scratch) + 1, -1
    if not is_second:
        return PLAIN, orders.sum_bins(column, True, left, scratch), -1
    if kind == SET and count > FEW_LEVELS:
        level = orders.heaviest_level(column, count, dimensions, scratch)
        for word in range(column.n_words):
            left[word, 0] = scratch.levels[word, level]
        return ONE_LEVEL, 2, level
    if missing >= 0 and count > 2 and orders.has_rows(column, missing):
        orders.move_missing(column, missing, count, left)
        return SIDED, count, -1
    return PLAIN, 0, -1


@bare_inline
def _key(score: float, split: int) -> int:
    """Give a number that orders splits by their scores, and then the earlier first. Its last byte tells the split."""
    return (float_bits(score) & ~255) | (255 - split)


@pasted
def _best_key(
    n_splits: int, n_words: int, direction: int, state: NodeState, params: SplitParams, scratch: Scratch
) -> int:
    """Give the highest key among the splits whose left sums are filled, or 0 if none is allowed."""
    left, total = scratch.left, scratch.total
    if len(total) > 2 or params.cosine or params.monotone or params.l1:
        for split in range(n_splits if n_words == 1 else 0):
            scratch.unpacked[0, split], scratch.unpacked[1, split] = unpack(left[0, split])
        return _best_key_of_any(scratch.unpacked if n_words == 1 else left, n_splits, direction, state, params, scratch)
    gradient, hessian, l2, best = float(total[0]), float(total[1]), params.l2, 0
    for split in range((n_splits + 3) & ~3):  # nearly all the work of most fits
        one, one_hessian = read_sum(left, n_words, 0, split), read_sum(left, n_words, 1, split)
        other, other_hessian = gradient - one, hessian - one_hessian
        score, _ = split_gain(one * one, one_hessian, other * other, other_hessian, l2)
        best = max(best, _key(score, split) if (one_hessian > 0) & (other_hessian > 0) & (split < n_splits) else 0)
        one_vector_at_a_time()
    return best


@bare_helper
def _best_key_of_any(
    left: Array, n_splits: int, direction: int, state: NodeState, params: SplitParams, scratch: Scratch
) -> int:
    """Do the same for any number of channels, and with any penalty, limit or constraint."""
    prefer_widest()
    total, scores, best = scratch.total, scratch.floats[0], 0
    if params.monotone:
        _score_monotone(left, n_splits, direction, state, params, scratch)
    else:
        _score_freely(left, n_splits, params, scratch)
    limits = (
        (i64(params.dimensions), i64(1)),
        (i64(params.hessian_channel), i64(params.least_hessian)),
        (i64(params.count_channel), i64(params.least_rows)),
    )
    for channel, least in limits:
        for split in range(n_splits if channel else 0):
            is_allowed = min(left[channel, split], total[channel] - left[channel, split]) >= least
            scores[split] = scores[split] if is_allowed else _FORBIDDEN
    for split in range(n_splits):
        best = max(best, _key(scores[split], split) if scores[split] > 0 else 0)
    return best


@bare_inline
def _score_freely(left: Array, n_splits: int, params: SplitParams, scratch: Scratch) -> None:
    total, ones, others, hessians = scratch.total, scratch.floats[0], scratch.floats[1], left[params.dimensions]
    hessian = total[params.dimensions]
    for split in range(n_splits):
        ones[split] = others[split] = 0.0
    for dimension in range(params.dimensions):
        for split in range(n_splits):
            ones[split] += shrunk(as_float(left[dimension, split]), params.l1) ** 2
            others[split] += shrunk(as_float(total[dimension] - left[dimension, split]), params.l1) ** 2
    for split in range(n_splits):
        one_hessian, other_hessian = as_float(hessians[split]), as_float(hessian - hessians[split])
        ones[split] = _score(ones[split], one_hessian, others[split], other_hessian, params)


@bare_inline
def _score(left: float, left_hessian: float, right: float, right_hessian: float, params: SplitParams) -> float:
    """Score a split from each side's squared gradient. The cosine is squared, to be in the units of a gain."""
    gain, norm = split_gain(left, left_hessian, right, right_hessian, params.l2)
    return gain * gain / norm if params.cosine and norm > 0 else gain


@bare_inline
def _score_monotone(
    left: Array, n_splits: int, direction: int, state: NodeState, params: SplitParams, scratch: Scratch
) -> None:
    total, scores = scratch.total, scratch.floats[0]
    for split in range(n_splits):
        low, low_gain = _leaf(float(left[0, split]), float(left[1, split]), state, params)
        high, high_gain = _leaf(float(total[0] - left[0, split]), float(total[1] - left[1, split]), state, params)
        scores[split] = low_gain + high_gain if direction * (high - low) >= 0 else _FORBIDDEN


@bare_inline
def _leaf(gradient: float, hessian: float, state: NodeState, params: SplitParams) -> tuple[float, float]:
    return bounded_leaf(gradient, hessian, params.l1, params.l2, state.lowest, state.highest)


@bare_inline
def _unsplit_score(total: Array, state: NodeState, params: SplitParams) -> float:
    hessian, square = float(total[params.dimensions]), 0.0
    if params.monotone:
        return _leaf(float(total[0]), hessian, state, params)[1]
    for dimension in range(params.dimensions):
        square += shrunk(float(total[dimension]), params.l1) ** 2
    return _score(square, hessian, 0.0, 0.0, params)


@pasted
def _describe(
    column: Column,
    split: int,
    count: int,
    level: int,
    state: NodeState,
    members: Array,
    params: SplitParams,
    scratch: Scratch,
) -> None:
    """Complete the node's state for a new best split, which has this place in the order that was last summed."""
    hessian = float(scratch.total[params.dimensions])
    left_hessian = read_sum(scratch.left, column.n_words, params.dimensions, split)
    bins, missing, flipped = scratch.bins, params.missing[state.column], False
    orders.list_bins(column, bins)
    if state.variant == LEVELS:
        state.threshold = 0
        flipped = orders.write_level_set(split + 1, count, column.n_bins, 2 * left_hessian < hessian, scratch, members)
    elif state.variant == ONE_LEVEL:
        state.threshold, flipped = bins[split if level < 0 else level], True
        orders.write_one_level(state.threshold, members)
    elif bins[split] == missing or bins[split + 1] == missing:
        state.threshold = max(missing - 1, 0)
    else:  # midway in the gap that the node's rows leave
        state.threshold = (bins[split] + bins[split + 1] - 1) // 2
    if state.variant == SIDED:
        orders.write_sided_set(state.threshold, missing, members)
    state.right_share = (left_hessian if flipped else hessian - left_hessian) / hessian
    if params.monotone:
        gradient = read_sum(scratch.left, column.n_words, 0, split)
        low, _ = _leaf(gradient, left_hessian, state, params)
        high, _ = _leaf(scratch.total[0] - gradient, hessian - left_hessian, state, params)
        state.middle = (low + high) / 2
