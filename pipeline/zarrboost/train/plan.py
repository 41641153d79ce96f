"""How a fit is cut up to suit the memory and the threads. Nothing here changes the model."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.budget import MB, Budget
from zarrboost.engine.passes import FAN_IN
from zarrboost.engine.runtime import Runtime
from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.histograms import narrow_lanes
from zarrboost.train.gpu_chunks import GpuRoom
from zarrboost.train.level import Group

_MAX_CHUNK_ROWS = 1 << 18  # enough that Python's share of a step, during which threads take turns, is small
_MIN_CHUNK_ROWS = 256
_MAX_CHUNK_BYTES = 32 * MB
_MAX_GPU_CHUNK_BYTES = 400 * MB  # a GPU needs millions of rows to outweigh a launch
_UPDATES_PER_THREAD = 1_000_000  # per level; a thread with fewer spends longer waking than working
_UPDATES_FOR_DASK = 500_000_000  # per level; below this, a graph's millisecond a round would cost over 2%


@dataclass(frozen=True)
class Plan:
    chunk_rows: int
    groups: list[Group]
    groups_per_round: int
    keeps_parents: bool  # whether the driver keeps each level's histograms, so that only half the next is built
    partitions: int
    direct: bool
    cache_ceiling: int
    table_round_bytes: int  # the most that a task should return while tables of categories are built
    gpu: GpuRoom | None


def require_least(runtime: Runtime, depth: int) -> None:
    """Refuse, before any row is read, a fit for which no table would be small enough."""
    budget = Budget.of(runtime)
    budget.require(10 * MB, "for the smallest of fits")
    budget.require(_leaf_bytes(depth, 1, copies=2), f"for the leaves' sums at depth={depth}", ", or lower depth")


def _leaf_bytes(depth: int, dimensions: int, copies: int) -> int:
    return (8 << depth) * copies * (dimensions * (2 * exact.WIDTH + 64) + 2 * exact.WIDTH)


def make_plan(
    runtime: Runtime,
    n_rows: int,
    n_bins: Array,
    dimensions: int,
    depth: int,
    gpu_ram_part: float,
    read_bytes: int,
    held_bytes: int,
    table_bytes: int,
) -> Plan:
    """`read_bytes` is what a task needs to read the table, and `held_bytes` the size of the user's own arrays.

    `table_bytes` is the most that the tables of categories may come to.
    """
    budget, local = Budget.of(runtime), runtime.client is None
    updates = n_rows * len(n_bins) * narrow_lanes(dimensions + 1) // 2
    on_gpu = runtime.gpu is not None
    partitions = min(max(updates // _UPDATES_PER_THREAD, 1), 1 if on_gpu else runtime.threads)
    partitions = partitions if local else runtime.total_threads()

    row_bytes = 80 + 44 * dimensions + min(len(n_bins), 256)  # a chunk's own, and the temporaries of a step
    n_leaves = 1 << (depth - 1)
    copies = 2 if local else 2 + min(partitions, FAN_IN)  # of a histogram, while partitions' are added up
    cell_bytes = n_leaves * (8 * copies * (dimensions + 1) + 4 * narrow_lanes(dimensions + 1))
    leaf_bytes = _leaf_bytes(depth, dimensions, copies)
    least = _MIN_CHUNK_ROWS * row_bytes + max(int(n_bins.max()) * cell_bytes, leaf_bytes)
    threads = max(min(partitions, budget.room // (2 * least)), 1) if local else budget.threads
    budget.require(
        threads * least, f"for one feature's histograms at depth={depth}", ", or lower depth or border_count"
    )
    partitions = threads if local else partitions

    share = budget.room // (4 * threads)  # for a task's chunk, and again for its histogram
    affordable = min(min(share, _MAX_CHUNK_BYTES) // row_bytes, 2 * share // len(n_bins))
    chunk_rows = min(max(affordable, _MIN_CHUNK_ROWS), _MAX_CHUNK_ROWS)
    if on_gpu:  # where a chunk's own arrays are all that the host may have to hold
        row_bytes = 40 + 12 * dimensions + len(n_bins)
        chunk_rows = max(min(share, _MAX_GPU_CHUNK_BYTES) // row_bytes, _MIN_CHUNK_ROWS)
    parent_bytes = n_leaves // 2 * int(n_bins.sum()) * 8 * (dimensions + 1)
    keeps_parents = parent_bytes <= min(budget.room // 4, 2000 * MB if local else 64 * MB)
    cell_bytes //= 2 if keeps_parents else 1
    # A group costs a pass over the rows. Where its histogram outweighs them, it should be small enough for the cache.
    tall_rows, small = 8 * 256 * n_leaves, max(12 * MB, 5 * 256 * cell_bytes)
    most = min(share, 128 * MB if on_gpu or not local or n_rows > tall_rows else small)
    by_columns = local and n_rows // partitions <= tall_rows and int(n_bins.sum()) * cell_bytes > small
    groups = _groups(n_bins, most // cell_bytes, partitions if by_columns else 1)

    histogram_bytes = max(int(group.offsets[-1]) for group in groups) * cell_bytes
    task_bytes = min(chunk_rows, n_rows) * row_bytes + max(histogram_bytes, leaf_bytes)
    loaders = runtime.threads if local else threads
    working = max(threads * task_bytes + parent_bytes * (keeps_parents and local), loaders * read_bytes)
    table_round_bytes = min(share // 2, 16 * MB)
    if table_bytes:  # the driver holds the tables, and a task sketches one or counts a shard
        working += table_bytes * local + threads * (min(table_bytes // 4, 100 * MB) + 2 * table_round_bytes)
    return Plan(
        chunk_rows=chunk_rows,
        groups=groups,
        groups_per_round=len(groups) if local else threads,
        keeps_parents=keeps_parents,
        partitions=partitions,
        direct=on_gpu or updates < _UPDATES_FOR_DASK,
        cache_ceiling=budget.cache_ceiling(working) + held_bytes * local,
        table_round_bytes=table_round_bytes,
        gpu=None if runtime.gpu is None else GpuRoom(runtime.gpu, gpu_ram_part, 2 * loaders * task_bytes + table_bytes),
    )


def _groups(n_bins: Array, max_cells: int, threads: int) -> list[Group]:
    """Runs of whole columns of about equal size, as many for each of the threads that share them."""
    ends = np.cumsum(n_bins)
    count = -(-int(ends[-1]) // max(max_cells - int(n_bins.max()), 1)) if ends[-1] > max_cells else 1
    count += -count % threads
    number = (ends - 1) * min(count, int(ends[-1])) // ends[-1]
    starts = [0, *(np.flatnonzero(np.diff(number)) + 1).tolist(), len(n_bins)]
    return [Group(start, np.append(0, np.cumsum(n_bins[start:stop]))) for start, stop in itertools.pairwise(starts)]
