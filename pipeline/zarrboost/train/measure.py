"""What is taken from the scores after each tree: the metrics, and the gradients that the next tree is grown on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.reduction import Sum, add_up
from zarrboost.kernels.cpu.sampling import N_MAGNITUDES, NO_ROWS, Sampling
from zarrboost.losses.base import Loss, Metric, MetricSums
from zarrboost.train.state import FitState

MetricValues = list[list[float]]  # by data set


class Measured(NamedTuple):
    magnitudes: Array  # of the training gradients
    metrics: list[MetricSums]  # by data set


@dataclass(frozen=True, eq=False)
class Measure(Sum[FitState, Measured]):
    loss: Loss
    metrics: Sequence[Sequence[Metric]]  # by data set
    sampling: Sampling = Sampling(order=0)  # says whose gradients are taken, and may draw terms from them
    name = "measure"

    def start(self) -> Measured:
        return Measured(np.zeros(N_MAGNITUDES, np.int64), [[None] * len(metrics) for metrics in self.metrics])

    def add(self, measured: Measured, state: FitState) -> Measured:
        if state.order == 0:
            sums = [metric.summarize_anywhere(state.scores, state.block) for metric in self.metrics[state.data_set]]
            measured.metrics[state.data_set] = add_up(measured.metrics[state.data_set], sums)
        if state.learns_in(self.sampling.order):
            draw_terms(state, self.loss, self.sampling, measured.magnitudes)
        return measured

    def values(self, summaries: Sequence[MetricSums]) -> MetricValues:
        return [
            [metric.value(summary) for metric, summary in zip(metrics, of_data_set)]
            for metrics, of_data_set in zip(self.metrics, summaries)
        ]


def draw_terms(state: FitState, loss: Loss, sampling: Sampling, magnitudes: Array) -> None:
    """Sample the rows, keep their terms in the state, and count all gradients in `magnitudes`."""
    block, scores = state.block, state.scores
    n_sampled = state.device.sampling.draw_terms(
        loss.formula(scores, block),
        scores,
        block.label,
        block.weight,
        block.first_row,
        sampling,
        magnitudes,
        state.terms,
        state.sampled,
    )
    if sampling.kind != NO_ROWS:
        state.n_sampled, state.terms_from = n_sampled, sampling
        state.arrays.changed("terms", "sampled")
