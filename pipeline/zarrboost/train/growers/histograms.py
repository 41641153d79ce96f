"""Split statistics: the reduction that routes rows to their leaves, and adds them to histograms."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.reduction import Reduction, add_up
from zarrboost.kernels.cpu.records import RecordsBuilder
from zarrboost.kernels.cpu.sampling import Sampling
from zarrboost.kernels.devices import to_host
from zarrboost.kernels.protocol import HistogramBuilder
from zarrboost.losses.base import Loss
from zarrboost.train.growers.node_shape import NodeShape
from zarrboost.train.histogram_plan import Group
from zarrboost.train.measure import Measure, Measured, draw_terms
from zarrboost.train.state import FitState, Shape
from zarrboost.train.tally import Tally


class SplitSums(NamedTuple):
    histogram: Array | None  # int64 (slots, cells, lanes); None if no training row was met
    measured: Measured | None


class _Building(NamedTuple):
    builder: HistogramBuilder | RecordsBuilder | None  # made on the device of the first rows
    measured: Tally[Measured] | None


@dataclass(eq=False)
class _Histograms(Reduction[FitState, _Building, SplitSums]):
    """One group of columns in some nodes. A `measure` rides along, to save a pass over the scores."""

    loss: Loss
    sampling: Sampling
    group: Group
    measure: Measure | None
    stays: bool = field(default=False, kw_only=True)  # on its device, where it is scored without being added to another
    name = "histogram"

    @abstractmethod
    def _add_rows(self, builder: Any, state: FitState) -> Any:
        """Gives the builder, which is None at first."""

    def _records_builder(self, n_slots: int, state: FitState, few_blocks: bool = False) -> RecordsBuilder:
        layout, n_cells = state.layouts[self.group.number], int(self.group.offsets[-1])
        return RecordsBuilder(n_slots, layout, n_cells, state.terms.shape[1], few_blocks)

    def start(self) -> _Building:
        return _Building(None, self.measure.start() if self.measure else None)

    def add(self, building: _Building, state: FitState) -> _Building:
        if self.measure and building.measured:
            self.measure.add(building.measured, state)
        if not state.learns_in(self.sampling.order):
            return building
        if state.terms_from != self.sampling:
            draw_terms(state, self.loss, self.sampling, state.device.memory.zeros(self.sampling.n_counts, np.int64))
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
    """Meets every row, and asks for its leaf."""

    shape: Shape
    slot_of_leaf: Array  # -1 for a leaf that is not built
    n_slots: int
    few_blocks: bool = field(default=False, kw_only=True)  # for each thread

    def _add_rows(self, builder: Any, state: FitState) -> HistogramBuilder | RecordsBuilder:
        rows = state.leaves(self.shape), state.terms, state.sampled[: state.n_sampled], self.slot_of_leaf
        if state.layouts:
            builder = builder or self._records_builder(self.n_slots, state, self.few_blocks)
            builder.add_leaves(state.with_records(), *rows)
        else:
            builder = builder or state.device.histogram_builder(self.n_slots, self.group.offsets, state.terms.shape[1])
            builder.add(*state.columns(self.group.columns), *rows)
        return builder


@dataclass(eq=False)
class NodeStatistics(_Histograms):
    """Meets only the rows of the nodes at these places."""

    shape: NodeShape
    places: Array

    def _add_rows(self, builder: RecordsBuilder | None, state: FitState) -> RecordsBuilder:
        builder = builder or self._records_builder(len(self.places), state)
        builder.add(self.shape.divide(state), self.places)
        return builder
