"""Running many finished trees over binned rows.

`bins` is (columns, rows). Split s is true where bins[columns[s]] > thresholds[s]. Tree t owns the splits from
`split_starts[t]` and the leaves from `leaf_starts[t]`, each up to the next tree's. `children` is
(splits, 2): zeros for a symmetric tree, and otherwise as `Tree` has them.
"""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.exact import add_each
from zarrboost.kernels.cpu.jit import inline, kernel
from zarrboost.kernels.cpu.vectors import prefer_widest

_TILE = 2048  # rows that meet all trees together, so that their bins and sums stay in cache


@inline
def find_leaves(
    leaf: Array,
    byte: Array,
    bins: Array,
    first: int,
    columns: Array,
    thresholds: Array,
    children: Array,
    start: int,
    stop: int,
) -> None:
    """Fill `leaf` for the rows from `first` on and the tree with splits [start, stop)."""
    # Two loops, one of which is empty: around a branch, numba would count references to each array for each tree.
    walked = start < stop and children[start, 0] != 0
    _find_symmetric_leaves(leaf, byte, bins, first, columns, thresholds, start, start if walked else stop)
    for row in range(len(leaf) if walked else 0):
        node = 0
        while node >= 0:
            split = start + node
            node = children[split, np.int64(bins[columns[split], first + row] > thresholds[split])]
        leaf[row] = ~node


@inline
def _find_symmetric_leaves(
    leaf: Array, byte: Array, bins: Array, first: int, columns: Array, thresholds: Array, start: int, stop: int
) -> None:
    """Six levels to a pass over the rows."""
    prefer_widest()
    if start == stop:
        for row in range(len(leaf)):
            leaf[row] = 0
    for split in range(start, stop, 6):
        s0, s1, s2 = split, min(split + 1, stop - 1), min(split + 2, stop - 1)
        s3, s4, s5 = min(split + 3, stop - 1), min(split + 4, stop - 1), min(split + 5, stop - 1)
        b0, b1, b2 = bins[columns[s0], first:], bins[columns[s1], first:], bins[columns[s2], first:]
        b3, b4, b5 = bins[columns[s3], first:], bins[columns[s4], first:], bins[columns[s5], first:]
        t0, t1, t2 = thresholds[s0], thresholds[s1], thresholds[s2]
        t3, t4, t5 = thresholds[s3], thresholds[s4], thresholds[s5]
        for row in range(len(leaf)):  # in bytes, of which a vector holds the most
            bits = np.uint8(_bit(b0[row], t0, 1) + _bit(b1[row], t1, 2))
            bits = np.uint8(np.uint8(bits + _bit(b2[row], t2, 4)) + _bit(b3[row], t3, 8))
            byte[row] = np.uint8(bits + _bit(b4[row], t4, 16)) + _bit(b5[row], t5, 32)
        real, factor = np.uint8((1 << min(stop - split, 6)) - 1), np.uint16(1 << (split - start))
        for row in range(len(leaf) if split == start else 0):
            leaf[row] = byte[row] & real
        for row in range(0 if split == start else len(leaf)):
            leaf[row] += np.uint16(byte[row] & real) * factor


@inline
def _bit(bin_: np.uint8, threshold: np.uint8, bit: int) -> np.uint8:
    return np.uint8(bit) if bin_ > threshold else np.uint8(0)


@kernel
def sum_leaf_values(
    bins: Array,
    columns: Array,
    thresholds: Array,
    children: Array,
    split_starts: Array,
    leaf_starts: Array,
    values: Array,
    out: Array,
) -> None:
    """Add values (leaves, width) of each row's leaves to out (rows, width), tree after tree."""
    prefer_widest()
    leaves, byte, flat = np.empty((4, _TILE), np.uint16), np.empty(_TILE, np.uint8), values.reshape(-1)
    width, n_trees = values.shape[1], len(split_starts) - 1
    for first in range(0, len(out), _TILE):
        count = min(_TILE, len(out) - first)
        sums, tree = out[first : first + count].reshape(-1), 0
        while tree < n_trees:
            together = 4 if width == 1 and tree + 4 <= n_trees else 1  # trees that share a row's load and store
            for member in range(together):
                start, stop = split_starts[tree + member], split_starts[tree + member + 1]
                find_leaves(leaves[member, :count], byte, bins, first, columns, thresholds, children, start, stop)
            v0, l0, l1, l2, l3 = flat[leaf_starts[tree] * width :], leaves[0], leaves[1], leaves[2], leaves[3]
            if together == 4:
                v1, v2, v3 = flat[leaf_starts[tree + 1] :], flat[leaf_starts[tree + 2] :], flat[leaf_starts[tree + 3] :]
                for row in range(count):
                    sums[row] = sums[row] + v0[l0[row]] + v1[l1[row]] + v2[l2[row]] + v3[l3[row]]
            else:
                for row in range(count):
                    for k in range(width):
                        sums[np.uint64(row * width + k)] += v0[np.uint64(l0[row] * width + k)]
            tree += together


@kernel
def sum_leaf_weights(
    bins: Array,
    columns: Array,
    thresholds: Array,
    children: Array,
    split_starts: Array,
    leaf_starts: Array,
    weight: Array,
    sums: Array,
) -> None:
    """Add the rows' weights to the exact sum of each leaf. Any subset of the weights must add up without rounding."""
    prefer_widest()
    leaves, byte, partial = np.empty(_TILE, np.uint16), np.empty(_TILE, np.uint8), np.zeros(len(sums))
    for first in range(0, len(weight), _TILE):
        count = min(_TILE, len(weight) - first)
        leaf, weights = leaves[:count], weight[first:]
        for tree in range(len(split_starts) - 1):
            find_leaves(
                leaf, byte, bins, first, columns, thresholds, children, split_starts[tree], split_starts[tree + 1]
            )
            cells = partial[leaf_starts[tree] :]
            for row in range(count):
                cells[leaf[row]] += weights[row]
    add_each(sums, partial)


@kernel
def leaf_indexes(bins: Array, columns: Array, thresholds: Array, children: Array, split_starts: Array) -> Array:
    """(trees, rows)."""
    out, byte = np.empty((len(split_starts) - 1, bins.shape[1]), np.uint16), np.empty(bins.shape[1], np.uint8)
    for tree in range(len(out)):
        find_leaves(out[tree], byte, bins, 0, columns, thresholds, children, split_starts[tree], split_starts[tree + 1])
    return out
