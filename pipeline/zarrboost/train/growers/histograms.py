"""Split statistics: the reduction that routes rows to their leaves, and adds them to histograms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.reduction import Reduction, add_up
from zarrboost.kernels.cpu.sampling import N_MAGNITUDES, Sampling
from zarrboost.kernels.devices import to_host
from zarrboost.kernels.protocol import HistogramBuilder
from zarrboost.losses.base import Loss
from zarrboost.train.measure import Measure, Measured, draw_terms
from zarrboost.train.plan import Group
from zarrboost.train.state import FitState, Shape
from zarrboost.train.tally import Tally


class SplitSums(NamedTuple):
    histogram: Array | None  # int64 (slots, cells, lanes); None if no training row was met
    measured: Measured | None


class _Building(NamedTuple):
    builder: HistogramBuilder | None  # made on the device of the first rows
    measured: Tally[Measured] | None


@dataclass(eq=False)
class SplitStatistics(Reduction[FitState, _Building, SplitSums]):
    """One group of columns in some of a shape's leaves. A `measure` rides along, to save a pass over the scores."""

    loss: Loss
    sampling: Sampling
    shape: Shape
    slot_of_leaf: Array  # -1 for a leaf that is not built
    n_slots: int
    group: Group
    measure: Measure | None
    stays: bool = False  # on its device, where it is scored without being added to another
    name = "histogram"

    def start(self) -> _Building:
        return _Building(None, self.measure.start() if self.measure else None)

    def add(self, building: _Building, state: FitState) -> _Building:
        builder, measured = building
        if self.measure and measured:
            self.measure.add(measured, state)
        if not state.learns_in(self.sampling.order):
            return building
        if state.terms_from != self.sampling:
            draw_terms(state, self.loss, self.sampling, state.device.memory.zeros(N_MAGNITUDES, np.int64))
        builder = builder or state.device.histogram_builder(self.n_slots, self.group.offsets, len(state.scores) + 1)
        leaf, sampled = state.leaves(self.shape), state.sampled[: state.n_sampled]
        builder.add(*state.columns(self.group.columns), leaf, state.terms, sampled, self.slot_of_leaf)
        return _Building(builder, measured)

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
