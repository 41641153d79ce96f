"""Turning floats into bins."""

from __future__ import annotations

from zarrboost.arrays import Array
from zarrboost.kernels.cuda.gpu import gpu_of


def bin_columns(
    values: Array, row_step: int, starts: Array, borders: Array, nan_bins: Array, n_rows: int, out: Array, at: int
) -> None:
    """Bin columns whose values may be on the host or on the GPU of `out`."""
    gpu = gpu_of(out)
    columns = starts, len(starts), gpu.kept(borders), gpu.kept(nan_bins)
    gpu.launch(
        "binning", "bin_columns", (gpu.blocks(n_rows),), n_rows, values, row_step, *columns, out, out.shape[1], at
    )
