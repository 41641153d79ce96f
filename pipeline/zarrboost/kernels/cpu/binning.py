"""Choosing borders, and turning floats into bins."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import inline, kernel
from zarrboost.kernels.cpu.vectors import prefer_widest

_TILE = 256  # rows binned together: few enough to stay in cache while their columns are walked
_INFINITY, _ABOVE_ALL, _BELOW_ALL = 0x7F800000, 2**31 - 1, -(2**31)  # the last two stand for NaN


@inline
def _run_edge(values: Array, low: int, high: int, value: float, after: bool) -> int:
    """Where the run of `value` starts, or ends, in sorted values[low:high]."""
    while low < high:
        middle = (low + high) // 2
        if values[middle] < value or (after and values[middle] == value):
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _best_cut(values: Array, start: int, stop: int) -> tuple[int, float]:
    """The better of the two cuts around a bin's middle value. Left * right / size orders cuts as its log does."""
    middle = values[start + (stop - start) // 2]
    before, after = _run_edge(values, start, stop, middle, False), _run_edge(values, start, stop, middle, True)
    cut = before if (before - start) * (stop - before) >= (after - start) * (stop - after) else after
    return cut, (cut - start) * (stop - cut) / (stop - start)


@kernel
def greedy_log_sum_cuts(values: Array, count: int) -> Array:
    """Up to `count` positions, unordered, at which CatBoost's GreedyLogSum cuts sorted, non-empty values."""
    starts, stops = np.zeros(count + 1, np.int64), np.zeros(count + 1, np.int64)
    cuts, gains = np.zeros(count + 1, np.int64), np.zeros(count + 1)
    stops[0] = len(values)
    cuts[0], gains[0] = _best_cut(values, 0, len(values))
    for new in range(1, count + 1):
        best = 0
        for index in range(new):
            if gains[index] > gains[best]:
                best = index
        if gains[best] == 0:
            return starts[1:new]
        starts[new], stops[new], stops[best] = cuts[best], stops[best], cuts[best]
        cuts[best], gains[best] = _best_cut(values, starts[best], stops[best])
        cuts[new], gains[new] = _best_cut(values, starts[new], stops[new])
    return starts[1:]


@kernel
def bin_columns(
    values: Array, row_step: int, starts: Array, borders: Array, nan_bins: Array, n_rows: int, out: Array, at: int
) -> None:
    """Write out[column, at + row] = the bin of values[starts[column] + row * row_step].

    `values` is a flattened matrix in either order, and `borders` is (columns, 256), padded with infinity.
    """
    prefer_widest()
    tile, found = np.empty(_TILE, np.float32), np.empty(_TILE, np.uint32)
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
            for step in (8, 4, 2, 1):
                later = edges[step - 1 :]
                for row in range(count):
                    found[row] += np.uint32(step) if tile[row] > later[found[row]] else np.uint32(0)
            for row in range(count):
                target[row] = found[row] if tile[row] == tile[row] else nan_bin


@inline
def _sortable(bits: int) -> int:
    """A float32's bits as an integer in the same order, or back. Vector code finds the least of integers."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))  # type: ignore[return-value]


@kernel
def extremes(bits: Array, n_columns: int, by_column: bool) -> tuple[Array, Array]:
    """Which columns of a flat float32 matrix have NaN, and their lowest and highest other values. All as int32 bits."""
    n_rows, stride = len(bits) // n_columns, _TILE if by_column else n_columns * -(-_TILE // n_columns)
    has_nan, found = np.zeros(n_columns, np.bool_), np.empty((2, n_columns), np.int32)
    found[0], found[1] = _ABOVE_ALL, _BELOW_ALL
    lanes = np.empty((3, stride), np.int32)
    low, high, largest = lanes[0], lanes[1], lanes[2]
    for part in range(n_columns if by_column else 1):
        values = bits[part * n_rows : (part + 1) * n_rows] if by_column else bits
        low[:], high[:], largest[:] = _ABOVE_ALL, _BELOW_ALL, 0
        for start in range(0, len(values), stride):
            run = values[start : start + stride]
            for lane in range(len(run)):
                size, key = np.int32(run[lane] & 0x7FFFFFFF), _sortable(run[lane])
                low[lane] = min(low[lane], np.int32(_ABOVE_ALL) if size > _INFINITY else key)
                high[lane] = max(high[lane], np.int32(_BELOW_ALL) if size > _INFINITY else key)
                largest[lane] = max(largest[lane], size)
        for lane in range(stride):
            column = part if by_column else lane % n_columns
            found[0, column], found[1, column] = min(found[0, column], low[lane]), max(found[1, column], high[lane])
            has_nan[column] |= largest[lane] > _INFINITY
    for column in range(n_columns):
        found[0, column], found[1, column] = _sortable(found[0, column]), _sortable(found[1, column])
    return has_nan, found
