"""Sending a block's rows down a tree. In a symmetric one, the split at depth d gives bit d of a row's leaf."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import Nodes
from zarrboost.kernels.cpu.bin_matrix import matrix_of
from zarrboost.kernels.cpu.jit import kernel
from zarrboost.kernels.cpu.partition import selecting
from zarrboost.kernels.cpu.partition.walking import walk_listed, work_for

UNKNOWN = 0xFFFF  # as a leaf. Rows of the leaf that really has this number only walk to it again.
_TILE = 16384


@kernel
def route_by_range(leaf: Array, bins: Array, low: int, high: int, depth: int) -> None:
    """Set the bit for rows whose bin is in [low, high]."""
    first, last, bit = np.uint8(low), np.uint8(high), np.uint16(1 << depth)
    for row in range(len(leaf)):
        leaf[row] |= bit if (bins[row] >= first) & (bins[row] <= last) else np.uint16(0)


@kernel
def add_leaf_values(scores: Array, leaf: Array, values: Array) -> None:
    """Add values (leaves, dimensions) to scores (dimensions, rows)."""
    for k in range(len(scores)):
        for row in range(len(leaf)):
            scores[k, row] += values[leaf[row], k]


@kernel
def route_by_table(leaf: Array, bins: Array, goes_right: Array, depth: int) -> None:
    bits = np.empty(len(goes_right), np.uint16)
    for code in range(len(bits)):
        bits[code] = goes_right[code] << depth
    for row in range(len(leaf)):
        leaf[row] |= bits[bins[row]]


def route_by_nodes(leaf: Array, bins: Array, statistics: Array, nodes: Nodes) -> None:
    """Fill `leaf` for one tree whose nodes are listed."""
    if selecting.suits(nodes):
        return selecting.select_leaves(leaf, bins, statistics, nodes)
    leaf.fill(UNKNOWN)
    walk_unknown(leaf, bins, statistics, nodes)


@kernel
def walk_unknown(leaf: Array, bins: Array, statistics: Array, nodes: Nodes) -> None:
    """Fill `leaf` for the rows in which it is `UNKNOWN`."""
    work = work_for(_TILE)
    for first in range(0, len(leaf), _TILE):
        leaves, count = leaf[first : first + _TILE], np.uint64(0)
        for row in range(len(leaves)):
            work.order[count] = row
            count += np.uint64(leaves[row] == UNKNOWN)
        walk_listed(leaves, int(np.int64(count)), work, matrix_of(bins, statistics), first, nodes, 0)


@kernel
def combine_bins(out: Array, first: Array, second: Array, table: Array) -> None:
    for row in range(len(out)):
        out[row] = table[first[row], second[row]]
