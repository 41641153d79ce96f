"""The ways to split one column. Each is an order of its bins, and the *left sums* along it are the possible splits.

Numbers are tried in their own order and, if missing ones may take either side, again with those at the other end.
Levels are tried in the order of their smoothed means, and their gain is lowered by what so many would give by chance.
That would hide a plain effect of one common level among many rare ones. So the heaviest is also tried against the
rest, free of charge, since the labels did not pick it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import SET_BYTES
from zarrboost.kernels.cpu.histogram.narrow import unpack
from zarrboost.kernels.cpu.jit import bare_inline
from zarrboost.kernels.cpu.maths import bits_float, float_bits
from zarrboost.kernels.cpu.pointers import Pointer
from zarrboost.kernels.cpu.vectors import as_float, one_vector_at_a_time

FEW_LEVELS = 8  # beyond which the heaviest is tried against the rest
_ROOM = 264  # for a column's bins, and for a vector beyond them
_SMALL_ZERO = 1.5 * 2.0**52  # whose last bits count in ones
_LAST_KEY = 0x7FFFFFFF
u64: Any = np.uint64
i64: Any = np.int64


class Column(NamedTuple):
    """One column's part of a histogram."""

    sums: Pointer
    n_bins: int
    n_words: int  # in each bin: its channels, or 1 if the histogram is packed


class Scratch(NamedTuple):
    """A thread's room for one column. Only the bins that have rows are listed."""

    total: Array  # of the node, by channel
    left: Array  # (words, splits)
    levels: Array  # (words, levels): each one's own sums
    unpacked: Array  # (2, splits)
    bins: Array
    keys: Array
    order: Array  # of the levels
    floats: Array


def scratch_for(n_channels: int) -> Scratch:
    return Scratch(
        total=np.zeros(n_channels, np.int64),
        left=np.zeros((n_channels, _ROOM), np.int64),
        levels=np.zeros((n_channels, _ROOM), np.int64),
        unpacked=np.zeros((2, _ROOM), np.int64),
        bins=np.zeros(_ROOM, np.int64),
        keys=np.zeros(_ROOM, np.int32),
        order=np.zeros(_ROOM, np.uint32),
        floats=np.zeros((2, _ROOM)),
    )


@bare_inline
def read_sum(sums: Array, n_words: int, channel: int, at: int) -> float:
    """Read one channel of (words, entries). A packed one is converted by its bits, which works in any vectors."""
    if n_words > 1:
        return as_float(sums[channel, at])
    gradient, hessian = unpack(sums[0, at])
    return bits_float((hessian if channel else gradient) + float_bits(_SMALL_ZERO)) - _SMALL_ZERO


@bare_inline
def list_bins(column: Column, bins: Array) -> int:
    """List the bins that have rows, and give their number."""
    count = u64(0)
    for bin_ in range(column.n_bins):
        bits = 0
        for word in range(column.n_words):
            bits |= column.sums[bin_ * column.n_words + word]
        bins[count] = bin_
        count += u64(bits != 0)
    return i64(count)


@bare_inline
def sum_bins(column: Column, running: bool, out: Array, scratch: Scratch) -> int:
    """Fill `out` with the sums of the bins that have rows, or with their `running` sums. Give their number."""
    sums, n_words, kept = column.sums, column.n_words, -1 if running else 0
    if n_words > 2:
        n_listed = list_bins(column, scratch.bins)
        for word in range(n_words):
            total = 0
            for at in range(n_listed):
                out[word, at] = total = (total & kept) + sums[scratch.bins[at] * n_words + word]
        return n_listed
    firsts, lasts, first, last, count = out[0], out[n_words - 1], 0, 0, u64(0)
    for bin_ in range(column.n_bins):  # with one word, the first is also the last
        one, other = sums[bin_ * n_words], sums[bin_ * n_words + n_words - 1]
        first, last = (first & kept) + one, (last & kept) + other
        firsts[count], lasts[count] = first, last
        count += u64((one | other) != 0)
    return i64(count)


@bare_inline
def has_rows(column: Column, bin_: int) -> bool:
    bits = 0
    for word in range(column.n_words):
        bits |= column.sums[bin_ * column.n_words + word]
    return bits != 0


@bare_inline
def move_missing(column: Column, missing: int, count: int, left: Array) -> None:
    """Change the left sums as if the bin of missing values, which is the first or the last, were at the other end."""
    for word in range(column.n_words):
        moved = column.sums[missing * column.n_words + word]
        for split in range(count - 1):
            left[word, split] += moved if missing else -moved


@bare_inline
def sort_levels(count: int, n_words: int, dimensions: int, smoothing: float, scratch: Scratch) -> None:
    """Order the listed levels by their smoothed means, in the dimension where those differ most."""
    levels, keys, padded, widest = scratch.levels, scratch.keys, (count + 7) & ~7, -1.0
    for dimension in range(dimensions):
        mean, spread = scratch.total[dimension] / max(scratch.total[dimensions], 1), 0.0
        for level in range(count if dimensions > 1 else 0):
            hessian = read_sum(levels, n_words, dimensions, level)
            excess = _excess(read_sum(levels, n_words, dimension, level), hessian, mean, smoothing)
            spread += excess * excess * hessian
        for level in range(padded if spread > widest else 0):
            hessian = read_sum(levels, n_words, dimensions, level)
            excess = _excess(read_sum(levels, n_words, dimension, level), hessian, mean, smoothing)
            keys[level] = _sort_key(excess, level) if level < count else _LAST_KEY
            one_vector_at_a_time()
        widest = max(widest, spread)
    for level in range(count):  # keys are distinct, and counting the lower ones takes no branch
        key, rank = keys[level], np.int32(0)
        for other in range(padded):
            rank = np.int32(rank + np.int32(keys[other] < key))
            one_vector_at_a_time()
        scratch.order[u64(rank)] = level


@bare_inline
def _excess(gradient: float, hessian: float, mean: float, smoothing: float) -> float:
    """Give a level's mean less its node's, drawn toward zero."""
    return (gradient - mean * hessian) / (hessian + smoothing)


@bare_inline
def _sort_key(excess: float, level: int) -> int:
    """Give 32 bits that put levels in the order of their means, and then of their numbers."""
    bits = float_bits(excess) >> 32
    return ((bits ^ ((bits >> 31) & 0x7FFFFFFF)) & ~255) | level


@bare_inline
def sum_sorted_levels(count: int, n_words: int, scratch: Scratch) -> None:
    for word in range(n_words):
        total = 0
        for rank in range(count):
            scratch.left[word, rank] = total = total + scratch.levels[word, scratch.order[rank]]


@bare_inline
def heaviest_level(column: Column, count: int, dimensions: int, scratch: Scratch) -> int:
    """Find it among the listed levels. The last bin has all levels without a bin of their own, and so is left out."""
    top, most = 0, 0.0
    for level in range(count - has_rows(column, column.n_bins - 1)):
        hessian = read_sum(scratch.levels, column.n_words, dimensions, level)
        top, most = (level, hessian) if hessian > most else (top, most)
    return top


@bare_inline
def gain_by_chance(count: int, of_each_level: float) -> float:
    """Give what the order of so many levels adds to a gain. Two can only be split in one way."""
    return of_each_level * (count - 2)


@bare_inline
def write_level_set(
    n_left: int, count: int, n_bins: int, left_is_lighter: bool, scratch: Scratch, members: Array
) -> bool:
    """Write the members for a split of the sorted levels, and say whether those are its left side.

    Levels without rows take the heavier side. The last bin cannot be a member, since a model has no list of its levels.
    """
    flipped = left_is_lighter
    _clear(members)
    for rank in range(0 if flipped else n_left, n_left if flipped else count):
        _toggle(members, scratch.bins[scratch.order[rank]])
    if members[(n_bins - 1) >> 3] >> ((n_bins - 1) & 7):
        flipped = not flipped
        for byte in range((n_bins + 7) >> 3):
            members[byte] ^= (1 << min(n_bins - 8 * byte, 8)) - 1
    return flipped


@bare_inline
def write_one_level(bin_: int, members: Array) -> None:
    _clear(members)
    _toggle(members, bin_)


@bare_inline
def write_sided_set(threshold: int, missing: int, members: Array) -> None:
    """Write the bins above a threshold as members, with the missing one on the other side."""
    for byte in range(SET_BYTES):
        members[byte] = (255 << min(max(threshold + 1 - 8 * byte, 0), 8)) & 255
    _toggle(members, missing)


@bare_inline
def _clear(members: Array) -> None:
    for byte in range(SET_BYTES):
        members[byte] = 0


@bare_inline
def _toggle(members: Array, bin_: int) -> None:
    members[bin_ >> 3] ^= 1 << (bin_ & 7)
