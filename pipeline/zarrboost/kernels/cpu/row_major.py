"""`RowMajorBlock`: a block with a row-major copy of its bins, and with its sampled rows grouped by node."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import BlockArrays, Nodes
from zarrboost.kernels.cpu.bin_matrix import make_handle, with_rows
from zarrboost.kernels.cpu.histogram.builders import RowBuilder
from zarrboost.kernels.cpu.histogram.by_rows import write_bins
from zarrboost.kernels.cpu.partition import routing, selecting, split_tables
from zarrboost.kernels.cpu.partition.slots import sort_by_slot
from zarrboost.kernels.cpu.partition.walking import spare_for
from zarrboost.kernels.layouts import Layout

_BYTES_AT_ONCE = 1 << 14  # of row-major bins that are written together, and so should fit the first-level cache


class RowMajorBlock:
    def __init__(self, arrays: BlockArrays) -> None:
        self._arrays, self.handle = arrays, make_handle(arrays)
        self.n_rows = len(arrays.sampled)

    def write_bins(self, layout: Layout) -> None:
        """Copy a group's columns into the row-major bins."""
        n_rows = max(_BYTES_AT_ONCE // self._arrays.by_rows.shape[1], 64)
        write_bins(self.handle, layout, np.empty(n_rows, np.int64))

    def partition(self, splits: Array, members: Array, first: int, n_sampled: int) -> None:
        """Group the sampled rows by the nodes of a split table, whose splits before the `first` have been applied."""
        if not first:
            self._arrays.ranges[0] = 0, n_sampled
        if first < len(splits):
            split_tables.partition_nodes(self.handle, splits, members, first, spare_for(n_sampled))

    def write_leaves(self, leaf: Array, leaf_of_node: Array, nodes: Nodes) -> None:
        """Give each row its leaf, once the sampled ones are partitioned. Only the others then have to walk."""
        arrays = self._arrays
        if selecting.suits(nodes):
            return selecting.select_leaves(leaf, arrays.bins, arrays.derived, nodes)
        leaf.fill(routing.UNKNOWN)
        split_tables.write_leaves(leaf, arrays.sampled, arrays.ranges, leaf_of_node)
        routing.walk_unknown(leaf, arrays.bins, arrays.derived, nodes)

    def add_nodes(self, builder: RowBuilder, nodes: Array) -> None:
        """Add the rows of the nodes with these ids to their histograms, once they are partitioned."""
        builder.add(self.handle, nodes)

    def add_leaves(self, builder: RowBuilder, leaf: Array, slot_of_leaf: Array, n_slots: int, n_sampled: int) -> None:
        """Add the sampled rows, of two channels, whose leaf has a slot. They need not be partitioned."""
        gradients, sampled = self._arrays.gradients, self._arrays.sampled[:n_sampled]
        ranges = np.array([[0, n_sampled]], np.int32)
        if len(slot_of_leaf) > 1:
            pairs = gradients.view(np.uint64).ravel()
            sampled, gradients, ranges = sort_by_slot(leaf, pairs, sampled, slot_of_leaf, n_slots)
        builder.add(with_rows(self.handle, gradients, sampled, ranges), np.arange(n_slots))
