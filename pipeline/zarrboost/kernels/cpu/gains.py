"""The gain of every split of a level, from its histogram.

A leaf's histogram is first turned into *left sums*: for each split, the lanes of the rows on one side of it. A parent
is kept in that form, with its totals as the last entry, and a child's sums are then its parent's less its sibling's.
"""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import bare_inline, inline, kernel
from zarrboost.kernels.cpu.vectors import as_float, prefer_widest

# How a column is split: above a bin, at one bin, or by any set of its bins, which are first put in order.
ORDERED, ONE_HOT, SET = range(3)
_TILE = 520  # splits that are scored together; no power of two, whose lanes would compete for the same cache sets
u64 = np.uint64


@bare_inline
def _sum_left(cells: Array, start: int, stop: int, kind: int, out: Array, at: int) -> None:
    """Fill out[:, at:] with the left sums of the column in cells[start:stop], which is (cells, lanes)."""
    for lane in range(0, len(out), 2):  # two at a time, of which the second may be the first again
        other = min(lane + 1, len(out) - 1)
        one_sum = other_sum = 0
        if kind == ORDERED:
            for split in range(stop - start):
                one_sum += cells[u64(start + split), lane]
                other_sum += cells[u64(start + split), other]
                out[lane, u64(at + split)], out[other, u64(at + split)] = one_sum, other_sum
        else:
            for split in range(stop - start):
                out[lane, u64(at + split)] = cells[u64(start + split), lane]
                out[other, u64(at + split)] = cells[u64(start + split), other]


@inline
def _gain(
    left: float, left_weight: float, right: float, right_weight: float, regularizer: float
) -> tuple[float, float]:
    """A split's numerator and norm in one leaf, from each side's squared gradient and weight."""
    left_mass = left_weight + regularizer if left_weight > 0 else 1.0
    right_mass = right_weight + regularizer if right_weight > 0 else 1.0
    inverse = 1.0 / (left_mass * right_mass)  # one division serves both sides
    left_inverse = right_mass * inverse if left_weight > 0 else 0.0
    right_inverse = left_mass * inverse if right_weight > 0 else 0.0
    left, right = left * left_inverse, right * right_inverse
    return left + right, left * left_inverse * left_weight + right * right_inverse * right_weight


@bare_inline
def _add_gains(left: Array, total: Array, count: int, regularizer: float, monotone: bool, work: Array) -> None:
    """Add one leaf's share of each split's numerator to work[0], and of its norm to work[1]. work[2] has directions."""
    prefer_widest()
    last = len(left) - 1
    gradient, weight = total[0], total[last]
    if weight == 0:
        return
    if last == 1 and not monotone:  # nearly all the work of most fits
        for split in range(count):
            one, other = as_float(left[0, split]), as_float(gradient - left[0, split])
            on_left, on_right = as_float(left[1, split]), as_float(weight - left[1, split])
            gain, norm = _gain(one * one, on_left, other * other, on_right, regularizer)
            work[0, split] += gain
            work[1, split] += norm
        return
    for split in range(count):
        work[3, split] = work[4, split] = 0.0
        work[5, split], work[6, split] = as_float(left[last, split]), as_float(weight - left[last, split])
    for lane in range(last):
        whole = total[lane]
        for split in range(count):
            one, other = as_float(left[lane, split]), as_float(whole - left[lane, split])
            work[3, split] += one * one
            work[4, split] += other * other
    for split in range(count if monotone else 0):
        one, other = as_float(left[0, split]), as_float(gradient - left[0, split])
        if work[2, split] * (other * (work[5, split] + regularizer) - one * (work[6, split] + regularizer)) < 0:
            # The sides would break a monotone constraint, so they will share one value.
            work[3, split], work[4, split], work[5, split], work[6, split] = (one + other) ** 2, 0.0, weight, 0.0
    for split in range(count):
        gain, norm = _gain(work[3, split], work[5, split], work[4, split], work[6, split], regularizer)
        work[0, split] += gain
        work[1, split] += norm


@inline
def _leaf_totals(histogram: Array, n_cells: int, kept: Array, built_right: Array) -> Array:
    """(leaves, lanes), from the cells of the first column."""
    n_parents = len(built_right)
    totals = np.zeros((len(histogram) + n_parents, histogram.shape[2]), np.int64)
    for slot in range(len(histogram)):
        built = slot + n_parents if n_parents and built_right[slot] else slot
        for lane in range(histogram.shape[2]):
            for cell in range(n_cells):
                totals[built, lane] += histogram[slot, cell, lane]
            if n_parents:
                totals[built ^ n_parents, lane] = kept[slot, lane, -1] - totals[built, lane]
    return totals


@kernel
def sum_gains(
    histogram: Array,
    kept: Array,
    built_right: Array,
    offsets: Array,
    kinds: Array,
    directions: Array,
    regularizer: float,
) -> tuple[Array, Array]:
    """The numerator and norm of every split as (2, splits), and each leaf's totals. A column has a split for each cell.

    With a `built_right` for each parent, the histogram has that child of each, and `kept` (leaves, lanes, splits + 1)
    has the parents. Otherwise the histogram has every leaf. The leaves replace them in `kept` if it has room.
    """
    prefer_widest()
    n_parents, lanes = len(built_right), histogram.shape[2]
    totals = _leaf_totals(histogram, offsets[1], kept, built_right)
    keeps, gains = len(totals) <= len(kept), np.empty((2, offsets[-1]))
    left, work = np.empty((lanes, _TILE), np.int64), np.empty((7, _TILE))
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
            cells, leaf = histogram[slot], slot + n_parents if n_parents and built_right[slot] else slot
            for column in range(first, last):
                at = offsets[column] - start
                _sum_left(cells, offsets[column], offsets[column + 1], kinds[column], left, at)
            for child in range(2 if n_parents else 1):
                _add_gains(left, totals[leaf ^ (child * n_parents)], count, regularizer, monotone, work)
                _hand_down(
                    left, kept, slot, leaf ^ (child * n_parents), start, count, keeps, n_parents > 0 and not child
                )
        for split in range(count):
            gains[0, u64(start + split)], gains[1, u64(start + split)] = work[0, split], work[1, split]
        first = last
    for leaf in range(len(totals) if keeps else 0):
        for lane in range(lanes):
            kept[leaf, lane, -1] = totals[leaf, lane]
    return gains, totals


@bare_inline
def _hand_down(
    left: Array, kept: Array, parent: int, leaf: int, start: int, count: int, keeps: bool, to_sibling: bool
) -> None:
    """Keep a leaf's sums, perhaps in its parent's place, and turn them into its sibling's."""
    prefer_widest()
    for lane in range(len(left) if keeps or to_sibling else 0):
        built, above = left[lane], kept[parent, lane, start:]
        if not to_sibling:
            target = kept[leaf, lane, start:]
            for split in range(count):
                target[split] = built[split]
        elif keeps and leaf == parent:
            for split in range(count):
                above[split], built[split] = built[split], above[split] - built[split]
        else:
            if keeps:
                target = kept[leaf, lane, start:]
                for split in range(count):
                    target[split] = built[split]
            for split in range(count):
                built[split] = above[split] - built[split]
