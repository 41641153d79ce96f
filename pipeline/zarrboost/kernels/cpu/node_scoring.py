"""The best split of one node, from its histogram (cells, lanes). All sums are in fixed point.

Each way to split a column is an order of the bins that have rows. The *left sums* run along it, and each is a split.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu import nodes
from zarrboost.kernels.cpu.addresses import int64_at
from zarrboost.kernels.cpu.gains import ONE_HOT, SET
from zarrboost.kernels.cpu.jit import bare_helper, bare_inline
from zarrboost.kernels.cpu.maths import float_bits
from zarrboost.kernels.cpu.node_rules import (
    COLUMN,
    FEW_LEVELS,
    GAIN,
    HIGHEST,
    LOWEST,
    MIDDLE,
    PACKED,
    RANK,
    RIGHT_SHARE,
    THRESHOLD,
    VARIANT,
    Found,
    Rules,
    Work,
    is_offered,
    judge,
    level_key,
    most_draw_of,
    split_key,
)
from zarrboost.kernels.cpu.packed_columns import best_column
from zarrboost.kernels.cpu.records import unpack
from zarrboost.kernels.cpu.vectors import prefer_widest
from zarrboost.kernels.cpu.walking import SET_BYTES

u64: Any = np.uint64
i64: Any = np.int64


@bare_helper
def score_node(
    cells: Array, first_column: int, offsets: Array, place: int, rules: Rules, found: Found, work: Work
) -> None:
    """Note any split of this group's columns that beats the best so far."""
    total, mass, figures, packed = work.total, rules.dimensions, found.figures[place], found.fields[place, PACKED] != 0
    _add_up(cells, offsets[1], packed, total)
    if total[mass] < 2 or (rules.hessian_lane and total[rules.hessian_lane] < 2 * rules.least_hessian):
        return
    if rules.count_lane and total[rules.count_lane] < 2 * rules.least_rows:
        return
    whole, most_draw = _worth_of_whole(rules, figures, total), most_draw_of(place, rules, found)
    first, end = 0, len(offsets) - 1
    if packed and _is_plain(rules, total):  # nearly all the work of most fits
        best = best_column(i64(cells.ctypes.data), first_column, offsets, place, whole, most_draw, rules, found, work)
        first, end = max(best, 0), best + 1
    for number in range(first, end):
        column = first_column + number
        if not is_offered(column, place, most_draw, rules, found):
            continue
        kind, missing, count = rules.kinds[column], rules.missing[column], 0
        start, stop = offsets[number], offsets[number + 1]
        own = work.cells[: stop - start] if packed else cells[start:stop]
        if packed:
            _unpack_cells(cells, start, own)
        for attempt in range(2 if missing >= 0 or kind == SET else 1):
            variant, chance = nodes.PLAIN, 0.0
            if kind == SET and attempt:
                variant, count = nodes.ONE_LEVEL, _sum_heaviest(own[:-1], mass, work) if count > FEW_LEVELS else 0
            elif kind == SET:
                variant, count = nodes.LEVELS, _sum_levels(own, rules, work)
                chance = rules.optimism * (count - 2)
            elif kind == ONE_HOT:
                variant, count = nodes.ONE_LEVEL, _sum_left(own[:-1], work, False) + 1
            elif not attempt:
                count = _sum_left(own, work, True)
            elif _move_missing(missing, count, work):
                variant = nodes.SIDED
            else:
                break
            if count < 2:
                continue
            key = _best_left(count - 1, rules.directions[column], rules, figures, work)
            gain, rank = judge(key, whole, chance, place, column, rules)
            if rank > figures[RANK]:
                figures[GAIN], figures[RANK] = gain, rank
                _note(place, column, variant, 255 - (key & 255), count, len(own), rules, found, work)


@bare_inline
def _add_up(cells: Array, n_bins: int, packed: bool, total: Array) -> None:
    """The first column's, which has all the node's rows as any other does."""
    if packed:
        words, whole = int64_at(i64(cells.ctypes.data)), 0
        for cell in range(n_bins):
            whole += words[cell]
        total[0], total[1] = unpack(whole)
    for lane in range(0 if packed else len(total)):
        of_lane = 0
        for cell in range(n_bins):
            of_lane += cells[cell, lane]
        total[lane] = of_lane


@bare_inline
def _unpack_cells(packed: Array, start: int, out: Array) -> None:
    source, target = int64_at(i64(packed.ctypes.data) + 8 * start), int64_at(i64(out.ctypes.data))
    for cell in range(len(out)):
        target[2 * cell], target[2 * cell + 1] = unpack(source[cell])


@bare_inline
def _sum_left(cells: Array, work: Work, running: bool) -> int:
    """Of the bins that have rows, whose number is returned. Unless the sums are `running`, each has one bin."""
    left, bins, count, keep = work.left, work.bins, u64(0), -1 if running else 0
    if cells.shape[1] == 2:
        flat, gradients, masses, gradient, mass = int64_at(i64(cells.ctypes.data)), left[0], left[1], 0, 0
        for bin_ in range(len(cells)):
            one, other = flat[2 * bin_], flat[2 * bin_ + 1]
            gradient, mass = (gradient & keep) + one, (mass & keep) + other
            gradients[count], masses[count], bins[count] = gradient, mass, bin_
            count += u64((one | other) != 0)
        return i64(count)
    for bin_ in range(len(cells)):
        bits = 0
        for lane in range(cells.shape[1]):
            bits |= cells[bin_, lane]
        bins[count] = bin_
        count += u64(bits != 0)
    for lane in range(cells.shape[1]):
        total = 0
        for split in range(i64(count)):
            left[lane, split] = total = (total & keep) + cells[u64(bins[split]), lane]
    return i64(count)


@bare_inline
def _move_missing(missing: int, count: int, work: Work) -> bool:
    """To the other end of the order, if there are any."""
    if count < 3 or work.bins[count - 1 if missing else 0] != missing:
        return False
    for lane in range(len(work.total)):
        moved = work.total[lane] - work.left[lane, count - 2] if missing else -work.left[lane, 0]
        for split in range(count - 1):
            work.left[lane, split] += moved
    return True


@bare_helper
def _sum_levels(cells: Array, rules: Rules, work: Work) -> int:
    """In the order of their smoothed means, in the dimension where those differ most."""
    prefer_widest()
    count, left, mass, means, widest = _sum_left(cells, work, False), work.left, rules.dimensions, work.floats[0], -1.0
    keys, ranked = work.keys[0], work.keys[1]
    for lane in range(mass):
        mean, spread = work.total[lane] / work.total[mass], 0.0
        for level in range(count):
            means[level] = (left[lane, level] - mean * left[mass, level]) / (left[mass, level] + rules.smoothing)
        for level in range(count if mass > 1 else 0):
            spread += means[level] * means[level] * left[mass, level]
        for level in range(count if spread > widest else 0):
            keys[level] = level_key(means[level], work.bins[level])
        widest = max(widest, spread)
    padded = (count + 15) & ~15
    for level in range(count, padded):
        keys[level] = 0x7FFFFFFF
    for level in range(count):  # keys are distinct, and counting the lower ones takes no branch
        key, rank = keys[level], np.int32(0)
        for other in range(padded):
            rank = np.int32(rank + np.int32(keys[other] < key))
        ranked[u64(rank)] = key & 255
    for lane in range(len(work.total)):
        total = 0
        for level in range(count):
            left[lane, level] = total = total + cells[u64(ranked[level]), lane]
    for level in range(count):
        work.bins[level] = ranked[level]
    return count


@bare_inline
def _sum_heaviest(cells: Array, mass: int, work: Work) -> int:
    """That level against the rest, which makes two bins."""
    top = 0
    for level in range(len(cells)):
        top = level if cells[level, mass] > cells[top, mass] else top
    for lane in range(len(work.total)):
        work.left[lane, 0] = cells[top, lane]
    work.bins[0] = top
    return 2


@bare_inline
def _shrunk(gradient: float, alpha: float) -> float:
    return max(abs(gradient) - alpha, 0.0)


@bare_inline
def _value(gradient: float, mass: float, rules: Rules, figures: Array) -> float:
    value = math.copysign(_shrunk(gradient, rules.alpha), gradient) / (mass + rules.regularizer)
    return min(max(value, figures[LOWEST]), figures[HIGHEST])


@bare_inline
def _worth_at(value: float, gradient: float, mass: float, rules: Rules) -> float:
    return 2 * (gradient * value - rules.alpha * abs(value)) - (mass + rules.regularizer) * value * value


@bare_inline
def _worth(left: float, left_mass: float, right: float, right_mass: float, rules: Rules) -> float:
    """From each side's squared gradient. The cosine is squared, to be in the same units."""
    one, other = 1 / (left_mass + rules.regularizer), 1 / (right_mass + rules.regularizer)
    worth, norm = left * one + right * other, left * one * one * left_mass + right * other * other * right_mass
    return worth * worth / norm if rules.cosine and norm > 0 else worth


@bare_inline
def _worth_of_whole(rules: Rules, figures: Array, total: Array) -> float:
    mass, square = float(total[rules.dimensions]), 0.0
    if rules.monotone:
        return _worth_at(_value(float(total[0]), mass, rules, figures), float(total[0]), mass, rules)
    for lane in range(rules.dimensions):
        square += _shrunk(float(total[lane]), rules.alpha) ** 2
    return _worth(square, mass, 0.0, 0.0, rules)


@bare_inline
def _is_plain(rules: Rules, total: Array) -> bool:
    return len(total) == 2 and not (rules.cosine or rules.monotone or rules.alpha)


@bare_inline
def _best_left(count: int, direction: int, rules: Rules, figures: Array, work: Work) -> int:
    """The highest `split_key`."""
    prefer_widest()
    total, best, gradients, masses = work.total, 0, work.left[0], work.left[1]
    if not _is_plain(rules, total):
        return _best_of_any(count, direction, rules, figures, work)
    for split in range(count):
        other, other_mass = float(total[0] - gradients[split]), float(total[1] - masses[split])
        one, one_mass = float(gradients[split]), float(masses[split])
        best = max(best, split_key(split, one, one_mass, other, other_mass, rules.regularizer))
    return best


@bare_helper
def _best_of_any(count: int, direction: int, rules: Rules, figures: Array, work: Work) -> int:
    prefer_widest()
    left, total, best, last = work.left, work.total, 0, rules.dimensions
    worths, others, masses, mass = work.floats[0], work.floats[1], left[last], total[last]
    for split in range(count if rules.monotone else 0):
        one, other, other_mass = float(left[0, split]), float(total[0] - left[0, split]), float(mass - masses[split])
        low, high = _value(one, float(masses[split]), rules, figures), _value(other, other_mass, rules, figures)
        worth = _worth_at(low, one, float(masses[split]), rules) + _worth_at(high, other, other_mass, rules)
        worths[split] = worth if direction * (high - low) >= 0 else -1e300
    plain = 0 if rules.monotone else count
    for split in range(plain):
        worths[split] = others[split] = 0.0
    for lane in range(last):
        for split in range(plain):
            worths[split] += _shrunk(float(left[lane, split]), rules.alpha) ** 2
            others[split] += _shrunk(float(total[lane] - left[lane, split]), rules.alpha) ** 2
    for split in range(plain):
        worths[split] = _worth(worths[split], float(masses[split]), others[split], float(mass - masses[split]), rules)
    for lane, least in (
        (last, 1),
        (i64(rules.hessian_lane), rules.least_hessian),
        (i64(rules.count_lane), rules.least_rows),
    ):
        for split in range(count if lane else 0):
            worths[split] = (
                worths[split] if min(left[lane, split], total[lane] - left[lane, split]) >= least else -1e300
            )
    for split in range(count):
        best = max(best, ((float_bits(worths[split]) & ~255) | (255 - split)) if worths[split] > 0 else 0)
    return best


@bare_helper
def _note(
    place: int, column: int, variant: int, split: int, count: int, n_bins: int, rules: Rules, found: Found, work: Work
) -> None:
    fields, figures, members, bins = found.fields[place], found.figures[place], found.members[place], work.bins
    mass, left_mass, missing = work.total[rules.dimensions], work.left[rules.dimensions, split], rules.missing[column]
    # A threshold lies midway in the gap that the node's rows leave, unless it is to set missing values apart.
    threshold, flipped = (bins[split] + bins[split + 1] - 1) // 2, False
    if bins[split] == missing or bins[split + 1] == missing:
        threshold = max(missing - 1, 0)
    for byte in range(SET_BYTES):
        members[byte] = 0
    if variant == nodes.ONE_LEVEL:
        threshold, flipped = bins[split], True
        members[threshold >> 3] = 1 << (threshold & 7)
    elif variant == nodes.LEVELS:
        # Levels that the node lacks take the heavier side. The last bin, of all unlisted levels, is never a member.
        threshold, flipped = 0, 2 * left_mass < mass
        for level in range(0 if flipped else split + 1, split + 1 if flipped else count):
            members[bins[level] >> 3] |= 1 << (bins[level] & 7)
        if members[(n_bins - 1) >> 3] >> ((n_bins - 1) & 7):
            flipped = not flipped
            for byte in range((n_bins + 7) >> 3):
                members[byte] ^= (1 << min(n_bins - 8 * byte, 8)) - 1
    elif variant == nodes.SIDED:
        for byte in range(SET_BYTES):
            members[byte] = (255 << min(max(threshold + 1 - 8 * byte, 0), 8)) & 255
        members[missing >> 3] ^= 1 << (missing & 7)
    fields[COLUMN], fields[THRESHOLD], fields[VARIANT] = column, threshold, variant
    figures[RIGHT_SHARE] = (left_mass if flipped else mass - left_mass) / mass
    if rules.monotone:
        low = _value(float(work.left[0, split]), float(left_mass), rules, figures)
        figures[MIDDLE] = (
            low + _value(float(work.total[0] - work.left[0, split]), float(mass - left_mass), rules, figures)
        ) / 2
