"""Work on a tree that is given as a split table, which `arguments` describes."""

from __future__ import annotations

from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import COLUMN, MEMBERS, NODE, THRESHOLD
from zarrboost.kernels.cpu.bin_matrix import column_of, open_block
from zarrboost.kernels.cpu.jit import bare_helper, bare_kernel, kernel
from zarrboost.kernels.cpu.partition.walking import make_test, partition
from zarrboost.kernels.cpu.pointers import advanced, as_words

i64: Any = np.int64


@bare_helper
def partition_node(handle: Array, splits: Array, members: Array, split: int, spare: Array) -> tuple[int, int]:
    """Give a block's rows of a node to its children, and say how many each gets."""
    block, node = open_block(handle), i64(splits[split, NODE])
    start, stop = i64(block.ranges[2 * node]), i64(block.ranges[2 * node + 1])
    bins = column_of(block.matrix, splits[split, COLUMN])
    test = make_test(bins, splits[split, THRESHOLD], members, splits[split, MEMBERS])
    rows, pairs = advanced(block.sampled, start), advanced(as_words(block.gradients), start)
    middle = start + partition(rows, stop - start, test, spare, block.n_channels == 2, pairs)
    of_children = advanced(block.ranges, 2 * (2 * split + 1))
    of_children[0], of_children[1] = start, middle
    of_children[2], of_children[3] = middle, stop
    return middle - start, stop - middle


@bare_kernel
def partition_nodes(handle: Array, splits: Array, members: Array, first: int, spare: Array) -> None:
    for split in range(first, len(splits)):
        partition_node(handle, splits, members, split, spare)


@bare_kernel
def write_leaves(leaf: Array, sampled: Array, ranges: Array, leaf_of_node: Array) -> None:
    """Give each sampled row the leaf in whose range it lies."""
    for node in range(len(leaf_of_node)):
        number = leaf_of_node[node]
        if number >= 0:
            for i in range(ranges[node, 0], ranges[node, 1]):
                leaf[sampled[np.uint64(i)]] = number


@kernel
def number_leaves(splits: Array) -> tuple[Array, Array]:
    """Give the children as `Tree` has them, and each node's leaf or ~ its split. Leaves count from left to right."""
    n_splits = len(splits)
    sizes, firsts = np.ones(2 * n_splits + 1, np.int32), np.zeros(2 * n_splits + 1, np.int32)
    for split in range(n_splits - 1, -1, -1):
        sizes[splits[split, NODE]] = sizes[2 * split + 1] + sizes[2 * split + 2]
    for split in range(n_splits):
        node = splits[split, NODE]
        firsts[2 * split + 1], firsts[2 * split + 2] = firsts[node], firsts[node] + sizes[2 * split + 1]
        firsts[node] = ~split
    children = np.empty((n_splits, 2), np.int32)
    for split in range(n_splits):
        children[split, 0], children[split, 1] = ~firsts[2 * split + 1], ~firsts[2 * split + 2]
    return children, firsts


@kernel
def make_monotone(values: Array, weights: Array, children: Array, directions: Array) -> None:
    """Move the leaves' values as little as possible so that each split's sides are in its direction, if it has one.

    From the bottom up, the sides are cut off at the level that costs least. That keeps the order within each.
    """
    spans = np.empty((len(children), 3), np.int64)  # of each side's leaves
    for node in range(len(children) - 1, -1, -1):
        left, right, sign = children[node, 0], children[node, 1], directions[node]
        start, middle = (~left, ~left + 1) if left < 0 else (spans[left, 0], spans[left, 2])
        stop = ~right + 1 if right < 0 else spans[right, 2]
        spans[node, 0], spans[node, 1], spans[node, 2] = start, middle, stop
        low, high = np.inf, -np.inf
        for leaf in range(start, stop if sign else start):
            low, high = (
                (low, max(high, sign * values[leaf])) if leaf < middle else (min(low, sign * values[leaf]), high)
            )
        if high <= low:
            continue
        for _ in range(50):
            level, excess = (low + high) / 2, 0.0
            for leaf in range(start, stop):
                beyond = sign * values[leaf] - level
                excess += weights[leaf] * (max(beyond, 0.0) if leaf < middle else min(beyond, 0.0))
            low, high = (level, high) if excess > 0 else (low, level)
        for leaf in range(start, stop):
            values[leaf] = sign * (min(sign * values[leaf], low) if leaf < middle else max(sign * values[leaf], low))


@kernel
def list_levels(splits: Array, members: Array, levels: Array, starts: Array) -> tuple[Array, Array]:
    """List the levels in these splits' sets, and where each set ends. A column has the `levels` from its start on."""
    out, ends, count = np.empty(256 * len(splits) + 1, np.uint32), np.empty(len(splits), np.int64), 0
    for split in range(len(splits)):
        first, stop = starts[splits[split, COLUMN]], starts[splits[split, COLUMN] + 1]
        for bin_ in range(stop - first):
            out[count] = levels[first + bin_]
            count += (members[splits[split, MEMBERS], bin_ >> 3] >> (bin_ & 7)) & 1
        ends[split] = count
    return out[:count], ends
