"""Histograms of one node at a time, from *records*, which hold a row's bins side by side.

A deep node's rows lie far apart, so in columns each of their bins would cost a line of the cache. Columns of few bins
share a byte, which is counted as one and taken apart afterwards.

A block's sampled rows are kept in an order in which each node's are a range. Terms of two lanes move with
their rows, and wider ones stay at their rows' places. Nodes are known by their *place*: the root
has 0, and the sides of split s have 2s + 1 and 2s + 2. Rows are added to a *narrow* histogram, in which two lanes share
an int64, and that is emptied into the wide one (cells, lanes) before it can overflow. A node of two lanes whose sums
cannot overflow may stay *packed*: its wide histogram's memory then starts with one int64 for each cell.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.addresses import bytes_at, float32_at, int32_at, int64_at, prefetch, uint32_at
from zarrboost.kernels.cpu.jit import bare_helper, bare_inline, bare_kernel
from zarrboost.kernels.cpu.slots import sort_by_slot
from zarrboost.kernels.cpu.vectors import add_vector, prefer_widest

# What a row of a table of blocks holds: the addresses of a block's arrays, and its sizes.
RECORDS, TERMS, ORDER, RANGES, BINS, STATISTICS, N_ROWS, N_BINNED, RECORD_BYTES, LANES = range(10)
COLUMN, FIRST_CELL, N_BINS, SHIFT = range(4)  # of a field
_SHARED_BITS = {1: 8, 2: 6, 3: 6}  # the most in a byte, by those of its columns. More would take too long to empty.
_TILE, NARROW_LIMIT = 2048, 2**31
_LARGE = 2**30  # a tile with such a term goes straight to the wide histogram
SPARE_RECORDS = 7
_WORDS = 8  # in a line of the cache
_WORD_ROWS = _TILE + 8  # no power of two, whose words would compete for the same cache sets
_AHEAD = 48  # rows whose records are asked for before they are needed
u64: Any = np.uint64
i64: Any = np.int64


class Layout(NamedTuple):
    """Where a group's columns lie in a record."""

    first_byte: int
    fields: Array  # by byte, and within it from the highest bits down
    starts: Array  # of each byte's fields, and then their number

    @classmethod
    def of(cls, first_byte: int, first_column: int, offsets: Array) -> Layout:
        by_byte: list[list[tuple[int, int, int, int]]] = []
        filling: dict[int, tuple[int, int]] = {}  # by its limit, a shared byte and its bits so far
        for column, (cell, n_bins) in enumerate(zip(offsets.tolist(), np.diff(offsets).tolist()), first_column):
            limit = _SHARED_BITS.get(bits := (n_bins - 1).bit_length(), 0)
            byte, shift = filling.get(limit, (0, 8))
            if shift + bits > limit:
                byte, shift = len(by_byte), 0
                by_byte.append([])
            by_byte[byte].insert(0, (column, cell, n_bins, shift))
            filling[limit] = byte, shift + bits
        return cls(first_byte, np.concatenate(by_byte, dtype=np.int64), np.cumsum([0, *map(len, by_byte)]))

    @property
    def n_bytes(self) -> int:
        return len(self.starts) - 1


def record_bytes(layouts: Sequence[Layout]) -> int:
    """A short record is padded, so that it never lies in two lines of the cache."""
    n_bytes = sum(layout.n_bytes for layout in layouts)
    return 1 << (n_bytes - 1).bit_length() if 0 < n_bytes <= 64 else n_bytes


class Tile(NamedTuple):
    """A thread's room for the rows that it is adding."""

    records: Array  # their addresses
    values: Array  # (planes, rows, width)
    words: Array  # (words, rows) of the records


def narrow_shape(n_bytes: int, lanes: int) -> tuple[int, int, int]:
    """(planes, cells, width). A plane is one pair of lanes, or four where there are more than two."""
    width = 1 if lanes <= 4 else 4
    return -(-lanes // (2 * width)), 256 * n_bytes, width


def narrow_bytes(n_bytes: int, lanes: int) -> int:
    """Give the size of one node's narrow histogram, for records of so many bytes."""
    return 8 * math.prod(narrow_shape(n_bytes, lanes))


def tile_for(lanes: int) -> Tile:
    n_planes, _, width = narrow_shape(0, lanes)
    values, words = np.zeros((n_planes, _TILE, width), np.int64), np.empty((_WORDS, _WORD_ROWS), np.int64)
    return Tile(np.zeros(_TILE + _AHEAD, np.int64), values, words)


@bare_inline
def column_at(block: Array, column: int) -> int:
    """The address of one of the fit's columns."""
    start = block[BINS] if column < block[N_BINNED] else block[STATISTICS] - block[N_BINNED] * block[N_ROWS]
    return start + column * block[N_ROWS]


@bare_kernel
def write_records(block: Array, layout: Layout, words: Array) -> None:
    """`words` is room for one of each of as many rows as are best written together."""
    prefer_widest()
    stride, n_bytes = block[RECORD_BYTES], len(layout.starts) - 1
    for first in range(0, block[N_ROWS], len(words)):
        count = min(len(words), block[N_ROWS] - first)
        for start in range(0, n_bytes, 8):
            size, at = min(n_bytes - start, 8), block[RECORDS] + first * stride + layout.first_byte + start
            for row in range(count):
                words[row] = 0
            for byte in range(size):
                for field in range(layout.starts[start + byte], layout.starts[start + byte + 1]):
                    bins = bytes_at(column_at(block, layout.fields[field, COLUMN]) + first)
                    shift = 8 * byte + layout.fields[field, SHIFT]
                    for row in range(count):
                        words[row] |= i64(bins[row]) << shift
            for row in range(count if size == 8 else 0):
                int64_at(at + row * stride)[0] = words[row]
            for byte in range(size % 8):
                for row in range(count):
                    bytes_at(at + row * stride)[byte] = words[row] >> 8 * byte


@bare_helper
def add_node(block: Array, place: int, layout: Layout, tile: Tile, narrow: Array, load: int, wide: Array) -> int:
    """Add one block's rows of a node, and give the new `load`.

    That is a bound on the narrow sums, plus NARROW_LIMIT once anything has gone to the wide ones.
    """
    ranges, lanes = int32_at(block[RANGES]), wide.shape[1]
    start, stop = i64(ranges[2 * place]), i64(ranges[2 * place + 1])
    for first in range(start, stop, _TILE):
        count = min(_TILE, stop - first)
        size = _gather(block, first, count, layout, lanes, tile)
        if size >= NARROW_LIMIT:
            _add_widely(block, first, count, layout, wide)
            load |= NARROW_LIMIT
            continue
        if (load & ~NARROW_LIMIT) + size >= NARROW_LIMIT:
            empty(narrow, layout, wide, False)
            load = NARROW_LIMIT
        load += size
        for plane in range(len(narrow)):
            if narrow.shape[2] == 1:
                _add_pairs(narrow[plane], len(layout.starts) - 1, tile.records, tile.values[plane], tile.words, count)
            else:
                _add_vectors(narrow[plane], len(layout.starts) - 1, tile.records, tile.values[plane], count)
    return load


@bare_inline
def _locate(block: Array, rows: int, count: int, layout: Layout, tile: Tile) -> None:
    """Give the tile the records of the rows that are listed at an address."""
    prefer_widest()
    order, records, stride = uint32_at(rows), block[RECORDS] + layout.first_byte, block[RECORD_BYTES]
    for i in range(count):
        tile.records[i] = records + i64(order[i]) * i64(np.uint32(stride))
    for i in range(min(count, _AHEAD)):
        prefetch(tile.records[i])


@bare_inline
def _gather(block: Array, first: int, count: int, layout: Layout, lanes: int, tile: Tile) -> int:
    """Fill the tile, and give a bound on its sums. Its first records are on their way to the cache meanwhile."""
    prefer_widest()
    order, terms, size = uint32_at(block[ORDER] + 4 * first), float32_at(block[TERMS]), 0
    records, stride = block[RECORDS] + layout.first_byte, block[RECORD_BYTES]
    if lanes == 2:
        _locate(block, block[ORDER] + 4 * first, count, layout, tile)
        return _pack_terms(block[TERMS] + 8 * first, count, i64(tile.values.ctypes.data))
    deep = 2 if tile.values.shape[2] == 4 else 0
    for i in range(count):
        row, largest = i64(order[i]), 0
        tile.records[i] = records + row * stride
        prefetch(records + row * stride)
        for pair in range((lanes + 1) // 2):
            low = i64(terms[row * lanes + 2 * pair])
            high = i64(terms[row * lanes + 2 * pair + 1]) if 2 * pair + 1 < lanes else 0
            tile.values[u64(pair >> deep), i, u64(pair & ((1 << deep) - 1))] = low + (high << 32)
            largest |= abs(low) | abs(high)
        size += min(largest, NARROW_LIMIT)
    return size


@bare_inline
def _pack_terms(source: int, count: int, target: int) -> int:
    """Pairs of terms from one address, as one int64 each to another. Gives a bound on their sums."""
    prefer_widest()
    terms, values, size = float32_at(source), int64_at(target), 0
    for i in range(count):
        low, high = _held(terms[2 * i]), _held(terms[2 * i + 1])
        values[i] = low + (high << 32)
        size += NARROW_LIMIT if max(abs(low), high) >= _LARGE else max(abs(low), high)
    return size


@bare_inline
def _held(term: Any) -> int:
    """As an integer of at most `_LARGE`. Before AVX-512, only those of 32 bits are converted in vectors."""
    return i64(np.int32(min(max(term, np.float32(-_LARGE)), np.float32(_LARGE))))


@bare_helper
def _add_pairs(cells: Array, n_bytes: int, records: Array, values: Array, words: Array, count: int) -> None:
    """A word at a time, whose cells fit the first-level cache, and then four bytes, two and one.

    The pass over a line's first word copies the others side by side, so that each record is fetched once. The last
    may reach past its record, and so `SPARE_RECORDS` follow a block's.
    """
    sums, terms, copies = i64(cells.ctypes.data), int64_at(i64(values.ctypes.data)), int64_at(i64(words.ctypes.data))
    for first in range(0, n_bytes, 8 * _WORDS):
        n_words, rest = divmod(min(n_bytes - first, 8 * _WORDS), 8)
        for i in range(count):
            record = int64_at(records[i] + first)
            prefetch(records[i + _AHEAD] + first)
            prefetch(records[i + _AHEAD] + first + 8 * n_words + rest - 1)
            for word in range(1, _WORDS):
                if word < n_words:
                    copies[word * _WORD_ROWS + i] = record[word]
            copies[i] = record[n_words * (rest > 0)]
            if n_words:
                _add_bytes(sums + 2048 * first, 8, record[0], terms[i])
        for word in range(1, n_words):
            for i in range(count):
                _add_bytes(sums + 2048 * (first + 8 * word), 8, copies[word * _WORD_ROWS + i], terms[i])
        last = sums + 2048 * (first + 8 * n_words)
        for i in range(count if rest & 4 else 0):
            _add_bytes(last, 4, copies[i], terms[i])
        for i in range(count if rest & 2 else 0):
            _add_bytes(last + 2048 * (rest & 4), 2, copies[i] >> 8 * (rest & 4), terms[i])
        for i in range(count if rest & 1 else 0):
            _add_bytes(last + 2048 * (rest & 6), 1, copies[i] >> 8 * (rest & 6), terms[i])


@bare_inline
def _add_bytes(sums: int, n_bytes: int, word: int, value: int) -> None:
    """The word's lowest, to the cells from an address on."""
    for byte in range(n_bytes):
        int64_at(sums)[256 * byte + ((word >> 8 * byte) & 255)] += value


@bare_helper
def _add_vectors(cells: Array, n_bytes: int, records: Array, values: Array, count: int) -> None:
    for first in range(0, n_bytes - 3, 4):
        for i in range(count):
            record = bytes_at(records[i] + first)
            for byte in range(4):
                add_vector(cells, 4 * (256 * (first + byte) + i64(record[byte])), values, 4 * i)
    for byte in range(n_bytes // 4 * 4, n_bytes):
        for i in range(count):
            add_vector(cells, 4 * (256 * byte + i64(bytes_at(records[i])[byte])), values, 4 * i)


@bare_helper
def _add_widely(block: Array, first: int, count: int, layout: Layout, wide: Array) -> None:
    order, terms, lanes = uint32_at(block[ORDER]), float32_at(block[TERMS]), wide.shape[1]
    for field in range(len(layout.fields)):
        bins = bytes_at(column_at(block, layout.fields[field, COLUMN]))
        for i in range(first, first + count):
            cell, at = layout.fields[field, FIRST_CELL] + bins[order[i]], i if lanes == 2 else i64(order[i])
            for lane in range(lanes):
                wide[cell, lane] += i64(terms[at * lanes + lane])


@bare_helper
def empty(narrow: Array, layout: Layout, wide: Array, packed: bool) -> None:
    """Add the narrow histogram to the wide one, or replace a `packed` one by it, and leave it zero."""
    prefer_widest()
    lanes, width, fields = wide.shape[1], narrow.shape[2], layout.fields
    for pair in range((lanes + 1) // 2):
        start, whole = i64(narrow.ctypes.data) + 8 * (pair // width * narrow.shape[1] * width + pair % width), 0
        for code in range(256):
            whole += int64_at(start)[code * width]
        for byte in range(len(layout.starts) - 1):
            address, last = start + 2048 * byte * width, layout.starts[byte + 1] - 1
            for field in range(layout.starts[byte], last):  # each takes its sums, and leaves them to the bits below
                n_codes, rest = 1 << fields[field, SHIFT], whole
                for bin_ in range(1, fields[field, N_BINS]):
                    total = _fold(address, address + 8 * bin_ * n_codes * width, n_codes, width)
                    _put(wide, packed, fields[field, FIRST_CELL] + bin_, pair, total)
                    rest -= total
                _put(wide, packed, fields[field, FIRST_CELL], pair, rest)
            sums, cell, n_bins = int64_at(address), fields[last, FIRST_CELL], fields[last, N_BINS]
            if packed:
                cells = int64_at(i64(wide.ctypes.data) + 8 * cell)
                for bin_ in range(n_bins):
                    cells[bin_], sums[bin_] = sums[bin_], 0
            elif lanes == 2:
                cells = int64_at(i64(wide.ctypes.data) + 16 * cell)
                for bin_ in range(n_bins):
                    low, high = unpack(sums[bin_])
                    cells[2 * bin_] += low
                    cells[2 * bin_ + 1] += high
                    sums[bin_] = 0
            else:
                for bin_ in range(n_bins):
                    _put(wide, False, cell + bin_, pair, sums[bin_ * width])
                    sums[bin_ * width] = 0


@bare_inline
def _fold(target: int, source: int, count: int, width: int) -> int:
    """Move every `width`th sum at one address onto those at another, and give their total."""
    onto, moved, total = int64_at(target), int64_at(source), 0
    if width == 1:  # which is apart so that it becomes vector instructions
        for i in range(count):
            total += moved[i]
            onto[i] += moved[i]
            moved[i] = 0
    for i in range(0, 0 if width == 1 else count * width, width):
        total += moved[i]
        onto[i] += moved[i]
        moved[i] = 0
    return total


@bare_inline
def unpack(value: int) -> tuple[int, int]:
    """The second is a mass, and so never negative."""
    raised = u64(value + NARROW_LIMIT)
    return i64(raised & u64(0xFFFFFFFF)) - NARROW_LIMIT, i64(raised >> u64(32))


@bare_inline
def _put(wide: Array, packed: bool, cell: int, pair: int, value: int) -> None:
    if packed:
        int64_at(i64(wide.ctypes.data))[cell] = value
    else:
        low = i64(np.int32(value))
        wide[u64(cell), u64(2 * pair)] += low
        wide[u64(cell), u64(min(2 * pair + 1, wide.shape[1] - 1))] += (value - low) >> 32


@bare_helper
def subtract(target: Array, is_packed: bool, source: Array, by_packed: bool) -> None:
    prefer_widest()
    one, other = int64_at(i64(target.ctypes.data)), int64_at(i64(source.ctypes.data))
    if is_packed == by_packed:
        for i in range(len(source) if by_packed else source.size):
            one[i] -= other[i]
    elif is_packed:
        for cell in range(len(source)):
            one[cell] -= other[2 * cell] + (other[2 * cell + 1] << 32)
    else:
        for cell in range(len(source)):
            low, high = unpack(other[cell])
            one[2 * cell] -= low
            one[2 * cell + 1] -= high


class RecordsBuilder:
    """Adds blocks to a histogram with a slot for each of some nodes."""

    def __init__(self, n_slots: int, layout: Layout, n_cells: int, lanes: int, few_blocks: bool = False) -> None:
        """With `few_blocks`, the slots take turns with one narrow histogram, which then stays in the cache."""
        self._layout, self._tile, self._loads = layout, tile_for(lanes), np.zeros(n_slots, np.int64)
        self._narrow = np.zeros((1 if few_blocks else n_slots, *narrow_shape(layout.n_bytes, lanes)), np.int64)
        self._wide = (np.empty if few_blocks else np.zeros)((n_slots, n_cells, lanes), np.int64)
        self._few_blocks, self._fresh = few_blocks, True

    def add(self, block: Array, places: Array) -> None:
        if self._few_blocks:
            add_nodes_in_turn(block, places, self._layout, self._tile, self._narrow[0], self._fresh, self._wide)
        else:
            _add_nodes(block, places, self._layout, self._tile, self._narrow, self._loads, self._wide)
        self._fresh = False

    def add_leaves(self, block: Array, leaf: Array, terms: Array, sampled: Array, slot_of_leaf: Array) -> None:
        """As `HistogramBuilder.add`, for two lanes, where the block does not keep its rows by node."""
        n_slots, block = len(self._loads), block.copy()
        if len(slot_of_leaf) == 1:
            by_slot = sampled, terms, np.array([0, len(sampled)], np.int32)
        else:
            by_slot = sort_by_slot(leaf, terms.view(np.uint64).ravel(), sampled, slot_of_leaf, n_slots)
        block[ORDER], block[TERMS], block[RANGES] = (array.ctypes.data for array in by_slot)
        self.add(block, np.arange(n_slots))

    def finish(self) -> Array:
        """After at least one block."""
        if not self._few_blocks:
            _empty_all(self._narrow, self._layout, self._wide)
        return self._wide


@bare_kernel
def _add_nodes(
    block: Array, places: Array, layout: Layout, tile: Tile, narrow: Array, loads: Array, wide: Array
) -> None:
    for slot in range(len(places)):
        loads[slot] = add_node(block, places[slot], layout, tile, narrow[slot], loads[slot], wide[slot])


@bare_kernel
def add_nodes_in_turn(
    block: Array, places: Array, layout: Layout, tile: Tile, narrow: Array, fresh: bool, wide: Array
) -> None:
    """A `fresh` histogram is cleared as its turn comes."""
    for slot in range(len(places)):
        cells = int64_at(i64(wide[slot].ctypes.data))
        for i in range(wide[slot].size if fresh else 0):
            cells[i] = 0
        add_node(block, places[slot], layout, tile, narrow, i64(0), wide[slot])
        empty(narrow, layout, wide[slot], False)


@bare_kernel
def _empty_all(narrow: Array, layout: Layout, wide: Array) -> None:
    for slot in range(len(narrow)):
        empty(narrow[slot], layout, wide[slot], False)
