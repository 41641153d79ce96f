"""Choosing a level's cut where its histogram lies, so that only the winner leaves the GPU."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.levels import BestCut, Scoring
from zarrboost.kernels.cuda.gpu import gpu_of

_THREADS, _SHARED_BYTES = 256, 4096  # for a column's bins


def best_cut(
    histogram: Array, kept: Array | None, columns: slice, offsets: Array, level: Scoring, quantiles: Array
) -> BestCut:
    gpu, (n_slots, n_cells, lanes) = gpu_of(histogram), histogram.shape
    n_parents, n_columns, width = len(level.built_right), len(offsets) - 1, int(offsets[-1]) + 1
    n_leaves = n_slots + n_parents
    leaves = kept if kept is not None and n_leaves <= len(kept) else gpu.empty((n_leaves, lanes, width), np.int64)
    kinds, directions = gpu.kept(level.kinds)[columns], gpu.kept(level.directions)[columns]
    shared = leaves, lanes, width, n_slots, gpu.copy(level.built_right), n_parents, gpu.kept(offsets), kinds
    sizes = {"threads": _THREADS, "shared_bytes": _SHARED_BYTES}

    cells = histogram, n_cells
    gpu.launch("levels", "sum_left", (n_columns, n_slots), *shared, *cells, leaves if kept is None else kept, **sizes)

    by_column = gpu.empty((n_columns, 2), np.float64), gpu.empty(n_columns, np.int64)
    ranking = level.factors[columns], level.weights[columns], float(level.reached)
    scoring = directions, *ranking, columns.start, float(level.regularizer), level.unit, level.cosine
    noise = float(level.noise_scale), gpu.kept(quantiles), len(quantiles), level.stream
    gpu.launch("levels", "score_columns", (n_columns,), *shared, *scoring, *noise, *by_column, **sizes)

    on_gpu = gpu.empty(4 + 2 * n_leaves, np.int64)
    gpu.launch("levels", "choose_column", (1,), *shared, n_columns, *by_column, on_gpu, threads=_THREADS)
    found = gpu.read(on_gpu)
    (rank, score), (column, bin_) = found[:2].view(np.float64).tolist(), found[2:4].tolist()
    return BestCut(rank, column, bin_, score, found[4:])
