"""How a fit is cut up to suit the memory and the threads. Nothing here changes the model."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.budget import MB
from zarrboost.engine.executor import Executor
from zarrboost.engine.graph import FAN_IN
from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.histograms import narrow_lanes
from zarrboost.train.gpu_arrays import GpuRoom

_MAX_BLOCK_ROWS = 1 << 18  # enough that Python's share of a round, during which threads take turns, is small
_MIN_BLOCK_ROWS = 256
_MAX_BLOCK_BYTES = 32 * MB
_MAX_GPU_BLOCK_BYTES = 3200 * MB  # a GPU needs tens of millions of rows to outweigh a round's launches
_UPDATES_PER_THREAD = 1_000_000  # per level; a thread with fewer spends longer waking than working
_UPDATES_FOR_DASK = 500_000_000  # per level; below this, a graph's millisecond a round would cost over 2%


@dataclass(frozen=True, eq=False)
class Group:
    """Neighbouring columns whose histogram is built and scored together."""

    first_column: int
    offsets: Array  # the first cell of each column, and then the number of cells

    @property
    def columns(self) -> slice:
        return slice(self.first_column, self.first_column + len(self.offsets) - 1)


@dataclass(frozen=True)
class Plan:
    block_rows: int
    groups: list[Group]
    groups_per_round: int
    keeps_parents: bool  # whether the leader keeps each level's histograms, so that only half the next is built
    threads: int  # that the rows are divided among, if there are so many
    brief: bool  # whether a round is too short to pay for a graph
    cache_ceiling: int
    table_round_bytes: int  # the most that a task should return while tables of categories are built
    copy_bytes: int  # the most that a worker should send of its scores at a time
    gpu: GpuRoom | None
    scoring_gpu: int | None  # which keeps the parents and scores the splits, where histograms need not travel


def require_least(executor: Executor, depth: int) -> None:
    """Refuse, before any row is read, a fit for which no table would be small enough."""
    budget = executor.budget()
    budget.require(10 * MB, "for the smallest of fits")
    budget.require(_leaf_bytes(depth, 1, copies=2), f"for the leaves' sums at depth={depth}", ", or lower depth")


def _leaf_bytes(depth: int, dimensions: int, copies: int) -> int:
    return (8 << depth) * copies * (dimensions * (2 * exact.WIDTH + 64) + 2 * exact.WIDTH)


def make_plan(
    executor: Executor,
    n_rows: int,
    n_bins: Array,
    dimensions: int,
    depth: int,
    gpu_ram_part: float,
    read_bytes: int,
    held_bytes: int,
    table_bytes: int,
    caller_leads: bool = False,
) -> Plan:
    """`read_bytes` is what a task needs to read the table, and `held_bytes` the size of the user's own arrays.

    `table_bytes` is the most that the tables of categories may come to. The leader holds them and the parents'
    histograms, and on a cluster any worker may come to lead, unless the `caller_leads`.
    """
    budget, local = executor.budget(), not executor.on_cluster
    updates = n_rows * len(n_bins) * narrow_lanes(dimensions + 1) // 2
    on_gpu = executor.gpu is not None
    threads, n_processes = max(updates // _UPDATES_PER_THREAD, 1), executor.n_processes()
    threads = min(threads, 1 if on_gpu else executor.threads) if local else threads  # a cluster may yet grow
    leads = local or not caller_leads

    row_bytes = 80 + 44 * dimensions + min(len(n_bins), 256)  # a block's own, and the temporaries of a round
    n_leaves = 1 << (depth - 1)
    copies = 2 if local else 2 + min(n_processes, FAN_IN)  # of a histogram, while those of several tasks are added up
    cell_bytes = n_leaves * (8 * copies * (dimensions + 1) + 4 * narrow_lanes(dimensions + 1))
    leaf_bytes = _leaf_bytes(depth, dimensions, copies)
    least = _MIN_BLOCK_ROWS * row_bytes + max(int(n_bins.max()) * cell_bytes, leaf_bytes)
    in_process = max(min(threads, budget.room // (2 * least)), 1) if local else budget.threads
    budget.require(
        in_process * least, f"for one feature's histograms at depth={depth}", ", or lower depth or border_count"
    )
    threads = in_process if local else threads

    share = budget.room // (4 * in_process)  # for a task's block, and again for its histogram
    affordable = min(min(share, _MAX_BLOCK_BYTES) // row_bytes, 2 * share // len(n_bins))
    block_rows = min(max(affordable, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)
    if on_gpu:  # where a block's own arrays are all that the host may have to hold
        row_bytes = 40 + 12 * dimensions + len(n_bins)
        block_rows = max(min(share, _MAX_GPU_BLOCK_BYTES) // row_bytes, _MIN_BLOCK_ROWS)
    parent_bytes = n_leaves // 2 * int(n_bins.sum()) * 8 * (dimensions + 1)
    keeps_parents = parent_bytes <= min(budget.room // 4, 2000 * MB if local else 64 * MB)
    cell_bytes //= 2 if keeps_parents else 1
    # A group costs a pass over the rows. Where its histogram outweighs them, it should be small enough for the cache.
    tall_rows, small = 8 * 256 * n_leaves, max(12 * MB, 5 * 256 * cell_bytes)
    most = min(share, 128 * MB if on_gpu or not local or n_rows > tall_rows else small)
    by_columns = local and n_rows // threads <= tall_rows and int(n_bins.sum()) * cell_bytes > small
    # Where histograms are too large to keep, several workers each add up and score a group.
    scorers = 1 if keeps_parents else max(min(n_processes, FAN_IN, most // (2 * int(n_bins.max()) * cell_bytes)), 1)
    groups = _groups(n_bins, most // scorers // cell_bytes, threads if by_columns else scorers)

    histogram_bytes = scorers * max(int(group.offsets[-1]) for group in groups) * cell_bytes
    task_bytes = min(block_rows, n_rows) * row_bytes + max(histogram_bytes, leaf_bytes)
    loaders = executor.threads if local else in_process
    working = max(in_process * task_bytes + parent_bytes * (keeps_parents and leads), loaders * read_bytes)
    table_round_bytes = min(share // 2, 16 * MB)
    if table_bytes:  # the leader holds the tables, and a task sketches one or counts a shard
        working += table_bytes * leads + in_process * (min(table_bytes // 4, 100 * MB) + 2 * table_round_bytes)
    room = None
    if executor.gpu is not None:
        round_bytes = 2 * max(histogram_bytes, leaf_bytes) + parent_bytes * keeps_parents + table_bytes
        room = GpuRoom(
            executor.gpu, gpu_ram_part, min(block_rows, max(n_rows, _MAX_BLOCK_ROWS)), row_bytes, round_bytes
        )
    return Plan(
        block_rows=block_rows,
        groups=groups,
        groups_per_round=len(groups) if local else in_process * scorers,
        keeps_parents=keeps_parents,
        threads=threads,
        brief=on_gpu or updates < _UPDATES_FOR_DASK,
        cache_ceiling=budget.cache_ceiling(working) + held_bytes * local,
        table_round_bytes=table_round_bytes,
        copy_bytes=min(share, 256 * MB),
        gpu=room,
        scoring_gpu=executor.gpu if local else None,
    )


def _groups(n_bins: Array, max_cells: int, threads: int) -> list[Group]:
    """Runs of whole columns of about equal size, as many for each of the threads that share them."""
    ends = np.cumsum(n_bins)
    count = -(-int(ends[-1]) // max(max_cells - int(n_bins.max()), 1)) if ends[-1] > max_cells else 1
    count += -count % threads
    number = (ends - 1) * min(count, int(ends[-1])) // ends[-1]
    starts = [0, *(np.flatnonzero(np.diff(number)) + 1).tolist(), len(n_bins)]
    return [Group(start, np.append(0, np.cumsum(n_bins[start:stop]))) for start, stop in itertools.pairwise(starts)]
