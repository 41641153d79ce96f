"""The boosting loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from zarrboost.errors import InputError
from zarrboost.kernels.arguments import N_MAGNITUDES
from zarrboost.model.ensemble import History, Model
from zarrboost.model.tree import Tree
from zarrboost.train import record
from zarrboost.train.assembling import assemble_model
from zarrboost.train.caching import CachedFit
from zarrboost.train.coordinator import Coordinator, Scored, Step
from zarrboost.train.features.base import FeatureGenerator
from zarrboost.train.features.categories import CategoryGenerator
from zarrboost.train.features.pairs import PairGenerator
from zarrboost.train.fits import Fit
from zarrboost.train.measure import MetricValues
from zarrboost.train.monitoring.monitor import Callback, Monitor
from zarrboost.train.monitoring.progress import Progress
from zarrboost.train.sampling import Counts, Magnitudes
from zarrboost.train.shrinkage import Shrinking
from zarrboost.train.state import Grown

_TREES_BETWEEN_COPIES = 100  # of the scores, and so the most that rows replay after their worker is lost


def usual_generators(fit: CachedFit) -> list[FeatureGenerator]:
    """Make a generator for each kind of derived feature that the fit has columns for."""
    generators: list[FeatureGenerator] = []
    if fit.prepared.table_limits:
        generators.append(CategoryGenerator(fit))
    if fit.prepared.columns.n_pairs:
        generators.append(PairGenerator(fit))
    return generators


class Boosting(Fit):
    """A fit whose rows are cached, and which grows its trees."""

    def __init__(
        self,
        fit: CachedFit,
        callbacks: Sequence[Callback] = (),
        progress: Progress | None = None,
        generators: Sequence[FeatureGenerator] | None = None,
    ) -> None:
        self.prepared, self.cache = fit.prepared, fit.cache
        self.report = fit.cache.report
        self.monitor = Monitor(fit.prepared, callbacks, progress)
        self.generators = usual_generators(fit) if generators is None else generators
        self.after_step: Callable[[], None] | None = None
        self.trees: list[Tree] = []
        self.grown: list[Grown] = []  # the same trees, over the fit's own columns
        self.tree_bytes = 0
        for generator in self.generators:
            generator.start()
        counts = self.cache.ask(Coordinator.reduce, fit.context.measure).magnitudes
        self.magnitudes = Counts.of(counts)
        self._first_size = Magnitudes(counts[:N_MAGNITUDES], fit.prepared.objective.n_rows).root_mean_square

    def step(self) -> None:
        """Score the last tree and grow the next. One request does both, so the next is dropped if the fit stops."""
        if self.n_grown == self.prepared.params.iterations:
            self.monitor.record(self.metrics())
            return
        step = self._grow_tree()
        if self.n_grown and not self.monitor.record(self._settle(step.last)):
            self._stopped = True
            return
        _require_finite(step.grown)
        self._keep_copies_of_scores()
        self.magnitudes = step.magnitudes
        self.add_tree(step.grown)
        if self.after_step:
            self.after_step()

    def add_tree(self, grown: Grown) -> None:
        """Tell the rows and the generators of a tree that was just grown, or that this same fit grew before."""
        objective, tree = self.prepared.objective, grown.tree
        self.cache.append(Shrinking(grown, objective.kept_share, objective.bias) if objective.shrink_rate else grown)
        self.grown.append(grown)
        self.tree_bytes += self.prepared.tree_bytes(tree.n_leaves)
        splits = self.prepared.columns.splits(tree)
        self.trees.append(Tree(splits, grown.values[0], grown.weights, grown.rows, tree.children))
        for generator in self.generators:
            generator.after_tree(tree, len(self.trees))

    @property
    def n_grown(self) -> int:
        """The number of the job's trees so far, with those that it took over from a checkpoint's model."""
        return self.prepared.n_inherited + len(self.trees)

    def metrics(self) -> MetricValues:
        """Compute each data set's metrics for the trees so far."""
        return self._settle(self.cache.ask(Coordinator.score))

    def rest(self) -> None:
        for generator in self.generators:
            generator.put_away()
        self.cache.ask(Coordinator.rest)

    def model(self) -> Model:
        n_trees, best = self._conclude()
        model = self.model_after(n_trees, self.monitor.history)
        metadata = model.metadata | record.of_making(self.prepared, self.cache)
        return replace(model, best_iteration=best, metadata=metadata)

    def model_after(self, n_trees: int, history: History) -> Model:
        """Give the model of the job's first trees."""
        return assemble_model(self.prepared, self.trees, self.generators, n_trees, history)

    def _grow_tree(self) -> Step:
        number = self.prepared.objective.n_earlier + len(self.trees)
        last_values = self.trees[-1].values if self.trees else None
        offer = self.prepared.columns.offer
        return self.cache.ask(Coordinator.grow_tree, number, last_values, self.magnitudes, self._first_size, offer)

    def _settle(self, scored: Scored) -> MetricValues:
        """Give the last tree its leaves' true sizes, if it had estimates, and return its metrics."""
        if scored.leaf_sizes is not None:
            weights, rows = scored.leaf_sizes[0] * self.prepared.objective.weight_unit, scored.leaf_sizes[1]
            self.grown[-1] = replace(self.grown[-1], weights=weights, rows=rows)
            self.trees[-1] = replace(self.trees[-1], weights=weights, rows=rows)
        return scored.metrics

    def _keep_copies_of_scores(self) -> None:
        """Copy the scores before the newest tree, so that rows which start from a copy still count its leaves."""
        if len(self.trees) >= _TREES_BETWEEN_COPIES:
            self.cache.keep_copies(self._assignments, renew=len(self.trees) % _TREES_BETWEEN_COPIES == 0)

    def _assignments(self) -> list[object]:
        return [assignment for generator in self.generators for assignment in generator.assignments()]


def _require_finite(grown: Grown) -> None:
    if not np.isfinite(grown.values).all():
        raise InputError("Training diverged: a leaf value is not finite. Lower learning_rate, or raise l2_leaf_reg.")
