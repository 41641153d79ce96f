"""Monotone constraints: bending a tree's leaves to meet them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.host import newton
from zarrboost.train.leaves.base import LeafSolver, Leaves
from zarrboost.train.state import Shape

_SWEEPS = 12


@dataclass(frozen=True)
class MonotoneSolver:
    unconstrained: LeafSolver
    directions: Array  # by column

    def solve(self, shape: Shape, order: int) -> Leaves:
        leaves = self.unconstrained.solve(shape, order)
        return leaves._replace(values=shape.monotone(leaves.values, leaves.weights, self.directions))


def make_monotone(values: Array, weights: Array, all_lines: Sequence[Array]) -> Array:
    """Find nearly the closest leaf values (leaves, 1) that rise along all lines, by Dykstra's projections."""
    flat, weights = values[:, 0].copy(), weights + 1e-9 * weights.max()
    corrections = [np.zeros(lines.shape) for lines in all_lines]
    for _ in range(_SWEEPS if len(all_lines) > 1 else 1):
        for lines, correction in zip(all_lines, corrections):
            wanted = flat[lines] + correction
            flat[lines] = newton.pool_adjacent_violators(wanted, weights[lines])
            correction[:] = wanted - flat[lines]
    # The sweeps only come close. A running maximum along each feature in turn is monotone in all, and so is a minimum.
    above, below = flat.copy(), flat.copy()
    for lines in all_lines:
        above[lines] = np.maximum.accumulate(above[lines], axis=1)
        below[lines[:, ::-1]] = np.minimum.accumulate(below[lines[:, ::-1]], axis=1)
    return ((above + below) / 2)[:, None]
