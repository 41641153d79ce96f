"""The workers' side of a tree level: route the rows, and add them to histograms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.cache import Step, add_summaries
from zarrboost.kernels.cpu.sampling import N_MAGNITUDES
from zarrboost.kernels.formulas import NO_ROWS, Sampling
from zarrboost.losses.base import Loss, Metric
from zarrboost.train.chunks import Chunk, Cut


@dataclass(frozen=True, eq=False)
class Group:
    """Neighbouring columns whose histogram is built and scored together."""

    first_column: int
    offsets: Array  # the first cell of each column, and then the number of cells

    @property
    def columns(self) -> slice:
        return slice(self.first_column, self.first_column + len(self.offsets) - 1)


@dataclass(frozen=True, eq=False)
class Measure(Step):
    """Sums [the magnitudes of the training gradients, [each data set's summary of each metric]]."""

    loss: Loss
    metrics: Sequence[Sequence[Metric]]  # by data set
    order: int = 0  # whose gradients are taken
    name = "measure"

    def start(self, group: int) -> list[Any]:
        return [np.zeros(N_MAGNITUDES, np.int64), [None] * len(self.metrics)]

    def add(self, accumulator: list[Any], chunk: Chunk, group: int, draw: Sampling | None = None) -> None:
        magnitudes, summaries = accumulator
        if chunk.order == 0 and (metrics := self.metrics[chunk.data_set]):
            new = [metric.summarize_anywhere(chunk.scores, chunk) for metric in metrics]
            summaries[chunk.data_set] = add_summaries(summaries[chunk.data_set], new)
        if chunk.learns_in(self.order):
            _draw_terms(chunk, self.loss, draw or Sampling(self.order), magnitudes)


def _draw_terms(chunk: Chunk, loss: Loss, draw: Sampling, magnitudes: Array) -> None:
    formula = loss.formula(chunk.scores, chunk)
    n_sampled = chunk.device.sampling.draw_terms(
        formula, chunk.scores, chunk.label, chunk.weight, chunk.first_row, draw, magnitudes, chunk.terms, chunk.sampled
    )
    if draw.kind != NO_ROWS:
        chunk.n_sampled, chunk.terms_from = n_sampled, draw
        chunk.changed("terms", "sampled")


@dataclass(eq=False)
class Level(Step):
    """Sums [a group's histogram, what `measure` sums]. Only the first group measures."""

    loss: Loss
    sampling: Sampling
    cuts: tuple[Cut, ...]
    slot_of_leaf: Array  # -1 for a leaf that is not built, since its parent and sibling give it
    n_slots: int
    groups: Sequence[Group]
    measure: Measure | None
    name = "histogram"

    @property
    def n_groups(self) -> int:  # type: ignore[override]
        return len(self.groups)

    def start(self, group: int) -> list[Any]:
        return [None, self.measure.start(0) if self.measure and group == 0 else None]

    def add(self, accumulator: list[Any], chunk: Chunk, group: int) -> None:
        builder, measured = accumulator
        if self.measure and measured:
            self.measure.add(measured, chunk, 0, self.sampling)
        if not chunk.learns_in(self.sampling.order):
            return
        if chunk.terms_from != self.sampling:
            _draw_terms(chunk, self.loss, self.sampling, np.zeros(N_MAGNITUDES, np.int64))
        own = self.groups[group]
        if builder is None:
            builder = accumulator[0] = chunk.device.histogram_builder(self.n_slots, own.offsets, len(chunk.scores) + 1)
        sampled = chunk.sampled[: chunk.n_sampled]
        builder.add(chunk.bins[own.columns], chunk.leaves(self.cuts), chunk.terms, sampled, self.slot_of_leaf)

    def finish(self, accumulator: list[Any]) -> list[Any]:
        return [accumulator[0] and accumulator[0].finish(), accumulator[1]]

    def absorb(self, first: list[Any], second: list[Any]) -> list[Any]:
        if first[0] is not None and second[0] is not None:
            first[0] += second[0]
            second = [None, second[1]]
        return add_summaries(first, second)
