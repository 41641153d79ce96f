"""`Boosting`: a fit whose rows are loaded, and which grows trees for as long as it is asked to."""

from __future__ import annotations

import itertools
import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from zarrboost.engine.executor import Executor
from zarrboost.engine.fit_cache import Load, RoundSettings
from zarrboost.kernels.cpu import jit, waves
from zarrboost.model.ensemble import Model
from zarrboost.params import Params
from zarrboost.store.location import Location
from zarrboost.train import record
from zarrboost.train.categories.limits import SMALL_TABLE, Limits
from zarrboost.train.checkpoint import Checkpointer, Fingerprint
from zarrboost.train.fold_copies import FoldCopies, can_be_copied
from zarrboost.train.gpu_arrays import CountStreamed
from zarrboost.train.growers.base import Grower, Setting
from zarrboost.train.growers.node_by_node import NodeGrower
from zarrboost.train.growers.symmetric import Root, SymmetricGrower
from zarrboost.train.lead import Lead, Recipe
from zarrboost.train.ledger import Ledger
from zarrboost.train.loading import make_loads
from zarrboost.train.measure import Measure
from zarrboost.train.monitor import Callback, Monitor
from zarrboost.train.plan import Plan, make_plan
from zarrboost.train.preparation import Prepared
from zarrboost.train.progress import Progress
from zarrboost.train.sampling import Lanes, sampled_share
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
    n_fits: int  # that are loaded at once, this one included
    threads: int | None = None  # for this one, if it runs beside others
    copies: FoldCopies | None = None  # of its fold's rows, if it is to use one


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
        folder: Location | None = None,
        progress: Progress | None = None,
        company: Company | None = None,
        shortcut: Shortcut | None = None,
    ) -> None:
        """Closing the `stack` empties its caches, and after a fault saves its checkpoint in the `folder`."""
        params, objective, columns = prepared.params, prepared.objective, prepared.columns
        self.prepared, self._stopped, self._shortcut = prepared, False, shortcut or Shortcut()
        asked, n_categories = params.ctr_leaf_count_limit, len(columns.categories)
        limits = Limits.of(asked, columns.scheme, n_categories, prepared.n_orders) if columns.scheme else None
        copies = company.copies if company and can_be_copied(prepared) else None
        plan = _plan(prepared, executor, limits, company, copies is not None)
        loads = make_loads(prepared, plan, executor)
        settings = RoundSettings(
            plan.cache_ceiling, params.work_dir, plan.threads, plan.brief, params.rounds, plan.copy_bytes
        )
        loads, settings = company.blocks.lend(loads, settings) if company else (loads, settings)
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
        self.checkpointer, small = None, limits is not None and objective.n_rows < SMALL_TABLE
        if folder:
            job = {
                "data": [prepared.meaning(), int(cache.ask(Lead.reduce, Fingerprint())[0])],
                "parameters": prepared.settings(),
            }
            self.checkpointer = Checkpointer(folder, job, params, alone=company is None)
            # A checkpoint of the first release goes on without the rules for small tables, which it began without.
            if small := small and not self.checkpointer.exists():
                self.checkpointer = Checkpointer(folder, job | {"rules": "small"}, params, alone=company is None)
            stack.enter_context(self.checkpointer.guarding())
        shelf = Shelf(cache, setting, limits, executor.budget(), small) if limits else None
        self._ledger = Ledger(cache, recipe, self.monitor, shelf, self.checkpointer)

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
        self._stopped = bool(ledger.trees) and not monitor.record(step.metrics)
        if not self._stopped:
            ledger.add(step)

    def draw_root(self) -> Root | None:
        """Just before a `step`, for a fit that has a `root_share`."""
        return None if self._is_grown else self._ledger.draw_root()

    @property
    def _is_grown(self) -> bool:
        return len(self._ledger.trees) == (self._shortcut.scored_after or self.prepared.params.iterations)

    @property
    def unscored(self) -> Sequence[Grown]:
        """Its trees, if it has skipped their scores."""
        return self._ledger.grown if self._shortcut.scored_after else ()

    def model(self) -> Model:
        """Of the trees that the monitor has scored."""
        prepared, shelf, learn = self.prepared, self._ledger.shelf, self.prepared.learn
        objective, columns, best = prepared.objective, prepared.columns, self.monitor.conclude(prepared.use_best_model)
        trees = self._ledger.trees[: best + 1 if prepared.use_best_model and best is not None else self.monitor.n_trees]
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
            history=self.monitor.history,
            best_iteration=best,
            roles={
                role: learn.role_columns.get(role, [])
                for role in ("weight", "group_weight", "baseline")
                if learn.width(role)
            },
            maximized=[metric.name for metric in prepared.metrics if metric.own and metric.higher_is_better],
            targets=record.target_names(prepared),
            seen=prepared.seen,
            metadata=record.of_making(prepared, self.cache),
        )
        return prepared.earlier.followed_by(model) if prepared.earlier else model


def _plan(prepared: Prepared, executor: Executor, limits: Limits | None, company: Company | None, copied: bool) -> Plan:
    columns, learn = prepared.columns, prepared.learn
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
        table_bytes=limits.most_bytes(columns.most_levels, columns.n_combinations, learn.n_rows) if limits else 0,
        has_tables=columns.has_tables,
        n_fits=company.n_fits if company else 1,
        own_threads=company.threads if company else None,
        copied=copied,
    )
