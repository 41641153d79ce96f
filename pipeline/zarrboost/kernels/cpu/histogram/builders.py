"""Adding block after block to histograms (slots, bins, channels), which have a slot for each of some nodes."""

from __future__ import annotations

import functools

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.histogram import by_columns, by_rows
from zarrboost.kernels.cpu.histogram.narrow import empty_all
from zarrboost.kernels.layouts import N_BINS, Layout, narrow_shape


class _Builder:
    def __init__(self, layout: Layout, shape: tuple[int, int, int], of_narrow: tuple[int, ...]) -> None:
        """Slots that share one narrow histogram have their own cleared as their turn comes."""
        self._layout, self._loads = layout, np.zeros(shape[0], np.int64)
        self._narrow = np.zeros(of_narrow, np.int64)
        self._histograms = (np.zeros if of_narrow[0] == shape[0] else np.empty)(shape, np.int64)

    def finish(self) -> Array:
        """Give the histograms, after at least one block."""
        empty_all(self._narrow, self._loads, self._layout, self._histograms)
        return self._histograms


class ColumnBuilder(_Builder):
    """Reads the bins by columns. `offsets` has the first bin of each column, and then the number of bins."""

    def __init__(self, n_slots: int, offsets: Array, n_channels: int) -> None:
        n_bins = int(offsets[-1])
        of_narrow = n_slots, *narrow_shape(n_bins, n_channels, by_rows=False)
        super().__init__(_column_layout(offsets.tobytes()), (n_slots, n_bins, n_channels), of_narrow)

    def add(
        self, bins: Array, derived: Array, leaf: Array, gradients: Array, sampled: Array, slot_of_leaf: Array
    ) -> None:
        """Add the rows numbered in `sampled` whose leaf has a slot, that is, one not below zero.

        The columns are those of `bins` and then of `derived`. gradients[i] has the channels of the row sampled[i].
        """
        n_slots, n_planes, _, n_words = self._narrow.shape
        tile = by_columns.tile_for(n_slots, n_planes * n_words, len(sampled))
        sums = self._narrow, self._loads, self._histograms
        by_columns.add_leaves(bins, derived, leaf, gradients, sampled, slot_of_leaf, self._layout, tile, *sums)


class RowBuilder(_Builder):
    """Reads the row-major bins. With `few_blocks`, the slots take turns with one narrow histogram."""

    def __init__(self, n_slots: int, layout: Layout, n_channels: int, few_blocks: bool = False) -> None:
        of_narrow = 1 if few_blocks else n_slots, *narrow_shape(layout.counters[-1], n_channels, by_rows=True)
        super().__init__(layout, (n_slots, layout.fields[:, N_BINS].sum(), n_channels), of_narrow)
        self._tile, self._in_turn, self._fresh = by_rows.tile_for(n_channels), few_blocks, True

    def add(self, handle: Array, nodes: Array) -> None:
        """Add a block's rows of the nodes with these ids."""
        common = handle, nodes, self._layout, self._tile
        if self._in_turn:
            by_rows.add_nodes_in_turn(*common, self._narrow[0], self._fresh, self._histograms)
        else:
            by_rows.add_nodes(*common, self._narrow, self._loads, self._histograms)
        self._fresh = False


@functools.lru_cache(64)
def _column_layout(offsets: bytes) -> Layout:
    return Layout.by_columns(np.frombuffer(offsets, np.int64))
