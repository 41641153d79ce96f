"""All levels of a symmetric tree in one call, for training rows that are one block with records.

Between rounds Python would hold its lock, and fits on other threads would wait for it. And the sums of so few rows
nearly always fit 32 bits, which halves the memory that a level goes through. The gains are those of `gains.sum_gains`,
added in the same order.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu import gains, records, routing, scoring
from zarrboost.kernels.cpu.addresses import copy_bytes, int64_at
from zarrboost.kernels.cpu.jit import bare_helper, bare_inline, inline, kernel
from zarrboost.kernels.cpu.vectors import prefer_widest
from zarrboost.kernels.cpu.walking import SET_BYTES, divide

# A bare constant would have a kernel compiled again for its value.
i64: Any = np.int64
boolean: Any = np.bool_


class Rows(NamedTuple):
    block: Array  # its row in a table of blocks
    bins: Array
    leaf: Array  # zeros, which are routed by all cuts but the last
    n_sampled: int
    spare: Array  # for `divide`, with their terms


class Levels(NamedTuple):
    """As `levels.Scoring`, with `factors` and `streams` by level. No column has sets or learned sides."""

    kinds: Array
    directions: Array
    factors: Array
    streams: Array
    weights: Array
    weighted: bool  # whether any of them is not 1
    regularizer: float
    unit: float
    cosine: bool
    noise_scale: float
    quantiles: Array


class _Sorted(NamedTuple):
    """The sampled rows, in an order in which each leaf's are a range."""

    rows: Array
    terms: Array  # packed
    ranges: Array
    spare: Array


class _Sums(NamedTuple):
    left: Array  # (leaves, lanes, cells)
    totals: Array  # (leaves, lanes)
    built: Array  # one leaf's histogram, packed as in `records`
    narrow: Array
    work: Array  # as `gains.add_gains` takes it


@kernel
def descend(
    root: Array, rows: Rows, layout: records.Layout, tile: records.Tile, offsets: Array, levels: Levels
) -> tuple[Array, Array]:
    """From the root's histogram to the last level, or the first that makes a cut redundant.

    Gives each cut's column and range of bins, and the leaves' weights. There are no cuts if a sum may not fit 32 bits.
    """
    depth, kinds, level, reached = len(levels.streams), levels.kinds, i64(0), 0.0
    cuts, by_leaf = np.empty((depth, 3), np.int64), _room_for_rows(rows, 1 << depth - 1)
    if _begin(by_leaf, rows.block) >= records.NARROW_LIMIT:
        return cuts[:0], np.zeros(0, np.int64)
    sums = _room_for_sums(1 << depth - 1, offsets, len(layout.starts) - 1, levels.directions)
    packed = sums.built.reshape(-1)
    for cell in range(len(root)):
        packed[cell] = root[cell, 0] + (root[cell, 1] << 32)
    _settle(sums, offsets, levels, level, level)
    while True:
        noise = levels.noise_scale, levels.quantiles, levels.streams[level]
        ranking = levels.factors[level], levels.weights, reached, i64(0), levels.unit, levels.cosine
        _, column, bin_, score = scoring.best_split(sums.work[:2], offsets, *(ranking + noise))
        reached = score if levels.weighted else 0.0
        one_hot, n_parents = kinds[column] == gains.ONE_HOT, 1 << level
        low, high = (bin_, bin_) if one_hot else (bin_ + 1, 255)
        weights = _child_weights(sums, n_parents, offsets[column] + bin_, one_hot)
        cuts[level], level = (column, low, high), level + 1
        if level == depth or scoring.first_redundant_split(weights, level) >= 0:
            return cuts[:level], weights
        routing.route_by_range(rows.leaf, rows.bins[column], low, high, level - 1)
        members = np.zeros(SET_BYTES, np.uint8)
        members[bin_ >> 3] = 1 << (bin_ & 7)
        sums.work[:2] = 0.0
        for parent in range(n_parents):
            _divide(by_leaf, parent, n_parents, rows.bins[column], bin_, members[: SET_BYTES * one_hot])
            built = parent + n_parents * (weights[parent + n_parents] < weights[parent])
            _build(by_leaf, built, rows.block, layout, tile, sums)
            _settle(sums, offsets, levels, built, n_parents)


@inline
def _room_for_rows(rows: Rows, n_leaves: int) -> _Sorted:
    count, ranges = rows.n_sampled, np.empty((n_leaves, 2), np.int64)
    return _Sorted(np.empty(count, np.uint32), np.empty(count, np.int64), ranges, rows.spare)


@inline
def _room_for_sums(n_leaves: int, offsets: Array, n_bytes: int, directions: Array) -> _Sums:
    n_cells = offsets[-1]
    left, totals = np.empty((n_leaves, 2, n_cells), np.int32), np.empty((n_leaves, 2), np.int32)
    work = np.empty((7, n_cells))
    work[:2] = 0.0
    for column in range(len(directions)):
        work[2, offsets[column] : offsets[column + 1]] = directions[column]
    return _Sums(left, totals, np.empty((n_cells, 2), np.int64), np.zeros((1, 256 * n_bytes, 1), np.int64), work)


@bare_helper
def _begin(by_leaf: _Sorted, block: Array) -> int:
    """Gives a bound on any sum of the terms."""
    count = len(by_leaf.rows)
    by_leaf.ranges[0, 0], by_leaf.ranges[0, 1] = 0, count
    copy_bytes(i64(by_leaf.rows.ctypes.data), block[records.ORDER], 4 * count)
    return records.pack_terms(block[records.TERMS], count, i64(by_leaf.terms.ctypes.data))


@inline
def _child_weights(sums: _Sums, n_parents: int, cell: int, one_hot: bool) -> Array:
    weights = np.empty(2 * n_parents, np.int64)
    for parent in range(n_parents):
        summed = i64(sums.left[parent, 1, cell])
        other = sums.totals[parent, 1] - summed
        weights[parent], weights[parent + n_parents] = (other, summed) if one_hot else (summed, other)
    return weights


@bare_helper
def _divide(by_leaf: _Sorted, parent: int, n_parents: int, bins: Array, threshold: int, members: Array) -> None:
    """By the `members` if there are any."""
    ranges, in_set = by_leaf.ranges, i64(members.ctypes.data) if len(members) else 0
    start, stop = ranges[parent, 0], ranges[parent, 1]
    rows, terms = i64(by_leaf.rows.ctypes.data) + 4 * start, i64(by_leaf.terms.ctypes.data) + 8 * start
    middle = start + divide(rows, terms, stop - start, by_leaf.spare, i64(bins.ctypes.data), threshold, in_set)
    ranges[parent, 1], ranges[parent + n_parents, 0], ranges[parent + n_parents, 1] = middle, middle, stop


@bare_helper
def _build(by_leaf: _Sorted, leaf: int, block: Array, layout: records.Layout, tile: records.Tile, sums: _Sums) -> None:
    own = slice(by_leaf.ranges[leaf, 0], by_leaf.ranges[leaf, 1])
    records.add_packed(block, by_leaf.rows[own], by_leaf.terms[own], layout, tile, sums.narrow)
    records.empty(sums.narrow, layout, sums.built, boolean(True))


@bare_helper
def _settle(sums: _Sums, offsets: Array, levels: Levels, leaf: int, n_parents: int) -> None:
    """Keep the left sums of the leaf that was built and of any sibling, and add their gains."""
    prefer_widest()
    cells, total, monotone = int64_at(i64(sums.built.ctypes.data)), 0, False
    for cell in range(offsets[1]):
        total += cells[cell]
    for column in range(len(levels.kinds)):
        monotone |= levels.directions[column] != 0
        left = 0
        for cell in range(offsets[column], offsets[column + 1] if levels.kinds[column] == gains.ORDERED else 0):
            left += cells[cell]
            cells[cell] = left
    sibling, parent = leaf ^ n_parents, leaf & ~n_parents
    for lane in range(2):
        _hand_down(sums, lane, total, parent, leaf, sibling)
    for child in range(2 if n_parents else 1):
        own = sibling if child else leaf
        gains.add_gains(sums.left[own], sums.totals[own], offsets[-1], levels.regularizer, monotone, sums.work)


@bare_inline
def _hand_down(sums: _Sums, lane: int, total: int, parent: int, leaf: int, sibling: int) -> None:
    """One of the children takes the parent's place. The root is its own sibling, and so its sums are written last."""
    prefer_widest()
    cells, own, other = int64_at(i64(sums.built.ctypes.data)), sums.left[leaf, lane], sums.left[sibling, lane]
    raised, shift = lane * records.NARROW_LIMIT, 32 * lane  # as in `records.unpack`, once cut to 32 bits
    sums.totals[sibling, lane] = sums.totals[parent, lane] - ((total + raised) >> shift)
    sums.totals[leaf, lane] = (total + raised) >> shift
    if parent == leaf:
        for cell in range(len(own)):
            value = np.int32((cells[cell] + raised) >> shift)
            other[cell] = own[cell] - value
            own[cell] = value
    else:
        for cell in range(len(own)):
            value = np.int32((cells[cell] + raised) >> shift)
            other[cell] -= value
            own[cell] = value
