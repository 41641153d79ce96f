"""Cutting the distinct values of a sample into bins.

The values ascend, and `below` has the weight of those before each, and then the whole weight. A cut is the position of
the first value above it.
"""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import inline, kernel

_FARTHEST = 1e100  # units from zero, so that squares stay finite


@kernel
def distinct_values(ascending: Array, below: Array) -> tuple[Array, Array]:
    """Give each value once, and the weight below it. An empty `below` stands for weights of one."""
    values, kept = np.empty(len(ascending) + 1), np.empty(len(ascending) + 1)
    count, latest = 0, np.nan
    for at in range(len(ascending)):
        values[count], kept[count] = ascending[at], below[at] if len(below) else at
        count += ascending[at] != latest
        latest = ascending[at]
    kept[count] = below[-1] if len(below) else len(ascending)
    return values[:count], kept[: count + 1]


@inline
def _even_cut(below: Array, start: int, stop: int) -> tuple[int, float]:
    """Find the better of the two cuts around a bin's median, and its gain, which orders cuts as GreedyLogSum's does."""
    middle, low, high = (below[start] + below[stop]) / 2, start, stop
    while high - low > 1:
        at = (low + high) // 2
        low, high = (at, high) if below[at] <= middle else (low, at)
    before = (below[low] - below[start]) * (below[stop] - below[low])
    after = (below[high] - below[start]) * (below[stop] - below[high])
    return low if before >= after else high, max(before, after) / (below[stop] - below[start])


@inline
def _in_units(value: float, unit: float) -> float:
    return min(max(value / unit, -_FARTHEST), _FARTHEST)


@kernel
def _variance_cut(values: Array, below: Array, start: int, stop: int, unit: float) -> tuple[int, float]:
    """Find the cut that takes most from a bin's squared error, and how much that is in squared units."""
    origin, whole, total = _in_units(values[(start + stop) // 2], unit), below[stop] - below[start], 0.0
    for at in range(start, stop):
        total += (_in_units(values[at], unit) - origin) * (below[at + 1] - below[at])
    mean, excess, cut, best, best_weights = total / whole, 0.0, start, 0.0, 1.0
    for at in range(start + 1, stop):
        excess += (_in_units(values[at - 1], unit) - origin - mean) * (below[at] - below[at - 1])
        weights = (below[at] - below[start]) * (below[stop] - below[at])
        if excess * excess * best_weights > best * weights:
            cut, best, best_weights = at, excess * excess, weights
    return cut, best / best_weights * whole


@inline
def _highest(gains: Array, count: int) -> int:
    best = 0
    for at in range(count):
        if gains[at] > gains[best]:
            best = at
    return best


@kernel
def choose_cuts(values: Array, below: Array, count: int, n_spare: int, unit: float, least_gain: float) -> Array:
    """Choose up to `count` cuts, in no order, that halve the heaviest bins as CatBoost's GreedyLogSum does.

    Up to `n_spare` of them go to wide bins instead, where each takes more than `least_gain` from the squared error.
    """
    starts, stops = np.zeros(count + 1, np.int64), np.zeros(count + 1, np.int64)
    even_cuts, even_gains = np.zeros(count + 1, np.int64), np.zeros(count + 1)
    wide_cuts, wide_gains = np.zeros(count + 1, np.int64), np.zeros(count + 1)
    stops[0] = len(values)
    even_cuts[0], even_gains[0] = _even_cut(below, 0, len(values))
    first_spare = count + 1 - n_spare
    for new in range(1, count + 1):
        for at in range(new if new == first_spare else 0):
            wide_cuts[at], wide_gains[at] = _variance_cut(values, below, starts[at], stops[at], unit)
        best = _highest(wide_gains, new)
        by_width = wide_gains[best] > least_gain
        if not by_width:
            best = _highest(even_gains, new)
            if even_gains[best] == 0:
                return starts[1:new]
        cut = wide_cuts[best] if by_width else even_cuts[best]
        starts[new], stops[new], stops[best] = cut, stops[best], cut
        for at in best, new:
            even_cuts[at], even_gains[at] = _even_cut(below, starts[at], stops[at])
            wide_gains[at] = 0.0
            if by_width:
                wide_cuts[at], wide_gains[at] = _variance_cut(values, below, starts[at], stops[at], unit)
    return starts[1:]
