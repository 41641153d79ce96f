"""Turning floats into bins, and finding their extremes."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import inline, kernel
from zarrboost.kernels.cpu.pointers import advanced, start_of
from zarrboost.kernels.cpu.vectors import count_below, prefer_widest

_TILE = 256  # rows binned together: few enough to stay in cache while their columns are walked


@kernel
def bin_columns(
    values: Array, row_step: int, starts: Array, borders: Array, nan_bins: Array, n_rows: int, out: Array, at: int
) -> None:
    """Write out[column, at + row] = the bin of values[starts[column] + row * row_step].

    `values` is a flattened matrix in either order, and `borders` is (columns, 256), padded with infinity.
    """
    prefer_widest()
    tile, found = np.empty(_TILE, values.dtype), np.empty(_TILE, np.uint32)
    for first in range(0, n_rows, _TILE):
        count = min(_TILE, n_rows - first)
        for column in range(len(starts)):
            source, target = values[starts[column] + first * row_step :], out[column, at + first :]
            edges, nan_bin = borders[column], nan_bins[column]
            for row in range(count):
                tile[row] = source[np.uint64(row * row_step)]
            for row in range(count):  # comparing with every sixteenth border is quicker in vectors than bisection
                below = np.uint32(0)
                for border in range(15, 255, 16):
                    below = np.uint32(below + np.uint32(16) if tile[row] > edges[border] else below)
                found[row] = below
            for row in range(count):
                found[row] += count_below(advanced(start_of(edges), np.int64(found[row])), tile[row])
            for row in range(count):
                target[row] = found[row] if tile[row] == tile[row] else nan_bin


@inline
def _sortable(bits: int, highest: int) -> int:
    """Turn a float's bits into an integer in the same order, or back. Vector code finds the least of integers."""
    return bits ^ highest if bits < 0 else bits


@kernel
def extremes(bits: Array, infinity: int, n_columns: int, by_column: bool) -> tuple[Array, Array]:
    """Find which columns of a flat matrix of floats have NaN, and their lowest and highest other values.

    The floats, their `infinity` and the extremes are all bits, as signed integers of the floats' width.
    """
    whole, limits = bits.dtype.type, np.iinfo(bits.dtype)
    above_all, below_all, infinite = whole(limits.max), whole(limits.min), whole(infinity)  # the first two are NaN

    def widened(low: int, high: int, largest: int, value: int) -> tuple[int, int, int]:
        size, key = whole(value & above_all), whole(_sortable(value, above_all))
        is_nan = size > infinite
        return min(low, above_all if is_nan else key), max(high, below_all if is_nan else key), max(largest, size)

    n_lanes = n_columns if by_column else n_columns * -(-_TILE // n_columns)
    low, high, largest = np.full(n_lanes, above_all), np.full(n_lanes, below_all), np.zeros(n_lanes, bits.dtype)
    run_size = len(bits) // n_columns if by_column else n_lanes
    for number, start in enumerate(range(0, len(bits), run_size)):
        run = bits[start : start + run_size]
        if by_column:
            so_far = above_all, below_all, whole(0)
            for row in range(len(run)):
                so_far = widened(so_far[0], so_far[1], so_far[2], run[row])
            low[number], high[number], largest[number] = so_far
        else:
            for lane in range(len(run)):
                low[lane], high[lane], largest[lane] = widened(low[lane], high[lane], largest[lane], run[lane])
    has_nan, found = np.zeros(n_columns, np.bool_), np.empty((2, n_columns), bits.dtype)
    found[0], found[1] = above_all, below_all
    for lane in range(n_lanes):
        column = lane % n_columns
        found[0, column], found[1, column] = min(found[0, column], low[lane]), max(found[1, column], high[lane])
        has_nan[column] |= largest[lane] > infinite
    for column in range(n_columns):
        for end in range(2):
            found[end, column] = _sortable(found[end, column], above_all)
    return has_nan, found
