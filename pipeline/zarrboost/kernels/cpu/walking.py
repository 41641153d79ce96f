"""Sending rows down a tree of any shape. Each node divides its rows in two, so no branch depends on a row."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.addresses import bytes_at, copy_bytes, int64_at, uint32_at
from zarrboost.kernels.cpu.jit import bare_inline, inline
from zarrboost.kernels.cpu.vectors import are_above, are_members, deal_eight_words, deal_four_pairs

SET_BYTES = 32
_FEW_ROWS = 6  # which are quicker sent down one by one
u64: Any = np.uint64
i64: Any = np.int64


class Nodes(NamedTuple):
    """The splits of some trees. Each asks whether a row's byte in its column is above its threshold, or in its set."""

    columns: Array
    thresholds: Array
    sets: Array  # a row of `members`, or -1
    members: Array  # (sets, SET_BYTES): a bit for each byte, the lowest first
    children: Array  # (splits, 2): zeros for a symmetric tree, and otherwise as `Tree` has them
    starts: Array  # of each tree's splits, and then their number


class Work(NamedTuple):
    byte: Array
    order: Array
    spare: Array
    waiting: Array  # nodes, each with its part of the order


@inline
def work_for(n_rows: int) -> Work:
    order, spare = np.empty(n_rows, np.uint32), np.empty(n_rows + 8, np.uint32)
    return Work(np.empty(n_rows, np.uint8), order, spare, np.empty((n_rows + 1, 3), np.int32))


@inline
def answer(nodes: Nodes, split: int, byte: Any) -> int:
    if nodes.sets[split] < 0:
        return int(byte > nodes.thresholds[split])
    return (nodes.members[nodes.sets[split], byte >> 3] >> (byte & 7)) & 1


@bare_inline
def _goes_right(byte: Any, threshold: int, members: int) -> int:
    return (i64(bytes_at(members)[byte >> 3]) >> (byte & 7)) & 1 if members else i64(byte > threshold)


@bare_inline
def divide(order: int, cargo: int, count: int, spare: Array, column: int, threshold: int, members: int) -> int:
    """Put the rows for which a split is false first, in their order, and say how many they are.

    These are addresses: `order` of the rows' numbers, `cargo` of eight bytes that go with each or 0, `column` of their
    bins, and `members` of the split's set or 0.
    """
    rows, bins, n_right = uint32_at(order), bytes_at(column), 0
    rights, right_cargo = i64(spare.ctypes.data), i64(spare.ctypes.data) + 4 * (count + 8)
    for first in range(0, count - 7, 8):
        at = order + 4 * first
        mask, n_left = (
            are_members(at, column, members) if members else are_above(at, column, threshold),
            first - n_right,
        )
        if cargo:
            source, left, right = cargo + 8 * first, cargo + 8 * n_left, right_cargo + 8 * n_right
            moved = 8 * deal_four_pairs(source, mask & 15, left, right)
            deal_four_pairs(source + 32, mask >> 4, left + 32 - moved, right + moved)
        n_right += deal_eight_words(at, mask, order + 4 * n_left, rights + 4 * n_right)
    for i in range(count & ~7, count):
        row = rows[i - n_right] = uint32_at(rights)[n_right] = rows[i]
        if cargo:
            int64_at(cargo)[i - n_right] = int64_at(right_cargo)[n_right] = int64_at(cargo)[i]
        n_right += _goes_right(bins[row], threshold, members)
    copy_bytes(order + 4 * (count - n_right), rights, 4 * n_right)
    if cargo:
        copy_bytes(cargo + 8 * (count - n_right), right_cargo, 8 * n_right)
    return count - n_right


def spare_with_cargo(n_rows: int) -> Array:
    return np.empty(3 * (n_rows + 8), np.uint32)


@bare_inline
def set_start(members: Array, number: int) -> int:
    return 0 if number < 0 else i64(members.ctypes.data) + SET_BYTES * number


@inline
def column_start(bins: Array, more_bins: Array, column: int) -> int:
    """The address of a column among those of two arrays."""
    n_columns, n_rows = bins.shape
    in_first, in_second = i64(bins.ctypes.data), i64(more_bins.ctypes.data) - n_columns * n_rows
    return (in_first if column < n_columns else in_second) + column * n_rows


@inline
def walk(leaf: Array, work: Work, bins: Array, more_bins: Array, first: int, nodes: Nodes, root: int) -> None:
    """Fill `leaf` for the rows from `first` on. The columns of `more_bins` follow those of `bins`."""
    for row in range(len(leaf)):
        work.order[row] = row
    walk_listed(leaf, len(leaf), work, bins, more_bins, first, nodes, root)


@inline
def walk_listed(
    leaf: Array, count: int, work: Work, bins: Array, more_bins: Array, first: int, nodes: Nodes, root: int
) -> None:
    """For the rows that the work's order starts with."""
    order, spare, waiting, n_waiting = work.order, work.spare, work.waiting, 1
    waiting[0, 0], waiting[0, 1], waiting[0, 2] = 0, 0, count
    while n_waiting:
        n_waiting -= 1
        node, start, stop = i64(waiting[n_waiting, 0]), waiting[n_waiting, 1], i64(waiting[n_waiting, 2])
        while node >= 0 and stop - start > _FEW_ROWS:
            column = column_start(bins, more_bins, nodes.columns[root + node]) + first
            members = set_start(nodes.members, nodes.sets[root + node])
            rows, threshold = i64(order.ctypes.data) + 4 * start, nodes.thresholds[root + node]
            middle = start + divide(rows, 0, stop - start, spare, column, threshold, members)
            waiting[n_waiting, 0], waiting[n_waiting, 1], waiting[n_waiting, 2] = (
                nodes.children[root + node, 1],
                middle,
                stop,
            )
            node, stop, n_waiting = nodes.children[root + node, 0], middle, n_waiting + (middle < stop)
        for i in range(start, stop if node < 0 else start):
            leaf[order[u64(i)]] = ~node
        for i in range(start, start if node < 0 else stop):
            row, below = order[u64(i)], node
            while below >= 0:
                byte = bytes_at(column_start(bins, more_bins, nodes.columns[root + below]))[first + row]
                below = nodes.children[root + below, answer(nodes, root + below, byte)]
            leaf[row] = ~below
