"""From pools and parameters to a model."""

from __future__ import annotations

import itertools
import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

from zarrboost import doubts
from zarrboost.engine.current import current_executor
from zarrboost.engine.executor import Executor
from zarrboost.engine.fit_cache import RoundSettings
from zarrboost.engine.host import return_free_memory
from zarrboost.engine.rounds import Report
from zarrboost.errors import plain_interrupts
from zarrboost.kernels.cpu.jit import on_compiling
from zarrboost.model.ensemble import Model
from zarrboost.params import Params
from zarrboost.pool.pool import Pool
from zarrboost.store.checkpoints import checkpoint_output
from zarrboost.store.location import Location
from zarrboost.train.categories.limits import Limits
from zarrboost.train.checkpoint import Checkpointer, Fingerprint
from zarrboost.train.continuing import Earlier
from zarrboost.train.gpu_arrays import CountStreamed
from zarrboost.train.growers.base import Grower, Setting
from zarrboost.train.growers.node_by_node import NodeGrower
from zarrboost.train.growers.symmetric import SymmetricGrower
from zarrboost.train.lead import Lead, Recipe
from zarrboost.train.ledger import Ledger
from zarrboost.train.loading import make_loads
from zarrboost.train.measure import Measure
from zarrboost.train.monitor import Callback, Monitor, require_callbacks
from zarrboost.train.plan import make_plan, require_least
from zarrboost.train.preparation import Prepared, prepare
from zarrboost.train.preset.choosing import choose
from zarrboost.train.shelf import Shelf

logger = logging.getLogger(__name__)
_COMPILING = "Compiling kernels for this machine, which takes some seconds. They are kept for later runs."
_STREAMING = (
    "{:,} rows do not fit in the GPU's memory, and are copied in for each level of each tree, which is much slower. "
    "Raise gpu_ram_part, free some of that memory, or use more GPUs."
)


@dataclass(frozen=True)
class Outcome:
    model: Model
    report: Report
    checkpointer: Checkpointer | None

    def settle(self) -> None:
        """Call once the model is safe: it removes the fit's checkpoint."""
        if self.checkpointer:
            self.checkpointer.discard()


@doubts.job()
def fit(
    pool: Pool,
    eval_pools: Sequence[Pool],
    params: Params,
    task: str,
    callbacks: Sequence[Callback] = (),
    init_model: Model | None = None,
    on_loss: Callable[[str], None] | None = None,
) -> Outcome:
    """`on_loss` is told the loss as soon as the labels have settled it."""
    require_callbacks(callbacks)
    executor = current_executor(params.thread_count, params.memory_limit, params.task_type, params.devices)
    folder = Location.of(params.checkpoint_dir, pool.storage_options) if params.checkpoint_dir else None
    with plain_interrupts(), executor.waiting_for_tasks(), on_compiling(partial(_say, params, _COMPILING)):
        require_least(executor, params)
        earlier, trial = Earlier(init_model) if init_model else None, partial(_trial, task, executor)
        revise = partial(choose, train=trial) if params.preset else None
        prepared = prepare(pool, eval_pools, params, task, earlier, executor, revise)
        if on_loss:
            on_loss(prepared.objective.loss.name)
        if folder:
            checkpoint_output(folder / "checkpoint").check(
                place for data in prepared.datasets for place in data.locations
            )
        return_free_memory()
        if any(place.in_this_process for dataset in prepared.datasets for place in dataset.locations):
            executor = executor.in_process()
        if not executor.on_cluster:
            executor = replace(executor, threads=min(dataset.executor.threads for dataset in prepared.datasets))
        return _train(prepared, executor, callbacks, folder)


def _trial(task: str, executor: Executor, pool: Pool, held_out: Pool, params: Params) -> Model:
    """Its rows are too few for a cluster or a GPU to pay."""
    here = replace(executor.in_process(), gpu=None)
    return _train(prepare(pool, [held_out], params, task, None, here), here, (), None).model


def _say(params: Params, message: str) -> None:
    if params.verbose is None or params.verbose:
        print(message, file=sys.stderr)
    else:
        logger.info(message)


def _train(prepared: Prepared, executor: Executor, callbacks: Sequence[Callback], folder: Location | None) -> Outcome:
    params, objective, columns, learn = prepared.params, prepared.objective, prepared.columns, prepared.learn
    n_orders = prepared.n_orders
    asked, n_categories = params.ctr_leaf_count_limit, len(columns.categories)
    limits = Limits.of(asked, columns.scheme, n_categories, n_orders) if columns.scheme else None
    plan = make_plan(
        executor,
        learn.n_rows,
        columns.n_bins,
        objective.dimensions,
        params,
        read_bytes=max(dataset.task_bytes for dataset in prepared.datasets),
        held_bytes=sum(dataset.held_bytes for dataset in prepared.datasets),
        table_bytes=limits.most_bytes(columns.most_levels, columns.n_combinations, learn.n_rows) if limits else 0,
        has_tables=columns.has_tables,
    )
    logger.info("Training %s on %d rows and %d features", objective.loss.name, learn.n_rows, len(learn.schema.names))
    settings = RoundSettings(
        plan.cache_ceiling, params.work_dir, plan.threads, plan.brief, params.rounds, plan.copy_bytes
    )
    with ExitStack() as stack:
        monitor = stack.enter_context(closing(Monitor(params, prepared.metrics, len(prepared.datasets) - 1, callbacks)))
        setting = Setting(params, objective, columns, plan, Measure(objective.loss, monitor.metrics))
        grower: type[Grower] = SymmetricGrower if params.symmetric else NodeGrower
        recipe = Recipe(grower, setting, prepared.weights, n_orders, objective.n_rows, limits)
        cache = stack.enter_context(executor.cache(make_loads(prepared, plan, executor), settings, recipe))
        if plan.gpu and (n_streamed := cache.ask(Lead.reduce, CountStreamed())):
            _say(params, _STREAMING.format(n_streamed))
        checkpointer = None
        if folder:
            job = {
                "data": [prepared.meaning(), int(cache.ask(Lead.reduce, Fingerprint())[0])],
                "parameters": prepared.settings(),
            }
            checkpointer = Checkpointer(folder, job, params.checkpoint_every, params.as_first_release)
            stack.enter_context(checkpointer.guarding())
        shelf = Shelf(cache, setting, limits, executor.budget()) if limits else None
        ledger = Ledger(cache, recipe, monitor, shelf, checkpointer)
        _boost(ledger, monitor, params.iterations)
        model = _model(prepared, ledger)
    logger.info("Trained %d trees: %s", len(ledger.trees), cache.report)
    return Outcome(prepared.earlier.followed_by(model) if prepared.earlier else model, cache.report, checkpointer)


def _boost(ledger: Ledger, monitor: Monitor, iterations: int) -> None:
    """A tree's metrics come with the next, which is dropped if they end the fit."""
    while len(ledger.trees) < iterations:
        step = ledger.next_step()
        if ledger.trees and not monitor.record(step.metrics):
            return
        ledger.add(step)
    monitor.record(ledger.metrics())


def _model(prepared: Prepared, ledger: Ledger) -> Model:
    objective, columns, best = prepared.objective, prepared.columns, ledger.monitor.conclude(prepared.use_best_model)
    trees = ledger.trees[: best + 1] if prepared.use_best_model and best is not None else ledger.trees
    return Model(
        schema=prepared.learn.schema,
        trees=trees,
        tables=ledger.shelf.model_tables(trees) if ledger.shelf else {},
        bias=objective.bias,
        loss=objective.loss.name,
        nan_high=frozenset(itertools.compress(columns.numbers, columns.borders.nan_high)),
        classes=objective.classes,
        class_weights=objective.target.class_weights,
        params=prepared.settings(),
        history=ledger.monitor.history,
        best_iteration=best,
        roles={
            role: prepared.learn.role_columns.get(role, [])
            for role in ("weight", "group_weight", "baseline")
            if prepared.learn.width(role)
        },
    )
