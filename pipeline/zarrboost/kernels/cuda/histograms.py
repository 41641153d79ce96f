"""Histograms. Rows are grouped by slot, and a block of threads adds some of one slot's to a tile of 32 columns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cuda.gpu import Gpu, gpu_of, over_rows

TILE = 32
_CHANNEL_BYTES = 4 * 256 * TILE  # of shared memory
_SLOTS_AT_ONCE = 512  # since every block adds up the sizes of them all
_LEAST_ROWS = 8192  # for a block, sampled or not, so that it spends longer adding rows than emptying its shared memory


@dataclass(frozen=True)
class Tiles:
    """Byte columns as histograms read them."""

    array: Array  # (tiles, rows, TILE)
    columns: range

    @classmethod
    def of(cls, bins: Array) -> Tiles:
        array = gpu_of(bins).empty(cls.shape_for(bins), np.uint8)
        if len(bins):
            over_rows("histograms", "make_tiles", bins, bins, len(bins), array)
        return cls(array, range(len(bins)))

    @staticmethod
    def shape_for(bins: Array) -> tuple[int, int, int]:
        return -(-len(bins) // TILE), bins.shape[1], TILE

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, columns: slice) -> Tiles:
        return Tiles(self.array, self.columns[columns])


class HistogramBuilder:
    def __init__(self, gpu: Gpu, n_slots: int, offsets: Array, n_channels: int) -> None:
        self._gpu, self._wide = gpu, gpu.zeros((n_slots, int(offsets[-1]), n_channels), np.int64)
        self._offsets = gpu.kept(offsets)

    def add(
        self, bins: Tiles, derived: Tiles, leaf: Array, gradients: Array, sampled: Array, slot_of_leaf: Array
    ) -> None:
        """Add a block, whose `gradients` and `sampled` are as this device's `quantize_gradients` leaves them."""
        gpu = self._gpu
        slots, chosen = gpu.kept(slot_of_leaf), gpu.empty(len(leaf), np.uint32)
        for first in range(0, len(self._wide), _SLOTS_AT_ONCE):
            wide = self._wide[first : first + _SLOTS_AT_ONCE]
            sizes, places = gpu.zeros(len(wide), np.uint32), gpu.empty((gpu.blocks(len(leaf)), len(wide)), np.uint32)
            grouping = sampled, leaf, slots, first, len(wide), sizes, places
            over_rows("histograms", "count_rows", leaf, *grouping, shared_bytes=sizes.nbytes)
            over_rows("histograms", "group_rows", leaf, *grouping, chosen, shared_bytes=sizes.nbytes)
            for tiles, first_column in (bins, 0), (derived, len(bins)):
                if len(tiles):
                    self._add_tiles(wide, self._offsets[first_column:], tiles, gradients, chosen, sizes)

    def finish(self) -> Array:
        return self._wide

    def _add_tiles(
        self, wide: Array, offsets: Array, tiles: Tiles, gradients: Array, chosen: Array, sizes: Array
    ) -> None:
        gpu, columns = self._gpu, tiles.columns
        at_once = min(gpu.shared_bytes // _CHANNEL_BYTES, 2)
        shared_bytes = at_once * _CHANNEL_BYTES
        parts = (columns[-1] // TILE - columns[0] // TILE + 1) * -(-wide.shape[2] // at_once)
        runs = min(max(len(chosen) // _LEAST_ROWS, len(wide)), max(gpu.most_blocks(shared_bytes) // parts, 1))
        rows = tiles.array, len(chosen), columns[0], len(columns), gradients, chosen, sizes
        gpu.launch(
            "histograms",
            "add_rows",
            (parts, runs),
            wide,
            *wide.shape,
            at_once,
            offsets,
            *rows,
            shared_bytes=shared_bytes,
        )
