"""From an estimator's arguments to a fit."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from zarrboost import input_warnings
from zarrboost.api.catboost.names import for_one_fit
from zarrboost.api.fitted import Fitted
from zarrboost.apply import calibration
from zarrboost.apply.out_of_fold import OutOfFold, out_of_fold
from zarrboost.engine.current import current_executor
from zarrboost.errors import InputError, ParameterError
from zarrboost.jobs.fit import Outcome, fit
from zarrboost.model import links
from zarrboost.model.ensemble import Model
from zarrboost.model.schema import CATEGORY
from zarrboost.model_selection.crossing import blind, cross_validate
from zarrboost.params import MODEL_SETTINGS, Params, Path, checked, choice, clean, whole
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.inheriting import inherited
from zarrboost.pool.pool import Pool, as_pool, eval_pools
from zarrboost.pool.splitting.folding import TYPES, Folding
from zarrboost.store.location import Location
from zarrboost.store.models import read_model
from zarrboost.train.monitoring.monitor import Callback

if TYPE_CHECKING:
    from zarrboost.plots.curves import LiveCurves

_MOST_FOLDS = 1000


def training_pool(table: object, label: object, **keywords: object) -> Pool:
    if isinstance(label, np.ndarray) and label.shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected. It is read as one."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
    return as_pool(table, label=label, **keywords)


@contextmanager
def train(
    pool: Pool,
    eval_set: object,
    params: Params,
    task: str,
    earlier: Model | Path | None,
    callbacks: Sequence[Callback],
    plot: bool | None,
) -> Iterator[Outcome]:
    """Fit, and yield the outcome. Its checkpoint is removed only after the block, which is to keep the model."""
    if not isinstance(earlier, Model | None):
        earlier = read_model(Location.of(earlier, pool.storage_options))
    live = live_curves(plot)
    outcome = fit(pool, eval_pools(eval_set, pool), params, task, [*callbacks, *live], earlier)
    yield outcome
    outcome.settle()
    for curves in live:
        curves.show(outcome.model.history, outcome.model.best_iteration)


def folding(
    folds: object, count: object, type_: str | None, shuffle: bool, stratified: bool | None, seed: object
) -> Folding:
    if isinstance(folds, int):
        raise ParameterError(f"folds is a column, an array or a splitter. For a number, give fold_count={folds}.")
    count = clean("fold_count", count, whole(2, _MOST_FOLDS))
    seed = clean("partition_random_seed", seed, whole(0))
    stratified = None if stratified is None else bool(stratified)
    return Folding(folds, count, clean("type", type_, choice(*TYPES)), bool(shuffle), stratified, seed or 0)


@contextmanager
def out_of_fold_scores(
    pool: Pool,
    dealt: Folding,
    params: Params,
    task: str,
    prediction_type: str | None,
    keep: Sequence[str] = (),
) -> Iterator[tuple[OutOfFold, Dataset]]:
    """Train the folds, and yield what scores the held-out rows. The block is to keep the results."""
    clean("prediction_type", prediction_type, choice(*links.TYPES))
    with cross_validate(pool, dealt, blind(params), task, predicts=True, keep=keep) as crossed:
        executor = current_executor(params.thread_count, params.memory_limit)
        yield out_of_fold(crossed.models, crossed.folds, executor, prediction_type, keep)


@input_warnings.job()
def calibrated_out_of_fold(fitted: Fitted, pool: Pool, dealt: Folding, task: str) -> Model:
    """Calibrate a model on folds that are trained as it was, whatever the estimator's parameters are now."""
    model = fitted.model
    calibration.calibrating_loss(model)
    made = {name: value for name, value in model.params.items() if name in MODEL_SETTINGS}
    if not made or made["iterations"] < len(model.trees):
        raise InputError("Folds can only repeat a model that one fit of ours made. Calibrate on held-out rows instead.")
    running = {
        name: value
        for name, value in for_one_fit(fitted.parameters.get_params(deep=False), {}).items()
        if name not in MODEL_SETTINGS
    }
    unused = dict.fromkeys(["preset", "eval_fraction", "eval_metric", "custom_metric", "auto_class_weights"])
    params = checked(running | made | unused | {"iterations": len(model.trees), "class_weights": model.class_weights})
    applier = fitted.applier()
    pool = _as_in_training(pool, applier.open(pool, calibration.ROLES), model, dealt.folds)
    with cross_validate(pool, dealt, blind(params), task, predicts=True, every_row=False) as crossed:
        function, dataset = out_of_fold(
            crossed.models, crossed.folds, applier.executor, links.RAW, (), calibration.ROLES
        )
        held_out = np.sign(np.sum([fold.held_out for fold in crossed.folds.folds], axis=0))
        # Before any calibration, this model had a scale of 1, and about the folds' mean bias.
        start = replace(model, scale=1.0, bias=function.bias)
        return calibration.calibrated(start, function, dataset.only(fold_weights=held_out))


def _as_in_training(pool: Pool, dataset: Dataset, model: Model, folds: object) -> Pool:
    """Give the pool the model's weights, baseline and features. `dataset` is the pool as the model has opened it."""
    table = dataset.table
    schema = model.schema
    if table.header:
        return pool
    given: dict[str, Any] = {
        role: names if names[1:] else names[0] for role, names in inherited(dataset.role_columns).items()
    }
    present = [at for at, column in enumerate(dataset.columns) if column in table.types]
    if table.named and pool.feature_names is None:
        given["features"] = [dataset.columns[at] for at in present]
    elif dataset.own[1] != dataset.columns:  # then positions would mean other features
        return replace(pool, **given)
    fold_columns = table.spelled([folds]) if isinstance(folds, str) else []
    unused = {*schema.ignored, *(at for at in present if dataset.columns[at] in fold_columns)}
    given["cat_features"] = [position for position, at in enumerate(present) if schema.uses[at] == CATEGORY]
    given["ignored_features"] = [position for position, at in enumerate(present) if at in unused]
    return replace(pool, **given)


def live_curves(plot: bool | None) -> list[LiveCurves]:
    """Make the callbacks that draw the learning curves, if `plot` asks for them."""
    if not plot:
        return []
    from zarrboost.plots.curves import LiveCurves

    return [LiveCurves()]
