"""The gain of every split of a level, from its histogram.

A leaf's histogram is first turned into *left sums*: for each split, the sums of the rows on one side of it. A parent is
kept in that form, with its totals as the last entry, and a child's sums are then its parent's less its sibling's.
That spares a pass over the sibling's bins, which on a small table are most of a fit's work.
"""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import ONE_HOT, ORDERED
from zarrboost.kernels.cpu.jit import bare_inline, inline, kernel
from zarrboost.kernels.cpu.split.gain import split_gain
from zarrboost.kernels.cpu.vectors import as_float, prefer_widest

_TILE = 520  # splits that are scored together; no power of two, whose channels would compete for the same cache sets
u64 = np.uint64


@bare_inline
def _sum_left(bins: Array, start: int, stop: int, kind: int, out: Array, at: int) -> None:
    """Fill out[:, at:] with the left sums of the column in bins[start:stop], which is (bins, channels)."""
    for channel in range(0, len(out), 2):  # two at a time, of which the second may be the first again
        other = min(channel + 1, len(out) - 1)
        one_sum = other_sum = 0
        if kind == ORDERED:
            for split in range(stop - start):
                one_sum += bins[u64(start + split), channel]
                other_sum += bins[u64(start + split), other]
                out[channel, u64(at + split)], out[other, u64(at + split)] = one_sum, other_sum
        else:
            for split in range(stop - start):
                out[channel, u64(at + split)] = bins[u64(start + split), channel]
                out[other, u64(at + split)] = bins[u64(start + split), other]


@bare_inline
def _add_gains(left: Array, total: Array, count: int, l2: float, monotone: bool, work: Array) -> None:
    """Add one leaf's share of each split's gain to work[0], and of its norm to work[1]. work[2] has directions."""
    prefer_widest()
    last = len(left) - 1
    gradient, hessian = total[0], total[last]
    if hessian == 0:
        return
    if last == 1 and not monotone:  # nearly all the work of most fits
        for split in range(count):
            one, other = as_float(left[0, split]), as_float(gradient - left[0, split])
            on_left, on_right = as_float(left[1, split]), as_float(hessian - left[1, split])
            gain, norm = split_gain(one * one, on_left, other * other, on_right, l2)
            work[0, split] += gain
            work[1, split] += norm
        return
    for split in range(count):
        work[3, split] = work[4, split] = 0.0
        work[5, split], work[6, split] = as_float(left[last, split]), as_float(hessian - left[last, split])
    for channel in range(last):
        whole = total[channel]
        for split in range(count):
            one, other = as_float(left[channel, split]), as_float(whole - left[channel, split])
            work[3, split] += one * one
            work[4, split] += other * other
    for split in range(count if monotone else 0):
        one, other = as_float(left[0, split]), as_float(gradient - left[0, split])
        if work[2, split] * (other * (work[5, split] + l2) - one * (work[6, split] + l2)) < 0:
            # The sides would break a monotone constraint, so they will share one value.
            work[3, split], work[4, split], work[5, split], work[6, split] = (one + other) ** 2, 0.0, hessian, 0.0
    for split in range(count):
        gain, norm = split_gain(work[3, split], work[5, split], work[4, split], work[6, split], l2)
        work[0, split] += gain
        work[1, split] += norm


@inline
def _leaf_totals(histogram: Array, n_bins: int, kept: Array, built_right: Array) -> Array:
    """Add up the first column, which has all rows as any other does, to give (leaves, channels)."""
    n_parents = len(built_right)
    totals = np.zeros((len(histogram) + n_parents, histogram.shape[2]), np.int64)
    for slot in range(len(histogram)):
        built = slot + n_parents if n_parents and built_right[slot] else slot
        for channel in range(histogram.shape[2]):
            for bin_ in range(n_bins):
                totals[built, channel] += histogram[slot, bin_, channel]
            if n_parents:
                totals[built ^ n_parents, channel] = kept[slot, channel, -1] - totals[built, channel]
    return totals


@kernel
def sum_gains(
    histogram: Array,
    kept: Array,
    built_right: Array,
    offsets: Array,
    kinds: Array,
    directions: Array,
    l2: float,
) -> tuple[Array, Array]:
    """Give the gain and norm of every split as (2, splits), and each leaf's totals. Each bin has a split.

    With a `built_right` for each parent, the histogram has that child of each, and `kept` has the parents as
    (leaves, channels, splits + 1). Otherwise it has every leaf. The leaves replace the parents if `kept` has room.
    """
    prefer_widest()
    n_parents, channels = len(built_right), histogram.shape[2]
    totals = _leaf_totals(histogram, offsets[1], kept, built_right)
    keeps, gains = len(totals) <= len(kept), np.empty((2, offsets[-1]))
    left, work = np.empty((channels, _TILE), np.int64), np.empty((7, _TILE))
    first = 0
    while first < len(kinds):
        last, monotone = first, False
        while last < len(kinds) and offsets[last + 1] - offsets[first] <= _TILE:
            monotone |= directions[last] != 0
            for split in range(offsets[last] - offsets[first], offsets[last + 1] - offsets[first]):
                work[0, u64(split)], work[1, u64(split)], work[2, u64(split)] = 0.0, 0.0, directions[last]
            last += 1
        start, count = offsets[first], offsets[last] - offsets[first]
        for slot in range(len(histogram)):
            bins, leaf = histogram[slot], slot + n_parents if n_parents and built_right[slot] else slot
            for column in range(first, last):
                at = offsets[column] - start
                _sum_left(bins, offsets[column], offsets[column + 1], kinds[column], left, at)
            for child in range(2 if n_parents else 1):
                _add_gains(left, totals[leaf ^ (child * n_parents)], count, l2, monotone, work)
                _hand_down(
                    left, kept, slot, leaf ^ (child * n_parents), start, count, keeps, n_parents > 0 and not child
                )
        for split in range(count):
            gains[0, u64(start + split)], gains[1, u64(start + split)] = work[0, split], work[1, split]
        first = last
    for leaf in range(len(totals) if keeps else 0):
        for channel in range(channels):
            kept[leaf, channel, -1] = totals[leaf, channel]
    return gains, totals


@bare_inline
def _hand_down(
    left: Array, kept: Array, parent: int, leaf: int, start: int, count: int, keeps: bool, to_sibling: bool
) -> None:
    """Keep a leaf's sums, perhaps in its parent's place, and turn them into its sibling's."""
    prefer_widest()
    for channel in range(len(left) if keeps or to_sibling else 0):
        built, above = left[channel], kept[parent, channel, start:]
        if not to_sibling:
            target = kept[leaf, channel, start:]
            for split in range(count):
                target[split] = built[split]
        elif keeps and leaf == parent:
            for split in range(count):
                above[split], built[split] = built[split], above[split] - built[split]
        else:
            if keeps:
                target = kept[leaf, channel, start:]
                for split in range(count):
                    target[split] = built[split]
            for split in range(count):
                built[split] = above[split] - built[split]


@kernel
def child_hessians(
    histogram: Array,
    kept: Array,
    built_right: Array,
    totals: Array,
    start: int,
    kind: int,
    split: int,
) -> Array:
    """Give each leaf's Hessian sum after a split of the column that begins at `start`, once `sum_gains` has run."""
    n_leaves, n_parents, last = len(totals), len(built_right), histogram.shape[2] - 1
    out = np.zeros(2 * n_leaves, np.int64)
    for slot in range(len(histogram)):
        built = slot + n_parents if n_parents and built_right[slot] else slot
        for bin_ in range(split if kind == ONE_HOT else 0, split + 1):
            out[built] += histogram[slot, start + bin_, last]
        if n_parents and n_leaves <= len(kept):
            out[built ^ n_parents] = kept[built ^ n_parents, last, start + split]
        elif n_parents:
            out[built ^ n_parents] = kept[slot, last, start + split] - out[built]
    for leaf in range(n_leaves):
        other = totals[leaf, last] - out[leaf]
        out[leaf], out[leaf + n_leaves] = (other, out[leaf]) if kind == ONE_HOT else (out[leaf], other)
    return out
