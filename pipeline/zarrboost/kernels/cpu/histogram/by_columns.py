"""Adding rows to narrow histograms from bins that lie by columns. One pass fills a *slot* for each of several nodes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.bin_matrix import BinMatrix, column_of, matrix_of
from zarrboost.kernels.cpu.histogram.narrow import LIMIT, divert_if_large, make_room, pack_row
from zarrboost.kernels.cpu.jit import bare_helper, bare_inline, bare_kernel
from zarrboost.kernels.cpu.pointers import Pointer, advanced, start_of
from zarrboost.kernels.cpu.vectors import add_vector
from zarrboost.kernels.layouts import VECTOR_WORDS, Layout

_TILE_BYTES = 1 << 19  # of rows that meet all columns together, unless the slots have more bins than that to fill
_FULL = 255  # the bins of a continuous feature, by default
u64: Any = np.uint64
i64: Any = np.int64


class Tile(NamedTuple):
    """A thread's room for the rows that it is adding."""

    targets: Array  # uint32 pairs: a row, and the first word of its slot
    sources: Array  # uint32 pairs: its place among the sampled rows, and its slot
    words: Array  # (rows, words). With one word for each row it is flat, and so gets a kernel of its own.
    sizes: Array  # by slot


def tile_for(n_slots: int, row_words: int, n_sampled: int) -> Tile:
    n_rows = max(min(max(_TILE_BYTES // (8 + 8 * row_words), 1024 * n_slots), n_sampled), 1)
    words = np.empty(n_rows, np.int64) if row_words == 1 else np.zeros((n_rows, row_words), np.int64)
    return Tile(np.empty(2 * n_rows, np.uint32), np.empty(2 * n_rows, np.uint32), words, np.empty(n_slots, np.int64))


@bare_kernel
def add_leaves(
    bins: Array,
    derived: Array,
    leaf: Array,
    gradients: Array,
    sampled: Array,
    slot_of_leaf: Array,
    layout: Layout,
    tile: Tile,
    narrow: Array,
    loads: Array,
    histograms: Array,
) -> None:
    """Add the sampled rows whose leaf has a slot."""
    matrix, at = matrix_of(bins, derived), i64(0)
    while at < len(sampled):
        at, count = _choose(leaf, sampled, slot_of_leaf, narrow[0].size, at, tile)
        if _pack_tile(gradients, count, tile) >= LIMIT:
            _divert_large(matrix, gradients, count, layout, tile, histograms)
        for slot in range(len(loads)):
            loads[slot] = make_room(narrow[slot], loads[slot], tile.sizes[slot], layout, histograms[slot])
        _add_tile(narrow, matrix, layout.counters, start_of(tile.targets), tile.words, count)


@bare_inline
def _add_tile(narrow: Array, matrix: BinMatrix, counters: Array, targets: Pointer, words: Array, count: int) -> None:
    """Only one of the branches is compiled."""
    if words.ndim == 1:
        _add_words(start_of(narrow), matrix, counters, targets, start_of(words), count)
    else:
        _add_vectors(narrow, matrix, counters, targets, words, count)


@bare_helper
def _choose(leaf: Array, sampled: Array, slot_of_leaf: Array, slot_words: int, at: int, tile: Tile) -> tuple[int, int]:
    """Fill the tile with the sampled rows from `at` on that have a slot. Give the next `at`, and their number."""
    targets, sources, end = tile.targets, tile.sources, u64(0)
    while at < len(sampled) and i64(end) < len(targets):
        stop = min(at + (len(targets) - i64(end)) // 2, len(sampled))
        for i in range(u64(at), u64(stop)):
            row = sampled[i]
            slot = slot_of_leaf[leaf[row]]
            targets[end], targets[end + u64(1)] = row, slot * slot_words
            sources[end], sources[end + u64(1)] = i, slot
            end += u64(2) * u64(slot >= 0)
        at = stop
    return at, i64(end) // 2


@bare_helper
def _pack_tile(gradients: Array, count: int, tile: Tile) -> int:
    """Pack the rows' channels, add up their sizes by slot, and give the largest such sum."""
    n_channels, row_words = (2, 1) if tile.words.ndim == 1 else (gradients.shape[1], tile.words.shape[-1])
    channels, words, sources, sizes = start_of(gradients), start_of(tile.words), start_of(tile.sources), tile.sizes
    for slot in range(len(sizes)):
        sizes[slot] = 0
    for i in range(count):
        own = advanced(channels, i64(sources[2 * i]) * n_channels)
        sizes[sources[2 * i + 1]] += pack_row(own, n_channels, advanced(words, i * row_words))
    largest = 0
    for slot in range(len(sizes)):
        largest = max(largest, sizes[slot])
    return largest


@bare_inline
def _divert_large(
    matrix: BinMatrix, gradients: Array, count: int, layout: Layout, tile: Tile, histograms: Array
) -> None:
    for slot in range(len(tile.sizes)):
        tile.sizes[slot] = 0
    for i in range(count):
        row, slot = i64(tile.targets[2 * i]), tile.sources[2 * i + 1]
        channels, words = start_of(gradients[tile.sources[2 * i]]), start_of(tile.words[i:])
        tile.sizes[slot] += divert_if_large(matrix, row, channels, words, count, layout, histograms[slot])


@bare_helper
def _add_words(sums: Pointer, matrix: BinMatrix, counters: Array, targets: Pointer, words: Pointer, count: int) -> None:
    """Add rows of two channels. Four columns share a row's loads, and then two of those that are left."""
    n_columns, column = len(counters) - 1, i64(0)
    while column + 4 <= n_columns:
        own, first = advanced(sums, counters[column]), counters[column]
        steps = counters[column + 1] - first, counters[column + 2] - first, counters[column + 3] - first
        if steps == (_FULL, 2 * _FULL, 3 * _FULL):  # then constants stand for three pointers, as registers are short
            _add_four(own, (_FULL, 2 * _FULL, 3 * _FULL), matrix, column, targets, words, count)
        else:
            _add_four(own, steps, matrix, column, targets, words, count)
        column += 4
    if column + 2 <= n_columns:
        b0, b1 = column_of(matrix, column), column_of(matrix, column + 1)
        h0, h1 = advanced(sums, counters[column]), advanced(sums, counters[column + 1])
        for i in range(count):
            row, base, word = i64(targets[2 * i]), i64(targets[2 * i + 1]), words[i]
            c0, c1 = i64(b0[row]), i64(b1[row])
            h0[base + c0] += word
            h1[base + c1] += word
        column += 2
    if column < n_columns:
        b0, h0 = column_of(matrix, column), advanced(sums, counters[column])
        for i in range(count):
            h0[i64(targets[2 * i + 1]) + i64(b0[i64(targets[2 * i])])] += words[i]


@bare_inline
def _add_four(
    h0: Pointer,
    steps: tuple[int, int, int],
    matrix: BinMatrix,
    column: int,
    targets: Pointer,
    words: Pointer,
    count: int,
) -> None:
    """Add four columns, of which the later ones' sums lie so many `steps` after the first one's."""
    b0, b1 = column_of(matrix, column), column_of(matrix, column + 1)
    b2, b3 = column_of(matrix, column + 2), column_of(matrix, column + 3)
    h1, h2, h3 = advanced(h0, steps[0]), advanced(h0, steps[1]), advanced(h0, steps[2])
    for i in range(count):
        row, base, word = i64(targets[2 * i]), i64(targets[2 * i + 1]), words[i]
        c0, c1, c2, c3 = i64(b0[row]), i64(b1[row]), i64(b2[row]), i64(b3[row])
        h0[base + c0] += word
        h1[base + c1] += word
        h2[base + c2] += word
        h3[base + c3] += word


@bare_helper
def _add_vectors(narrow: Array, matrix: BinMatrix, counters: Array, targets: Pointer, words: Array, count: int) -> None:
    """Add rows of more channels, a vector at a time. Four columns share a row's loads."""
    n_columns, row_words = len(counters) - 1, words.shape[1]
    in_fours = n_columns // 4 * 4
    for plane in range(narrow.shape[1]):
        sums, vectors = start_of(narrow[0, plane]), advanced(start_of(words), plane * VECTOR_WORDS)
        for column in range(0, in_fours, 4):
            b0, h0 = column_of(matrix, column), advanced(sums, VECTOR_WORDS * counters[column])
            b1, h1 = column_of(matrix, column + 1), advanced(sums, VECTOR_WORDS * counters[column + 1])
            b2, h2 = column_of(matrix, column + 2), advanced(sums, VECTOR_WORDS * counters[column + 2])
            b3, h3 = column_of(matrix, column + 3), advanced(sums, VECTOR_WORDS * counters[column + 3])
            for i in range(count):
                row, base, vector = i64(targets[2 * i]), i64(targets[2 * i + 1]), advanced(vectors, i * row_words)
                c0, c1, c2, c3 = i64(b0[row]), i64(b1[row]), i64(b2[row]), i64(b3[row])
                add_vector(advanced(h0, base + VECTOR_WORDS * c0), vector)
                add_vector(advanced(h1, base + VECTOR_WORDS * c1), vector)
                add_vector(advanced(h2, base + VECTOR_WORDS * c2), vector)
                add_vector(advanced(h3, base + VECTOR_WORDS * c3), vector)
        for column in range(in_fours, n_columns):
            b0, h0 = column_of(matrix, column), advanced(sums, VECTOR_WORDS * counters[column])
            for i in range(count):
                row, base = i64(targets[2 * i]), i64(targets[2 * i + 1])
                add_vector(advanced(h0, base + VECTOR_WORDS * i64(b0[row])), advanced(vectors, i * row_words))
