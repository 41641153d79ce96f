"""Finding rows' leaves in a tree of up to 256, by asking every split about every row.

From the bottom up, each split selects between the leaves that its two sides would give. That is many more questions
than walking asks, but a vector answers 32 at once and no row is moved, so it takes a third of the time.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import SET_BYTES, Nodes
from zarrboost.kernels.cpu import jit
from zarrboost.kernels.cpu.bin_matrix import column_of, matrix_of
from zarrboost.kernels.cpu.jit import bare_helper, bare_inline, inline, kernel
from zarrboost.kernels.cpu.lanes import N_LANES, filled, load_lanes, store_lanes, where_absent, where_below
from zarrboost.kernels.cpu.pointers import Pointer, advanced, start_of

_MOST_LEAVES = 256
_GROUPS = 8  # of rows that fill the lanes, which are prepared together so that each column is read in long runs
# A column is prepared as signed bytes that rise with its bins, or that fall, or as the runs that locate them in sets.
_RISING, _FALLING, _LOCATED = range(3)
_NONE = -1
i64: Any = np.int64
u8: Any = np.uint8


class Step(NamedTuple):
    """The columns of a table of steps. Each keeps the leaves so far where a test fails, and else takes others."""

    start: int = 0  # a leaf that replaces those so far beforehand, which are then stacked, or _NONE
    offset: int = 1  # of the prepared column
    bound: int = 2  # of a test for a threshold
    members: int = 3  # the offset of a test's set, or _NONE
    other: int = 4  # the leaf to take, or _NONE for those on top of the stack


_STEP = Step()


class Program(NamedTuple):
    """A tree as the steps that find its leaves."""

    steps: Array
    members: Array
    prepared: Array  # for each prepared column: its number, its form, and its offset
    n_bytes: int  # of all prepared columns, for one group of rows


def suits(nodes: Nodes) -> bool:
    """Tell whether a tree's rows can be routed in this way."""
    return len(nodes.sets) < _MOST_LEAVES and jit.has_feature("avx2")


@kernel
def select_leaves(leaf: Array, bins: Array, statistics: Array, nodes: Nodes) -> None:
    """Fill `leaf` for one tree whose nodes are listed."""
    program, matrix = _program_of(nodes, len(bins) + len(statistics)), matrix_of(bins, statistics)
    room = np.empty(_GROUPS * program.n_bytes + (_MOST_LEAVES + 1) * N_LANES, np.uint8)
    prepared = advanced(start_of(room), -i64(room.ctypes.data) % 64)
    stack = advanced(prepared, _GROUPS * program.n_bytes)
    for first in range(0, len(leaf), _GROUPS * N_LANES):
        n_rows = min(len(leaf) - first, _GROUPS * N_LANES)
        for column, form, offset in program.prepared:
            source = advanced(column_of(matrix, column), first)
            for at in range(0, n_rows, N_LANES):
                target = advanced(prepared, at // N_LANES * program.n_bytes + offset)
                _prepare(target, advanced(source, at), min(n_rows - at, N_LANES), form)
        for at in range(0, n_rows, N_LANES):
            _run(program.steps, start_of(program.members), advanced(prepared, at // N_LANES * program.n_bytes), stack)
            leaves = advanced(start_of(leaf), first + at)
            for row in range(min(n_rows - at, N_LANES)):
                leaves[row] = stack[row]
    room[0] = 0  # which keeps the array alive until here


@bare_inline
def _prepare(target: Pointer, bins: Pointer, count: int, form: int) -> None:
    flip = u8(0x80 if form == _RISING else 0x7F)
    for row in range(0 if form == _LOCATED else count):
        target[row] = bins[row] ^ flip
    for row in range(count if form == _LOCATED else 0):
        byte = u8(u8(bins[row] >> 3) & u8(15)) | u8(bins[row] & u8(0x80))
        target[row], target[N_LANES + row] = byte, byte ^ u8(0x80)
        low = u8(2 if bins[row] & 1 else 1)  # in steps that bytes have vector instructions for
        low = u8(low << 2) if bins[row] & 2 else low
        target[2 * N_LANES + row] = u8(low << 4) if bins[row] & 4 else low


@bare_helper
def _run(steps: Array, all_members: Pointer, prepared: Pointer, stack: Pointer) -> None:
    """Find the leaves of a group of rows, and leave them at the bottom of the stack."""
    leaves, top = filled(0), stack
    for number in range(len(steps)):
        step = advanced(start_of(steps), number * len(_STEP))
        if step[_STEP.start] != _NONE:
            store_lanes(top, leaves)
            leaves, top = filled(step[_STEP.start]), advanced(top, N_LANES)
        column, other = advanced(prepared, step[_STEP.offset]), step[_STEP.other]
        if step[_STEP.members] != _NONE:
            members = advanced(all_members, step[_STEP.members])
            if other != _NONE:
                leaves = where_absent(column, members, filled(other), leaves)
            else:
                top = advanced(top, -N_LANES)
                leaves = where_absent(column, members, load_lanes(top), leaves)
        elif other != _NONE:
            leaves = where_below(column, step[_STEP.bound], filled(other), leaves)
        else:
            top = advanced(top, -N_LANES)
            leaves = where_below(column, step[_STEP.bound], load_lanes(top), leaves)
    store_lanes(stack, leaves)


@inline
def _program_of(nodes: Nodes, n_columns: int) -> Program:
    """List the splits so that each follows those below it, with its left side before its right."""
    n_splits, n_prepared, n_bytes = len(nodes.sets), 0, 0
    steps, members = np.empty((n_splits, len(_STEP)), np.int32), np.empty((n_splits, SET_BYTES), np.uint8)
    prepared, offsets = np.empty((n_splits, 3), np.int64), np.full((n_columns, 3), _NONE)
    waiting, n_waiting = np.zeros(n_splits + 1, np.int32), 1
    for number in range(n_splits - 1, -1, -1):
        n_waiting -= 1
        split, step = waiting[n_waiting], steps[number]
        left, right = nodes.children[split, 0], nodes.children[split, 1]
        for child in left, right:
            waiting[n_waiting] = child
            n_waiting += child >= 0
        # The leaves so far are the right side's, unless only the left side has splits.
        takes_right, threshold = left >= 0 and right < 0, i64(nodes.thresholds[split])
        step[_STEP.start] = ~right if left < 0 and right < 0 else _NONE
        step[_STEP.other] = ~right if takes_right else ~left if left < 0 else _NONE
        step[_STEP.bound] = 127 - threshold if takes_right else threshold - 127
        step[_STEP.members] = _NONE
        form = _FALLING if takes_right else _RISING
        if nodes.sets[split] >= 0:
            form, step[_STEP.members] = _LOCATED, number * SET_BYTES
            for byte in range(SET_BYTES):
                members[number, byte] = nodes.members[nodes.sets[split], byte] ^ (255 * takes_right)
        column = nodes.columns[split]
        if offsets[column, form] == _NONE:
            offsets[column, form] = n_bytes
            prepared[n_prepared, 0], prepared[n_prepared, 1], prepared[n_prepared, 2] = column, form, n_bytes
            n_prepared, n_bytes = n_prepared + 1, n_bytes + N_LANES * (3 if form == _LOCATED else 1)
        step[_STEP.offset] = offsets[column, form]
    return Program(steps, members, prepared[:n_prepared], n_bytes)
