"""The sums that leaf values are found from."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.exact import WIDTH
from zarrboost.kernels.cpu.losses.formulas import Formula, Squared
from zarrboost.kernels.cuda.exact import MOST_COPIES, SHARED_SUM_BYTES
from zarrboost.kernels.cuda.gpu import gpu_of, over_rows
from zarrboost.kernels.cuda.pointwise import loss_arguments


def add_leaf_sums(
    formula: Formula, scores: Array, label: Array, weight: Array, leaf: Array, sums: Array, extra: Array, scale: float
) -> None:
    room, n_leaves, n_sums = gpu_of(leaf).shared_bytes, sums.shape[2], sums.size // WIDTH
    shared_sums = min(n_sums, room // SHARED_SUM_BYTES)
    copy_bytes = shared_sums * SHARED_SUM_BYTES
    shared_extra = _n_shared(extra, room - copy_bytes)
    n_copies = min(1 << ((room - 8 * shared_extra) // copy_bytes).bit_length() - 1, MOST_COPIES)
    rows = *loss_arguments(formula, scores, label), weight, leaf, n_leaves
    outputs = sums, shared_sums, n_copies, extra, shared_extra, extra.ndim, extra.size // n_leaves
    over_rows(
        "leaves", "add_leaf_sums", leaf, *rows, *outputs, scale, shared_bytes=n_copies * copy_bytes + 8 * shared_extra
    )


def add_leaf_sizes(sums: Array, leaf: Array, weight: Array) -> None:
    """Add the sums of a loss with no dimensions, which are the sizes alone."""
    gpu = gpu_of(leaf)
    scores, extra = gpu.empty((0, len(leaf)), np.float64), gpu.empty(0, np.int64)
    add_leaf_sums(Squared(), scores, scores, weight, leaf, sums.reshape(1, *sums.shape), extra, 1.0)


def add_by_residual(
    sums: Array, leaf: Array, scores: Array, label: Array, weight: Array, scale: float, prefixes: Array, shift: int
) -> None:
    n_shared = _n_shared(sums, gpu_of(leaf).shared_bytes)
    rows = leaf, scores, label, label.dtype.itemsize, weight, scale, prefixes, shift
    over_rows("leaves", "add_by_residual", leaf, sums, *sums.shape, n_shared, *rows, shared_bytes=8 * n_shared)


def _n_shared(sums: Array, room: int) -> int:
    """Give the number of shared sums that `BlockSums` takes."""
    return min(sums.size + 31, room // 8) // 32 * 32
