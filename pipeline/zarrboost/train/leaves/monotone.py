"""Monotone constraints: bending a tree's leaves to meet them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels import host
from zarrboost.kernels.arguments import COLUMN, THRESHOLD
from zarrboost.train.binned_tree import BinnedTree
from zarrboost.train.leaves.base import LeafSolver, Leaves

_SWEEPS = 12


@dataclass(frozen=True)
class MonotoneSolver:
    unconstrained: LeafSolver
    directions: Array  # by column

    def solve(self, tree: BinnedTree, order: int) -> Leaves:
        leaves = self.unconstrained.solve(tree, order)
        values, directions = leaves.values[:, 0].copy(), self.directions[tree.table[:, COLUMN]]
        if tree.symmetric:
            values = _rising(values, leaves.weights, _lines(tree, directions))
        elif tree.children is not None:
            host.make_monotone(values, leaves.weights, tree.children, directions)
        return leaves._replace(values=values[:, None])


def _lines(tree: BinnedTree, directions: Array) -> list[Array]:
    """List for each constrained column of a symmetric tree the sequences of leaves along which values must rise.

    A sequence has the leaves that a row passes through as its bin in that column alone changes.
    """
    columns, leaves, all_lines = tree.table[:, COLUMN], np.arange(tree.n_leaves), []
    for column in np.unique(columns[directions != 0]):
        depths = np.flatnonzero(columns == column)
        ascending = depths[np.argsort(tree.table[depths, THRESHOLD], kind="stable")]
        steps = np.cumsum([0, *(1 << ascending)])
        lines = leaves[(leaves & steps[-1]) == 0][:, None] + steps
        all_lines.append(lines[:, :: directions[depths[0]]].copy())
    return all_lines


def _rising(flat: Array, weights: Array, all_lines: Sequence[Array]) -> Array:
    """Find nearly the closest leaf values that rise along all lines, by Dykstra's projections, which change `flat`."""
    weights = weights + 1e-9 * weights.max()
    corrections = [np.zeros(lines.shape) for lines in all_lines]
    for _ in range(_SWEEPS if len(all_lines) > 1 else 1):
        for lines, correction in zip(all_lines, corrections):
            wanted = flat[lines] + correction
            flat[lines] = host.newton.pool_adjacent_violators(wanted, weights[lines])
            correction[:] = wanted - flat[lines]
    # The sweeps only come close. A running maximum along each feature in turn is monotone in all, and so is a minimum.
    above, below = flat.copy(), flat.copy()
    for lines in all_lines:
        above[lines] = np.maximum.accumulate(above[lines], axis=1)
        below[lines[:, ::-1]] = np.minimum.accumulate(below[lines[:, ::-1]], axis=1)
    return (above + below) / 2
