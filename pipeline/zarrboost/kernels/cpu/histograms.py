"""Histograms of integer terms.

A histogram is int64 (slots, cells, lanes). A slot is a leaf being built, the cells are the bins of one column after
another, and the lanes are the gradient of each dimension and then the weight.

Rows are first added to a *narrow* histogram of int32 lanes, which takes one instruction per row and column and stays
in cache. A slot is moved to the wide histogram before it can overflow. The result is the exact sum either way.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import bare_helper, bare_inline, inline, kernel
from zarrboost.kernels.cpu.vectors import VECTOR_BYTES, add_vector

_VECTOR = VECTOR_BYTES // 4
_NARROW_LIMIT = 2**31
_OUTLIER = 2**27  # a row with a term this large goes straight to the wide histogram
_TILE_BYTES = 1 << 19  # of terms that meet all columns together, unless the slots have more cells than that to fill
_FULL = 255  # the bins of a continuous feature, by default
u64: Any = np.uint64
i64: Any = np.int64


def narrow_lanes(lanes: int) -> int:
    """Lanes of a narrow cell: two share one 64-bit add, and more are padded to whole vectors."""
    return 2 if lanes == 2 else -(-lanes // _VECTOR) * _VECTOR


class HistogramBuilder:
    """Adds blocks to one histogram. `offsets` holds the first cell of each column, and then the number of cells."""

    def __init__(self, n_slots: int, offsets: Array, lanes: int) -> None:
        shape = n_slots, offsets[-1]
        self._offsets, self._wide = offsets, np.zeros((*shape, lanes), np.int64)
        self._narrow = np.zeros(shape, np.int64) if lanes == 2 else np.zeros((*shape, narrow_lanes(lanes)), np.int32)
        self._load = np.zeros(n_slots, np.int64)  # a bound on the size of any narrow sum in each slot

    def add(
        self, bins: Array, statistics: Array, leaf: Array, terms: Array, sampled: Array, slot_of_leaf: Array
    ) -> None:
        """Add the rows numbered in `sampled` whose leaf has a slot, that is, one not below zero.

        The columns are those of `bins` and then of `statistics`, each (columns, rows).
        terms[i] has the lanes of the row sampled[i].
        """
        sums = self._wide, self._narrow, self._load
        _add_rows(*sums, bins, statistics, self._offsets, leaf, terms, sampled, slot_of_leaf)

    def finish(self) -> Array:
        _widen(self._wide, self._narrow, self._load, 0)
        return self._wide


@kernel
def _add_rows(
    wide: Array,
    narrow: Array,
    load: Array,
    bins: Array,
    statistics: Array,
    offsets: Array,
    leaf: Array,
    terms: Array,
    sampled: Array,
    slot_of_leaf: Array,
) -> None:
    width = 1 if narrow.ndim == 2 else narrow.shape[-1]
    tile = min(max(_TILE_BYTES // (8 + width * narrow.itemsize), 1024 * len(load)), len(sampled))
    places, chosen = np.empty(2 * tile, np.uint32), np.empty(2 * tile, np.uint32)
    values, at = np.empty((tile, width), narrow.dtype), i64(0)
    while at < len(sampled):
        at, count = _choose(leaf, sampled, slot_of_leaf, narrow.shape[1], at, places, chosen)
        added = packed = i64(0)
        while True:
            packed = _pack_rows(narrow, load, terms, chosen, values, packed, count)
            if packed == count:
                break
            i, slot = chosen[2 * packed], chosen[2 * packed + 1]
            if _pack(narrow, terms, i, values, packed) >= _OUTLIER:
                _add_widely(wide[slot], bins, statistics, offsets, sampled[i], terms[i])
                values[packed].fill(0)
                packed += 1
            else:
                _add_tile(narrow, bins, statistics, offsets, places[2 * added :], values[added:packed].reshape(-1))
                _widen(wide, narrow, load, _NARROW_LIMIT // 2)
                added = packed
        _add_tile(narrow, bins, statistics, offsets, places[2 * added :], values[added:count].reshape(-1))


@bare_helper
def _choose(
    leaf: Array, sampled: Array, slot_of_leaf: Array, n_cells: int, at: int, places: Array, chosen: Array
) -> tuple[int, int]:
    """Fill a tile with the sampled rows from `at` on that have a slot. Gives the next `at`, and their number.

    `places` gets each one's row and its slot's first cell, and `chosen` its place among the sampled and its slot.
    """
    end = u64(0)
    while at < len(sampled) and i64(end) < len(places):
        stop = min(at + (len(places) - i64(end)) // 2, len(sampled))
        for i in range(u64(at), u64(stop)):
            row = sampled[i]
            slot = slot_of_leaf[leaf[row]]
            places[end], places[end + u64(1)] = row, slot * n_cells
            chosen[end], chosen[end + u64(1)] = i, slot
            end += u64(2) * u64(slot >= 0)
        at = stop
    return at, i64(end) // 2


@bare_helper
def _pack_rows(narrow: Array, load: Array, terms: Array, chosen: Array, values: Array, first: int, stop: int) -> int:
    """Stops early at an outlier, and at a row that its slot has no room for."""
    for at in range(u64(first), u64(stop)):
        i, slot = chosen[at + at], chosen[at + at + u64(1)]
        largest = _pack(narrow, terms, i, values, at)
        if largest >= _OUTLIER or load[slot] + largest >= _NARROW_LIMIT:
            return i64(at)
        load[slot] += largest
    return stop


@inline
def _add_widely(wide: Array, bins: Array, statistics: Array, offsets: Array, row: int, terms: Array) -> None:
    for column in range(len(offsets) - 1):
        cell = offsets[column] + _column(bins, statistics, column)[row]
        for lane in range(len(terms)):
            wide[cell, lane] += i64(terms[lane])


@bare_inline
def _pack(narrow: Array, terms: Array, i: int, values: Array, at: int) -> int:
    """Write a row's terms as a narrow cell, and return the size of the largest. Weights are never negative."""
    if narrow.ndim == 2:
        gradient, weight = i64(terms[i, 0]), i64(terms[i, 1])
        values[at, 0] = (gradient << 32) + weight
        return max(abs(gradient), weight)
    lanes, bound, largest = terms.shape[1], np.float32(_OUTLIER), np.int32(0)
    for lane in range(lanes):
        value = np.int32(min(max(terms[i, lane], -bound), bound))
        values[at, lane] = value
        largest = max(largest, np.int32(abs(value)))
    for lane in range(lanes, values.shape[1]):
        values[at, lane] = 0
    return largest  # type: ignore[return-value]


@kernel
def _add_tile(narrow: Array, bins: Array, statistics: Array, offsets: Array, places: Array, values: Array) -> None:
    """Four columns share a row's loads."""
    n_columns, count = len(offsets) - 1, len(values) // (1 if narrow.ndim == 2 else narrow.shape[-1])
    whole = n_columns // 4 * 4
    for column in range(0, whole, 4):
        b0, b1 = _column(bins, statistics, column), _column(bins, statistics, column + 1)
        b2, b3 = _column(bins, statistics, column + 2), _column(bins, statistics, column + 3)
        h0, h1 = _from_cell(narrow, offsets[column]), _from_cell(narrow, offsets[column + 1])
        h2, h3 = _from_cell(narrow, offsets[column + 2]), _from_cell(narrow, offsets[column + 3])
        if narrow.ndim == 2:
            if _are_full(offsets, column):  # then constants stand for three pointers, for which registers are short
                for i in range(count):
                    row, base, value = places[2 * i], u64(places[2 * i + 1]), values[i]
                    c0, c1, c2, c3 = u64(b0[row]), u64(b1[row]), u64(b2[row]), u64(b3[row])
                    h0[base + c0] += value
                    h0[base + c1 + u64(_FULL)] += value
                    h0[base + c2 + u64(2 * _FULL)] += value
                    h0[base + c3 + u64(3 * _FULL)] += value
                continue
            for i in range(count):
                row, base, value = places[2 * i], u64(places[2 * i + 1]), values[i]
                c0, c1, c2, c3 = u64(b0[row]), u64(b1[row]), u64(b2[row]), u64(b3[row])
                h0[base + c0] += value
                h1[base + c1] += value
                h2[base + c2] += value
                h3[base + c3] += value
        else:
            lanes = u64(narrow.shape[-1])
            for first in range(0, narrow.shape[-1], _VECTOR):
                for i in range(count):
                    row, base, source = places[2 * i], u64(places[2 * i + 1]), u64(i) * lanes + u64(first)
                    c0, c1, c2, c3 = u64(b0[row]), u64(b1[row]), u64(b2[row]), u64(b3[row])
                    add_vector(h0, (base + c0) * lanes + u64(first), values, source)
                    add_vector(h1, (base + c1) * lanes + u64(first), values, source)
                    add_vector(h2, (base + c2) * lanes + u64(first), values, source)
                    add_vector(h3, (base + c3) * lanes + u64(first), values, source)
    if narrow.ndim == 2 and whole + 2 <= n_columns:
        b0, b1 = _column(bins, statistics, whole), _column(bins, statistics, whole + 1)
        h0, h1 = _from_cell(narrow, offsets[whole]), _from_cell(narrow, offsets[whole + 1])
        for i in range(count):
            row, base, value = places[2 * i], u64(places[2 * i + 1]), values[i]
            c0, c1 = u64(b0[row]), u64(b1[row])
            h0[base + c0] += value
            h1[base + c1] += value
        whole += 2
    for column in range(whole, n_columns):
        b0, h0 = _column(bins, statistics, column), _from_cell(narrow, offsets[column])
        for i in range(count):
            cell = u64(places[2 * i + 1]) + u64(b0[places[2 * i]])
            if narrow.ndim == 2:
                h0[cell] += values[i]
            else:
                for first in range(0, narrow.shape[-1], _VECTOR):
                    add_vector(h0, i64(cell) * narrow.shape[-1] + first, values, i * narrow.shape[-1] + first)


@inline
def _column(bins: Array, statistics: Array, column: int) -> Array:
    return bins[column] if column < len(bins) else statistics[column - len(bins)]


@bare_inline
def _are_full(offsets: Array, column: int) -> bool:
    first, second, third = offsets[column], offsets[column + 1], offsets[column + 2]
    return second - first == _FULL and third - second == _FULL and offsets[column + 3] - third == _FULL


@inline
def _from_cell(narrow: Array, cell: int) -> Array:
    return narrow.reshape(-1)[cell * (1 if narrow.ndim == 2 else narrow.shape[-1]) :]


@kernel
def _widen(wide: Array, narrow: Array, load: Array, above: int) -> None:
    """Move the narrow slots whose load is above a level to the wide histogram."""
    for slot in range(len(load)):
        if load[slot] <= above:
            continue
        if narrow.ndim == 2:
            target, source = wide[slot].reshape(-1), narrow[slot]
            for cell in range(len(source)):
                target[2 * cell] += source[cell] >> 32
                target[2 * cell + 1] += source[cell] & 0xFFFFFFFF
                source[cell] = 0
        else:
            for cell in range(wide.shape[1]):
                for lane in range(wide.shape[2]):
                    wide[slot, cell, lane] += narrow[slot, cell, lane]
                    narrow[slot, cell, lane] = 0
        load[slot] = 0
