"""How a fit is cut up to suit the memory and the threads. Nothing here changes the model."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from zarrboost.arrays import Array
from zarrboost.engine.executor import Executor
from zarrboost.engine.memory.budget import MB
from zarrboost.engine.memory.gpu_arrays import GpuRoom
from zarrboost.kernels.host import exact
from zarrboost.kernels.layouts import Group, narrow_bytes
from zarrboost.params import Params
from zarrboost.train.sampling import Channels
from zarrboost.train.setup.histogram_plan import HistogramPlan, HistogramSizes

_MAX_BLOCK_ROWS = 1 << 18  # enough that Python's share of a round, during which threads take turns, is small
_MIN_BLOCK_ROWS = 256
_MAX_BLOCK_BYTES = 32 * MB
_MAX_GPU_BLOCK_BYTES = 3200 * MB  # a GPU needs tens of millions of rows to outweigh a round's launches
_UPDATES_PER_THREAD = 1_000_000  # per level; a thread with fewer spends longer waking than working
_NODE_WORK = 4  # of a tree that is grown node by node, between two meetings of its threads, in levels
_COLUMNS_FOR_ROW_MAJOR = 32  # which repay sorting a block's rows by leaf
_ROWS_FOR_ROW_MAJOR = 600  # likewise, for each leaf
_OTHER_ROW_BYTES = 50  # in the cache, beside the bins and a row-major copy of up to twice their size
_UPDATES_FOR_DASK = 500_000_000  # per level; below this, a graph's millisecond a round would cost over 2%
_STREAMED_BLOCKS = 4  # that a thread has in memory: one in use, one being read, one being written, and spare pages
_SAMPLES_SHARE = 0.8  # of the room, at most
_COLUMNS_IN_USE = 256  # of a block, at any one time
SHARE_FOR_TREES = 2  # the trees of the fits that are loaded together may take one part in so many of the room


@dataclass(frozen=True)
class Workload:
    """The sizes of a fit that its plan follows from."""

    params: Params
    n_rows: int
    n_bins: Array  # by column
    dimensions: int = 1
    read_bytes: int = 0  # that a task needs to read the table
    held_bytes: int = 0  # of the user's own arrays
    table_bytes: int = 0  # the most that the tables of categories may come to
    tree_bytes: int = 0  # the most that the finished trees may come to
    has_set_splits: bool = False  # which a symmetric tree scores on whole histograms, on the host
    sample_share: float | None = None  # of the rows, if trees are grown on a copy of them


@dataclass(frozen=True)
class Concurrency:
    """The way that a fit shares the machine with the other fits of its job, as those of a search do."""

    n_running: int = 1  # fits that are at work at once, this one included
    n_resting: int = 0  # that are loaded too, but hold no histograms or tables
    threads: int | None = None  # for this fit, if it runs beside others
    has_own_rows: bool = False  # whether its rows are copied, and so divided among its own threads alone

    @property
    def n_loaded(self) -> int:
        return self.n_running + self.n_resting


ALONE = Concurrency()


@dataclass(frozen=True)
class Plan:
    block_rows: int
    n_leaves: int  # at most
    groups: list[Group]
    groups_per_round: int
    keeps_parents: bool  # whether each level's histograms are kept, so that only half the next is built
    threads: int  # that the rows are divided among, if there are so many
    span_threads: int  # that spans are cut for, since later fits that share their blocks may have more than this one
    brief: bool  # whether a round is too short to pay for a graph
    cache_ceiling: int
    sample_bytes: int  # of the cache, which blocks leave to the samples that trees are grown on
    table_round_bytes: int  # the most that a task should return while tables of categories are built
    copy_bytes: int  # the most that a worker should send of its scores at a time
    gpu: GpuRoom | None
    scoring_gpu: int | None  # which keeps the parents and scores the splits, where histograms need not travel
    n_kept: int  # histograms of nodes, where trees are not symmetric
    slots_per_round: int  # likewise
    few_blocks: bool  # whether a thread has only one or two
    has_row_major: bool  # whether histograms are built from a row-major copy of the bins


def require_least(executor: Executor, params: Params) -> None:
    """Refuse, before any row is read, a fit for which no table would be small enough."""
    budget, (name, size) = executor.budget(), _size_parameter(params)
    budget.require(10 * MB, "for the smallest of fits")
    leaf_bytes = _leaf_sum_bytes(params.most_leaves, dimensions=1, n_copies=2)
    budget.require(leaf_bytes, f"for the leaves' sums at {name}={size}", f", or lower {name}")


def make_plan(executor: Executor, workload: Workload, concurrency: Concurrency = ALONE) -> Plan:
    """Plan a fit, or refuse it if even the smallest blocks and histograms would pass the memory limit."""
    planner = _Planner(executor, workload, concurrency)
    planner.require_room()
    return planner.plan()


def _size_parameter(params: Params) -> tuple[str, int]:
    """Give the name and the value of the parameter that sets the trees' size."""
    return ("max_leaves", params.max_leaves) if params.max_leaves else ("depth", params.depth)


def _leaf_sum_bytes(n_leaves: int, dimensions: int, n_copies: int) -> int:
    """Give the bytes of the exact sums that a tree's leaves are solved from."""
    words_per_leaf = dimensions * (2 * exact.WIDTH + 64) + 2 * exact.WIDTH
    return 8 * n_leaves * n_copies * words_per_leaf


class _Planner:
    """The formulas of a plan. Each property depends only on those above it."""

    def __init__(self, executor: Executor, workload: Workload, concurrency: Concurrency) -> None:
        self._executor, self._work, self._concurrency = executor, workload, concurrency
        self._budget = executor.budget()
        self._room = self._budget.room
        self._local = not executor.on_cluster
        self._on_gpu = executor.gpu is not None
        self._symmetric = workload.params.symmetric
        self._n_columns = len(workload.n_bins)
        self._one_pass = workload.sample_share is not None
        self._n_grown_on = int(workload.n_rows * (workload.sample_share or 1))
        self._n_channels = Channels.of(workload.params, workload.dimensions).n_channels
        most_leaves = workload.params.most_leaves
        self._n_leaves = most_leaves if self._symmetric else min(most_leaves, max(workload.n_rows, 2))
        self._sizes = HistogramSizes(executor, self._n_grown_on, workload.n_bins, self._n_channels, self._n_leaves)

    @cached_property
    def updates_per_level(self) -> int:
        """The additions to a histogram that one level of a tree takes."""
        return self._work.n_rows * self._n_columns * narrow_bytes(1, self._n_channels, by_rows=False) // 8

    @cached_property
    def useful_threads(self) -> int:
        """The threads that would have enough to do. A cluster may yet grow, so its own set no limit."""
        updates = self.updates_per_level * (1 if self._symmetric else _NODE_WORK)
        threads = max(updates // _UPDATES_PER_THREAD, 1)
        if not self._local:
            return threads
        return 1 if self._on_gpu else min(threads, self._executor.threads)

    @cached_property
    def cpu_row_bytes(self) -> int:
        """The bytes of a row in a block, with the temporaries of a round."""
        if self._one_pass:
            return 40 + _STREAMED_BLOCKS * (16 + 8 * self._work.dimensions + self._n_columns)
        copies_of_bins = 1 if self._symmetric else 2
        return 80 + 48 * self._work.dimensions + min(self._n_columns, _COLUMNS_IN_USE) * copies_of_bins

    @cached_property
    def row_bytes(self) -> int:
        """The bytes of a row on the host. With a GPU, a block's own arrays are all that the host may have to hold."""
        return 40 + 12 * self._work.dimensions + self._n_columns if self._on_gpu else self.cpu_row_bytes

    @cached_property
    def leaf_sum_bytes(self) -> int:
        return _leaf_sum_bytes(self._n_leaves, self._work.dimensions, self._sizes.n_copies)

    @cached_property
    def least_task_bytes(self) -> int:
        """The bytes that a task needs for the smallest block, and for one column's histograms or the leaves' sums."""
        n_slots = self._n_leaves // 2 if self._symmetric else 2
        column_bytes = int(self._work.n_bins.max()) * self._sizes.bin_bytes * n_slots
        return _MIN_BLOCK_ROWS * self.cpu_row_bytes + max(column_bytes, self.leaf_sum_bytes)

    @cached_property
    def n_tasks(self) -> int:
        """The tasks that run at once in one process."""
        if not self._local:
            return self._budget.threads
        return max(min(self.useful_threads, self._room // (2 * self.least_task_bytes)), 1)

    @cached_property
    def span_threads(self) -> int:
        return self.n_tasks if self._local else self.useful_threads

    @cached_property
    def threads(self) -> int:
        return min(self.span_threads, self._concurrency.threads or self.span_threads)

    @cached_property
    def task_room(self) -> int:
        """The bytes that a task has for its block, and again for its histograms."""
        return self._room // (4 * self.n_tasks)

    @cached_property
    def block_rows(self) -> int:
        if self._on_gpu:
            return max(min(self.task_room, _MAX_GPU_BLOCK_BYTES) // self.row_bytes, _MIN_BLOCK_ROWS)
        most_bytes = _MAX_BLOCK_BYTES * (_STREAMED_BLOCKS if self._one_pass else 1)
        by_rows_in_use = min(self.task_room, most_bytes) // self.row_bytes
        by_all_bins = (2 if self._symmetric else 1) * self.task_room // self._n_columns
        return min(max(min(by_rows_in_use, by_all_bins), _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)

    @cached_property
    def histogram_copies(self) -> int:
        """The copies of a histogram. A symmetric tree's set splits need two more, for two orders of each column."""
        return 3 if self._symmetric and self._work.has_set_splits else 1

    @cached_property
    def histograms(self) -> HistogramPlan:
        task_room = self.task_room // self.histogram_copies
        fit_room = self._room // self._concurrency.n_running
        if self._symmetric:
            return self._sizes.by_level(task_room, fit_room, self.threads, may_keep=not self._work.has_set_splits)
        return self._sizes.by_node(task_room, fit_room)

    @cached_property
    def round_bytes(self) -> int:
        """The bytes of the largest sums that a task holds in any round."""
        return max(self.histograms.task_bytes * self.histogram_copies, self.leaf_sum_bytes)

    @cached_property
    def task_bytes(self) -> int:
        """The bytes that a task holds. The system may map a whole block from disk for the sake of some columns."""
        n_rows = self._work.n_rows
        own_rows = min(self.block_rows, n_rows // self.n_tasks if self._local else n_rows)
        idle_columns = 0 if self._on_gpu or self._one_pass else max(self._n_columns - _COLUMNS_IN_USE, 0)
        return min(self.block_rows, n_rows) * self.row_bytes + own_rows * idle_columns + self.round_bytes

    @cached_property
    def n_coordinators(self) -> int:
        """The coordinators that one process may hold. Any worker may get them, unless the rounds go by the graph."""
        return self._concurrency.n_running if self._local or self._work.params.rounds != "graph" else 0

    @cached_property
    def table_round_bytes(self) -> int:
        return min(self.task_room // 2, 32 * MB)

    @cached_property
    def category_bytes(self) -> int:
        """The bytes for categories: a coordinator's tables, and each task's sketch or shard of one."""
        if not (table_bytes := self._work.table_bytes):
            return 0
        counting_bytes = min(table_bytes // 4, 100 * MB) + 2 * self.table_round_bytes
        return self.n_coordinators * table_bytes + self.n_tasks * counting_bytes

    @cached_property
    def working_bytes(self) -> int:
        """The bytes that a process needs beside its cache."""
        growing = self.n_tasks * self.task_bytes + self.n_coordinators * self.histograms.kept_bytes
        loading = (self._executor.threads if self._local else self.n_tasks) * self._work.read_bytes
        others_trees = min((self._concurrency.n_loaded - 1) * self._work.tree_bytes, self._room // SHARE_FOR_TREES)
        return max(growing, loading) + others_trees + self.category_bytes

    @cached_property
    def has_row_major(self) -> bool:
        """Whether to keep row-major bins. Symmetric trees gain only a sixth, so they do it only if memory allows."""
        if self._on_gpu or not self._symmetric:
            return not self._on_gpu
        # New statistics of categories would have them written again every few trees.
        if self._work.table_bytes or self._n_channels != 2 or self._n_columns < _COLUMNS_FOR_ROW_MAJOR:
            return False
        threads = self.threads if self._concurrency.has_own_rows else self.n_tasks
        n_rows = self._n_grown_on // self._executor.n_processes()
        cached_bytes = n_rows * (3 * self._n_columns + _OTHER_ROW_BYTES)
        node_bytes = narrow_bytes(256 * self._n_columns, self._n_channels, by_rows=True)
        histogram_bytes = threads * self._n_leaves // 2 * node_bytes
        has_room = 2 * self._concurrency.n_loaded * (cached_bytes + histogram_bytes) <= self._room
        return has_room and min(self.block_rows, n_rows // threads) >= _ROWS_FOR_ROW_MAJOR * self._n_leaves

    @cached_property
    def sample_bytes(self) -> int:
        """The bytes that one process's samples take, with their row-major bins padded to twice their size."""
        if not self._one_pass:
            return 0
        row_bytes = _OTHER_ROW_BYTES + 12 * (self._work.dimensions - 1) + self._n_columns * (1 + 2 * self.has_row_major)
        n_rows = self._n_grown_on * self._concurrency.n_loaded // self._executor.n_processes()
        return min(n_rows * row_bytes, int(self._room * _SAMPLES_SHARE))

    @cached_property
    def gpu_room(self) -> GpuRoom | None:
        if self._executor.gpu is None:
            return None
        kept_bytes = self.histograms.kept_bytes if self._symmetric else 0
        return GpuRoom(
            number=self._executor.gpu,
            share=self._work.params.gpu_ram_part,
            most_rows=min(self.block_rows, max(self._work.n_rows, _MAX_BLOCK_ROWS)),
            row_bytes=self.row_bytes,
            round_bytes=2 * self.round_bytes + (kept_bytes + self._work.table_bytes) * self._concurrency.n_running,
        )

    def require_room(self) -> None:
        name, size = _size_parameter(self._work.params)
        purpose = "one feature's histograms" if self._symmetric else "the leaves' sums"
        way_out = f", or lower {name}" + (" or border_count" if self._symmetric else "")
        self._budget.require(self.n_tasks * self.least_task_bytes, f"for {purpose} at {name}={size}", way_out)

    def plan(self) -> Plan:
        histograms, local = self.histograms, self._local
        return Plan(
            block_rows=self.block_rows,
            n_leaves=self._n_leaves,
            groups=histograms.groups,
            groups_per_round=len(histograms.groups) if local else self.n_tasks * histograms.n_scorers,
            keeps_parents=histograms.n_kept > 0,
            threads=self.threads,
            span_threads=self.span_threads,
            brief=self._on_gpu or self._one_pass or self.updates_per_level < _UPDATES_FOR_DASK,
            cache_ceiling=self._budget.cache_ceiling(self.working_bytes) + (self._work.held_bytes if local else 0),
            sample_bytes=self.sample_bytes,
            table_round_bytes=self.table_round_bytes,
            copy_bytes=min(self.task_room, 256 * MB),
            gpu=self.gpu_room,
            scoring_gpu=self._executor.gpu if local and not self._work.has_set_splits else None,
            n_kept=histograms.n_kept,
            slots_per_round=histograms.slots_per_round,
            few_blocks=local and self._n_grown_on <= 2 * self.threads * self.block_rows,
            has_row_major=self.has_row_major,
        )
