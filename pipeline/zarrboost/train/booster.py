"""The boosting loop."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from zarrboost.engine.rounds import Rounds
from zarrboost.errors import InputError
from zarrboost.model.ensemble import Tree
from zarrboost.params import Params
from zarrboost.train.categories.shelf import Shelf
from zarrboost.train.checkpoint import Checkpointer, Grown, State
from zarrboost.train.chunks import AddTree
from zarrboost.train.columns import Columns
from zarrboost.train.leaves import fit_leaves
from zarrboost.train.level import Measure
from zarrboost.train.monitor import Monitor
from zarrboost.train.monotone import make_monotone
from zarrboost.train.noise import noise_scale
from zarrboost.train.objective import Objective
from zarrboost.train.sampling import Sampler
from zarrboost.train.search import Growth, Search


@dataclass
class Booster:
    """Of several orders of the rows, the first sets the model's leaf values and the others take turns in the search."""

    rounds: Rounds
    params: Params
    objective: Objective
    columns: Columns
    sampler: Sampler
    search: Search
    monitor: Monitor
    shelf: Shelf | None
    checkpointer: Checkpointer | None
    n_orders: int
    trees: list[Tree] = field(default_factory=list)
    _grown: list[Grown] = field(default_factory=list)

    def run(self) -> None:
        """A tree is applied, and its metrics are taken, in the first round of the next."""
        measure = Measure(self.objective.loss, self.monitor.metrics)
        self._begin(measure)
        while len(self.trees) < self.params.iterations:
            tree, summaries = self._start_tree(measure)
            if self.trees and not self.monitor.record(summaries):
                return
            while not tree.finished:
                self.search.grow(tree)
            self._add(self._with_leaves(tree))
            if self.checkpointer:
                self.checkpointer.note(State(self._grown, self.sampler.gradients.counts, self.monitor.history))
        [[_, summaries]] = self.rounds.run(measure)
        self.monitor.record(summaries)

    def _begin(self, measure: Measure) -> None:
        if self.shelf:
            self.shelf.fill()
        if self.checkpointer and (state := self.checkpointer.load()):
            for grown in state.trees:
                self._add(grown)
            self.sampler.measure(state.magnitudes)
            self.monitor.restore(state.history)
        else:
            [[magnitudes, _]] = self.rounds.run(measure)
            self.sampler.measure(magnitudes)

    def _start_tree(self, measure: Measure) -> tuple[Growth, Any]:
        number, objective = len(self.trees), self.objective
        order = 1 + number % (self.n_orders - 1) if self.n_orders > 1 else 0
        while True:  # twice at most, since the second try predicts the gradients from themselves
            size = self.sampler.gradients.root_mean_square
            tree = Growth(
                number,
                self.sampler.sampling(number, order, self.trees[-1].values if self.trees else None),
                noise_scale(self.params, size, objective.n_rows, number * objective.learning_rate),
            )
            magnitudes, summaries = self.search.grow(tree, replace(measure, order=order))
            if self.sampler.measure(magnitudes):
                return tree, summaries

    def _with_leaves(self, tree: Growth) -> Grown:
        leaves = [fit_leaves(self.rounds, self.objective, tree.cuts, order) for order in range(self.n_orders)]
        if self.columns.directions.any():
            leaves = [
                (make_monotone(own, weights, tree.cuts, self.columns.directions), weights, rows)
                for own, weights, rows in leaves
            ]
        values = np.array([values for values, _, _ in leaves]) * self.objective.learning_rate
        if not np.isfinite(values).all():
            raise InputError(
                "Training diverged: a leaf value is not finite. Lower learning_rate, or raise l2_leaf_reg."
            )
        return Grown(tree.cuts, values, *leaves[0][1:])

    def _add(self, grown: Grown) -> None:
        self.rounds.append(AddTree(grown.cuts, grown.values))
        self._grown.append(grown)
        self.trees.append(Tree(tuple(map(self.columns.split, grown.cuts)), grown.values[0], grown.weights, grown.rows))
        if self.shelf:
            self.shelf.after_tree(grown.cuts, len(self.trees))
