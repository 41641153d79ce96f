"""Shapley values of trees of any shape, in one descent of each.

Let each player join with the chance t. A leaf is then reached with the product, over its path's players, of
z + (o - z) t, where z is the share of the weight that takes all of the player's turns, and o is 1 if the row does. A
player's value is the integral from 0 to 1 of what its own joining changes. That is a polynomial in t, which Gauss's
rule integrates exactly from a few points. So a node costs a few multiplications for each point, whatever lies below it.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import Nodes
from zarrboost.kernels.cpu.bin_matrix import matrix_of
from zarrboost.kernels.cpu.jit import inline, kernel
from zarrboost.kernels.cpu.partition.walking import goes_right, test_of
from zarrboost.kernels.cpu.vectors import prefer_widest

_TILE = 64


class Paths(NamedTuple):
    """Some trees of a forest. `players`, `shares` and `values` have entries for all of its splits or leaves."""

    trees: Array
    depths: Array
    rule_starts: Array  # of each tree's points among the `rules`, and how many they are
    rules: Array  # points and their weights
    players: Array
    shares: Array  # (splits, 2): of a node's weight, on each side
    leaf_starts: Array
    values: Array  # (leaves, dimensions)


@functools.cache
def gauss_rule(n_points: int) -> Array:
    """Give Gauss's (points, 2) on [0, 1], by Newton's method, so that no library's rounding can move their bits."""
    x = np.array([round(math.cos(math.pi * (i + 0.75) / (n_points + 0.5)), 9) for i in range(n_points)])
    for _ in range(8):
        lower, value = np.ones(n_points), x
        for degree in range(2, n_points + 1):
            lower, value = value, ((2 * degree - 1) * x * value - (degree - 1) * lower) / degree
        slope = n_points * (x * value - lower) / (x * x - 1)
        x = x - value / slope
    return np.column_stack([(1 + x) / 2, 1 / ((1 - x * x) * slope * slope)])


@kernel
def most_players(children: Array, players: Array) -> int:
    """Count the most players on any one path of a tree."""
    parents, counts = np.full(len(children), -1), np.ones(len(children), np.int64)
    for node in range(len(children)):
        above = parents[node]
        while above >= 0 and players[above] != players[node]:
            above = parents[above]
        counts[node] = (counts[parents[node]] if node else 0) + (above < 0)
        for side in range(2):
            if children[node, side] > 0:
                parents[children[node, side]] = node
    return counts.max()


@kernel
def add_by_path(bins: Array, nodes: Nodes, paths: Paths, out: Array) -> None:
    """Add the trees' Shapley values to out (rows, players, dimensions)."""
    n_levels, n_points = paths.depths.max() + 1, paths.rule_starts[:, 1].max()
    # For the edge into each level of the current path, by point and row: the product down to it, and the sum below it.
    products, sums = np.empty((n_levels, n_points, _TILE)), np.empty((n_levels, n_points, _TILE))
    # By row: 2 if it takes all of the edge's player's turns so far, 1 if all but this one, and otherwise 0.
    follows, answers = np.empty((n_levels, _TILE)), np.zeros((n_levels, _TILE))
    path, shares = np.empty((n_levels, 3), np.int64), np.empty((n_levels, 2))
    totals = np.empty((out.shape[1], _TILE))
    for first in range(0, len(out), _TILE):
        count = min(_TILE, len(out) - first)
        for k in range(out.shape[2]):
            totals[:] = 0.0
            for number in range(len(paths.trees)):
                _descend(
                    bins, first, count, nodes, paths, number, k, products, sums, follows, answers, path, shares, totals
                )
            for row in range(count):
                for player in range(len(totals)):
                    out[first + row, player, k] += totals[player, row]


@inline
def _descend(
    bins: Array,
    first: int,
    count: int,
    nodes: Nodes,
    paths: Paths,
    number: int,
    k: int,
    products: Array,
    sums: Array,
    follows: Array,
    answers: Array,
    path: Array,
    shares: Array,
    totals: Array,
) -> None:
    """Walk one tree. By level, `path` has the node, its next side and the edge's player, and `shares` its z."""
    prefer_widest()
    tree, level = paths.trees[number], 0
    root, rule, n_points = nodes.starts[tree], paths.rule_starts[number, 0], paths.rule_starts[number, 1]
    path[0, 0], path[0, 1], path[0, 2] = 0, 0, -1
    products[0], sums[0] = 1.0, 0.0
    while True:
        node, side = path[level, 0], path[level, 1]
        if node >= 0 and side < 2:
            split, path[level, 1] = root + node, side + 1
            test = test_of(matrix_of(bins, bins), first, nodes, split)
            for row in range(count if side == 0 else 0):
                answers[level, row] = goes_right(test, row)
            if paths.shares[split, side] == 0:  # as in CatBoost, leaves without weight are worth nothing
                continue
            earlier, below, child = level, level + 1, nodes.children[split, side]
            while earlier > 0 and path[earlier, 2] != paths.players[split]:
                earlier -= 1
            before = shares[earlier, 1] if earlier else 1.0
            share, after = paths.shares[split, side], before * paths.shares[split, side]
            path[below, 0], path[below, 1], path[below, 2] = child, 0, paths.players[split]
            shares[below, 0], shares[below, 1] = before, after
            for row in range(_TILE):
                so_far = (earlier == 0) | (follows[earlier, row] == 2.0)
                follows[below, row] = (2.0 if answers[level, row] == side else 1.0) if so_far else 0.0
            value = paths.values[paths.leaf_starts[tree] + ~child, k] if child < 0 else 0.0
            for point in range(n_points):
                t = paths.rules[rule + point, 0]
                inverse = 1.0 / (before + (1.0 - before) * t)
                on, off = (after + (1.0 - after) * t) * inverse, after * (1.0 - t) * inverse
                for row in range(_TILE):
                    state = follows[below, row]
                    product = products[level, point, row] * (on if state == 2.0 else off if state == 1.0 else share)
                    products[below, point, row], sums[below, point, row] = product, product * value
            level = below
        elif level:
            player, before, after = path[level, 2], shares[level, 0], shares[level, 1]
            for point in range(n_points):
                t, weight = paths.rules[rule + point, 0], paths.rules[rule + point, 1]
                counted = (1.0 - before) / (before + (1.0 - before) * t)  # at the player's earlier turn
                on = ((1.0 - after) / (after + (1.0 - after) * t) - counted) * weight
                off = (-1.0 / (1.0 - t) - counted) * weight
                for row in range(_TILE):
                    state, total = follows[level, row], sums[level, point, row]
                    totals[player, row] += total * (on if state == 2.0 else off if state == 1.0 else 0.0)
                    sums[level - 1, point, row] += total
            level -= 1
        else:
            return
