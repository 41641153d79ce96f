"""Drawing a tall table's sample, and copying its rows."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import Sampling
from zarrboost.kernels.cpu.losses.formulas import Formula
from zarrboost.kernels.cuda.gpu import Sums, gpu_of
from zarrboost.kernels.cuda.pointwise import loss_arguments, row_values
from zarrboost.kernels.cuda.sampling import launch_sampling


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
    launch_sampling("draw_rows", weight, rows, sampling, magnitudes, Sums(count), taken, new_weights)
    losses = row_values(formula, scores, label) if with_losses else np.empty(0)
    return gpu.read(taken[: int(count[0])]), gpu.read(new_weights[: int(count[0])]), losses


def copy_rows(target: Array, at: int, source: Array, rows: Array) -> None:
    if not source.size:
        return
    gpu, sizes = gpu_of(target), (*source.shape, target.shape[1], source.dtype.itemsize)
    arguments = len(rows), target.view(np.uint8), at, source.view(np.uint8), rows, *sizes
    gpu.launch("sampling", "copy_rows", (gpu.blocks(len(rows)),), *arguments)
