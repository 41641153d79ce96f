"""Histograms from either layout equal `np.add.at`, whatever the size of the gradients."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from zarrboost.arrays import read_only
from zarrboost.kernels import layouts
from zarrboost.kernels.arguments import PLAIN, BlockArrays
from zarrboost.kernels.cpu.histogram.builders import ColumnBuilder, RowBuilder
from zarrboost.kernels.cpu.partition import slots
from zarrboost.kernels.cpu.row_major import RowMajorBlock

MIXED = [255, 2, 7, 30, 255, 255, 255, 255, 3, 90, 256]
each_size = pytest.mark.parametrize(
    ("size", "share"), [(2**10, 1), (2**19, 1), (2**26, 1), (2**30 + 2**20, 0.001), (2**45, 0.001), (2**45, 1)], ids=str
)


def random_block(rng, n_bins, n_rows, n_channels, size, share):
    """Give bins, the sampled rows and all rows' channels, of which a `share` have this size."""
    bins = rng.integers(n_bins[:, None], size=(len(n_bins), n_rows)).astype(np.uint8)
    channels = rng.integers(-size, size // 4, size=(n_rows, n_channels)).astype(np.float32)
    channels[rng.random(n_rows) > share] //= max(size >> 12, 1)
    channels[:, -1] = np.abs(channels[:, -1])
    return read_only(bins), np.flatnonzero(rng.random(n_rows) < 0.8).astype(np.uint32), channels


def add_at(expected, offsets, bins, sampled, channels, slot):
    rows = sampled[slot[sampled] >= 0]
    for column, first in enumerate(offsets[:-1]):
        np.add.at(expected, (slot[rows], first + bins[column, rows].astype(int)), channels[rows].astype(np.int64))


def row_major(bins, layout, sampled, gradients):
    n_rows = bins.shape[1]
    by_rows = np.zeros((n_rows + layouts.SPARE_ROWS, layouts.row_bytes([layout])), np.uint8)
    listed = np.resize(sampled, n_rows).astype(np.uint32)
    block = RowMajorBlock(BlockArrays(bins[:3], bins[3:], by_rows, gradients, listed, np.zeros((3, 2), np.int32)))
    block.write_bins(layout)
    return block


@each_size
@pytest.mark.parametrize(("n_channels", "n_columns"), [(2, 9), (2, 11), (3, 11), (11, 9)])
def test_by_columns(n_channels, n_columns, size, share):
    rng, n_bins = np.random.default_rng(0), np.array(MIXED[:n_columns])
    offsets, slot_of_leaf = np.append(0, n_bins.cumsum()), np.array([1, -1, -1, 0], np.int32)
    builder, expected = ColumnBuilder(2, offsets, n_channels), np.zeros((2, offsets[-1], n_channels), np.int64)
    for n_rows in [500, 1, 0, 700] * 4 + [100_000]:  # the last has more than a tile
        bins, sampled, channels = random_block(rng, n_bins, n_rows, n_channels, size, share)
        leaf = rng.integers(4, size=n_rows).astype(np.uint16)
        builder.add(bins[:6], bins[6:], leaf, channels[sampled], sampled, slot_of_leaf)
        add_at(expected, offsets, bins, sampled, channels, slot_of_leaf[leaf])
    assert_array_equal(builder.finish(), expected)


@each_size
@pytest.mark.parametrize("n_columns", [1, 7, 8, 21, 64, 83])
@pytest.mark.parametrize("few_blocks", [False, True])
def test_leaves_by_rows(n_columns, few_blocks, size, share):
    rng, n_bins = np.random.default_rng(0), np.resize([256] if n_columns in (7, 8, 64) else MIXED, n_columns)
    offsets = np.append(0, n_bins.cumsum())
    [layout] = layouts.row_major_layouts([layouts.Group(0, 0, offsets)])
    for slot_of_leaf in np.zeros(1, np.int32), np.array([1, -1, -1, 0, 2], np.int32):
        n_slots = slot_of_leaf.max() + 1
        builder, expected = RowBuilder(n_slots, layout, 2, few_blocks), np.zeros((n_slots, offsets[-1], 2), np.int64)
        for n_rows in 500, 1, 0, 12_000:  # the last has several tiles in a slot
            bins, sampled, channels = random_block(rng, n_bins, n_rows, 2, size, share)
            leaf = rng.integers(min(len(slot_of_leaf), 4), size=n_rows).astype(np.uint16)  # the last slot stays empty
            block = row_major(bins, layout, sampled, channels[sampled])
            block.add_leaves(builder, leaf, slot_of_leaf, n_slots, len(sampled))
            add_at(expected, offsets, bins, sampled, channels, slot_of_leaf[leaf])
        assert_array_equal(builder.finish(), expected)


@each_size
@pytest.mark.parametrize("n_channels", [2, 3, 4, 11])
def test_partitioned_nodes_by_rows(n_channels, size, share):
    rng, n_bins = np.random.default_rng(0), np.resize(MIXED, 15)
    offsets = np.append(0, n_bins.cumsum())
    [layout] = layouts.row_major_layouts([layouts.Group(0, 0, offsets)])
    builder, expected = RowBuilder(2, layout, n_channels), np.zeros((2, offsets[-1], n_channels), np.int64)
    for n_rows in 500, 1, 12_000:
        bins, sampled, channels = random_block(rng, n_bins, n_rows, n_channels, size, share)
        block = row_major(bins, layout, sampled, channels[sampled] if n_channels == 2 else channels)
        block.partition(np.int32([[0, 4, 99, PLAIN, -1]]), np.zeros((0, 32), np.uint8), 0, len(sampled))
        block.add_nodes(builder, np.array([1, 2]))
        add_at(expected, offsets, bins, sampled, channels, (bins[4] > 99).astype(int))
    assert_array_equal(builder.finish(), expected)


@pytest.mark.parametrize("n_leaves", [1, 2, 40, 256, 257, 4096])
def test_rows_are_sorted_by_slot(n_leaves):
    rng = np.random.default_rng(0)
    slot_of_leaf = np.maximum(rng.permutation(n_leaves) - n_leaves // 2, -1).astype(np.int32)
    n_slots = slot_of_leaf.max() + 1
    for n_rows in 0, 7, 9, 5003:
        leaf, sampled = rng.integers(n_leaves, size=n_rows), np.flatnonzero(rng.random(n_rows) < 0.8)
        words, slot = rng.integers(2**64, size=len(sampled), dtype=np.uint64), slot_of_leaf[leaf[sampled]]
        found = slots.sort_by_slot(leaf.astype(np.uint16), words, sampled.astype(np.uint32), slot_of_leaf, n_slots)
        order = np.argsort(slot, kind="stable")[np.count_nonzero(slot < 0) :]
        ranges = np.searchsorted(slot[order], np.arange(n_slots)[:, None] + [0, 1])
        for array, expected in zip(found, (sampled[order], words[order], ranges), strict=True):
            assert_array_equal(array, expected)
