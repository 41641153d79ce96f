"""Shapley values: of symmetric trees from a table by leaf, and of others from the path to each leaf."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.forest import find_leaves
from zarrboost.kernels.cpu.jit import inline, kernel

_TILE = 256


@kernel
def coalition_values(values: Array, weights: Array, depth: int) -> Array:
    """The tree's value when each split is false, true or unknown, indexed by those answers as digits in base 3.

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
    """(leaves, players), from the `coalition_values` of a tree whose splits belong to players."""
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
    columns: Array,
    thresholds: Array,
    children: Array,
    split_starts: Array,
    tables: Array,
    table_starts: Array,
    targets: Array,
    target_starts: Array,
    out: Array,
) -> None:
    """For each tree, add its table (targets, leaves) at each row's leaf to its `targets` among the columns of `out`."""
    leaves, byte = np.empty(_TILE, np.uint16), np.empty(_TILE, np.uint8)
    for first in range(0, len(out), _TILE):
        count = min(_TILE, len(out) - first)
        leaf, sums = leaves[:count], np.zeros((out.shape[1], _TILE))
        for row in range(count):
            for column in range(out.shape[1]):
                sums[column, row] = out[first + row, column]
        for tree in range(len(split_starts) - 1):
            n_targets = target_starts[tree + 1] - target_starts[tree]
            if not n_targets:
                continue
            find_leaves(
                leaf, byte, bins, first, columns, thresholds, children, split_starts[tree], split_starts[tree + 1]
            )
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


class Paths(NamedTuple):
    """The ways to some leaves. A leaf owns the turns and the players from its start to the next leaf's."""

    values: Array  # (leaves, dimensions)
    turns: Array  # each a split, the answer that leads to the leaf, and its player's place among the leaf's
    turn_starts: Array
    players: Array
    shares: Array  # of the weight that takes all of a player's turns
    player_starts: Array


@kernel
def add_by_path(bins: Array, columns: Array, thresholds: Array, paths: Paths, out: Array) -> None:
    """Add to out (rows, players, dimensions).

    A coalition reaches a leaf with the product, over the path's players, of whether the row follows a member's turns,
    and of the share of any other. As a polynomial in which members have a factor x, that product has the coalitions of
    each size in one coefficient, and a player is taken out by dividing by its own factor.
    """
    most = np.diff(paths.player_starts).max()
    follows, product, by_size = np.empty(most, np.bool_), np.empty(most + 1), np.empty(most)
    for leaf in range(len(paths.values)):
        first, count = paths.player_starts[leaf], paths.player_starts[leaf + 1] - paths.player_starts[leaf]
        shares, turns = paths.shares[first:], paths.turns[paths.turn_starts[leaf] : paths.turn_starts[leaf + 1]]
        for size in range(count):
            by_size[size] = by_size[size - 1] * size / (count - size) if size else 1 / count
        for row in range(len(out)):
            follows[:count] = True
            for turn in range(len(turns)):
                split, answer, place = turns[turn, 0], turns[turn, 1], turns[turn, 2]
                follows[place] &= (bins[columns[split], row] > thresholds[split]) == answer
            product[0], product[1 : count + 1] = 1.0, 0.0
            for place in range(count):
                for size in range(place + 1, 0, -1):
                    product[size] = product[size] * shares[place] + product[size - 1] * follows[place]
                product[0] *= shares[place]
            for place in range(count):
                worth = _without(product, count, follows[place], shares[place], by_size)
                for k in range(out.shape[2]):
                    out[row, paths.players[first + place], k] += worth * paths.values[leaf, k]


@inline
def _without(product: Array, count: int, follows: bool, share: float, by_size: Array) -> float:
    """What a player adds to the coalitions of the others, weighted by their sizes."""
    total = quotient = 0.0
    for size in range(count - 1, -1, -1):
        quotient = product[size + 1] - quotient * share if follows else product[size]
        total += by_size[size] * quotient
    return total * (1 - share) if follows else -total
