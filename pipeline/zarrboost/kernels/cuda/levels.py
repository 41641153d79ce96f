"""Choosing a level's split where its histogram lies, so that only the winner leaves the GPU."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import ONE_HOT, ONE_LEVEL, PLAIN, Level, LevelSplit, SplitParams
from zarrboost.kernels.cuda.gpu import gpu_of
from zarrboost.kernels.layouts import Group
from zarrboost.kernels.noise import noise_quantiles

_THREADS, _SHARED_BYTES = 256, 4096  # for a column's bins


def best_split(histogram: Array, kept: Array | None, group: Group, params: SplitParams, level: Level) -> LevelSplit:
    """Find the best split of a group in which no column has several orders."""
    columns, offsets, quantiles = group.columns, group.offsets, noise_quantiles(params.gumbel)
    gpu, (n_slots, n_bins, n_channels) = gpu_of(histogram), histogram.shape
    n_parents, n_columns, width = len(level.built_right), len(offsets) - 1, int(offsets[-1]) + 1
    n_leaves = n_slots + n_parents
    leaves = kept if kept is not None and n_leaves <= len(kept) else gpu.empty((n_leaves, n_channels, width), np.int64)
    kinds, directions = gpu.kept(params.kinds)[columns], gpu.kept(params.directions)[columns]
    shared = leaves, n_channels, width, n_slots, gpu.copy(level.built_right), n_parents, gpu.kept(offsets), kinds
    sizes = {"threads": _THREADS, "shared_bytes": _SHARED_BYTES}

    bins = histogram, n_bins
    gpu.launch("levels", "sum_left", (n_columns, n_slots), *shared, *bins, leaves if kept is None else kept, **sizes)

    by_column = gpu.empty((n_columns, 2), np.float64), gpu.empty(n_columns, np.int64)
    ranking = params.factors[columns], params.weights[columns], float(level.reached)
    scoring = directions, *ranking, columns.start, float(params.l2), params.unit, params.cosine
    noise = float(params.noise_scale), gpu.kept(quantiles), len(quantiles), params.stream
    gpu.launch("levels", "score_columns", (n_columns,), *shared, *scoring, *noise, *by_column, **sizes)

    on_gpu = gpu.empty(4 + 2 * n_leaves, np.int64)
    gpu.launch("levels", "choose_column", (1,), *shared, n_columns, *by_column, on_gpu, threads=_THREADS)
    found = gpu.read(on_gpu)
    (rank, score), (column, bin_) = found[:2].view(np.float64).tolist(), found[2:4].tolist()
    column += group.first_column
    return LevelSplit(rank, score, found[4:], column, bin_, ONE_LEVEL if params.kinds[column] == ONE_HOT else PLAIN)
