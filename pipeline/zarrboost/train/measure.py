"""What is taken from the scores after each tree: the metrics, and the gradients that the next tree is grown on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.reduction import add_up
from zarrboost.kernels.arguments import NO_ROWS, Sampling
from zarrboost.kernels.devices import device_of
from zarrboost.kernels.host import exact
from zarrboost.kernels.protocol import Formula
from zarrboost.losses.base import Loss, Metric, MetricSums, PointwiseLoss, add_to_mean, on_host
from zarrboost.pool.rows.blocks import Block
from zarrboost.train.state import LEARN, FitState
from zarrboost.train.tally import KernelSum, Tally

MetricValues = list[list[float]]  # by data set


class Measured(NamedTuple):
    magnitudes: Array  # of the training gradients
    metrics: list[MetricSums]  # by data set


@dataclass(frozen=True, eq=False)
class Measure(KernelSum[Measured]):
    loss: Loss
    metrics: Sequence[Sequence[Metric]]  # by data set
    sampling: Sampling = Sampling(order=0)  # says whose gradients are taken, and how they are quantized
    attempt: int = 0  # at this tree's sampling, which is made again if the gradients were not as predicted
    name = "measure"

    def zero(self) -> Measured:
        return Measured(np.zeros(self.sampling.n_counts, np.int64), [[None] * len(metrics) for metrics in self.metrics])

    def add(self, tally: Tally[Measured], state: FitState) -> Tally[Measured]:
        values: dict[str, Array] = {}
        if state.learns_in(self.sampling.order):
            magnitudes = tally.on(state.device, tally.total.magnitudes)
            measured = any(metric.name == self.loss.name for metric in self.metrics[LEARN])
            wanted = state.order == 0 and measured and isinstance(self.loss, PointwiseLoss)
            if state.sample and self.sampling.kind != NO_ROWS:
                rows = _row_arguments(state, self.loss)
                taken, weights, losses = state.device.drawing.draw_rows(*rows, self.sampling, magnitudes, wanted)
                state.sample.add(state, self.attempt, taken, weights)
            else:
                losses = quantize_gradients(state, self.loss, self.sampling, magnitudes, wanted)
            values = {self.loss.name: losses} if wanted else {}
        if state.order == 0:
            for data_set, block in (state.data_set, state.block), (state.data_set + 1, state.held_out):
                if block is None:
                    continue
                sums = tally.total.metrics[data_set]
                for number, metric in enumerate(self.metrics[data_set]):
                    sums[number] = add_metric(tally, sums[number], metric, state.scores, block, values)
        return tally

    def values(self, summaries: Sequence[MetricSums]) -> MetricValues:
        return [
            [metric.value(summary) for metric, summary in zip(metrics, of_data_set)]
            for metrics, of_data_set in zip(self.metrics, summaries)
        ]


def add_metric(
    tally: Tally[Any], total: Any, metric: Metric, scores: Array, rows: Block, values: dict[str, Array]
) -> Any:
    """Add these rows to a metric's `total`, which is part of the tally or None. Only a pointwise loss stays on a GPU.

    `values` keeps each row's loss, for other weights.
    """
    if not isinstance(metric, PointwiseLoss):
        return add_up(total, metric.summarize(*on_host(scores, rows)))
    if metric.name not in values:
        values[metric.name] = metric.row_values(scores, rows)
    total = exact.zeros(2) if total is None else total
    add_to_mean(tally.on(device_of(scores), total), values[metric.name], rows.weight)
    return total


def quantize_gradients(
    state: FitState, loss: Loss, sampling: Sampling, magnitudes: Array, with_losses: bool = False
) -> Array:
    """Sample the rows, keep their quantized gradients in the state, and count all rows' in `magnitudes` on its device.

    It returns the rows' losses if they are asked for, which are quicker found along with the gradients.
    """
    n_sampled, losses = state.device.sampling.quantize_gradients(
        *_row_arguments(state, loss), sampling, magnitudes, state.gradients, state.sampled, with_losses
    )
    if sampling.kind != NO_ROWS:
        state.n_sampled, state.quantized_by, state.partitioned = n_sampled, sampling, None
        state.arrays.changed("gradients", "sampled")
    return losses


def _row_arguments(state: FitState, loss: Loss) -> tuple[Formula, Array, Array, Array, int, Array]:
    block = state.block
    return state.formula(loss), state.scores, block.label, block.weight, block.first_row, block.row_offsets
