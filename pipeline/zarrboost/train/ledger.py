"""`Ledger`: a fit's finished trees, and all that must hear of each: the rows, the shelf and the pairs."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.fit_cache import FitCache
from zarrboost.errors import InputError
from zarrboost.model.tree import Tree
from zarrboost.train.growers.symmetric import Root
from zarrboost.train.lead import Lead, Recipe, Step
from zarrboost.train.measure import Measure, MetricValues
from zarrboost.train.pair_search import PairSearch
from zarrboost.train.sampling import Counts
from zarrboost.train.shelf import Shelf
from zarrboost.train.shrinkage import Shrinking
from zarrboost.train.state import Grown

_TREES_BETWEEN_COPIES = 100  # of the scores, and so the most that rows replay after their worker is lost

_TREE_BYTES, _LEAF_BYTES = 1500, 40


def tree_bytes(n_leaves: int, values_per_leaf: int) -> int:
    """Estimate what a finished tree takes in a ledger."""
    return _TREE_BYTES + n_leaves * (_LEAF_BYTES + 8 * values_per_leaf)


class Ledger:
    def __init__(self, cache: FitCache[Lead], recipe: Recipe, shelf: Shelf | None, pairs: PairSearch | None) -> None:
        """Get ready for the first tree."""
        self._cache, self._setting, self._grower = cache, recipe.setting, recipe.grower
        self.shelf, self._pairs = shelf, pairs
        self.trees: list[Tree] = []
        self.grown: list[Grown] = []
        self.tree_bytes = 0  # about what both lists take
        if shelf:
            shelf.fill()
        self.magnitudes = Counts.of(cache.ask(Lead.reduce, self._setting.measure).magnitudes)

    def next_step(self) -> Step:
        n_trees, columns = len(self.trees), self._setting.columns
        if n_trees >= _TREES_BETWEEN_COPIES:
            renew = n_trees % _TREES_BETWEEN_COPIES == 0
            self._cache.keep_copies(self._placings, renew)
        return self._cache.ask(Lead.step, *self._so_far(), columns.offer)

    def draw_root(self) -> Root | None:
        return self._cache.ask(Lead.draw_root, *self._so_far())

    def add(self, step: Step) -> None:
        if not np.isfinite(step.grown.values).all():
            raise InputError(
                "Training diverged: a leaf value is not finite. Lower learning_rate, or raise l2_leaf_reg."
            )
        self.magnitudes = step.magnitudes
        self.enter(step.grown)

    def enter(self, grown: Grown) -> None:
        """A tree that was just grown, or that this same fit grew before."""
        objective, columns = self._setting.objective, self._setting.columns
        self._cache.append(Shrinking(grown, objective.kept_share, objective.bias) if objective.shrink_rate else grown)
        self.grown.append(grown)
        self.tree_bytes += tree_bytes(grown.shape.n_leaves, grown.values[:, 0].size)
        splits = self._grower.splits(grown.shape, columns)
        self.trees.append(Tree(splits, grown.values[0], grown.weights, grown.rows, grown.shape.children))
        if self.shelf:
            self.shelf.after_tree(grown.shape.paths(columns.n_binned, columns.n_combinations > 0), len(self.trees))
        if self._pairs:
            self._pairs.after_tree(grown.shape, len(self.trees))

    def metrics(self, measure: Measure) -> MetricValues:
        """After the trees so far."""
        return measure.values(self._cache.ask(Lead.reduce, measure).metrics)

    def _so_far(self) -> tuple[int, Array | None, Counts]:
        last_values = self.trees[-1].values if self.trees else None
        return self._setting.objective.n_earlier + len(self.trees), last_values, self.magnitudes

    def _placings(self) -> list[object]:
        return [*(self.shelf.placings() if self.shelf else ()), *(self._pairs.placings if self._pairs else ())]
