"""One step of boosting: a shape from the grower, and its leaves' values from the solver."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.losses.base import MetricSums
from zarrboost.train.growers.base import Grower
from zarrboost.train.leaves.base import LeafSolver
from zarrboost.train.state import Grown


@dataclass(frozen=True)
class Booster:
    grower: Grower
    solver: LeafSolver
    learning_rate: float
    weight_unit: float
    n_orders: int  # of the rows, each of which has scores of its own, and so leaves

    def next_tree(self, number: int, last_values: Array | None) -> tuple[Grown, list[MetricSums]]:
        """With the metrics before it, since a tree is applied and measured in the first round of the next."""
        shape, metrics = self.grower.grow(number, last_values)
        by_order = [self.solver.solve(shape, order) for order in range(self.n_orders)]
        values = np.array([leaves.values for leaves in by_order]) * self.learning_rate
        return Grown(shape, values, by_order[0].weights * self.weight_unit, by_order[0].rows), metrics
