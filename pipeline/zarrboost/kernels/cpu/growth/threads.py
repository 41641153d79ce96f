"""Waves without rounds, where all rows are in one process's memory.

Each thread takes whole nodes, and partitions, builds and scores them, so no histogram has to leave its cache.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import SplitParams
from zarrboost.kernels.cpu.growth.state import Growth, children_may_split, lighter_child, parent_of, sibling_of
from zarrboost.kernels.cpu.growth.waves import plan_wave
from zarrboost.kernels.cpu.histogram import by_rows, narrow
from zarrboost.kernels.cpu.jit import bare_inline, bare_kernel, pasted
from zarrboost.kernels.cpu.partition.split_tables import partition_node
from zarrboost.kernels.cpu.partition.walking import spare_for
from zarrboost.kernels.cpu.pointers import count_up, read_count
from zarrboost.kernels.cpu.split.nodes import score_node
from zarrboost.kernels.cpu.split.orders import Scratch, scratch_for
from zarrboost.kernels.layouts import Layout, narrow_shape

# The counters that threads share lie a line of the cache apart: the next split to take, and how many are open to them,
# and are done.
NEXT, OPEN, DONE, STOPPED, N_COUNTERS = range(0, 80, 16)
_SPINS = 500_000  # after which an idle thread lets the system run another
i64: Any = np.int64


class Team(NamedTuple):
    """What the threads share beside the tree."""

    counters: Array
    handles: Array  # of the blocks
    layout: Layout
    offsets: Array
    n_threads: int
    many_rows: float  # that one thread should not be left with while the others wait


class Workspace(NamedTuple):
    """A thread's own arrays."""

    spare: Array
    tile: by_rows.Tile
    narrow: Array
    histograms: Array  # for two nodes that are not kept
    scratch: Scratch


def workspace_for(block_rows: int, layout: Layout, n_bins: int, n_channels: int) -> Workspace:
    return Workspace(
        spare=spare_for(block_rows),
        tile=by_rows.tile_for(n_channels),
        narrow=np.zeros(narrow_shape(layout.counters[-1], n_channels, by_rows=True), np.int64),
        histograms=np.empty((2, n_bins, n_channels), np.int64),
        scratch=scratch_for(n_channels),
    )


@bare_kernel
def is_even(growth: Growth, n_threads: int, many_rows: float) -> bool:
    """Tell whether the wave's splits can be shared among the threads, or else are too quick to matter."""
    total = largest = 0.0
    for split in range(growth.progress[0].first, growth.progress[0].end):
        n_rows = parent_of(growth, split).n_rows
        total, largest = total + n_rows, max(largest, n_rows)
    return largest - total / n_threads <= max(many_rows, total / n_threads / 4)


@bare_kernel
def take_splits(split: int, team: Team, growth: Growth, params: SplitParams, own: Workspace) -> int:
    """Take splits until the tree is finished or a wave is uneven, and return -1. Whoever ends a wave plans the next.

    So nobody waits for a thread that has not started. After a long wait, it returns the `split` to call it with again.
    """
    counters, progress = team.counters, growth.progress[0]
    while True:
        split, spins = count_up(counters, NEXT, 1) if split < 0 else split, 0
        while split >= read_count(counters, OPEN):
            if read_count(counters, STOPPED):
                return -1
            spins += 1
            if spins == _SPINS:
                return split
        _apply_split(split, team, growth, params, own)
        end, split = progress.end, -1
        if count_up(counters, DONE, 1) + 1 == end:
            plan_wave(growth, params)
            if progress.finished or not is_even(growth, team.n_threads, team.many_rows):
                count_up(counters, STOPPED, 1)
            else:
                count_up(counters, OPEN, progress.end - end)


@pasted
def _apply_split(split: int, team: Team, growth: Growth, params: SplitParams, own: Workspace) -> None:
    """Partition a node's rows, and score its children."""
    states, parent, n_left, n_right = growth.candidates.nodes, parent_of(growth, split), 0, 0
    for block in range(len(team.handles)):
        left, right = partition_node(team.handles[block], growth.splits, growth.members, split, own.spare)
        n_left, n_right = n_left + left, n_right + right
    states[2 * split + 1].n_rows, states[2 * split + 2].n_rows = n_left, n_right
    if not children_may_split(growth, split):
        return
    small = 2 * split + 1 + (n_right < n_left)
    large = sibling_of(small)
    if small != lighter_child(growth, split):
        states[small].slot, states[large].slot = states[large].slot, states[small].slot
    of_small = own.histograms[0] if states[small].slot < 0 else growth.kept[states[small].slot]
    of_large = own.histograms[1] if states[large].slot < 0 else growth.kept[states[large].slot]
    for node in small, large:
        histogram = of_small if node == small else of_large
        if node == large and parent.slot >= 0:
            narrow.subtract(histogram, parent.packed, of_small, states[small].packed)
            states[node].packed = parent.packed
        else:
            states[node].packed = _build(node, parent.packed, team, own, histogram)
        score_node(histogram, i64(0), team.offsets, node, params, growth.candidates, own.scratch)


@bare_inline
def _build(node: int, must_fit: bool, team: Team, own: Workspace, histogram: Array) -> bool:
    """Build a node's histogram, and say whether it is packed. All that is below a packed node `must_fit`."""
    load = i64(0)
    if not must_fit:
        narrow.clear(histogram)
    for block in range(len(team.handles)):
        load = by_rows.add_node(team.handles[block], node, team.layout, own.tile, own.narrow, load, histogram)
    packed = histogram.shape[1] == 2 and load < narrow.LIMIT
    narrow.empty(own.narrow, team.layout, histogram, packed)
    return packed
