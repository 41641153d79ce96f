"""From pools and parameters to a model."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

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
from zarrboost.train.chunks import LEARN, ChunkLoader
from zarrboost.train.columns import Columns
from zarrboost.train.monitor import Monitor, require_callbacks
from zarrboost.train.objective import Objective, asked_loss, find_objective, require_baseline_width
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
    if learn.schema.categories:
        name = learn.schema.names[learn.schema.categories[0]]
        raise InputError(f"Training on categories such as {name!r} is not supported. List them in ignored_features.")
    evals = [_open_eval(eval_pool, learn, runtime) for eval_pool in eval_pools]
    found = survey(learn.only(numbers=()) if learn.table.header else learn, numeric_classes=not loss or loss.classifies)
    objective = find_objective(params, task, learn, found, use_best_model)
    sampler = Sampler(params, objective, Magnitudes(found.weight_magnitudes))
    columns = _columns(learn, found, params)
    datasets = [learn, *evals]
    for dataset in datasets:
        dataset.read(columns.numbers, [])
        dataset.require_borders(columns.numbers, columns.borders)
        require_baseline_width(dataset, objective.dimensions)
    return_free_memory()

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
    )
    logger.info("Training %s on %d rows and %d features", objective.loss.name, learn.n_rows, len(learn.schema.names))
    units = [
        unit
        for number, dataset in enumerate(datasets)
        for unit in _units(number, dataset, runtime, plan, columns, objective)
    ]
    with (
        _rounds(runtime, units, plan) as rounds,
        closing(Monitor(params, [objective.loss], len(evals), callbacks)) as monitor,
    ):
        booster = Booster(
            rounds, params, objective, columns, sampler, Search(rounds, params, objective, columns, plan), monitor
        )
        booster.run()
    logger.info("Trained %d trees: %s", len(booster.trees), rounds.report)

    best = monitor.best_iteration
    model = Model(
        schema=learn.schema,
        trees=booster.trees[: best + 1] if use_best_model and best is not None else booster.trees,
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


def _columns(learn: Dataset, found: Survey, params: Params) -> Columns:
    if header := learn.table.header:
        features = header.schema.find(learn.reading.numbers, "features")
        borders = stored_borders(header, features, params.border_count, params.nan_mode)
    else:
        borders = new_borders(learn, found, params.border_count, params.nan_mode)
    columns = Columns(learn.schema.numbers, borders)
    if not len(columns):
        raise InputError(
            f"Every feature is constant or ignored on the {found.n_weighted} sample(s) with weight, so no split is "
            "possible. Check the table."
        )
    return columns


def _units(
    number: int, dataset: Dataset, runtime: Runtime, plan: Plan, columns: Columns, objective: Objective
) -> list[Unit]:
    """A unit is about a piece of the table, and a few pieces are cut evenly so that every thread has its share."""
    cuts = dataset.cuts()
    if len(cuts) <= 16 * plan.partitions:
        per_thread = max(-(-(len(cuts) - 1) // plan.partitions), _UNITS_PER_THREAD if runtime.client else 1)
        cuts = dataset.even_cuts(per_thread * plan.partitions)
    loader = ChunkLoader(number, columns.borders, objective.target, objective.bias, plan.chunk_rows)
    cost = 1.0 if number == LEARN else _EVAL_COST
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
