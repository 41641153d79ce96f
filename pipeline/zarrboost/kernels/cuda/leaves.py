"""The sums that leaf values are found from."""

from __future__ import annotations

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.formulas import Formula
from zarrboost.kernels.cuda.gpu import Sums, gpu_of, over_rows
from zarrboost.kernels.cuda.pointwise import loss_arguments


def add_leaf_sums(
    formula: Formula, scores: Array, label: Array, weight: Array, leaf: Array, sums: Array, extra: Array, scale: float
) -> None:
    room, n_leaves = gpu_of(leaf).shared_bytes // 8, sums.shape[2]
    shared_sums = min(sums.size, room)
    shared_extra = min(extra.size, room - shared_sums)
    rows = *loss_arguments(formula, scores, label), weight, leaf, n_leaves
    outputs = Sums(sums), shared_sums, Sums(extra), shared_extra, extra.ndim, extra.size // n_leaves
    over_rows("leaves", "add_leaf_sums", leaf, *rows, *outputs, scale, shared_bytes=8 * (shared_sums + shared_extra))


def add_by_residual(
    sums: Array, leaf: Array, scores: Array, label: Array, weight: Array, scale: float, prefixes: Array, shift: int
) -> None:
    n_shared = min(sums.size, gpu_of(leaf).shared_bytes // 8)
    rows = leaf, scores, label, weight, scale, prefixes, shift
    over_rows("leaves", "add_by_residual", leaf, Sums(sums), *sums.shape, n_shared, *rows, shared_bytes=8 * n_shared)
