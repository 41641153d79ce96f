"""Sending rows down a tree of any shape. Each node partitions its rows in two, so no branch depends on a row."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import SET_BYTES, Nodes
from zarrboost.kernels.cpu.bin_matrix import BinMatrix, column_of
from zarrboost.kernels.cpu.jit import bare_inline, inline
from zarrboost.kernels.cpu.pointers import Pointer, advanced, as_words, copy_items, start_of
from zarrboost.kernels.cpu.vectors import are_above, are_members, deal_eight_rows, deal_four_words

_FEW_ROWS = 6  # which are quicker sent down one by one
u64: Any = np.uint64
i64: Any = np.int64


class Test(NamedTuple):
    """What a split asks of the bins in its column."""

    bins: Pointer
    threshold: int
    members: Pointer
    is_set: bool


class Work(NamedTuple):
    byte: Array
    order: Array
    spare: Array
    waiting: Array  # nodes, each with its part of the order


@inline
def work_for(n_rows: int) -> Work:
    order, spare = np.empty(n_rows, np.uint32), np.empty(n_rows + 8, np.uint32)
    return Work(np.empty(n_rows, np.uint8), order, spare, np.empty((n_rows + 1, 3), np.int32))


def spare_for(n_rows: int) -> Array:
    """Make room for `partition` to move so many rows with their gradients."""
    return np.empty(3 * (n_rows + 8), np.uint32)


@bare_inline
def make_test(bins: Pointer, threshold: int, members: Array, number: int) -> Test:
    """Ask for the row of `members` with this number, or if that is -1 for the threshold."""
    return Test(bins, i64(threshold), advanced(start_of(members), SET_BYTES * i64(number)), number >= 0)


@bare_inline
def test_of(matrix: BinMatrix, first_row: int, nodes: Nodes, split: int) -> Test:
    bins = advanced(column_of(matrix, nodes.columns[split]), first_row)
    return make_test(bins, nodes.thresholds[split], nodes.members, nodes.sets[split])


@bare_inline
def goes_right(test: Test, row: int) -> int:
    byte = i64(test.bins[row])
    return (i64(test.members[byte >> 3]) >> (byte & 7)) & 1 if test.is_set else i64(byte > test.threshold)


@bare_inline
def partition(rows: Pointer, count: int, test: Test, spare: Array, moves_words: bool, words: Pointer) -> int:
    """Put the rows that go left first, in their order, and say how many they are. A word may move with each."""
    right_rows, n_right = start_of(spare), 0
    right_words = as_words(advanced(right_rows, count + 8))
    for first in range(0, count - 7, 8):
        eight, n_left = advanced(rows, first), first - n_right
        mask = (
            are_members(eight, test.bins, test.members) if test.is_set else are_above(eight, test.bins, test.threshold)
        )
        if moves_words:
            left, right = advanced(words, n_left), advanced(right_words, n_right)
            moved = deal_four_words(advanced(words, first), mask & 15, left, right)
            deal_four_words(advanced(words, first + 4), mask >> 4, advanced(left, 4 - moved), advanced(right, moved))
        n_right += deal_eight_rows(eight, mask, advanced(rows, n_left), advanced(right_rows, n_right))
    for i in range(count & ~7, count):
        row = rows[i - n_right] = right_rows[n_right] = rows[i]
        if moves_words:
            words[i - n_right] = right_words[n_right] = words[i]
        n_right += goes_right(test, i64(row))
    n_left = count - n_right
    copy_items(advanced(rows, n_left), right_rows, n_right)
    if moves_words:
        copy_items(advanced(words, n_left), right_words, n_right)
    return n_left


@inline
def walk(leaf: Array, work: Work, matrix: BinMatrix, first: int, nodes: Nodes, root: int) -> None:
    """Fill `leaf` for the rows from `first` on."""
    for row in range(len(leaf)):
        work.order[row] = row
    walk_listed(leaf, len(leaf), work, matrix, first, nodes, root)


@inline
def walk_listed(leaf: Array, count: int, work: Work, matrix: BinMatrix, first: int, nodes: Nodes, root: int) -> None:
    """Fill `leaf` for the rows that the work's order starts with."""
    order, waiting, n_waiting = work.order, work.waiting, 1
    waiting[0, 0], waiting[0, 1], waiting[0, 2] = 0, 0, count
    while n_waiting:
        n_waiting -= 1
        node, start, stop = i64(waiting[n_waiting, 0]), waiting[n_waiting, 1], i64(waiting[n_waiting, 2])
        while node >= 0 and stop - start > _FEW_ROWS:
            rows, test = advanced(start_of(order), start), test_of(matrix, first, nodes, root + node)
            middle = start + partition(rows, stop - start, test, work.spare, False, as_words(rows))
            waiting[n_waiting, 0] = nodes.children[root + node, 1]
            waiting[n_waiting, 1], waiting[n_waiting, 2] = middle, stop
            n_waiting += middle < stop
            node, stop = nodes.children[root + node, 0], middle
        for i in range(start, stop if node < 0 else start):
            leaf[order[u64(i)]] = ~node
        for i in range(start, start if node < 0 else stop):
            row, below = order[u64(i)], node
            while below >= 0:
                below = nodes.children[root + below, goes_right(test_of(matrix, first, nodes, root + below), i64(row))]
            leaf[row] = ~below
