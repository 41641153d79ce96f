"""Running many finished trees over binned rows.

`bins` is (columns, rows). Tree t owns the leaves from `leaf_starts[t]` up to the next tree's.
"""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import Nodes
from zarrboost.kernels.cpu.bin_matrix import matrix_of
from zarrboost.kernels.cpu.exact import add_each
from zarrboost.kernels.cpu.jit import inline, kernel
from zarrboost.kernels.cpu.partition.walking import Work, goes_right, test_of, walk, work_for
from zarrboost.kernels.cpu.vectors import prefer_widest

_TILE = 2048  # rows that meet all trees together, so that their bins and sums stay in cache


@inline
def find_leaves(leaf: Array, work: Work, bins: Array, first: int, nodes: Nodes, tree: int) -> None:
    """Fill `leaf` for the rows from `first` on."""
    # Several loops, all but one empty: around a branch, numba would count references to each array for each tree.
    start, stop = nodes.starts[tree], nodes.starts[tree + 1]
    walked, with_sets = start < stop and nodes.children[start, 0] != 0, False
    for split in range(start, start if walked else stop):
        with_sets |= nodes.sets[split] >= 0
    plain_stop = start if walked or with_sets else stop
    _find_symmetric_leaves(leaf, work.byte, bins, first, nodes.columns, nodes.thresholds, start, plain_stop)
    for split in range(start, stop if with_sets else start):
        test = test_of(matrix_of(bins, bins), first, nodes, split)
        for row in range(len(leaf)):
            leaf[row] |= goes_right(test, row) << (split - start)
    for _ in range(walked):
        walk(leaf, work, matrix_of(bins, bins), first, nodes, start)


@inline
def _find_symmetric_leaves(
    leaf: Array, byte: Array, bins: Array, first: int, columns: Array, thresholds: Array, start: int, stop: int
) -> None:
    """Find the leaves in a symmetric tree without sets, six levels to a pass over the rows."""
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
def sum_leaf_values(bins: Array, nodes: Nodes, leaf_starts: Array, values: Array, out: Array) -> None:
    """Add values (leaves, width) of each row's leaves to out (rows, width), tree after tree."""
    prefer_widest()
    leaves, work, flat = np.empty((4, _TILE), np.uint16), work_for(_TILE), values.reshape(-1)
    width, n_trees = values.shape[1], len(nodes.starts) - 1
    for first in range(0, len(out), _TILE):
        count = min(_TILE, len(out) - first)
        sums, tree = out[first : first + count].reshape(-1), 0
        while tree < n_trees:
            together = 4 if width == 1 and tree + 4 <= n_trees else 1  # trees that share a row's load and store
            for member in range(together):
                find_leaves(leaves[member, :count], work, bins, first, nodes, tree + member)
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
def sum_leaf_weights(bins: Array, nodes: Nodes, leaf_starts: Array, weight: Array, sums: Array) -> None:
    """Add the rows' weights to the exact sum of each leaf. Any subset of the weights must add up without rounding."""
    prefer_widest()
    leaves, work, partial = np.empty(_TILE, np.uint16), work_for(_TILE), np.zeros(len(sums))
    for first in range(0, len(weight), _TILE):
        count = min(_TILE, len(weight) - first)
        leaf, weights = leaves[:count], weight[first:]
        for tree in range(len(nodes.starts) - 1):
            find_leaves(leaf, work, bins, first, nodes, tree)
            cells = partial[leaf_starts[tree] :]
            for row in range(count):
                cells[leaf[row]] += weights[row]
    add_each(sums, partial)


@kernel
def leaf_indexes(bins: Array, nodes: Nodes) -> Array:
    """Give each row's leaf in each tree, as (trees, rows)."""
    out, work = np.empty((len(nodes.starts) - 1, bins.shape[1]), np.uint16), work_for(_TILE)
    for first in range(0, bins.shape[1], _TILE):
        for tree in range(len(out)):
            find_leaves(out[tree, first : first + _TILE], work, bins, first, nodes, tree)
    return out
