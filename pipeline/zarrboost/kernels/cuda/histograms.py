"""Histograms, which stay on the GPU until all of a thread's blocks are in them."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cuda.gpu import Gpu, over_rows

_ROWS_PER_THREAD = 8  # at least, so that a block spends longer adding rows than emptying its shared memory


class HistogramBuilder:
    def __init__(self, gpu: Gpu, n_slots: int, offsets: Array, lanes: int) -> None:
        self._gpu, self._wide = gpu, gpu.zeros((n_slots, int(offsets[-1]), lanes), np.int64)
        tiles = _tiles(offsets, gpu.shared_bytes // (4 * n_slots * lanes))
        self._offsets, self._tiles = gpu.copy(offsets), gpu.copy(tiles)
        self._shared_bytes = min(4 * n_slots * lanes * int(np.diff(offsets[tiles]).max()), gpu.shared_bytes)

    def add(
        self, bins: Array, statistics: Array, leaf: Array, terms: Array, sampled: Array, slot_of_leaf: Array
    ) -> None:
        gpu, n_tiles = self._gpu, len(self._tiles) - 1
        chosen = gpu.empty((len(sampled), 3), np.uint32), gpu.zeros(1, np.uint32)
        over_rows("histograms", "choose_rows", sampled, sampled, leaf, slot_of_leaf, *chosen)
        grid = n_tiles, min(gpu.blocks(-(-len(sampled) // _ROWS_PER_THREAD)), -(-gpu.most_blocks // n_tiles))
        histogram = self._wide, *self._wide.shape, self._offsets, self._tiles, self._shared_bytes // 4
        rows = bins, len(bins), statistics, len(leaf), terms, *chosen
        gpu.launch("histograms", "add_rows", grid, *histogram, *rows, shared_bytes=self._shared_bytes)

    def finish(self) -> Array:
        return self._gpu.read(self._wide)


def _tiles(offsets: Array, most_cells: int) -> Array:
    """The first column of each run that has at most so many cells or is one column, and then their number."""
    starts = [0]
    while starts[-1] < len(offsets) - 1:
        starts.append(max(int(np.searchsorted(offsets, offsets[starts[-1]] + most_cells, "right")) - 1, starts[-1] + 1))
    return np.array(starts, np.int64)
