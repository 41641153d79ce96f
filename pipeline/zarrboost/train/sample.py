"""`Sample`: the rows that a tall table's tree is grown on, copied side by side.

A tall table is visited once for each tree. That pass applies the last tree, takes the gradients and draws the sample,
whose rows then weigh as much as those that they stand for. Growers and solvers see it as a small table of its own.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.cache import CacheMiss
from zarrboost.engine.memory.arrays import Allocate, Shapes
from zarrboost.engine.reduction import Sum, add_up
from zarrboost.kernels.devices import to_host
from zarrboost.kernels.host import exact
from zarrboost.losses.base import typical_size
from zarrboost.pool.rows.blocks import Block
from zarrboost.train.state import FitState, Start

_MARGIN = 1.03  # on the rows that a sample is expected to have
_GROWTH = 0.25  # the least share by which its room grows
_VALUE_BITS = 8  # that a leaf of the median size keeps


class _Drawn(Block):
    """A block whose rows are replaced for each tree. Those after the first `n_filled` have no weight."""

    n_filled = 0

    @staticmethod
    def shapes(like: Block, n_rows: int) -> Shapes:
        return {
            "bins": ((like.n_columns, n_rows), np.uint8),
            "label": ((len(like.label), n_rows), like.label.dtype),
            "weight": ((n_rows,), np.float32),
            "numbers": ((n_rows,), np.uint32),
            "baseline": ((0, n_rows), np.float64),
        }

    @property
    def row_offsets(self) -> Array:  # type: ignore[override]
        """The low bits of the rows' numbers in their table, which decide how their gradients are rounded."""
        return self.arrays["numbers"]


class Sample:
    """One span's sample. Its room stays from tree to tree, and grows when a draw needs more."""

    def __init__(self, start: Start, n_expected: float, most_rows: int, allocate: Allocate) -> None:
        self._start, self._most_rows, self._allocate = start, most_rows, allocate
        self._n_wanted = int(n_expected * _MARGIN) + 1
        self._first_rows = math.ceil(self._n_wanted / math.ceil(self._n_wanted / most_rows))  # so that blocks are alike
        self._lock = threading.Lock()
        self._parts: list[tuple[_Drawn, FitState]] = []
        self._n_sources = 0  # the span's states
        self._draw = -1, 0  # the position in the log, and the attempt
        self._sources: set[int] = set()  # the first rows of the states that are in that draw
        self._sizes: Array | None = None
        self._sized_at = -1  # the position in the log of the tree whose leaves have those sizes

    def join(self) -> bool:
        self._n_sources += 1
        return self._n_sources == 1

    def add(self, source: FitState, attempt: int, rows: Array, weights: Array) -> None:
        """Copy a state's drawn rows. A task may run twice or late, so a repeated or earlier draw changes nothing."""
        with self._lock:
            if (draw := (source.applied, attempt)) > self._draw:
                self._draw = draw
                self._empty()
            if draw < self._draw or source.block.first_row in self._sources:
                return
            done = 0
            while done < len(rows) or not self._parts:
                done += self._append(source, rows[done:], weights[done:])
            self._sources.add(source.block.first_row)

    def states(self) -> Sequence[FitState]:
        with self._lock:
            if len(self._sources) < self._n_sources:
                raise CacheMiss
            return [state for number, (block, state) in enumerate(self._parts) if block.n_filled or not number]

    def count_leaves(self, source: FitState, leaf: Array, n_leaves: int) -> None:
        """Add a state's rows to the sizes of a tree's leaves, unless another state has already met a later tree."""
        sizes = source.device.memory.zeros((2, n_leaves, exact.WIDTH), np.int64)
        source.device.leaves.add_leaf_sizes(sizes, leaf, source.block.weight)
        with self._lock:
            if source.applied > self._sized_at:
                self._sized_at, self._sizes = source.applied, None
            if source.applied == self._sized_at:
                self._sizes = add_up(self._sizes, to_host(sizes))

    def leaf_sizes(self) -> Array | None:
        """Give the exact sums (2, leaves) of the weights and the rows in the last tree's leaves, if there is a tree."""
        return self._sizes

    def _empty(self) -> None:
        self._sources.clear()
        for block, state in self._parts:
            with state.lock:
                state.applied = self._draw[0]
                state.device.memory.clear(block.arrays["weight"])
                block.arrays.changed("weight")
                block.n_filled = 0
                state.forget_tree()
                state.put_away()

    def _append(self, source: FitState, rows: Array, weights: Array) -> int:
        """Copy as many rows as fit into the first block that has room, and say how many they are."""
        with_room = (part for part in self._parts if part[0].n_filled < part[0].n_rows)
        block, state = next(with_room, None) or self._add_part(source.block, len(rows))
        first = block.n_filled
        rows = rows[: block.n_rows - first]
        places = source.block.row_offsets[rows] if len(source.block.row_offsets) else rows
        filled, device = slice(first, first + len(rows)), state.device
        with state.lock:
            device.drawing.copy_rows(block.arrays["bins"], first, source.block.bins, rows)
            device.drawing.copy_rows(block.arrays["label"], first, source.block.label, rows)
            device.drawing.copy_rows(state.arrays["statistics"], first, source.statistics, rows)
            device.drawing.copy_rows(state.scores, first, source.scores, rows)
            device.memory.write(block.arrays["weight"][filled], weights[: len(rows)])
            device.memory.write(block.row_offsets[filled], places + np.uint32(source.block.first_row % 2**32))
            block.arrays.changed("bins", "label", "weight", "numbers")
            state.arrays.changed("statistics", "scores")
            block.n_filled, state.unwritten = filled.stop, state.layouts
            state.forget_tree()
            state.put_away()
        return len(rows)

    def _add_part(self, like: Block, n_needed: int) -> tuple[_Drawn, FitState]:
        n_held = sum(block.n_rows for block, _ in self._parts)
        n_rows = self._first_rows if n_held < self._n_wanted else max(n_needed, math.ceil(n_held * _GROWTH))
        n_rows = min(n_rows, self._most_rows)
        block = _Drawn(0, n_rows, self._allocate(_Drawn.shapes(like, n_rows)))
        state = FitState(block, self._start, self._allocate)
        state.applied = self._draw[0]
        self._parts.append((block, state))
        return block, state


def rounded_leaves(values: Array, weights: Array) -> Array:
    """Round values (1, leaves, dimensions) far below a sample's noise, so that the scores take half the bytes on disk.

    They become multiples of a power of two, which in each dimension is under a hundredth of the median size.
    """
    sizes = [typical_size(own, weights) for own in values[0].T]
    units = np.ldexp(1.0, np.frexp(sizes)[1] - _VALUE_BITS)
    return np.rint(values / units) * units


class SummingLeafSizes(Sum[FitState, Array | None]):
    """A reduction that adds up the sizes of the last tree's leaves, which were counted as the rows went through it."""

    name = "leaf-sizes"

    def start(self) -> None:
        return None

    def add(self, total: Array | None, state: FitState) -> Array | None:
        return add_up(total, state.sample.leaf_sizes()) if state.sample and state.speaks_for_span else total
