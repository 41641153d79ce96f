"""Which column has the best split of a node whose histogram is packed, as `records` describes it.

It ranks columns exactly as `node_scoring` does, which then has only that one to go through. Sums stay one word until
they are scored, and nothing is kept of where a split lies.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.addresses import int64_at
from zarrboost.kernels.cpu.gains import ONE_HOT, SET
from zarrboost.kernels.cpu.jit import bare_helper, bare_inline
from zarrboost.kernels.cpu.maths import bits_float, float_bits
from zarrboost.kernels.cpu.node_rules import FEW_LEVELS, Found, Rules, Work, is_offered, judge, level_key, split_key
from zarrboost.kernels.cpu.records import unpack
from zarrboost.kernels.cpu.vectors import one_vector_at_a_time

_SMALL_ZERO = 1.5 * 2.0**52  # whose last bits count in ones
u64: Any = np.uint64
i64: Any = np.int64


@bare_helper
def best_column(
    address: int,
    first_column: int,
    offsets: Array,
    place: int,
    whole: float,
    most_draw: Any,
    rules: Rules,
    found: Found,
    work: Work,
) -> int:
    """Within the group, or -1. The `work` has the node's totals."""
    best, highest, left = -1, -np.inf, work.left[0]
    for number in range(len(offsets) - 1):
        column = first_column + number
        if not is_offered(column, place, most_draw, rules, found):
            continue
        kind, missing, count = rules.kinds[column], rules.missing[column], 0
        cells, n_bins = int64_at(address + 8 * offsets[number]), offsets[number + 1] - offsets[number]
        for attempt in range(2 if kind == SET or (missing >= 0 and cells[missing]) else 1):
            if kind == SET and attempt:
                count = _sum_heaviest(count - (cells[n_bins - 1] != 0), work) if count > FEW_LEVELS else 0
            elif kind == SET:
                count = _sum_levels(cells, n_bins, rules.smoothing, work)
            elif kind == ONE_HOT:
                count = _sum_left(cells, n_bins - 1, left, False) + 1
            elif not attempt:
                count = _sum_left(cells, n_bins, left, True)
            elif count >= 3:
                moved = cells[missing] if missing else -cells[0]
                for split in range(count - 1):
                    left[split] += moved
            if count >= 2:
                chance = rules.optimism * (count - 2) if kind == SET else 0.0
                rank = judge(_best_key(count - 1, rules, work), whole, chance, place, column, rules)[1]
                best, highest = (number, rank) if rank > highest else (best, highest)
    return best


@bare_inline
def _sum_left(cells: Any, n_bins: int, out: Array, running: bool) -> int:
    """Of the bins that have rows, whose number is returned. Unless the sums are `running`, each has one bin."""
    count, total = u64(0), 0
    for bin_ in range(n_bins):
        cell = cells[bin_]
        out[count] = total = total + cell if running else cell
        count += u64(cell != 0)
    return i64(count)


@bare_inline
def _sum_levels(cells: Any, n_bins: int, smoothing: float, work: Work) -> int:
    """In the order of their smoothed means."""
    left, levels, keys = work.left[0], work.left[1], work.keys[0]
    count = _sum_left(cells, n_bins, levels, False)
    if count < 3:
        left[0] = levels[0]
        return count
    mean, padded, total = work.total[0] / work.total[1], (count + 7) & ~7, 0
    for level in range(padded):
        gradient, mass = _floats(levels[level])
        keys[level] = level_key((gradient - mean * mass) / (mass + smoothing), level) if level < count else 0x7FFFFFFF
        one_vector_at_a_time()
    for level in range(count):
        key, rank = keys[level], np.int32(0)
        for other in range(padded):
            rank = np.int32(rank + np.int32(keys[other] < key))
            one_vector_at_a_time()
        left[u64(rank)] = levels[level]
    for level in range(count):
        left[level] = total = total + left[level]
    return count


@bare_inline
def _sum_heaviest(count: int, work: Work) -> int:
    """That one of the first `count` levels that `_sum_levels` found against the rest, which makes two bins."""
    levels, top, most = work.left[1], 0, 0
    for level in range(count):
        mass = unpack(levels[level])[1]
        top, most = (levels[level], mass) if mass > most else (top, most)
    work.left[0, 0] = top
    return 2


@bare_inline
def _best_key(count: int, rules: Rules, work: Work) -> int:
    left, gradient, mass, best = work.left[0], float(work.total[0]), float(work.total[1]), 0
    regularizer = rules.regularizer
    for split in range((count + 3) & ~3):
        one, one_mass = _floats(left[split])
        key = split_key(0, one, one_mass, gradient - one, mass - one_mass, regularizer)
        best = max(best, key if split < count else 0)
        one_vector_at_a_time()
    return best


@bare_inline
def _floats(cell: int) -> tuple[float, float]:
    """Processors without AVX-512 would convert one at a time."""
    gradient, mass = unpack(cell)
    zero = float_bits(_SMALL_ZERO)
    return bits_float(gradient + zero) - _SMALL_ZERO, bits_float(mass + zero) - _SMALL_ZERO
