"""Gradients, the bootstrap and stochastic rounding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import Sampling
from zarrboost.kernels.cpu.losses.formulas import Formula
from zarrboost.kernels.cuda.gpu import Argument, gpu_of, over_rows
from zarrboost.kernels.cuda.pointwise import loss_arguments, row_values


def quantize_gradients(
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
) -> tuple[int, Array]:
    """Leave each row's gradients in its place, so that all count as listed and nobody waits for their number."""
    rows = *loss_arguments(formula, scores, label), weight, first_row, places, len(places)
    launch_sampling("quantize_gradients", weight, rows, sampling, magnitudes, gradients.shape[1], gradients, sampled)
    return len(weight), row_values(formula, scores, label) if with_losses else np.empty(0)


def launch_sampling(
    name: str, weight: Array, rows: Sequence[Argument], sampling: Sampling, magnitudes: Array, *outputs: Argument
) -> None:
    n_counts = min(len(magnitudes), gpu_of(weight).shared_bytes // 4)
    arguments = *rows, *sampling[1:-1], magnitudes, n_counts, *outputs
    over_rows("sampling", name, weight, *arguments, shared_bytes=4 * n_counts)
