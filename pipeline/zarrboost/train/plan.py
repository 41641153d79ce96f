"""How a fit is cut up to suit the memory and the threads. Nothing here changes the model."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.budget import MB
from zarrboost.engine.executor import Executor
from zarrboost.engine.graph import FAN_IN
from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.histograms import narrow_lanes
from zarrboost.kernels.cpu.records import Layout, narrow_shape
from zarrboost.params import Params
from zarrboost.train.gpu_arrays import GpuRoom
from zarrboost.train.sampling import Lanes

_MAX_BLOCK_ROWS = 1 << 18  # enough that Python's share of a round, during which threads take turns, is small
_MIN_BLOCK_ROWS = 256
_MAX_BLOCK_BYTES = 32 * MB
_MAX_GPU_BLOCK_BYTES = 3200 * MB  # a GPU needs tens of millions of rows to outweigh a round's launches
_UPDATES_PER_THREAD = 1_000_000  # per level; a thread with fewer spends longer waking than working
_NODE_WORK = 4  # of a tree that is grown node by node, between two meetings of its threads, in levels
_LEAST_SLOTS = 4  # that a group of columns should leave room for
_COLUMNS_FOR_RECORDS, _ROWS_FOR_RECORDS = 32, 600  # which repay sorting a block's rows by leaf. Rows are for each leaf.
_OTHER_ROW_BYTES = 50  # in the cache, beside the bins and a record of up to twice their size
_UPDATES_FOR_DASK = 500_000_000  # per level; below this, a graph's millisecond a round would cost over 2%
SHARE_FOR_TREES = 2  # the trees of the fits that are loaded together may take one part in so many of the room


@dataclass(frozen=True, eq=False)
class Group:
    """Neighbouring columns whose histogram is built and scored together."""

    number: int
    first_column: int
    offsets: Array  # the first cell of each column, and then the number of cells

    @property
    def columns(self) -> slice:
        return slice(self.first_column, self.first_column + len(self.offsets) - 1)


@dataclass(frozen=True)
class Plan:
    block_rows: int
    n_leaves: int  # at most
    groups: list[Group]
    groups_per_round: int
    keeps_parents: bool  # whether the leader keeps each level's histograms, so that only half the next is built
    threads: int  # that the rows are divided among, if there are so many
    span_threads: int  # that spans are cut for, since later fits that share their blocks may have more than this one
    brief: bool  # whether a round is too short to pay for a graph
    cache_ceiling: int
    table_round_bytes: int  # the most that a task should return while tables of categories are built
    copy_bytes: int  # the most that a worker should send of its scores at a time
    gpu: GpuRoom | None
    scoring_gpu: int | None  # which keeps the parents and scores the splits, where histograms need not travel
    n_kept: int  # histograms of nodes, where trees are not symmetric
    slots_per_round: int  # likewise
    few_blocks: bool  # whether a thread has only one or two
    has_records: bool  # whether histograms are built from a second copy of the bins, with a row's side by side

    def layouts(self) -> list[Layout]:
        layouts, first_byte = [], 0
        for group in self.groups:
            layouts.append(Layout.of(first_byte, group.first_column, group.offsets))
            first_byte += layouts[-1].n_bytes
        return layouts


class _Histograms(NamedTuple):
    groups: list[Group]
    scorers: int  # of groups, side by side
    task_bytes: int
    kept_bytes: int  # on the leader
    n_kept: int = 0
    slots_per_round: int = 0


@dataclass(frozen=True)
class _Needs:
    """What histograms are sized by."""

    executor: Executor
    n_rows: int
    n_bins: Array
    lanes: int
    n_leaves: int
    copies: int  # of a histogram, while those of several tasks are added up

    @property
    def cell_bytes(self) -> int:
        """In one slot."""
        return 8 * self.copies * self.lanes + 4 * narrow_lanes(self.lanes)

    def by_level(self, share: int, room: int, threads: int, may_keep: bool) -> _Histograms:
        n_bins, n_slots, local = self.n_bins, self.n_leaves // 2, not self.executor.on_cluster
        parent_bytes = n_slots // 2 * int(n_bins.sum()) * 8 * self.lanes
        keeps = may_keep and parent_bytes <= min(room // 4, 2000 * MB if local else 64 * MB)
        cell_bytes = n_slots * self.cell_bytes // (2 if keeps else 1)
        # A group costs a pass over the rows. Where its histogram outweighs them, it should fit the cache.
        tall_rows, small = 8 * 256 * n_slots, max(12 * MB, 5 * 256 * cell_bytes)
        most = min(share, 128 * MB if self.executor.gpu is not None or not local or self.n_rows > tall_rows else small)
        by_columns = local and self.n_rows // threads <= tall_rows and int(n_bins.sum()) * cell_bytes > small
        # Where histograms are too large to keep, several workers each add up and score a group.
        affordable = most // (2 * int(n_bins.max()) * cell_bytes)
        scorers = 1 if keeps else max(min(self.executor.n_processes(), FAN_IN, affordable), 1)
        groups = _groups(n_bins, most // scorers // cell_bytes, threads if by_columns else scorers)
        task_bytes = scorers * max(int(group.offsets[-1]) for group in groups) * cell_bytes
        return _Histograms(groups, scorers, task_bytes, parent_bytes * keeps, n_kept=keeps)

    def gains_by_records(self, block_rows: int, threads: int, n_fits: int) -> bool:
        """Whether symmetric trees do. Records make their histograms a sixth quicker, which is not worth any disk."""
        n_columns, n_rows = len(self.n_bins), self.n_rows // self.executor.n_processes()
        cached = n_rows * (3 * n_columns + _OTHER_ROW_BYTES)
        narrow = threads * self.n_leaves // 2 * 8 * math.prod(narrow_shape(n_columns, self.lanes))
        return (
            self.lanes == 2
            and n_columns >= _COLUMNS_FOR_RECORDS
            and min(block_rows, n_rows // threads) >= _ROWS_FOR_RECORDS * self.n_leaves
            and 2 * n_fits * (cached + narrow) <= self.executor.budget().room
        )

    def by_node(self, share: int, room: int) -> _Histograms:
        narrow_bytes = 8 * math.prod(narrow_shape(1, self.lanes))  # for a column, however few its bins
        sizes = self.n_bins * 8 * self.copies * self.lanes + narrow_bytes
        most = min(share, 128 * MB)
        groups = _groups(self.n_bins, most // _LEAST_SLOTS, 1, sizes)
        slot_bytes = max(int(sizes[group.columns].sum()) for group in groups)
        n_slots = min(max(most // slot_bytes, 2), self.n_leaves)
        node_bytes = int(self.n_bins.sum()) * 8 * self.lanes
        n_kept = min(min(room // 4, 2000 * MB) // node_bytes, self.n_leaves)
        return _Histograms(groups, 1, n_slots * slot_bytes, n_kept * node_bytes, n_kept, n_slots)


def require_least(executor: Executor, params: Params) -> None:
    """Refuse, before any row is read, a fit for which no table would be small enough."""
    budget, (name, size) = executor.budget(), _size(params)
    budget.require(10 * MB, "for the smallest of fits")
    budget.require(
        _leaf_bytes(params.most_leaves, 1, 2), f"for the leaves' sums at {name}={size}", f", or lower {name}"
    )


def _size(params: Params) -> tuple[str, int]:
    return ("max_leaves", params.max_leaves) if params.max_leaves else ("depth", params.depth)


def _leaf_bytes(n_leaves: int, dimensions: int, copies: int) -> int:
    return 8 * n_leaves * copies * (dimensions * (2 * exact.WIDTH + 64) + 2 * exact.WIDTH)


def make_plan(
    executor: Executor,
    n_rows: int,
    n_bins: Array,
    dimensions: int,
    params: Params,
    read_bytes: int,
    held_bytes: int,
    table_bytes: int,
    has_tables: bool = False,
    n_fits: int = 1,
    own_threads: int | None = None,
    copied: bool = False,
    n_resting: int = 0,
    others_tree_bytes: int = 0,
) -> Plan:
    """`read_bytes` is what a task needs to read the table, and `held_bytes` the size of the user's own arrays.

    `table_bytes` is the most that the tables of categories may come to. The leader holds them and the parents'
    histograms, and on a cluster any worker may come to lead, unless the rounds go by the graph. A symmetric tree that
    `has_tables` among its cuts is scored on whole histograms, on the host. `n_fits` like it may be at work at
    once. One that runs beside them has its `own_threads`, and rows that are `copied` are divided among those alone.
    `n_resting` more are loaded, but hold no histograms or tables. All others' trees may come to `others_tree_bytes`.
    """
    budget, local, symmetric = executor.budget(), not executor.on_cluster, params.symmetric
    lanes, on_gpu = Lanes.of(params, dimensions).n_lanes, executor.gpu is not None
    updates = n_rows * len(n_bins) * narrow_lanes(lanes) // 2
    threads = max(updates * (1 if symmetric else _NODE_WORK) // _UPDATES_PER_THREAD, 1)
    threads = min(threads, 1 if on_gpu else executor.threads) if local else threads  # a cluster may yet grow
    leads = local or params.rounds != "graph"

    # A block's own, and the temporaries of a round
    row_bytes = 80 + 48 * dimensions + min(len(n_bins), 256) * (1 if symmetric else 2)
    n_leaves = params.most_leaves if symmetric else min(params.most_leaves, max(n_rows, 2))
    needs = _Needs(executor, n_rows, n_bins, lanes, n_leaves, 2 if local else 2 + min(executor.n_processes(), FAN_IN))
    leaf_bytes, (name, size) = _leaf_bytes(n_leaves, dimensions, needs.copies), _size(params)
    column_bytes = int(n_bins.max()) * needs.cell_bytes * (n_leaves // 2 if symmetric else 2)
    least = _MIN_BLOCK_ROWS * row_bytes + max(column_bytes, leaf_bytes)
    in_process = max(min(threads, budget.room // (2 * least)), 1) if local else budget.threads
    purpose, others = ("one feature's histograms", " or border_count") if symmetric else ("the leaves' sums", "")
    budget.require(in_process * least, f"for {purpose} at {name}={size}", f", or lower {name}{others}")
    span_threads = in_process if local else threads
    threads = min(span_threads, own_threads or span_threads)

    share = budget.room // (4 * in_process)  # for a task's block, and again for its histogram
    affordable = min(min(share, _MAX_BLOCK_BYTES) // row_bytes, (2 if symmetric else 1) * share // len(n_bins))
    block_rows = min(max(affordable, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)
    if on_gpu:  # where a block's own arrays are all that the host may have to hold
        row_bytes = 40 + 12 * dimensions + len(n_bins)
        block_rows = max(min(share, _MAX_GPU_BLOCK_BYTES) // row_bytes, _MIN_BLOCK_ROWS)
    if symmetric:
        sums = needs.by_level(share // (2 if has_tables else 1), budget.room // n_fits, threads, not has_tables)
    else:
        sums = needs.by_node(share, budget.room // n_fits)

    round_bytes = max(sums.task_bytes * (2 if symmetric and has_tables else 1), leaf_bytes)
    # The system may map all of a block on disk for the sake of some columns.
    mapped = min(block_rows, n_rows // (in_process if local else 1)) * max(len(n_bins) - 256, 0) * (not on_gpu)
    task_bytes = min(block_rows, n_rows) * row_bytes + mapped + round_bytes
    loaders = executor.threads if local else in_process
    working = max(in_process * task_bytes + sums.kept_bytes * leads * n_fits, loaders * read_bytes)
    working += min(others_tree_bytes, budget.room // SHARE_FOR_TREES)
    table_round_bytes = min(share // 2, 32 * MB)
    if table_bytes:  # the leader holds the tables, and a task sketches one or counts a shard
        working += table_bytes * leads * n_fits + in_process * (min(table_bytes // 4, 100 * MB) + 2 * table_round_bytes)
    # New statistics of categories would have the records written again every few trees.
    n_parts = threads if copied else in_process
    by_records = not symmetric or (not table_bytes and needs.gains_by_records(block_rows, n_parts, n_fits + n_resting))
    room = None
    if executor.gpu is not None:
        most_rows = min(block_rows, max(n_rows, _MAX_BLOCK_ROWS))
        held = 2 * round_bytes + (sums.kept_bytes * symmetric + table_bytes) * n_fits
        room = GpuRoom(executor.gpu, params.gpu_ram_part, most_rows, row_bytes, held)
    return Plan(
        block_rows=block_rows,
        n_leaves=n_leaves,
        groups=sums.groups,
        groups_per_round=len(sums.groups) if local else in_process * sums.scorers,
        keeps_parents=bool(sums.n_kept),
        threads=threads,
        span_threads=span_threads,
        brief=on_gpu or updates < _UPDATES_FOR_DASK,
        cache_ceiling=budget.cache_ceiling(working) + held_bytes * local,
        table_round_bytes=table_round_bytes,
        copy_bytes=min(share, 256 * MB),
        gpu=room,
        scoring_gpu=executor.gpu if local and not has_tables else None,
        n_kept=sums.n_kept,
        slots_per_round=sums.slots_per_round,
        few_blocks=local and n_rows <= 2 * threads * block_rows,
        has_records=by_records and not on_gpu,
    )


def _groups(n_bins: Array, most: int, threads: int, sizes: Array | None = None) -> list[Group]:
    """Runs of whole columns of about equal size, as many for each of the threads. Sizes are in cells unless given."""
    sizes = n_bins if sizes is None else sizes
    ends = np.cumsum(sizes)
    count = -(-int(ends[-1]) // max(most - int(sizes.max()), 1)) if ends[-1] > most else 1
    count += -count % threads
    number = (ends - 1) * min(count, int(ends[-1])) // ends[-1]
    starts = [0, *(np.flatnonzero(np.diff(number)) + 1).tolist(), len(n_bins)]
    return [
        Group(at, start, np.append(0, np.cumsum(n_bins[start:stop])))
        for at, (start, stop) in enumerate(itertools.pairwise(starts))
    ]
