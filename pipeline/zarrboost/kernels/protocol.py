"""What every device provides. The kernels are described in `cpu/`, whose modules have these names.

A kernel's arrays with an entry per row are on the device, and so are the sums that each tree needs, for which nobody
should wait block by block. Tables and other sums are NumPy arrays everywhere.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import ArrayLike, DTypeLike

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.formulas import Formula
from zarrboost.kernels.cpu.levels import BestCut, Scoring
from zarrboost.kernels.cpu.sampling import Sampling
from zarrboost.kernels.cpu.walking import Nodes


class Memory(Protocol):
    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array: ...

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array: ...

    def clear(self, array: Array) -> None: ...

    def copy(self, array: Array) -> Array: ...

    def write(self, target: Array, values: ArrayLike) -> None:
        """target[...] = values, which are on the host."""


class HistogramBuilder(Protocol):
    def add(self, bins: Any, statistics: Any, leaf: Array, terms: Array, sampled: Array, slot_of_leaf: Array) -> None:
        """The columns are from `Arrays.for_histograms`."""

    def finish(self) -> Array: ...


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
    def best_cut(
        self,
        histogram: Array,
        kept: Array | None,
        columns: slice,
        offsets: Array,
        level: Scoring,
        quantiles: Array,
    ) -> BestCut: ...


class PointwiseKernels(Protocol):
    def row_values(self, formula: Formula, scores: Array, label: Array) -> Array: ...


class RoutingKernels(Protocol):
    def route_by_range(self, leaf: Array, bins: Array, low: int, high: int, depth: int) -> None: ...

    def route_by_table(self, leaf: Array, bins: Array, goes_right: Array, depth: int) -> None: ...

    def route_by_nodes(self, leaf: Array, bins: Array, statistics: Array, nodes: Nodes) -> None: ...

    def add_leaf_values(self, scores: Array, leaf: Array, values: Array) -> None: ...

    def combine_bins(self, out: Array, first: Array, second: Array, table: Array) -> None: ...


class SamplingKernels(Protocol):
    def draw_terms(
        self,
        formula: Formula,
        scores: Array,
        label: Array,
        weight: Array,
        first_row: int,
        places: Array,
        sampling: Sampling,
        magnitudes: Array,
        terms: Array,
        sampled: Array,
        with_losses: bool,
    ) -> tuple[int, Array]: ...


class StatisticsKernels(Protocol):
    def row_ranks(self, stream: int, first_row: int, weight: Array) -> Array: ...

    def first_met(self, keys: Array, ranks: Array, limit: int) -> tuple[Array, Array]: ...

    def keep_largest(self, largest: Array, positions: Array, keys: Array) -> None: ...

    def count_by_slot(self, counts: Array, positions: Array, slots: Array, terms: Array) -> None:
        """The terms are on the host."""

    def write_codes(self, codes: Array, positions: Array, slots: Array, bins: Array) -> None: ...


@dataclass(frozen=True, eq=False)
class Device:
    memory: Memory
    histogram_builder: Callable[[int, Array, int], HistogramBuilder]  # from the slots, the offsets and the lanes
    binning: BinningKernels
    exact: ExactKernels
    forest: ForestKernels
    keys: KeysKernels
    leaves: LeavesKernels
    levels: LevelsKernels
    pointwise: PointwiseKernels
    routing: RoutingKernels
    sampling: SamplingKernels
    statistics: StatisticsKernels
