"""Gradients, the bootstrap and stochastic rounding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import Sampling
from zarrboost.kernels.cpu.losses.formulas import Formula
from zarrboost.kernels.cuda.gpu import Argument, Sums, gpu_of, over_rows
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
    _sample("quantize_gradients", weight, rows, sampling, magnitudes, gradients.shape[1], gradients, sampled)
    return len(weight), row_values(formula, scores, label) if with_losses else np.empty(0)


def draw_rows(
    formula: Formula,
    scores: Array,
    label: Array,
    weight: Array,
    first_row: int,
    places: Array,
    sampling: Sampling,
    magnitudes: Array,
    with_losses: bool,
) -> tuple[Array, Array, Array]:
    gpu, count = gpu_of(weight), np.zeros(1, np.int64)
    taken, new_weights = gpu.empty(len(weight), np.uint32), gpu.empty(len(weight), np.float32)
    rows = *loss_arguments(formula, scores, label), weight, first_row, places, len(places)
    _sample("draw_rows", weight, rows, sampling, magnitudes, Sums(count), taken, new_weights)
    losses = row_values(formula, scores, label) if with_losses else np.empty(0)
    return gpu.read(taken[: int(count[0])]), gpu.read(new_weights[: int(count[0])]), losses


def copy_rows(target: Array, at: int, source: Array, rows: Array) -> None:
    gpu, sizes = gpu_of(target), (*source.shape, target.shape[1], source.dtype.itemsize)
    gpu.launch("sampling", "copy_rows", (gpu.blocks(len(rows)),), len(rows), target, at, source, rows, *sizes)


def _sample(
    name: str, weight: Array, rows: Sequence[Argument], sampling: Sampling, magnitudes: Array, *outputs: Argument
) -> None:
    n_counts = min(len(magnitudes), gpu_of(weight).shared_bytes // 4)
    arguments = *rows, *sampling[1:-1], magnitudes, n_counts, *outputs
    over_rows("sampling", name, weight, *arguments, shared_bytes=4 * n_counts)
