"""Running many finished trees over binned rows.

`bins` is (columns, rows). Split s is true where bins[columns[s]] > thresholds[s]. Tree t owns the splits from
`split_starts[t]` and the leaves from `leaf_starts[t]`, each up to the next tree's.
"""

from __future__ import annotations

import numpy as np

from zarrboost.kernels.cpu.exact import add_each
from zarrboost.kernels.cpu.jit import Array, inline, kernel

_TILE = 2048  # rows that meet all trees together, so that their bins and sums stay in cache


@inline
def find_leaves(
    leaf: Array,
    byte: Array,
    bins: Array,
    first: int,
    count: int,
    columns: Array,
    thresholds: Array,
    start: int,
    stop: int,
) -> None:
    """Fill leaf[:count] for the tree with splits [start, stop), eight levels to a byte for wide vectors."""
    for row in range(count):
        leaf[row] = 0
    for base in range(start, stop, 8):
        for row in range(count):
            byte[row] = 0
        for split in range(base, min(base + 8, stop)):
            source, threshold, bit = bins[columns[split], first:], thresholds[split], np.uint8(1 << (split - base))
            for row in range(count):
                byte[row] |= bit if source[row] > threshold else np.uint8(0)
        factor = np.uint16(1 << (base - start))
        for row in range(count):
            leaf[row] += np.uint16(byte[row]) * factor


@kernel
def sum_leaf_values(
    bins: Array, columns: Array, thresholds: Array, split_starts: Array, leaf_starts: Array, values: Array, out: Array
) -> None:
    """Add values (leaves, width) of each row's leaves to out (rows, width), tree after tree."""
    leaf, byte = np.empty(_TILE, np.uint16), np.empty(_TILE, np.uint8)
    width = values.shape[1]
    for first in range(0, len(out), _TILE):
        count = min(_TILE, len(out) - first)
        sums = out[first : first + count].reshape(-1)
        for tree in range(len(split_starts) - 1):
            find_leaves(leaf, byte, bins, first, count, columns, thresholds, split_starts[tree], split_starts[tree + 1])
            table = values[leaf_starts[tree] : leaf_starts[tree + 1]].reshape(-1)
            if width == 1:
                for row in range(count):
                    sums[row] += table[leaf[row]]
            else:
                for row in range(count):
                    for k in range(width):
                        sums[np.uint64(row * width + k)] += table[np.uint64(leaf[row] * width + k)]


@kernel
def sum_leaf_weights(
    bins: Array, columns: Array, thresholds: Array, split_starts: Array, leaf_starts: Array, weight: Array, sums: Array
) -> None:
    """Add the rows' weights to the exact sum of each leaf. Any subset of the weights must add up without rounding."""
    leaf, byte = np.empty(_TILE, np.uint16), np.empty(_TILE, np.uint8)
    partial = np.zeros(len(sums))
    for first in range(0, len(weight), _TILE):
        count = min(_TILE, len(weight) - first)
        weights = weight[first:]
        for tree in range(len(split_starts) - 1):
            find_leaves(leaf, byte, bins, first, count, columns, thresholds, split_starts[tree], split_starts[tree + 1])
            cells = partial[leaf_starts[tree] :]
            for row in range(count):
                cells[leaf[row]] += weights[row]
    add_each(sums, partial)


@kernel
def leaf_indexes(bins: Array, columns: Array, thresholds: Array, split_starts: Array) -> Array:
    """(trees, rows)."""
    out, byte = np.empty((len(split_starts) - 1, bins.shape[1]), np.uint16), np.empty(bins.shape[1], np.uint8)
    for tree in range(len(out)):
        find_leaves(
            out[tree], byte, bins, 0, len(byte), columns, thresholds, split_starts[tree], split_starts[tree + 1]
        )
    return out
