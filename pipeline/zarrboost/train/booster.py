"""The boosting loop."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from zarrboost.errors import InputError
from zarrboost.train.growers.base import Grower
from zarrboost.train.leaves.base import LeafSolver
from zarrboost.train.ledger import Ledger
from zarrboost.train.monitor import Monitor
from zarrboost.train.state import Grown, Shape


@dataclass(frozen=True)
class Booster:
    grower: Grower
    solver: LeafSolver
    monitor: Monitor
    learning_rate: float
    n_orders: int  # of the rows, each of which has scores of its own, and so leaves

    def run(self, ledger: Ledger, iterations: int) -> None:
        """A tree is applied, and its metrics are taken, in the first round of the next."""
        trees = ledger.trees
        while len(trees) < iterations:
            metrics = self.grower.start_tree(len(trees), trees[-1].values if trees else None)
            if trees and not self.monitor.record(metrics):
                return
            ledger.add(self._with_leaves(self.grower.finish_tree()))
        self.monitor.record(ledger.metrics())

    def _with_leaves(self, shape: Shape) -> Grown:
        by_order = [self.solver.solve(shape, order) for order in range(self.n_orders)]
        values = np.array([leaves.values for leaves in by_order]) * self.learning_rate
        if not np.isfinite(values).all():
            raise InputError(
                "Training diverged: a leaf value is not finite. Lower learning_rate, or raise l2_leaf_reg."
            )
        return Grown(shape, values, by_order[0].weights, by_order[0].rows)
