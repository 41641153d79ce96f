"""The orders of `orders`, for a whole level of a symmetric tree. Each becomes a column of a new histogram.

All leaves of a level share one split, and so one order. Levels are sorted by how far they lie from their leaves' means.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import LEVELS, ONE_HOT, ONE_LEVEL, PLAIN, SET, SET_BYTES, SIDED, SplitParams
from zarrboost.kernels.cpu.jit import kernel
from zarrboost.kernels.cpu.pointers import start_of
from zarrboost.kernels.cpu.split import orders
from zarrboost.kernels.cpu.split.orders import FEW_LEVELS, Column, Scratch

i64: Any = np.int64


class Orders(NamedTuple):
    """A histogram with a column for each order, and what each stands for."""

    histogram: Array
    offsets: Array
    columns: Array  # of the fit
    is_second: Array  # among its column's orders
    variants: Array
    shifts: Array  # from a split's place in the order to its threshold


@kernel
def list_orders(histogram: Array, first_column: int, offsets: Array, params: SplitParams, scratch: Scratch) -> Orders:
    """Rearrange a group's histogram. The `scratch` needs one channel more than that has."""
    n_columns = len(offsets) - 1
    own = slice(first_column, first_column + n_columns)
    n_sided_bins = ((offsets[1:] - offsets[:-1]) * (params.missing[own] >= 0)).sum()
    out = np.zeros((len(histogram), offsets[-1] + n_sided_bins + 2 * n_columns, histogram.shape[2]), np.int64)
    ends, described, count = np.zeros(2 * n_columns + 1, np.int64), np.zeros((4, 2 * n_columns), np.int64), 0
    for at in range(n_columns):
        number, sums = first_column + at, histogram[:, offsets[at] : offsets[at + 1]]
        kind, missing, n_bins = params.kinds[number], params.missing[number], sums.shape[1]
        n_levels, heaviest = _sort_levels(sums, params.smoothing, scratch) if kind == SET else (0, 0)
        for is_second in range(2 if n_levels > FEW_LEVELS or missing >= 0 else 1):
            targets, shift = np.arange(n_bins), 0  # where each bin goes in the order
            if kind == SET and is_second:
                variant, targets, shift = ONE_LEVEL, (targets != heaviest).astype(np.int64), heaviest
            elif kind == SET:
                variant, targets = LEVELS, np.zeros(n_bins, np.int64)
                for rank in range(n_levels):
                    targets[scratch.bins[scratch.order[rank]]] = rank
            elif is_second:  # the missing values join the bin at the other end
                variant, shift = SIDED, 0 if missing else 1
                targets -= shift
                targets[missing] = 0 if missing else n_bins - 2
            else:
                variant = ONE_LEVEL if kind == ONE_HOT else PLAIN
            _add_bins(sums, targets, out, ends[count])
            ends[count + 1] = ends[count] + targets.max() + 1
            described[0, count], described[1, count] = number, is_second
            described[2, count], described[3, count] = variant, shift
            count += 1
    columns, seconds, variants, shifts = (
        described[0, :count],
        described[1, :count],
        described[2, :count],
        described[3, :count],
    )
    return Orders(out, ends[: count + 1], columns, seconds, variants, shifts)


@kernel
def _add_bins(sums: Array, targets: Array, out: Array, first: int) -> None:
    for leaf in range(len(sums)):
        for bin_ in range(len(targets)):
            for channel in range(sums.shape[2]):
                out[leaf, first + targets[bin_], channel] += sums[leaf, bin_, channel]


@kernel
def _sort_levels(sums: Array, smoothing: float, scratch: Scratch) -> tuple[int, int]:
    """Sort one column's levels as those of a single node. Give their number, and the heaviest one's bin."""
    n_leaves, n_bins, n_channels = sums.shape
    dimensions = n_channels - 1
    # A level's excess over its leaves' means, its Hessian sum, and whether it has any rows
    merged, excess = np.zeros((n_bins, n_channels + 1), np.int64), np.zeros((n_bins, dimensions))
    for leaf in range(n_leaves):
        hessian = max(sums[leaf, :, dimensions].sum(), 1)
        for dimension in range(dimensions):
            mean = sums[leaf, :, dimension].sum() / hessian
            for bin_ in range(n_bins):
                excess[bin_, dimension] += sums[leaf, bin_, dimension] - mean * sums[leaf, bin_, dimensions]
                merged[bin_, n_channels] |= sums[leaf, bin_, dimension] != 0
        for bin_ in range(n_bins):
            merged[bin_, dimensions] += sums[leaf, bin_, dimensions]
    for dimension in range(dimensions):
        scratch.total[dimension] = 0
        for bin_ in range(n_bins):
            merged[bin_, dimension] = i64(excess[bin_, dimension])
    column = Column(start_of(merged), n_bins, n_channels + 1)
    count = orders.sum_bins(column, False, scratch.levels, scratch)
    orders.sort_levels(count, column.n_words, dimensions, smoothing, scratch)
    heaviest = scratch.bins[orders.heaviest_level(column, count, dimensions, scratch)]
    scratch.total[dimensions] = merged[:, dimensions].sum()  # which also keeps it alive for the pointer
    return count, heaviest


@kernel
def charge_for_chance(gains: Array, listed: Orders, of_each_level: float) -> None:
    """Lower the gains (2, splits) of sets of levels, and their norms in proportion."""
    for order in range(len(listed.variants)):
        first, stop = listed.offsets[order], listed.offsets[order + 1]
        charge = orders.gain_by_chance(stop - first, of_each_level)
        for split in range(first, stop if listed.variants[order] == LEVELS and charge > 0 else first):
            kept = 1 - charge / max(gains[0, split], charge)
            gains[0, split] *= kept
            gains[1, split] *= kept


@kernel
def level_set(
    sums: Array, n_left: int, left_is_lighter: bool, smoothing: float, scratch: Scratch
) -> tuple[Array, bool]:
    """Give the members for a split of one column's sorted levels, and whether those are its left side."""
    members, (count, _) = np.empty(SET_BYTES, np.uint8), _sort_levels(sums, smoothing, scratch)
    return members, orders.write_level_set(min(n_left, count), count, sums.shape[1], left_is_lighter, scratch, members)


@kernel
def sided_set(threshold: int, missing: int) -> Array:
    members = np.empty(SET_BYTES, np.uint8)
    orders.write_sided_set(threshold, missing, members)
    return members
