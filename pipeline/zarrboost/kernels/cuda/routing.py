"""Sending a block's rows down a tree."""

from __future__ import annotations

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import Nodes
from zarrboost.kernels.cuda.gpu import gpu_of, over_rows


def route_by_range(leaf: Array, bins: Array, low: int, high: int, depth: int) -> None:
    over_rows("routing", "route_by_range", leaf, leaf, bins, low, high, depth)


def route_by_table(leaf: Array, bins: Array, goes_right: Array, depth: int) -> None:
    over_rows("routing", "route_by_table", leaf, leaf, bins, goes_right, depth)


def route_by_nodes(leaf: Array, bins: Array, statistics: Array, nodes: Nodes) -> None:
    over_rows("routing", "route_by_nodes", leaf, leaf, bins, len(bins), statistics, *map(gpu_of(leaf).kept, nodes))


def add_leaf_values(scores: Array, leaf: Array, values: Array) -> None:
    over_rows("routing", "add_leaf_values", leaf, scores, len(scores), leaf, values)


def combine_bins(out: Array, first: Array, second: Array, table: Array) -> None:
    over_rows("routing", "combine_bins", out, out, first, second, gpu_of(out).kept(table), table.shape[1])
