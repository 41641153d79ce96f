"""Narrow histograms, in which two channels share a word, so that a row and column cost one addition.

Rows are added a tile at a time. A node's *load* is a bound on the size of any of its narrow sums. Before it would pass
32 bits, the sums are emptied into the node's histogram, so the result is always exact.

A histogram of two channels whose sums cannot overflow may stay *packed*: its memory then starts with one word for each
bin. Small nodes have more bins than rows, and this halves the work on them.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.bin_matrix import BinMatrix, column_of
from zarrboost.kernels.cpu.jit import bare_helper, bare_inline, bare_kernel
from zarrboost.kernels.cpu.pointers import Pointer, advanced, start_of
from zarrboost.kernels.cpu.vectors import prefer_widest
from zarrboost.kernels.layouts import FIELD_COLUMN, FIRST_BIN, N_BINS, SHIFT, Layout

LIMIT = 2**31  # on a load. It is also added to a load, as a flag, once anything has gone to the histogram itself.
_LARGE = 2**30  # a channel of this size is never packed
UNPACKED: Any = np.bool_(False)  # a plain False would have a helper compiled again, for that value
u64: Any = np.uint64
i64: Any = np.int64


@bare_inline
def pack(low: Any, high: Any) -> tuple[int, int]:
    """Give two channels as one word, and the larger one's size. That is `LIMIT` if the word cannot hold them."""
    first, second = _clipped(low), _clipped(high)
    size = max(abs(first), abs(second))
    return first + (second << 32), LIMIT if size >= _LARGE else size


@bare_inline
def _clipped(channel: Any) -> int:
    """Before AVX-512, only integers of 32 bits are converted in vectors."""
    return i64(np.int32(min(max(channel, np.float32(-_LARGE)), np.float32(_LARGE))))


@bare_inline
def unpack(word: int) -> tuple[int, int]:
    """Give the gradient and the Hessian in a word. The second is never negative, which spares a signed shift."""
    raised = u64(word + LIMIT)
    return i64(raised & u64(0xFFFFFFFF)) - LIMIT, i64(raised >> u64(32))


@bare_inline
def pack_row(channels: Pointer, n_channels: int, words: Pointer) -> int:
    """Write a row's channels as words, and give the size of the largest."""
    largest = 0
    for pair in range(n_channels // 2):
        words[pair], size = pack(channels[2 * pair], channels[2 * pair + 1])
        largest = max(largest, size)
    if n_channels % 2:
        words[n_channels // 2], size = pack(channels[n_channels - 1], np.float32(0))
        largest = max(largest, size)
    return largest


@bare_helper
def divert_if_large(
    matrix: BinMatrix, row: int, channels: Pointer, words: Pointer, n_rows: int, layout: Layout, histogram: Array
) -> int:
    """Add a row straight to the histogram and zero its words, if `n_rows` like it would overflow. Give its size then.

    This is for each row of a tile whose sizes add up to `LIMIT`. Afterwards they do not.
    """
    n_channels = histogram.shape[1]
    size = pack_row(channels, n_channels, words)
    if size < (LIMIT - 1) // n_rows:
        return size
    for field in range(len(layout.fields)):
        bin_ = layout.fields[field, FIRST_BIN] + column_of(matrix, layout.fields[field, FIELD_COLUMN])[row]
        for channel in range(n_channels):
            histogram[bin_, channel] += i64(channels[channel])
    for pair in range((n_channels + 1) // 2):
        words[pair] = 0
    return 0


@bare_inline
def make_room(narrow: Array, load: int, size: int, layout: Layout, histogram: Array) -> int:
    """Give the load after a tile of this size, for which the narrow sums are emptied first if need be."""
    if (load & ~LIMIT) + size < LIMIT:
        return load + size
    empty(narrow, layout, histogram, UNPACKED)
    return LIMIT + size


@bare_helper
def empty(narrow: Array, layout: Layout, histogram: Array, packed: bool) -> None:
    """Add the narrow sums to the histogram, or replace a `packed` one by them, and leave them zero."""
    prefer_widest()
    n_channels, n_words, fields = histogram.shape[1], narrow.shape[2], layout.fields
    for plane in range(len(narrow)):
        sums = start_of(narrow[plane])
        n_pairs = min(n_words, (n_channels + 1) // 2 - plane * n_words)
        for word in range(n_pairs if len(fields) > len(layout.starts) - 1 else 0):
            _take_apart(advanced(sums, word), n_words, layout, histogram, packed, plane * n_words + word)
        for byte in range(len(layout.starts) - 1):
            last = layout.starts[byte + 1] - 1
            own, first_bin = advanced(sums, layout.counters[byte] * n_words), fields[last, FIRST_BIN]
            if n_channels == 2:
                _move_pairs(own, fields[last, N_BINS], start_of(histogram), first_bin, packed)
                continue
            for bin_ in range(fields[last, N_BINS]):
                for word in range(n_pairs):
                    _put(histogram, UNPACKED, first_bin + bin_, plane * n_words + word, own[bin_ * n_words + word])
                    own[bin_ * n_words + word] = 0


@bare_inline
def _move_pairs(sums: Pointer, n_bins: int, histogram: Pointer, first_bin: int, packed: bool) -> None:
    """Empty one column of two channels, in loops that become vector instructions."""
    if packed:
        target = advanced(histogram, first_bin)
        for bin_ in range(n_bins):
            target[bin_], sums[bin_] = sums[bin_], 0
        return
    target = advanced(histogram, 2 * first_bin)
    for bin_ in range(n_bins):
        gradient, hessian = unpack(sums[bin_])
        target[2 * bin_] += gradient
        target[2 * bin_ + 1] += hessian
        sums[bin_] = 0


@bare_inline
def _take_apart(sums: Pointer, step: int, layout: Layout, histogram: Array, packed: bool, pair: int) -> None:
    """Give each column of a shared byte its sums, from the highest bits down, and leave the last one's in its place."""
    fields, total = layout.fields, 0
    for counter in range(layout.counters[1]):
        total += sums[counter * step]
    for byte in range(len(layout.starts) - 1):
        own = advanced(sums, layout.counters[byte] * step)
        for field in range(layout.starts[byte], layout.starts[byte + 1] - 1):
            n_below, rest = 1 << fields[field, SHIFT], total
            for bin_ in range(1, fields[field, N_BINS]):
                of_bin = _fold(own, advanced(own, bin_ * n_below * step), n_below, step)
                _put(histogram, packed, fields[field, FIRST_BIN] + bin_, pair, of_bin)
                rest -= of_bin
            _put(histogram, packed, fields[field, FIRST_BIN], pair, rest)


@bare_inline
def _fold(target: Pointer, source: Pointer, count: int, step: int) -> int:
    """Move `count` sums, which lie `step` apart, onto others, and give their total."""
    total = 0
    if step == 1:  # which is apart so that it becomes vector instructions
        for i in range(count):
            total += source[i]
            target[i] += source[i]
            source[i] = 0
        return total
    for i in range(0, count * step, step):
        total += source[i]
        target[i] += source[i]
        source[i] = 0
    return total


@bare_inline
def _put(histogram: Array, packed: bool, bin_: int, pair: int, word: int) -> None:
    """Add a word to a bin's pair of channels, of which the second may be negative, or absent and so zero."""
    if packed:
        start_of(histogram)[bin_] = word
        return
    n_channels, low = histogram.shape[1], i64(np.int32(word))
    channels = advanced(start_of(histogram), bin_ * n_channels)
    channels[2 * pair] += low
    channels[min(2 * pair + 1, n_channels - 1)] += (word - low) >> 32


@bare_kernel
def empty_all(narrow: Array, loads: Array, layout: Layout, histograms: Array) -> None:
    """Empty the narrow sums of several nodes."""
    for slot in range(len(narrow)):
        if loads[slot]:
            empty(narrow[slot], layout, histograms[slot], UNPACKED)


@bare_inline
def clear(histogram: Array) -> None:
    sums = start_of(histogram)
    for i in range(histogram.size):
        sums[i] = 0


@bare_helper
def subtract(parent: Array, parent_packed: bool, child: Array, child_packed: bool) -> None:
    """Turn a parent's histogram into that of its other child, which is packed if the parent was."""
    prefer_widest()
    target, source = start_of(parent), start_of(child)
    if parent_packed == child_packed:
        for i in range(len(child) if child_packed else child.size):
            target[i] -= source[i]
    elif parent_packed:
        for bin_ in range(len(child)):
            target[bin_] -= source[2 * bin_] + (source[2 * bin_ + 1] << 32)
    else:
        for bin_ in range(len(child)):
            gradient, hessian = unpack(source[bin_])
            target[2 * bin_] -= gradient
            target[2 * bin_ + 1] -= hessian
