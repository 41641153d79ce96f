"""A tree as a table of its splits, in the order in which they were made. Places are as `records` describes them."""

from __future__ import annotations

from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.addresses import int32_at
from zarrboost.kernels.cpu.jit import bare_helper, bare_kernel, kernel
from zarrboost.kernels.cpu.records import LANES, ORDER, RANGES, TERMS, column_at
from zarrboost.kernels.cpu.walking import divide, set_start

# What a split holds. It divides the node at PLACE, and SET is its row of members, or -1.
PLACE, COLUMN, THRESHOLD, VARIANT, SET, N_FIELDS = range(6)
# The variants' numbers are those in checkpoints. The threshold of ONE_LEVEL is its bin.
PLAIN, SIDED, LEVELS, ONE_LEVEL = -1, 3, 4, 5
i64: Any = np.int64


@bare_helper
def divide_node(block: Array, splits: Array, members: Array, split: int, spare: Array) -> None:
    """Give a block's rows of a node to its sides."""
    ranges, place = int32_at(block[RANGES]), splits[split, PLACE]
    start, stop = i64(ranges[2 * place]), i64(ranges[2 * place + 1])
    column, in_set = column_at(block, splits[split, COLUMN]), set_start(members, splits[split, SET])
    order, cargo = block[ORDER] + 4 * start, block[TERMS] + 8 * start if block[LANES] == 2 else 0
    middle = start + divide(order, cargo, stop - start, spare, column, splits[split, THRESHOLD], in_set)
    ranges[4 * split + 2], ranges[4 * split + 3], ranges[4 * split + 4], ranges[4 * split + 5] = (
        start,
        middle,
        middle,
        stop,
    )


@bare_kernel
def divide_nodes(block: Array, splits: Array, members: Array, first: int, spare: Array) -> None:
    for split in range(first, len(splits)):
        divide_node(block, splits, members, split, spare)


@bare_kernel
def write_leaves(leaf: Array, order: Array, ranges: Array, leaf_of_place: Array) -> None:
    for place in range(len(leaf_of_place)):
        number = leaf_of_place[place]
        if number >= 0:
            for i in range(ranges[place, 0], ranges[place, 1]):
                leaf[order[np.uint64(i)]] = number


@kernel
def number_leaves(splits: Array) -> tuple[Array, Array]:
    """The children as `Tree` has them, and each place's leaf or ~ its split. Leaves count from left to right."""
    n_splits = len(splits)
    sizes, firsts = np.ones(2 * n_splits + 1, np.int32), np.zeros(2 * n_splits + 1, np.int32)
    for split in range(n_splits - 1, -1, -1):
        sizes[splits[split, PLACE]] = sizes[2 * split + 1] + sizes[2 * split + 2]
    for split in range(n_splits):
        place = splits[split, PLACE]
        firsts[2 * split + 1], firsts[2 * split + 2] = firsts[place], firsts[place] + sizes[2 * split + 1]
        firsts[place] = ~split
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
    """The levels in these splits' sets, and where each one's end. A column has the `levels` from its start on."""
    out, ends, count = np.empty(256 * len(splits) + 1, np.uint32), np.empty(len(splits), np.int64), 0
    for split in range(len(splits)):
        first, stop = starts[splits[split, COLUMN]], starts[splits[split, COLUMN] + 1]
        for bin_ in range(stop - first):
            out[count] = levels[first + bin_]
            count += (members[splits[split, SET], bin_ >> 3] >> (bin_ & 7)) & 1
        ends[split] = count
    return out[:count], ends
