"""From pools and parameters to a model."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from zarrboost.engine.allocator import return_free_memory
from zarrboost.engine.budget import MB, Budget
from zarrboost.engine.rounds import Report, Rounds, Unit
from zarrboost.engine.runtime import Runtime
from zarrboost.engine.threads import ThreadRounds
from zarrboost.errors import InputError, ParameterError
from zarrboost.model.trees import Model
from zarrboost.params import Params
from zarrboost.quantization.borders import new_borders, stored_borders
from zarrboost.quantization.survey import Survey, survey
from zarrboost.sources.dataset import Dataset
from zarrboost.sources.pool import Pool
from zarrboost.train.boosting import Booster
from zarrboost.train.categories.limits import Limits
from zarrboost.train.categories.scheme import Scheme, class_scheme, number_scheme
from zarrboost.train.categories.shelf import Shelf
from zarrboost.train.categories.tables import TableBuilder
from zarrboost.train.chunks import LEARN, ChunkShape
from zarrboost.train.columns import Columns
from zarrboost.train.loading import ChunkLoader
from zarrboost.train.monitor import Monitor, require_callbacks
from zarrboost.train.objective import Objective, asked_loss, class_totals, find_objective, require_baseline_width
from zarrboost.train.plan import Plan, make_plan
from zarrboost.train.sampling import Magnitudes, Sampler, bootstrap_settings
from zarrboost.train.search import Search

logger = logging.getLogger(__name__)

_UNITS_PER_THREAD = 4  # on a cluster, so that a worker that joins can take over a share
_EVAL_COST = 0.1  # of a row, beside a training row


def fit(
    pool: Pool, eval_pools: Sequence[Pool], params: Params, task: str, callbacks: Sequence[Any] = ()
) -> tuple[Model, Report]:
    loss = asked_loss(params, task)
    require_callbacks(callbacks)
    use_best_model = bool(eval_pools) if params.use_best_model is None else params.use_best_model
    if use_best_model and not eval_pools:
        raise ParameterError("use_best_model needs an eval_set to find the best tree. Pass one, or leave it out.")
    runtime = Runtime.current(params.thread_count, params.memory_limit, params.work_dir)
    Budget.of(runtime).require(10 * MB, "for the smallest of fits")

    learn = _open(pool, runtime, "training")
    learn.refine(params.cat_features, params.ignored_features)
    evals = [_open_eval(eval_pool, learn, runtime) for eval_pool in eval_pools]
    found = survey(learn.only(numbers=()) if learn.table.header else learn, numeric_classes=not loss or loss.classifies)
    objective = find_objective(params, task, learn, found, use_best_model)
    sampler = Sampler(params, objective, Magnitudes(found.weight_magnitudes))
    scheme = _scheme(found, objective) if learn.schema.categories else None
    columns = _columns(learn, found, scheme, params)
    datasets = [learn, *evals]
    for dataset in datasets:
        dataset.read(columns.numbers, [*columns.one_hots, *columns.categories])
        dataset.require_borders(columns.numbers, columns.borders)
        require_baseline_width(dataset, objective.dimensions)
    return_free_memory()

    import os

    n_orders = int(os.environ.get("NO", 2)) if columns.categories and not params.has_time else 1
    limits = (
        Limits.of(params.ctr_leaf_count_limit, scheme, len(columns.categories), n_orders)
        if scheme and columns.categories
        else None
    )
    if runtime.client is None:
        runtime = replace(runtime, threads=min(dataset.runtime.threads for dataset in datasets))
    plan = make_plan(
        runtime,
        learn.n_rows,
        columns.n_bins,
        objective.dimensions,
        params.depth,
        read_bytes=max(dataset.reading.read_bytes for dataset in datasets),
        held_bytes=sum(dataset.held_bytes for dataset in datasets),
        table_bytes=limits.most_bytes(columns.most_levels, columns.n_combinations, learn.n_rows) if limits else 0,
    )
    logger.info("Training %s on %d rows and %d features", objective.loss.name, learn.n_rows, len(learn.schema.names))
    loader = ChunkLoader(
        shape=ChunkShape(len(columns), len(columns.categories), learn.width("label"), objective.dimensions),
        borders=columns.borders,
        one_hot_levels=list(columns.one_hots.values()),
        target=objective.target,
        start_scores=objective.bias,
        chunk_rows=plan.chunk_rows,
        seed=params.random_seed,
        rows_in_time=learn.n_rows if params.has_time else None,
    )
    units = [unit for order in range(n_orders) for unit in _units(learn, replace(loader, order=order), runtime, plan)]
    for number, dataset in enumerate(evals, 1):
        units += _units(dataset, replace(loader, data_set=number), runtime, plan)
    with (
        _rounds(runtime, units, plan) as rounds,
        closing(Monitor(params, [objective.loss], len(evals), callbacks)) as monitor,
    ):
        shelf = None
        if scheme and limits:
            builder = TableBuilder(rounds, scheme, n_orders, found.n_weighted, plan.table_round_bytes)
            shelf = Shelf(builder, columns, limits, params, Budget.of(runtime))
        search = Search(rounds, params, objective, columns, plan)
        booster = Booster(rounds, params, objective, columns, sampler, search, monitor, shelf, n_orders)
        booster.run()
        best = monitor.best_iteration
        trees = booster.trees[: best + 1] if use_best_model and best is not None else booster.trees
        tables = shelf.model_tables(trees) if shelf else {}
    logger.info("Trained %d trees: %s", len(booster.trees), rounds.report)

    model = Model(
        schema=learn.schema,
        trees=trees,
        tables=tables,
        bias=objective.bias,
        loss=objective.loss.name,
        nan_high=frozenset(itertools.compress(columns.numbers, columns.borders.nan_high)),
        classes=objective.target.classes,
        class_weights=objective.target.class_weights,
        params=_settings(params, objective, use_best_model),
        history=monitor.history,
        best_iteration=best,
    )
    return model, rounds.report


def _open(pool: Pool, runtime: Runtime, purpose: str) -> Dataset:
    dataset = Dataset(pool, runtime)
    if not dataset.width("label"):
        raise InputError(
            f"The {purpose} data has no label: fit requires y to be passed, but the target y is None. Give an array "
            "or a column's name, or make the pool with label=."
        )
    return dataset


def _open_eval(pool: Pool, learn: Dataset, runtime: Runtime) -> Dataset:
    dataset = _open(pool, runtime, "eval_set")
    dataset.match(learn.schema)
    if not dataset.n_rows:
        raise InputError("The eval_set has no rows. Give it some, or leave it out.")
    if dataset.width("label") != learn.width("label"):
        raise InputError(
            f"The label has {learn.width('label')} column(s), but the eval_set's has {dataset.width('label')}."
        )
    if learn.width("baseline") and not dataset.width("baseline"):
        raise InputError(
            "The training data has a baseline, so the eval_set needs one too. Pass it as a Pool with baseline=."
        )
    return dataset


def _scheme(found: Survey, objective: Objective) -> Scheme:
    if objective.target.classes is not None:
        return class_scheme(class_totals(found))
    return number_scheme(np.concatenate([sample[0] for sample in found.label_samples]))


def _columns(learn: Dataset, found: Survey, scheme: Scheme | None, params: Params) -> Columns:
    if header := learn.table.header:
        features = header.schema.find(learn.reading.numbers, "features")
        borders = stored_borders(header, features, params.border_count, params.nan_mode)
    else:
        borders = new_borders(learn, found, params.border_count, params.nan_mode)
    levels = {
        feature: None if own is None else list(own) for feature, own in zip(learn.schema.categories, found.levels)
    }
    columns = Columns(learn.schema.numbers, borders, levels, scheme, params)
    if not len(columns):
        raise InputError(
            f"Every feature is constant or ignored on the {found.n_weighted} sample(s) with weight, so no split is "
            "possible. Check the table."
        )
    return columns


def _units(dataset: Dataset, loader: ChunkLoader, runtime: Runtime, plan: Plan) -> list[Unit]:
    """A unit is about a piece of the table, and a few pieces are cut evenly so that every thread has its share."""
    cuts = dataset.cuts()
    if len(cuts) <= 16 * plan.partitions:
        per_thread = max(-(-(len(cuts) - 1) // plan.partitions), _UNITS_PER_THREAD if runtime.client else 1)
        cuts = dataset.even_cuts(per_thread * plan.partitions)
    cost = 1.0 if loader.data_set == LEARN else _EVAL_COST
    return [
        Unit(dataset.span(start, stop), loader, cost * (stop - start), dataset.table.held)
        for start, stop in itertools.pairwise(cuts)
    ]


def _rounds(runtime: Runtime, units: list[Unit], plan: Plan) -> Rounds:
    if runtime.client is None:
        return ThreadRounds(runtime, units, plan.cache_ceiling, plan.partitions, plan.direct)
    from zarrboost.engine.cluster import ClusterRounds

    return ClusterRounds(runtime, units, plan.cache_ceiling)


def _settings(params: Params, objective: Objective, use_best_model: bool) -> dict[str, Any]:
    """The parameters, with the defaults that were worked out in their place."""
    bootstrap, setting = bootstrap_settings(params, objective.loss, objective.n_rows)
    settings = params.model_settings() | {
        "loss_function": objective.loss.name,
        "learning_rate": objective.learning_rate,
        "leaf_estimation_iterations": objective.leaf_steps,
        "boost_from_average": objective.from_average,
        "use_best_model": use_best_model,
        "bootstrap_type": bootstrap,
        "subsample": setting if bootstrap in ("MVS", "Bernoulli") else None,
        "bagging_temperature": setting if bootstrap == "Bayesian" else None,
        "class_weights": None if params.class_weights is None else objective.target.class_weights,
    }
    return {name: value for name, value in settings.items() if value is not None}
