"""Writing a block's row-major bins, and adding rows from them to a narrow histogram, one node at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.bin_matrix import Block, column_of, open_block
from zarrboost.kernels.cpu.histogram.narrow import (
    LIMIT,
    UNPACKED,
    clear,
    divert_if_large,
    empty,
    make_room,
    pack,
    pack_row,
)
from zarrboost.kernels.cpu.jit import bare_helper, bare_inline, bare_kernel
from zarrboost.kernels.cpu.pointers import Pointer, advanced, as_words, prefetch, start_of
from zarrboost.kernels.cpu.vectors import add_vector, prefer_widest
from zarrboost.kernels.layouts import FIELD_COLUMN, SHIFT, VECTOR_WORDS, Layout, narrow_shape

_TILE = 2048
_LINE_WORDS = 8  # in a line of the cache
_COPY_ROWS = _TILE + 8  # no power of two, whose words would compete for the same cache sets
_AHEAD = 48  # rows whose bins are asked for before they are needed
i64: Any = np.int64


class Tile(NamedTuple):
    """A thread's room for the rows that it is adding."""

    starts: Array  # of their bins, in bytes from the block's
    words: Array  # (rows, words) of their packed channels
    copies: Array  # (words, rows) of their bins


def tile_for(n_channels: int) -> Tile:
    n_planes, _, n_words = narrow_shape(0, n_channels, by_rows=True)
    return Tile(
        starts=np.zeros(_TILE + _AHEAD, np.int64),
        words=np.zeros((_TILE, n_planes * n_words), np.int64),
        copies=np.empty((_LINE_WORDS, _COPY_ROWS), np.int64),
    )


@bare_kernel
def write_bins(handle: Array, layout: Layout, words: Array) -> None:
    """Write a group's part of the row-major bins. `words` has room for as many rows as are best written together."""
    prefer_widest()
    block, n_bytes = open_block(handle), len(layout.starts) - 1
    stride, n_rows = block.row_bytes, block.matrix.n_rows
    for first in range(0, n_rows, len(words)):
        count = min(len(words), n_rows - first)
        for start in range(0, n_bytes, 8):
            size, target = min(n_bytes - start, 8), advanced(block.by_rows, first * stride + layout.first_byte + start)
            for row in range(count):
                words[row] = 0
            for byte in range(size):
                for field in range(layout.starts[start + byte], layout.starts[start + byte + 1]):
                    bins = advanced(column_of(block.matrix, layout.fields[field, FIELD_COLUMN]), first)
                    shift = 8 * byte + layout.fields[field, SHIFT]
                    for row in range(count):
                        words[row] |= i64(bins[row]) << shift
            for row in range(count if size == 8 else 0):
                as_words(advanced(target, row * stride))[0] = words[row]
            for byte in range(size % 8):
                for row in range(count):
                    target[row * stride + byte] = words[row] >> 8 * byte


@bare_kernel
def add_nodes(
    handle: Array, nodes: Array, layout: Layout, tile: Tile, narrow: Array, loads: Array, histograms: Array
) -> None:
    """Add a block's rows of some nodes, each of which has a slot."""
    for slot in range(len(nodes)):
        loads[slot] = add_node(handle, nodes[slot], layout, tile, narrow[slot], loads[slot], histograms[slot])


@bare_kernel
def add_nodes_in_turn(
    handle: Array, nodes: Array, layout: Layout, tile: Tile, narrow: Array, fresh: bool, histograms: Array
) -> None:
    """Do the same through one narrow histogram, which so stays in the cache. `fresh` histograms are cleared first."""
    for slot in range(len(nodes)):
        if fresh:
            clear(histograms[slot])
        add_node(handle, nodes[slot], layout, tile, narrow, i64(0), histograms[slot])
        empty(narrow, layout, histograms[slot], UNPACKED)


@bare_helper
def add_node(handle: Array, node: int, layout: Layout, tile: Tile, narrow: Array, load: int, histogram: Array) -> int:
    """Add one block's rows of a node, and give the new load."""
    block, n_bytes = open_block(handle), len(layout.starts) - 1
    bins, starts, row_words = advanced(block.by_rows, layout.first_byte), start_of(tile.starts), tile.words.shape[1]
    start, stop = i64(block.ranges[2 * node]), i64(block.ranges[2 * node + 1])
    for first in range(start, stop, _TILE):
        count = min(_TILE, stop - first)
        size = _fill_tile(block, bins, first, count, tile)
        if size >= LIMIT:
            size, load = _divert_large(block, first, count, layout, tile, histogram), load | LIMIT
        load = make_room(narrow, load, size, layout, histogram)
        for plane in range(len(narrow)):
            sums, words = start_of(narrow[plane]), advanced(start_of(tile.words), plane * narrow.shape[2])
            if narrow.shape[2] == 1:
                _add_words(sums, bins, n_bytes, starts, words, row_words, start_of(tile.copies), count)
            else:
                _add_vectors(sums, bins, n_bytes, starts, words, row_words, count)
    return load


@bare_inline
def _channels_of(block: Block, at: int) -> Pointer:
    """Find the channels of the sampled row at a position."""
    return advanced(block.gradients, 2 * at if block.n_channels == 2 else i64(block.sampled[at]) * block.n_channels)


@bare_inline
def _fill_tile(block: Block, bins: Pointer, first: int, count: int, tile: Tile) -> int:
    """Locate and pack the rows, and add up their sizes. Their first bins are on the way to the cache meanwhile."""
    prefer_widest()
    rows, starts, words, total = advanced(block.sampled, first), start_of(tile.starts), start_of(tile.words), 0
    for i in range(count):
        starts[i] = i64(rows[i]) * i64(np.uint32(block.row_bytes))
    if block.n_channels > 2:
        for i in range(count):
            prefetch(advanced(bins, starts[i]))
            total += pack_row(_channels_of(block, first + i), block.n_channels, start_of(tile.words[i]))
        return total
    for i in range(min(count, _AHEAD)):
        prefetch(advanced(bins, starts[i]))
    channels = _channels_of(block, first)
    for i in range(count):
        words[i], size = pack(channels[2 * i], channels[2 * i + 1])
        total += size
    return total


@bare_inline
def _divert_large(block: Block, first: int, count: int, layout: Layout, tile: Tile, histogram: Array) -> int:
    total = 0
    for i in range(count):
        row, channels = i64(block.sampled[first + i]), _channels_of(block, first + i)
        total += divert_if_large(block.matrix, row, channels, start_of(tile.words[i]), count, layout, histogram)
    return total


@bare_helper
def _add_words(
    sums: Pointer, bins: Pointer, n_bytes: int, starts: Pointer, words: Pointer, step: int, copies: Pointer, count: int
) -> None:
    """Add eight bytes at a time, whose counters fit the first-level cache, and then four, two and one.

    The pass over a line's first eight copies the others side by side, so that each row is fetched once.
    """
    for first in range(0, n_bytes, 8 * _LINE_WORDS):
        n_eights, rest = divmod(min(n_bytes - first, 8 * _LINE_WORDS), 8)
        line, of_line = advanced(bins, first), advanced(sums, 256 * first)
        for i in range(count):
            row = as_words(advanced(line, starts[i]))
            prefetch(advanced(line, starts[i + _AHEAD]))
            prefetch(advanced(line, starts[i + _AHEAD] + 8 * n_eights + rest - 1))
            for eight in range(1, _LINE_WORDS):
                if eight < n_eights:
                    copies[eight * _COPY_ROWS + i] = row[eight]
            copies[i] = row[n_eights * (rest > 0)]
            if n_eights:
                _add_bytes(of_line, 8, row[0], words[i * step])
        for eight in range(1, n_eights):
            for i in range(count):
                _add_bytes(advanced(of_line, 256 * 8 * eight), 8, copies[eight * _COPY_ROWS + i], words[i * step])
        of_rest = advanced(of_line, 256 * 8 * n_eights)
        for i in range(count if rest & 4 else 0):
            _add_bytes(of_rest, 4, copies[i], words[i * step])
        for i in range(count if rest & 2 else 0):
            _add_bytes(advanced(of_rest, 256 * (rest & 4)), 2, copies[i] >> 8 * (rest & 4), words[i * step])
        for i in range(count if rest & 1 else 0):
            _add_bytes(advanced(of_rest, 256 * (rest & 6)), 1, copies[i] >> 8 * (rest & 6), words[i * step])


@bare_inline
def _add_bytes(sums: Pointer, n_bytes: int, bins: int, word: int) -> None:
    """Add a word to the counter of each of the lowest bytes of `bins`."""
    for byte in range(n_bytes):
        sums[256 * byte + ((bins >> 8 * byte) & 255)] += word


@bare_helper
def _add_vectors(
    sums: Pointer, bins: Pointer, n_bytes: int, starts: Pointer, words: Pointer, step: int, count: int
) -> None:
    """Add rows of many channels, four bytes at a time and then one."""
    for first in range(0, n_bytes - 3, 4):
        for i in range(count):
            row, vector = advanced(bins, starts[i] + first), advanced(words, i * step)
            for byte in range(4):
                add_vector(advanced(sums, VECTOR_WORDS * (256 * (first + byte) + i64(row[byte]))), vector)
    for byte in range(n_bytes // 4 * 4, n_bytes):
        for i in range(count):
            counter = 256 * byte + i64(bins[starts[i] + byte])
            add_vector(advanced(sums, VECTOR_WORDS * counter), advanced(words, i * step))
