"""`Boosting`: a fit whose rows are loaded, and which grows trees for as long as it is asked to."""

from __future__ import annotations

import itertools
import json
import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from zarrboost.engine.arena import Arena
from zarrboost.engine.executor import Executor
from zarrboost.engine.fit_cache import Load, RoundSettings
from zarrboost.kernels.cpu import jit, waves
from zarrboost.model.ensemble import History, Model
from zarrboost.params import Params
from zarrboost.train import record
from zarrboost.train.categories.limits import SMALL_TABLE, Limits
from zarrboost.train.checkpoint import Checkpoint, Checkpointer, Replay
from zarrboost.train.fold_copies import FoldCopies, can_be_copied
from zarrboost.train.gpu_arrays import CountStreamed
from zarrboost.train.growers.base import Grower, Setting
from zarrboost.train.growers.node_by_node import NodeGrower
from zarrboost.train.growers.symmetric import Root, SymmetricGrower
from zarrboost.train.lead import Lead, Recipe
from zarrboost.train.ledger import Ledger, tree_bytes
from zarrboost.train.loading import make_loads
from zarrboost.train.measure import Measure
from zarrboost.train.monitor import Callback, Monitor
from zarrboost.train.pair_search import PairSearch
from zarrboost.train.plan import Plan, make_plan
from zarrboost.train.preparation import Prepared
from zarrboost.train.progress import Progress
from zarrboost.train.sampling import Counts, Lanes, sampled_share
from zarrboost.train.sharing import SharedBlocks
from zarrboost.train.shelf import Shelf
from zarrboost.train.shrinkage import shrunk
from zarrboost.train.state import Grown

logger = logging.getLogger(__name__)
_STREAMING = (
    "{:,} rows do not fit in the GPU's memory, and are copied in for each level of each tree, which is much slower. "
    "Raise gpu_ram_part, free some of that memory, or use more GPUs."
)


@dataclass(frozen=True)
class Company:
    """The other fits of a job."""

    blocks: SharedBlocks
    n_fits: int  # that are at work at once, this one included
    threads: int | None = None  # for this one, if it runs beside others
    copies: FoldCopies | None = None  # of its fold's rows, if it is to use one
    n_resting: int = 0  # that are loaded too, and take turns with this one


@dataclass(frozen=True)
class Shortcut:
    """For a search, which needs one score of each candidate, and the curves of the best alone."""

    scored_after: int | None = None  # so many trees, which are all that it grows. Its other scores are NaN.
    trees: Sequence[Grown] = ()  # from such a fit, which are scored in turn and not grown again


def say(params: Params, message: str) -> None:
    if params.verbose is None or params.verbose:
        print(message, file=sys.stderr)
    else:
        logger.info(message)


class Boosting:
    def __init__(
        self,
        stack: ExitStack,
        prepared: Prepared,
        executor: Executor,
        callbacks: Sequence[Callback] = (),
        progress: Progress | None = None,
        company: Company | None = None,
        shortcut: Shortcut | None = None,
    ) -> None:
        """Closing the `stack` empties its caches."""
        params, objective, columns = prepared.params, prepared.objective, prepared.columns
        self.prepared, self._stopped, self._shortcut = prepared, False, shortcut or Shortcut()
        limits = _limits(prepared)
        copies = company.copies if company and can_be_copied(prepared) else None
        plan = _plan(prepared, executor, company, copies is not None)
        loads = make_loads(prepared, plan, executor)
        settings = RoundSettings(
            plan.cache_ceiling, params.work_dir, plan.threads, plan.brief, params.rounds, plan.copy_bytes
        )
        loads, settings = (
            company.blocks.lend(loads, settings) if company and not prepared.earlier else (loads, settings)
        )
        lent: Sequence[Load[Any]] = copies.lend(loads, plan.threads) if copies else loads
        self.root_share = 0.0  # of the rows that a tree samples, if others can build its root with theirs
        if copies and params.symmetric and plan.threads == 1 and Lanes.of(params, objective.dimensions).n_lanes == 2:
            self.root_share = sampled_share(params, objective)
        self.monitor = Monitor(prepared, callbacks, progress)
        self._measure = Measure(objective.loss, self.monitor.metrics)
        each_tree = [[] if self._shortcut.scored_after else metrics for metrics in self.monitor.metrics]
        setting = Setting(params, objective, columns, plan, Measure(objective.loss, each_tree))
        grower: type[Grower] = SymmetricGrower if params.symmetric else NodeGrower
        recipe = Recipe(grower, setting, prepared.weights, prepared.n_orders, objective.n_rows, limits)
        self.cache = cache = stack.enter_context(executor.cache(lent, settings, recipe))
        if plan.gpu and (n_streamed := cache.ask(Lead.reduce, CountStreamed())):
            say(params, _STREAMING.format(n_streamed))
        self._restore_shape = grower.restore
        self._ledger = self._open_ledger(recipe, executor)
        if company and self._ledger.shelf:
            self._ledger.shelf.arena = stack.enter_context(closing(Arena(plan.cache_ceiling, params.work_dir)))
        self.checkpointer: Checkpointer | None = None
        if prepared.earlier and prepared.n_inherited:
            self.monitor.restore(_first_of(prepared.earlier.model.history, prepared.n_inherited - 1))

    def _open_ledger(self, recipe: Recipe, executor: Executor) -> Ledger:
        setting, small = recipe.setting, recipe.n_weighted < SMALL_TABLE
        shelf = Shelf(self.cache, setting, recipe.limits, executor.budget(), small) if recipe.limits else None
        return Ledger(self.cache, recipe, shelf, PairSearch(self.cache, setting) if setting.columns.n_pairs else None)

    def replay(self, model: Model, replay: Replay) -> bool:
        """Enter a checkpoint's trees, and say whether they are still those of its model. If not, the fit is spoilt."""
        if json.loads(json.dumps(self.monitor.settings)) != model.params:
            return False
        trees = replay.trees(self._restore_shape)
        for grown, tree in zip(trees, model.trees[-len(trees) :]):
            if grown is trees[-1] and not self._has_reached(model.history):
                return False
            try:
                self._ledger.enter(grown)
            except LookupError:  # as when a column is gone
                return False
            if self._ledger.trees[-1].splits != tree.splits:
                return False
        self._ledger.magnitudes = Counts.of(replay.arrays["magnitudes"])
        self.monitor.restore(model.history)
        return True

    def _has_reached(self, history: History) -> bool:
        """Tell whether the rows' scores give the last metrics of this history."""
        if not self._ledger.trees:
            return True
        recorded = [curve[-1] for curves in history.values() for curve in curves.values()]
        found = list(itertools.chain(*self._ledger.metrics(self._measure)))
        return len(found) == len(recorded) and np.allclose(found, recorded, rtol=1e-7, atol=0, equal_nan=True)

    @property
    def finished(self) -> bool:
        return self._stopped or self.monitor.n_trees == self.prepared.params.iterations

    def is_short_of(self, n_trees: int) -> bool:
        """That are scored."""
        return self.monitor.n_trees < n_trees and not self.finished

    def advance(self, n_trees: int) -> None:
        while self.is_short_of(n_trees):
            self.step()

    def step(self) -> None:
        """A tree's metrics come with the next, which is dropped if they end the fit."""
        ledger, monitor = self._ledger, self.monitor
        if given := self._shortcut.trees:
            ledger.enter(given[len(ledger.trees)])
        if given or self._is_grown:
            monitor.record(ledger.metrics(self._measure))
            return
        step = ledger.next_step()
        self._stopped = bool(self._n_grown) and not monitor.record(step.metrics)
        if self._stopped:
            return
        ledger.add(step)
        if self.checkpointer:
            if ledger.shelf:
                ledger.shelf.fetch_tables()
            make = partial(self._checkpoint, len(ledger.trees), ledger.magnitudes, monitor.history)
            self.checkpointer.note(self._n_grown, make)

    def rest(self) -> None:
        """Leave to other fits all the memory that can be spared until the next `step`."""
        if self._ledger.shelf:
            self._ledger.shelf.put_away()
        self.cache.ask(Lead.rest)

    @property
    def tree_bytes(self) -> int:
        """About what the trees that it has grown take."""
        return self._ledger.tree_bytes

    def _checkpoint(self, count: int, magnitudes: Counts, history: History) -> Checkpoint:
        """Make that of the fit after it had grown `count` trees itself."""
        prepared, n_trees = self.prepared, self.prepared.n_inherited + count
        n_tables = len(prepared.earlier.model.tables) if prepared.earlier else 0
        replay = Replay.of(self._ledger.grown[:count], magnitudes.in_full(), prepared.n_inherited, n_tables)
        return Checkpoint(self._model_of(n_trees, _first_of(history, n_trees - 1)), n_trees, replay)

    def draw_root(self) -> Root | None:
        """Just before a `step`, for a fit that has a `root_share`."""
        return None if self._is_grown else self._ledger.draw_root()

    @property
    def _n_grown(self) -> int:
        return self.prepared.n_inherited + len(self._ledger.trees)

    @property
    def _is_grown(self) -> bool:
        return self._n_grown == (self._shortcut.scored_after or self.prepared.params.iterations)

    @property
    def unscored(self) -> Sequence[Grown]:
        """Its trees, if it has skipped their scores."""
        return self._ledger.grown if self._shortcut.scored_after else ()

    def model(self) -> Model:
        """Of the trees that the monitor has scored."""
        best = self.monitor.conclude(self.prepared.use_best_model)
        n_trees = best + 1 if self.prepared.use_best_model and best is not None else self.monitor.n_trees
        model = self._model_of(n_trees, self.monitor.history)
        metadata = model.metadata | record.of_making(self.prepared, self.cache)
        return replace(model, best_iteration=best, metadata=metadata)

    def _model_of(self, n_trees: int, history: History) -> Model:
        prepared, shelf, learn = self.prepared, self._ledger.shelf, self.prepared.learn
        objective, columns, n_own = prepared.objective, prepared.columns, n_trees - prepared.n_inherited
        trees = self._ledger.trees[: max(n_own, 0)]
        model = Model(
            schema=learn.schema,
            trees=shrunk(trees, objective.kept_share) if objective.shrink_rate else trees,
            tables=shelf.model_tables(trees) if shelf else {},
            bias=objective.bias,
            loss=objective.loss.name,
            nan_high=frozenset(itertools.compress(columns.numbers, columns.borders.nan_high)),
            classes=objective.classes,
            class_weights=objective.target.class_weights,
            params=prepared.settings(),
            history=history,
            roles={
                role: learn.role_columns.get(role, [])
                for role in ("weight", "group_weight", "baseline")
                if learn.width(role)
            },
            maximized=[metric.name for metric in prepared.metrics if metric.own and metric.higher_is_better],
            targets=record.target_names(prepared),
            seen=prepared.seen,
        )
        if not prepared.earlier:
            return model
        model = prepared.earlier.followed_by(model)
        return model if n_own >= 0 else replace(model.between(0, len(model.trees) + n_own), history=history)


def _first_of(history: History, n_trees: int) -> History:
    """Copy the metrics of the first trees. There are no curves without any."""
    return {
        name: {metric: own[:n_trees] for metric, own in curves.items()} for name, curves in history.items() if n_trees
    }


def _limits(prepared: Prepared) -> Limits | None:
    columns, asked = prepared.columns, prepared.params.ctr_leaf_count_limit
    return Limits.of(asked, columns.scheme, len(columns.categories), prepared.n_orders) if columns.scheme else None


def most_table_bytes(prepared: Prepared) -> int:
    """Give the most that a fit's tables of categories may take on its leader."""
    columns, limits = prepared.columns, _limits(prepared)
    return limits.most_bytes(columns.most_levels, columns.n_combinations, prepared.learn.n_rows) if limits else 0


def most_tree_bytes(prepared: Prepared) -> int:
    """Give the most that one of a fit's trees may take."""
    return tree_bytes(prepared.params.most_leaves, prepared.n_orders * prepared.objective.dimensions)


def _plan(prepared: Prepared, executor: Executor, company: Company | None, copied: bool) -> Plan:
    columns, learn = prepared.columns, prepared.learn
    n_others = company.n_fits + company.n_resting - 1 if company else 0
    if not prepared.params.symmetric:  # whose kernels are the largest, and may be the first that are missing
        jit.expect(waves.plan_wave)
    return make_plan(
        executor,
        learn.n_rows,
        columns.n_bins,
        prepared.objective.dimensions,
        prepared.params,
        read_bytes=max(dataset.task_bytes for dataset in prepared.datasets),
        held_bytes=sum(dataset.held_bytes for dataset in prepared.datasets),
        table_bytes=most_table_bytes(prepared),
        has_tables=columns.has_tables,
        n_fits=company.n_fits if company else 1,
        own_threads=company.threads if company else None,
        copied=copied,
        n_resting=company.n_resting if company else 0,
        others_tree_bytes=n_others * prepared.params.iterations * most_tree_bytes(prepared),
    )
