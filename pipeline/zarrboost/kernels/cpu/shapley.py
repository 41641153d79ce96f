"""Shapley values of symmetric trees, from a table by leaf."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import Nodes
from zarrboost.kernels.cpu.jit import kernel
from zarrboost.kernels.cpu.partition.forest import find_leaves
from zarrboost.kernels.cpu.partition.walking import work_for

_TILE = 256


@kernel
def coalition_values(values: Array, weights: Array, depth: int) -> Array:
    """Give the tree's value when each split is false, true or unknown, by those answers as digits in base 3.

    As in CatBoost the last split is the root, and an unknown split averages its two sides by their weights.
    """
    table, width = values.copy(), 1  # (nodes above, answers below)
    for _ in range(depth):
        n_parents = len(weights) // 2
        wider, above = np.zeros(n_parents * 3 * width), np.empty(n_parents)
        for parent in range(n_parents):
            above[parent] = weights[2 * parent] + weights[2 * parent + 1]
            for side in range(2):
                share = weights[2 * parent + side] / above[parent] if above[parent] > 0 else 0.0
                for below in range(width):
                    value = table[(2 * parent + side) * width + below]
                    wider[(3 * parent + side) * width + below] = value
                    wider[(3 * parent + 2) * width + below] += share * value
        table, weights, width = wider, above, 3 * width
    return table


@kernel
def shapley_by_leaf(table: Array, player_of_split: Array, n_players: int) -> Array:
    """Give Shapley values (leaves, players), from the `coalition_values` of a tree whose splits belong to players."""
    n_leaves, n_coalitions = 1 << len(player_of_split), 1 << n_players
    digits = np.zeros(n_leaves, np.int64)  # a set of splits as ones in base 3
    for splits in range(1, n_leaves):
        digits[splits] = 3 * digits[splits >> 1] + (splits & 1)
    known, sizes = np.zeros(n_coalitions, np.int64), np.zeros(n_coalitions, np.int64)
    for coalition in range(1, n_coalitions):
        sizes[coalition] = sizes[coalition >> 1] + (coalition & 1)
        for split in range(len(player_of_split)):
            known[coalition] |= ((coalition >> player_of_split[split]) & 1) << split
    by_size = np.zeros(n_players + 1)  # the chance that a player comes right after a given coalition of this size
    for size in range(n_players):
        by_size[size] = by_size[size - 1] * size / (n_players - size) if size else 1 / n_players
    out, worth = np.zeros((n_leaves, n_players)), np.empty(n_coalitions)
    for leaf in range(n_leaves):
        for coalition in range(n_coalitions):
            worth[coalition] = table[digits[leaf & known[coalition]] + 2 * digits[(n_leaves - 1) ^ known[coalition]]]
        for player in range(n_players):
            total = 0.0
            for coalition in range(n_coalitions):
                total += by_size[sizes[coalition]] * (worth[coalition | (1 << player)] - worth[coalition])
            out[leaf, player] = total
    return out


@kernel
def add_contributions(
    bins: Array,
    nodes: Nodes,
    tables: Array,
    table_starts: Array,
    targets: Array,
    target_starts: Array,
    out: Array,
) -> None:
    """For each tree, add its table (targets, leaves) at each row's leaf to its `targets` among the columns of `out`."""
    leaves, work = np.empty(_TILE, np.uint16), work_for(_TILE)
    for first in range(0, len(out), _TILE):
        count = min(_TILE, len(out) - first)
        leaf, sums = leaves[:count], np.zeros((out.shape[1], _TILE))
        for row in range(count):
            for column in range(out.shape[1]):
                sums[column, row] = out[first + row, column]
        for tree in range(len(nodes.starts) - 1):
            n_targets = target_starts[tree + 1] - target_starts[tree]
            if not n_targets:
                continue
            find_leaves(leaf, work, bins, first, nodes, tree)
            n_leaves = (table_starts[tree + 1] - table_starts[tree]) // n_targets
            for number in range(n_targets):
                table, totals = (
                    tables[table_starts[tree] + number * n_leaves :],
                    sums[targets[target_starts[tree] + number]],
                )
                for row in range(count):
                    totals[row] += table[leaf[row]]
        for row in range(count):
            for column in range(out.shape[1]):
                out[first + row, column] = sums[column, row]
