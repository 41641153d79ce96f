"""How a fit's histograms are divided into groups of columns, and how many are kept, to suit the memory."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.executor import Executor
from zarrboost.engine.graph import FAN_IN
from zarrboost.engine.memory.budget import MB
from zarrboost.kernels.layouts import Group, narrow_bytes

_MOST_TASK_BYTES = 128 * MB  # of the histograms that one task builds
_MOST_KEPT_BYTES = 2000 * MB
_MOST_KEPT_ON_A_WORKER = 64 * MB  # by symmetric trees, whose larger histograms are better scored where they lie
_LEAST_SLOTS = 4  # that a group of columns should leave room for


class HistogramPlan(NamedTuple):
    groups: list[Group]
    task_bytes: int  # of the histograms that one task holds
    kept_bytes: int  # of those that the coordinator keeps, so that a sibling follows by subtraction
    n_kept: int  # nodes. For symmetric trees it is 1 if each level's parents are kept.
    n_scorers: int = 1  # workers that each add up and score a group
    slots_per_round: int = 0  # nodes that one round builds, where trees are not symmetric


@dataclass(frozen=True)
class HistogramSizes:
    """The facts about a fit from which the sizes of its histograms follow."""

    executor: Executor
    n_rows: int
    n_bins: Array  # by column
    n_channels: int
    n_leaves: int

    @property
    def n_copies(self) -> int:
        """The number of copies of a sum that exist while those of several tasks are added up."""
        return 2 + min(self.executor.n_processes(), FAN_IN) if self.executor.on_cluster else 2

    @property
    def bin_bytes(self) -> int:
        """The bytes of one bin in one node, with its copies and its narrow sums."""
        return 8 * self.n_copies * self.n_channels + narrow_bytes(1, self.n_channels, by_rows=False)

    @property
    def node_bytes(self) -> int:
        """The bytes of one node's finished histogram."""
        return int(self.n_bins.sum()) * 8 * self.n_channels

    def by_level(self, task_room: int, fit_room: int, threads: int, may_keep: bool) -> HistogramPlan:
        """Plan for symmetric trees, of which a round builds a whole level."""
        local = not self.executor.on_cluster
        n_slots = self.n_leaves // 2
        parent_bytes = n_slots // 2 * self.node_bytes
        most_kept = min(fit_room // 4, _MOST_KEPT_BYTES if local else _MOST_KEPT_ON_A_WORKER)
        keeps = may_keep and parent_bytes <= most_kept
        level_bin_bytes = n_slots * self.bin_bytes // (2 if keeps else 1)

        # A group costs a pass over the rows. Where its histogram outweighs them, it should fit the processor's cache.
        few_rows = 8 * 256 * n_slots
        cached_bytes = max(12 * MB, 5 * 256 * level_bin_bytes)
        fits_cache = local and self.executor.gpu is None and self.n_rows <= few_rows
        most_bytes = min(task_room, cached_bytes if fits_cache else _MOST_TASK_BYTES)
        is_wide = int(self.n_bins.sum()) * level_bin_bytes > cached_bytes
        threads_share_columns = local and is_wide and self.n_rows // threads <= few_rows

        # Where histograms are too large to keep, several workers each add up and score a group.
        affordable_scorers = most_bytes // (2 * int(self.n_bins.max()) * level_bin_bytes)
        n_scorers = 1 if keeps else max(min(self.executor.n_processes(), FAN_IN, affordable_scorers), 1)
        most_bins = most_bytes // n_scorers // level_bin_bytes
        groups = group_columns(self.n_bins, most_bins, threads if threads_share_columns else n_scorers)
        return HistogramPlan(
            groups=groups,
            task_bytes=n_scorers * max(group.n_bins for group in groups) * level_bin_bytes,
            kept_bytes=parent_bytes if keeps else 0,
            n_kept=int(keeps),
            n_scorers=n_scorers,
        )

    def by_node(self, task_room: int, fit_room: int) -> HistogramPlan:
        """Plan for trees of other shapes, of which a round builds some nodes."""
        wide_bytes = self.n_bins * 8 * self.n_copies * self.n_channels
        column_bytes = wide_bytes + narrow_bytes(256, self.n_channels, by_rows=True)
        most_bytes = min(task_room, _MOST_TASK_BYTES)
        groups = group_columns(self.n_bins, most_bytes // _LEAST_SLOTS, sizes=column_bytes)
        slot_bytes = max(int(column_bytes[group.columns].sum()) for group in groups)
        n_slots = min(max(most_bytes // slot_bytes, 2), self.n_leaves)
        n_kept = min(min(fit_room // 4, _MOST_KEPT_BYTES) // self.node_bytes, self.n_leaves)
        return HistogramPlan(
            groups=groups,
            task_bytes=n_slots * slot_bytes,
            kept_bytes=n_kept * self.node_bytes,
            n_kept=n_kept,
            slots_per_round=n_slots,
        )


def group_columns(n_bins: Array, most: int, multiple: int = 1, sizes: Array | None = None) -> list[Group]:
    """Cut the columns into runs of about equal size, and of at most `most`. Their number is a `multiple` of that given.

    A column's size is its number of bins, unless `sizes` are given.
    """
    sizes = n_bins if sizes is None else sizes
    ends = np.cumsum(sizes)
    total, largest = int(ends[-1]), int(sizes.max())
    count = -(-total // max(most - largest, 1)) if total > most else 1
    count += -count % multiple
    group_of_column = (ends - 1) * min(count, total) // total
    starts = [0, *(np.flatnonzero(np.diff(group_of_column)) + 1).tolist(), len(n_bins)]
    return [
        Group(number, start, np.append(0, np.cumsum(n_bins[start:stop])))
        for number, (start, stop) in enumerate(itertools.pairwise(starts))
    ]
