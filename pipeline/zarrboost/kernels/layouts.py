"""Where a group of columns lies in a block's bins and in its histograms, and how large those are.

A *histogram* is int64 (bins, channels), with the bins of one column after another. Bins are read either by columns, as
a block holds them, or from a *row-major* copy. A deep node's rows lie far apart, so by columns each of their bins would
cost a line of the cache. In the copy, columns of few bins share a byte, which is counted as one and taken apart later.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array

FIELD_COLUMN, FIRST_BIN, N_BINS, SHIFT = range(4)  # what a field holds
SPARE_ROWS = 7  # after a block's row-major bins, since the last row is read in whole words
VECTOR_WORDS = 4
_SHARED_BITS = {
    1: 8,
    2: 6,
    3: 6,
}  # the most in a byte, by those of its columns. More would take too long to take apart.


@dataclass(frozen=True, eq=False)
class Group:
    """Neighbouring columns whose histogram is built and scored together."""

    number: int
    first_column: int
    offsets: Array  # the first bin of each column, and then the number of bins

    @property
    def columns(self) -> slice:
        return slice(self.first_column, self.first_column + len(self.offsets) - 1)

    @property
    def n_bins(self) -> int:
        return int(self.offsets[-1])


class Layout(NamedTuple):
    """The bytes that are counted for a row. Each has a *field* for every column that it holds."""

    first_byte: int  # of the group, in a row of the row-major bins
    fields: Array  # by byte, and within it from the highest bits down
    starts: Array  # of each byte's fields, and then their number
    counters: Array  # the first of each byte's counters in a narrow histogram, and then their number

    @classmethod
    def by_columns(cls, offsets: Array) -> Layout:
        """Give each column a byte of its own, and only as many counters as it has bins."""
        columns = np.arange(len(offsets) - 1)
        fields = np.column_stack([columns, offsets[:-1], np.diff(offsets), np.zeros_like(columns)])
        return cls(0, fields.astype(np.int64), np.arange(len(offsets)), offsets.astype(np.int64))

    @classmethod
    def by_rows(cls, first_byte: int, group: Group) -> Layout:
        """Let columns of few bins share bytes, and give each byte 256 counters."""
        by_byte: list[list[tuple[int, int, int, int]]] = []
        filling: dict[int, tuple[int, int]] = {}  # by its limit, a shared byte and its bits so far
        first_bins, sizes = group.offsets.tolist(), np.diff(group.offsets).tolist()
        for column, (first_bin, n_bins) in enumerate(zip(first_bins, sizes), group.first_column):
            bits = (n_bins - 1).bit_length()
            limit = _SHARED_BITS.get(bits, 0)
            byte, shift = filling.get(limit, (0, 8))
            if shift + bits > limit:
                byte, shift = len(by_byte), 0
                by_byte.append([])
            by_byte[byte].insert(0, (column, first_bin, n_bins, shift))
            filling[limit] = byte, shift + bits
        starts = np.cumsum([0, *map(len, by_byte)])
        return cls(first_byte, np.concatenate(by_byte, dtype=np.int64), starts, 256 * np.arange(len(starts)))

    @property
    def n_bytes(self) -> int:
        return len(self.starts) - 1


def row_major_layouts(groups: Sequence[Group]) -> list[Layout]:
    """Lay the groups out side by side."""
    layouts, first_byte = [], 0
    for group in groups:
        layouts.append(Layout.by_rows(first_byte, group))
        first_byte += layouts[-1].n_bytes
    return layouts


def row_bytes(layouts: Sequence[Layout]) -> int:
    """Give the size of a row in the row-major bins. A short one is padded, so it never lies in two cache lines."""
    n_bytes = sum(layout.n_bytes for layout in layouts)
    return 1 << (n_bytes - 1).bit_length() if 0 < n_bytes <= 64 else n_bytes


def narrow_shape(n_counters: int, n_channels: int, by_rows: bool) -> tuple[int, int, int]:
    """Give the (planes, counters, words) of one node's narrow histogram, in which two channels share a word.

    A plane takes one pass over the rows. Row-major bins are read so quickly that two passes beat one with vectors.
    """
    n_words = 1 if n_channels <= (4 if by_rows else 2) else VECTOR_WORDS
    return -(-n_channels // (2 * n_words)), n_counters, n_words


def narrow_bytes(n_counters: int, n_channels: int, by_rows: bool) -> int:
    """Give the size of that histogram."""
    return 8 * math.prod(narrow_shape(n_counters, n_channels, by_rows))


def products_shape(n_leaves: int, n_classes: int) -> tuple[int, int, int]:
    """Give the shape of the leaves' sums for each pair of classes, which are filled up to whole vectors."""
    n_pairs = n_classes * (n_classes - 1) // 2
    return n_leaves, -(-n_pairs // VECTOR_WORDS), VECTOR_WORDS
