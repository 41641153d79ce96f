"""`LeafSolver`: what the boosting loop asks for a tree's values."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from zarrboost.arrays import Array
from zarrboost.train.binned_tree import BinnedTree


class Leaves(NamedTuple):
    values: Array  # (leaves, dimensions), before the learning rate
    weights: Array
    rows: Array
    gradient: Array  # before the values


class LeafSolver(Protocol):
    def solve(self, tree: BinnedTree, order: int) -> Leaves:
        """Find the values of a tree's leaves, from the scores of this order of the rows."""
