"""From pools and parameters to a model."""

from __future__ import annotations

import itertools
import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from zarrboost.engine.allocator import return_free_memory
from zarrboost.engine.budget import Budget
from zarrboost.engine.rounds import Report, Rounds
from zarrboost.engine.runtime import Runtime
from zarrboost.engine.threads import ThreadRounds
from zarrboost.errors import plain_interrupts
from zarrboost.kernels.cpu.jit import on_compiling
from zarrboost.model.ensemble import Model
from zarrboost.params import Params
from zarrboost.pool.pool import Pool
from zarrboost.store.checkpoints import checkpoint_output
from zarrboost.store.location import Location
from zarrboost.train.booster import Booster
from zarrboost.train.categories.limits import Limits, count_orders
from zarrboost.train.categories.shelf import Shelf
from zarrboost.train.categories.tables import TableBuilder
from zarrboost.train.checkpoint import Checkpointer, Fingerprint
from zarrboost.train.continuing import Earlier
from zarrboost.train.loading import make_units
from zarrboost.train.monitor import Monitor, require_callbacks
from zarrboost.train.plan import Plan, make_plan, require_least
from zarrboost.train.preparation import Prepared, prepare
from zarrboost.train.sampling import Sampler
from zarrboost.train.search import Search

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    model: Model
    report: Report
    checkpointer: Checkpointer | None

    def settle(self) -> None:
        """Call once the model is safe: it removes the fit's checkpoint."""
        if self.checkpointer:
            self.checkpointer.discard()


def fit(
    pool: Pool,
    eval_pools: Sequence[Pool],
    params: Params,
    task: str,
    callbacks: Sequence[Any] = (),
    init_model: Model | None = None,
    on_loss: Callable[[str], None] | None = None,
) -> Outcome:
    """`on_loss` is told the loss as soon as the labels have settled it."""
    require_callbacks(callbacks)
    runtime = Runtime.current(params.thread_count, params.memory_limit, params.work_dir)
    runtime = runtime.on(params.task_type, params.devices)
    folder = params.checkpoint_dir and Location.of(params.checkpoint_dir, pool.storage_options)
    with plain_interrupts(), runtime.waiting_for_tasks(), on_compiling(partial(_say_compiling, params)):
        require_least(runtime, params.depth)
        prepared = prepare(pool, eval_pools, params, task, Earlier(init_model) if init_model else None, runtime)
        if on_loss:
            on_loss(prepared.objective.loss.name)
        if folder:
            checkpoint_output(folder / "checkpoint").check(own for data in prepared.datasets for own in data.locations)
        return_free_memory()
        if runtime.client is None:
            runtime = replace(runtime, threads=min(dataset.runtime.threads for dataset in prepared.datasets))
        return _train(prepared, runtime, callbacks, folder)


def _say_compiling(params: Params) -> None:
    message = "Compiling kernels for this machine, which takes some seconds. They are kept for later runs."
    if params.verbose is None or params.verbose:
        print(message, file=sys.stderr)
    else:
        logger.info(message)


def _train(prepared: Prepared, runtime: Runtime, callbacks: Sequence[Any], folder: Location | None) -> Outcome:
    params, objective, columns, learn = prepared.params, prepared.objective, prepared.columns, prepared.learn
    n_orders = count_orders(learn.n_rows) if columns.scheme and not params.has_time else 1
    limits = columns.scheme and Limits.of(
        params.ctr_leaf_count_limit, columns.scheme, len(columns.categories), n_orders
    )
    plan = make_plan(
        runtime,
        learn.n_rows,
        columns.n_bins,
        objective.dimensions,
        params.depth,
        params.gpu_ram_part,
        read_bytes=max(dataset.reading.read_bytes for dataset in prepared.datasets),
        held_bytes=sum(dataset.held_bytes for dataset in prepared.datasets),
        table_bytes=limits.most_bytes(columns.most_levels, columns.n_combinations, learn.n_rows) if limits else 0,
    )
    logger.info("Training %s on %d rows and %d features", objective.loss.name, learn.n_rows, len(learn.schema.names))
    with ExitStack() as stack:
        rounds = stack.enter_context(_rounds(prepared, runtime, plan, n_orders))
        checkpointer = shelf = None
        if folder:
            data = [prepared.meaning(), int(rounds.run(Fingerprint())[0][0])]
            checkpointer = Checkpointer(
                folder, {"data": data, "parameters": prepared.settings()}, params.checkpoint_every
            )
            stack.enter_context(checkpointer.guarding())
        if columns.scheme and limits:
            builder = TableBuilder(rounds, columns.scheme, n_orders, prepared.n_weighted, plan.table_round_bytes)
            shelf = Shelf(builder, columns, limits, params, Budget.of(runtime))
        monitor = stack.enter_context(closing(Monitor(params, prepared.metrics, len(prepared.datasets) - 1, callbacks)))
        sampler, search = Sampler(params, objective, prepared.weights), Search(rounds, params, objective, columns, plan)
        booster = Booster(rounds, params, objective, columns, sampler, search, monitor, shelf, checkpointer, n_orders)
        booster.run()
        model = _model(prepared, booster)
    logger.info("Trained %d trees: %s", len(booster.trees), rounds.report)
    return Outcome(prepared.earlier.followed_by(model) if prepared.earlier else model, rounds.report, checkpointer)


def _rounds(prepared: Prepared, runtime: Runtime, plan: Plan, n_orders: int) -> Rounds:
    units = make_units(prepared, plan, n_orders, on_cluster=runtime.client is not None)
    if runtime.client is None:
        return ThreadRounds(runtime, units, plan.cache_ceiling, plan.partitions, plan.direct)
    from zarrboost.engine.cluster import ClusterRounds

    return ClusterRounds(runtime, units, plan.cache_ceiling)


def _model(prepared: Prepared, booster: Booster) -> Model:
    objective, columns, best = prepared.objective, prepared.columns, booster.monitor.best_iteration
    trees = booster.trees[: best + 1] if prepared.use_best_model and best is not None else booster.trees
    return Model(
        schema=prepared.learn.schema,
        trees=trees,
        tables=booster.shelf.model_tables(trees) if booster.shelf else {},
        bias=objective.bias,
        loss=objective.loss.name,
        nan_high=frozenset(itertools.compress(columns.numbers, columns.borders.nan_high)),
        classes=objective.classes,
        class_weights=objective.target.class_weights,
        params=prepared.settings(),
        history=booster.monitor.history,
        best_iteration=best,
    )
