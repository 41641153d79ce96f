"""What every device provides. The kernels are described beside the CPU's, in the modules that have these names.

A kernel's arrays with an entry per row are on the device, and so are the sums that each tree needs, for which nobody
should wait block by block. Tables and other sums are NumPy arrays everywhere.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import ArrayLike, DTypeLike

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import BlockArrays, Level, LevelSplit, Nodes, Pace, Sampling, SplitParams
from zarrboost.kernels.layouts import Group, Layout

Formula = Any  # a named tuple that a loss makes, whose type tells the kernels which loss it is


class Memory(Protocol):
    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array: ...

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array: ...

    def clear(self, array: Array) -> None: ...

    def copy(self, array: Array) -> Array: ...

    def write(self, target: Array, values: ArrayLike) -> None:
        """Fill the target with values that are on the host."""


class HistogramBuilder(Protocol):
    """Adds block after block to int64 (slots, bins, channels), which has a slot for each of some nodes."""

    def finish(self) -> Array: ...


class ColumnBuilder(HistogramBuilder, Protocol):
    def add(self, bins: Any, derived: Any, leaf: Array, gradients: Array, sampled: Array, slot_of_leaf: Array) -> None:
        """Add the sampled rows whose leaf has a slot. The columns are from `Arrays.for_histograms`."""


class RowMajorBlock(Protocol):
    """A block with a row-major copy of its bins, and its sampled rows grouped by node. It adds to a `row_builder`."""

    def write_bins(self, layout: Layout) -> None: ...

    def partition(self, splits: Array, members: Array, first: int, n_sampled: int) -> None: ...

    def write_leaves(self, leaf: Array, leaf_of_node: Array, nodes: Nodes) -> None: ...

    def add_nodes(self, builder: Any, nodes: Array) -> None: ...

    def add_leaves(self, builder: Any, leaf: Array, slot_of_leaf: Array, n_slots: int, n_sampled: int) -> None: ...


class NodeGrowth(Protocol):
    """Chooses the splits of one tree after another, node by node and in waves. It keeps up to `n_kept` histograms."""

    def __init__(
        self, pace: Pace, groups: Sequence[Group], n_channels: int, n_kept: int, n_list_words: int
    ) -> None: ...

    def start_tree(self, params: SplitParams, n_rows: float) -> None:
        """Begin with a root of about so many sampled rows, which is to be scored next."""

    def score(self, histograms: Array, nodes: Array, group: Group) -> None:
        """Find a group's best splits for the nodes with these ids, and for the siblings that follow from them."""

    def plan_wave(self, has_team: bool) -> None:
        """Choose the next wave's splits, once the last one's children are scored."""

    @property
    def finished(self) -> bool:
        """Whether the tree needs no more scores."""

    def split_table(self, with_wave: bool) -> tuple[Array, Array]:
        """Give the splits before the current wave, or with it, and their sets."""

    def wanted_nodes(self, most: int) -> Iterator[Array]:
        """Give the ids of the nodes that the wave needs histograms of, up to `most` at a time."""

    def suits_team(self, n_threads: int) -> bool:
        """Tell whether threads that each take whole nodes would share the wave evenly."""

    def team_jobs(self, blocks: Sequence[Any], n_threads: int) -> Sequence[Callable[[], None]]:
        """Give a job for each thread. They grow this wave and later ones that suit, from all `RowMajorBlock`s."""


class BinningKernels(Protocol):
    def bin_columns(
        self,
        values: Array,
        row_step: int,
        starts: Array,
        borders: Array,
        nan_bins: Array,
        n_rows: int,
        out: Array,
        at: int,
    ) -> None: ...


class ExactKernels(Protocol):
    def add_weighted(self, total: Array, terms: Array, weight: Array) -> None: ...

    def add_weights(self, total: Array, weight: Array) -> None: ...


class ForestKernels(Protocol):
    def sum_leaf_values(self, bins: Array, nodes: Nodes, leaf_starts: Array, values: Array, out: Array) -> None: ...

    def sum_leaf_weights(self, bins: Array, nodes: Nodes, leaf_starts: Array, weight: Array, sums: Array) -> None: ...

    def leaf_indexes(self, bins: Array, nodes: Nodes) -> Array: ...


class KeysKernels(Protocol):
    def add_category(self, keys: Array, hashes: Array, salt: int) -> Array: ...

    def add_range(self, keys: Array, bins: Array, low: int, high: int, salt: int) -> Array: ...

    def chain_category(self, keys: Array, hashes: Array) -> None: ...

    def chain_range(self, keys: Array, bins: Array, low: int, high: int) -> None: ...

    def find_keys(self, keys: Array, directory: Array, wanted: Array) -> Array: ...

    def mark_levels(self, bins: Array, column: int, hashes: Array, levels: Array) -> None: ...

    def look_up_tensors(
        self,
        bins: Array,
        column: int,
        hashes: Array,
        starts: Array,
        parts: Array,
        keys: Array,
        directories: Array,
        codes: Array,
    ) -> None: ...


class LeavesKernels(Protocol):
    def add_leaf_sums(
        self,
        formula: Formula,
        scores: Array,
        label: Array,
        weight: Array,
        leaf: Array,
        sums: Array,
        extra: Array,
        scale: float,
    ) -> None: ...

    def add_leaf_sizes(self, sums: Array, leaf: Array, weight: Array) -> None: ...

    def add_by_residual(
        self,
        sums: Array,
        leaf: Array,
        scores: Array,
        label: Array,
        weight: Array,
        scale: float,
        prefixes: Array,
        shift: int,
    ) -> None: ...


class LevelsKernels(Protocol):
    def best_split(
        self, histogram: Array, kept: Array | None, group: Group, params: SplitParams, level: Level
    ) -> LevelSplit: ...


class PointwiseKernels(Protocol):
    def row_values(self, formula: Formula, scores: Array, label: Array) -> Array: ...


class RoutingKernels(Protocol):
    def route_by_range(self, leaf: Array, bins: Array, low: int, high: int, depth: int) -> None: ...

    def route_by_table(self, leaf: Array, bins: Array, goes_right: Array, depth: int) -> None: ...

    def route_by_nodes(self, leaf: Array, bins: Array, statistics: Array, nodes: Nodes) -> None: ...

    def add_leaf_values(self, scores: Array, leaf: Array, values: Array) -> None: ...

    def combine_bins(self, out: Array, first: Array, second: Array, table: Array) -> None: ...


class SamplingKernels(Protocol):
    def quantize_gradients(
        self,
        formula: Formula,
        scores: Array,
        label: Array,
        weight: Array,
        first_row: int,
        places: Array,
        sampling: Sampling,
        magnitudes: Array,
        gradients: Array,
        sampled: Array,
        with_losses: bool,
    ) -> tuple[int, Array]: ...


class DrawingKernels(Protocol):
    def draw_rows(
        self,
        formula: Formula,
        scores: Array,
        label: Array,
        weight: Array,
        first_row: int,
        places: Array,
        sampling: Sampling,
        magnitudes: Array,
        with_losses: bool,
    ) -> tuple[Array, Array, Array]: ...

    def copy_rows(self, target: Array, at: int, source: Array, rows: Array) -> None: ...


class StatisticsKernels(Protocol):
    def row_ranks(self, stream: int, first_row: int, weight: Array) -> Array: ...

    def first_met(self, keys: Array, ranks: Array, limit: int) -> tuple[Array, Array]: ...

    def keep_largest(self, largest: Array, positions: Array, keys: Array) -> None: ...

    def count_by_slot(self, counts: Array, positions: Array, slots: Array, terms: Array) -> None:
        """Add up the rows' terms, which are on the host, by key and slot."""

    def write_codes(self, codes: Array, positions: Array, slots: Array, bins: Array) -> None: ...


@dataclass(frozen=True, eq=False)
class Device:
    memory: Memory
    column_builder: Callable[[int, Array, int], ColumnBuilder]  # from the slots, the offsets and the channels
    row_builder: Callable[[int, Layout, int, bool], HistogramBuilder]  # and whether a thread has few blocks
    row_major_block: Callable[[BlockArrays], RowMajorBlock]
    node_growth: type[NodeGrowth]
    binning: BinningKernels
    drawing: DrawingKernels
    exact: ExactKernels
    forest: ForestKernels
    keys: KeysKernels
    leaves: LeavesKernels
    levels: LevelsKernels
    pointwise: PointwiseKernels
    routing: RoutingKernels
    sampling: SamplingKernels
    statistics: StatisticsKernels
