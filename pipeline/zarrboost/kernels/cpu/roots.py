"""The histograms of several fits' roots in one pass over the bins that they share.

Each fit has a lane of a vector, with its two terms packed as in `records`. Adding a vector to a cell takes about as
long as adding one number. Below the root, the fits send a row to different nodes, and have no cell in common.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.addresses import bytes_at, float32_at, int64_at, uint32_at
from zarrboost.kernels.cpu.jit import bare_inline, bare_kernel
from zarrboost.kernels.cpu.records import NARROW_LIMIT, pack_terms, unpack
from zarrboost.kernels.cpu.vectors import VECTOR_BYTES, add_vector, prefer_widest

N_LANES = VECTOR_BYTES // 8
_TILE = 8192  # rows
_BAND = 64  # columns, whose cells fit the second-level cache
_SAMPLED, _TERMS, _COUNT = range(3)
i64: Any = np.int64


class RootsBuilder:
    """`offsets` are the first cell of each column, and then the number of cells."""

    def __init__(self, n_fits: int, offsets: Array) -> None:
        self._offsets, self.histograms = offsets, np.zeros((n_fits, offsets[-1], 2), np.int64)
        self._narrow, self._values = _vectors(256 * min(len(offsets) - 1, _BAND)), _vectors(_TILE)
        self._packed = np.empty(_TILE, np.int64)

    def add(self, bins: Array, samples: Sequence[tuple[Array, Array]]) -> None:
        """A block's rows. Each fit has its sampled ones, ascending, and their terms."""
        fits = np.array([(rows.ctypes.data, terms.ctypes.data, len(rows)) for rows, terms in samples], np.int64)
        for first in range(0, len(bins), _BAND):
            room = np.zeros(len(fits), np.int64), self._packed, self._values, self._narrow
            _add_band(bins[first : first + _BAND], self._offsets[first:], fits, *room, self.histograms)


def _vectors(count: int) -> Array:
    """Zeros, of which no vector lies in two lines of the cache."""
    room = np.zeros((count + 1) * N_LANES, np.int64)
    return room[-room.ctypes.data % VECTOR_BYTES // 8 :][: count * N_LANES].reshape(count, N_LANES)


@bare_kernel
def _add_band(
    bins: Array, offsets: Array, fits: Array, loads: Array, packed: Array, values: Array, narrow: Array, wide: Array
) -> None:
    """`loads` are bounds on each lane's narrow sums, and start as zeros."""
    prefer_widest()
    n_columns, n_rows = bins.shape
    for first in range(0, n_rows, _TILE):
        count = min(_TILE, n_rows - first)
        _clear(values, count)
        for lane in range(len(fits)):
            start, stop = _first_from(fits[lane], first), _first_from(fits[lane], first + count)
            size = _spread(fits[lane], start, stop, first, packed, values, lane)
            if size >= NARROW_LIMIT:
                _add_widely(fits[lane], start, stop, bins, offsets, wide[lane])
                continue
            if loads[lane] + size >= NARROW_LIMIT:
                _empty(narrow, lane, offsets, n_columns, wide[lane])
                loads[lane] = 0
            loads[lane] += size
        address, in_fours = i64(bins.ctypes.data) + first, n_columns // 4 * 4
        for column in range(0, in_fours, 4):
            _add_four_columns(narrow[256 * column :], address + column * n_rows, n_rows, values, count)
        for column in range(in_fours, n_columns):
            _add_column(narrow[256 * column :], address + column * n_rows, values, count)
    for lane in range(len(fits)):
        _empty(narrow, lane, offsets, n_columns, wide[lane])


@bare_inline
def _clear(values: Array, count: int) -> None:
    for i in range(N_LANES * count):
        int64_at(i64(values.ctypes.data))[i] = 0


@bare_inline
def _spread(fit: Array, start: int, stop: int, first: int, packed: Array, values: Array, lane: int) -> int:
    """Write the terms of a tile's rows to a lane, and give a bound on their sums. Too large ones are not written."""
    size = pack_terms(fit[_TERMS] + 8 * start, stop - start, i64(packed.ctypes.data))
    rows, of_lane = (
        uint32_at(fit[_SAMPLED] + 4 * start),
        int64_at(i64(values.ctypes.data) + 8 * (lane - N_LANES * first)),
    )
    for i in range(stop - start if size < NARROW_LIMIT else 0):
        of_lane[N_LANES * i64(rows[i])] = packed[i]
    return size


@bare_inline
def _first_from(fit: Array, row: int) -> int:
    """The place among the sampled rows of the first that is not before this one."""
    rows, low, high = uint32_at(fit[_SAMPLED]), 0, fit[_COUNT]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rows[middle] < row else (low, middle)
    return low


@bare_inline
def _add_four_columns(cells: Array, address: int, stride: int, values: Array, count: int) -> None:
    """Whose cells fit the first-level cache."""
    a, b, c, d = (
        bytes_at(address),
        bytes_at(address + stride),
        bytes_at(address + 2 * stride),
        bytes_at(address + 3 * stride),
    )
    for row in range(count):
        at = i64(a[row]), 256 + i64(b[row]), 512 + i64(c[row]), 768 + i64(d[row])
        add_vector(cells, (N_LANES * at[0], N_LANES * at[1], N_LANES * at[2], N_LANES * at[3]), values, N_LANES * row)


@bare_inline
def _add_column(cells: Array, address: int, values: Array, count: int) -> None:
    for row in range(count):
        add_vector(cells, N_LANES * i64(bytes_at(address)[row]), values, N_LANES * row)


@bare_inline
def _add_widely(fit: Array, start: int, stop: int, bins: Array, offsets: Array, wide: Array) -> None:
    rows, terms = uint32_at(fit[_SAMPLED]), float32_at(fit[_TERMS])
    for column in range(len(bins)):
        for at in range(start, stop):
            cell = offsets[column] + bins[column, rows[at]]
            wide[cell, 0] += i64(terms[2 * at])
            wide[cell, 1] += i64(terms[2 * at + 1])


@bare_inline
def _empty(narrow: Array, lane: int, offsets: Array, n_columns: int, wide: Array) -> None:
    for column in range(n_columns):
        sums, cells = narrow[256 * column :], wide[offsets[column] : offsets[column + 1]]
        for bin_ in range(len(cells)):
            low, high = unpack(sums[bin_, np.uint64(lane)])
            cells[bin_, 0] += low
            cells[bin_, 1] += high
            sums[bin_, np.uint64(lane)] = 0
