"""Split statistics: the reduction that routes rows to their leaves, and adds them to histograms."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.reduction import Reduction, add_up
from zarrboost.kernels.arguments import Sampling
from zarrboost.kernels.devices import to_host
from zarrboost.kernels.layouts import Group
from zarrboost.kernels.protocol import HistogramBuilder
from zarrboost.losses.base import Loss
from zarrboost.train.binned_tree import BinnedTree
from zarrboost.train.measure import Measure, Measured, quantize_gradients
from zarrboost.train.state import FitState
from zarrboost.train.tally import Tally


class SplitSums(NamedTuple):
    histogram: Array | None  # int64 (slots, bins, channels); None if no training row was met
    measured: Measured | None


class _Building(NamedTuple):
    builder: HistogramBuilder | None  # made on the device of the first rows
    measured: Tally[Measured] | None


@dataclass(eq=False)
class _Histograms(Reduction[FitState, _Building, SplitSums]):
    """A reduction to the histograms of one group of columns in some nodes. A `measure` rides along, to save a pass."""

    loss: Loss
    sampling: Sampling
    group: Group
    measure: Measure | None
    stays: bool = field(default=False, kw_only=True)  # on its device, where it is scored without being added to another
    n_channels: int = field(default=2, kw_only=True)  # which only the choice of a cluster's way of adding depends on
    name = "histogram"

    @abstractmethod
    def _add_rows(self, builder: Any, state: FitState) -> HistogramBuilder:
        """Add a block, and give the builder, which is None at first."""

    def _row_builder(self, n_slots: int, state: FitState, few_blocks: bool = False) -> HistogramBuilder:
        return state.device.row_builder(n_slots, state.layouts[self.group.number], state.gradients.shape[1], few_blocks)

    def start(self) -> _Building:
        return _Building(None, self.measure.start() if self.measure else None)

    def add(self, building: _Building, state: FitState) -> _Building:
        if self.measure and building.measured:
            self.measure.add(building.measured, state)
        if not state.learns_in(self.sampling.order):
            return building
        if state.quantized_by != self.sampling:
            magnitudes = state.device.memory.zeros(self.sampling.n_counts, np.int64)
            quantize_gradients(state, self.loss, self.sampling, magnitudes)
        return _Building(self._add_rows(building.builder, state), building.measured)

    def finish(self, building: _Building) -> SplitSums:
        histogram = building.builder.finish() if building.builder else None
        if histogram is not None and not self.stays:
            histogram = to_host(histogram)
        return SplitSums(histogram, building.measured.settle() if building.measured else None)

    def absorb(self, first: SplitSums, second: SplitSums) -> SplitSums:
        if first.histogram is None or second.histogram is None:
            return self.merge(first, second)
        np.add(first.histogram, second.histogram, out=first.histogram)
        return SplitSums(first.histogram, add_up(first.measured, second.measured))


@dataclass(eq=False)
class SplitStatistics(_Histograms):
    """This reduction builds histograms by visiting every row and looking up its leaf."""

    tree: BinnedTree
    slot_of_leaf: Array  # -1 for a leaf that is not built
    n_slots: int
    few_blocks: bool = field(default=False, kw_only=True)  # for each thread

    @property
    def array_bytes(self) -> int:
        return 8 * self.n_slots * self.group.n_bins * self.n_channels

    def _add_rows(self, builder: Any, state: FitState) -> HistogramBuilder:
        leaf = state.leaves(self.tree)
        if state.layouts:
            builder = builder or self._row_builder(self.n_slots, state, self.few_blocks)
            state.row_major().add_leaves(builder, leaf, self.slot_of_leaf, self.n_slots, state.n_sampled)
            return builder
        builder = builder or state.device.column_builder(self.n_slots, self.group.offsets, state.gradients.shape[1])
        sampled = state.sampled[: state.n_sampled]
        builder.add(*state.columns(self.group.columns), leaf, state.gradients, sampled, self.slot_of_leaf)
        return builder


@dataclass(eq=False)
class NodeStatistics(_Histograms):
    """This reduction builds histograms by visiting only the rows of the nodes with these ids."""

    tree: BinnedTree
    nodes: Array

    @property
    def array_bytes(self) -> int:
        return 8 * len(self.nodes) * self.group.n_bins * self.n_channels

    def _add_rows(self, builder: HistogramBuilder | None, state: FitState) -> HistogramBuilder:
        builder = builder or self._row_builder(len(self.nodes), state)
        state.partition(self.tree).add_nodes(builder, self.nodes)
        return builder
