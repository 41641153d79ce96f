"""All levels of a symmetric tree in one call, for training rows that are one block with records.

These are the steps of a round for each level, with the same kernels. Between them Python would hold its lock, and
fits on other threads would wait for it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu import gains, records, routing, scoring
from zarrboost.kernels.cpu.jit import kernel
from zarrboost.kernels.cpu.levels import Tables
from zarrboost.kernels.cpu.slots import sort_by_slot

# A bare constant would have a kernel compiled again for its value.
i64: Any = np.int64
boolean: Any = np.bool_


class Rows(NamedTuple):
    block: Array  # a copy of its row in a table of blocks
    bins: Array
    leaf: Array  # zeros, which are routed by all cuts but the last
    terms: Array  # as `sort_by_slot` takes them
    sampled: Array


class Levels(NamedTuple):
    """As `levels.Scoring`, with `factors` and `streams` by level. No column is joint, or has sets or learned sides."""

    kinds: Array
    directions: Array
    factors: Array
    streams: Array
    regularizer: float
    unit: float
    cosine: bool
    noise_scale: float


@kernel
def descend(
    histogram: Array,
    rows: Rows,
    layout: records.Layout,
    tile: records.Tile,
    offsets: Array,
    starts: Array,
    levels: Levels,
    tables: Tables,
) -> tuple[Array, Array]:
    """From the root's `histogram` to the last level, or the first that makes a cut redundant.

    Gives each cut's column and range of bins, and the leaves' weights.
    """
    depth, kinds, block = len(levels.streams), levels.kinds, rows.block
    n_parents, narrow = (1 << depth) // 4, np.zeros((1, 256 * (len(layout.starts) - 1), 1), np.int64)
    kept, wide = np.empty((n_parents, 2, starts[-1] + 1), np.int64), np.empty((n_parents, offsets[-1], 2), np.int64)
    cuts, built_right, level = np.empty((depth, 3), np.int64), np.zeros(0, np.bool_), i64(0)
    while True:
        by_split, totals = gains.sum_gains(
            histogram,
            kept,
            built_right,
            offsets,
            starts,
            kinds,
            levels.directions,
            tables.codes_by_bin,
            levels.regularizer,
        )
        factors, noise = levels.factors[level], (levels.noise_scale, tables.quantiles, levels.streams[level])
        _, column, _, bin_ = scoring.best_split(
            by_split, starts, kinds, factors, i64(0), levels.unit, levels.cosine, *noise
        )
        of_column = offsets[column], offsets[column + 1], kinds[column], tables.joint_bins, starts[column]
        weights = scoring.child_weights(histogram, kept, built_right, totals, *of_column, bin_)
        low, high = (bin_, bin_) if kinds[column] == gains.ONE_HOT else (bin_ + 1, 255)
        cuts[level], level = (column, low, high), level + 1
        if level == depth or scoring.first_redundant_split(weights, level) >= 0:
            return cuts[:level], weights
        routing.route_by_range(rows.leaf, rows.bins[column], low, high, level - 1)
        slot_of_leaf, built_right = scoring.lighter_children(weights)
        histogram = wide[: len(built_right)]
        by_slot = sort_by_slot(rows.leaf, rows.terms, rows.sampled, slot_of_leaf, len(histogram))
        _build(block, by_slot, layout, tile, narrow, histogram)


@kernel
def _build(
    block: Array,
    by_slot: tuple[Array, Array, Array],
    layout: records.Layout,
    tile: records.Tile,
    narrow: Array,
    wide: Array,
) -> None:
    """The caller owns the arrays `by_slot`, since Numba would free them once their addresses are taken."""
    block[records.ORDER], block[records.TERMS] = by_slot[0].ctypes.data, by_slot[1].ctypes.data
    block[records.RANGES] = by_slot[2].ctypes.data
    records.add_nodes_in_turn(block, np.arange(len(wide)), layout, tile, narrow, boolean(True), wide)
