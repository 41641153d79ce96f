"""Cross-validation of one set of parameters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from zarrboost.errors import InputError, ParameterError
from zarrboost.jobs.defaults import for_table
from zarrboost.jobs.fit import training
from zarrboost.model.ensemble import History, Model
from zarrboost.model_selection.study import Study, open_for_study
from zarrboost.model_selection.trials import TreeCounter, Trial
from zarrboost.param_rules import choice, whole
from zarrboost.params import Params, clean, require_few_trees
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.features import require_kept
from zarrboost.pool.pool import Pool
from zarrboost.pool.splitting.folding import TYPES, Folding, Folds, with_folds
from zarrboost.train.monitoring.monitor import Callback, require_callbacks

_MOST_FOLDS = 1000


def checked_folding(
    folds: object, count: object, type_: str | None, shuffle: bool, stratified: bool | None, seed: object
) -> Folding:
    """Check a user's arguments for the folds."""
    if isinstance(folds, int):
        raise ParameterError(f"folds is a column, an array or a splitter. For a number, give fold_count={folds}.")
    count = clean("fold_count", count, whole(2, _MOST_FOLDS))
    seed = clean("partition_random_seed", seed, whole(0))
    stratified = None if stratified is None else bool(stratified)
    return Folding(folds, count, clean("type", type_, choice(*TYPES)), bool(shuffle), stratified, seed or 0)


class Crossed(NamedTuple):
    histories: list[History]
    models: list[Model]
    folds: Folds
    params: Params  # with what the table chose


@contextmanager
def cross_validate(
    pool: Pool,
    folding: Folding,
    params: Params,
    task: str,
    callbacks: Sequence[Callback] = (),
    *,
    models: bool = False,
    predicts: bool = False,
    every_row: bool = True,
    keep: Sequence[str] = (),
) -> Iterator[Crossed]:
    """Fit every fold and yield the results. Checkpoints are removed after the block, which should store them.

    If it `predicts`, no row may be held out twice, `every_row` must be held out, and the table must have the columns
    to `keep`. The held-out rows then do not stop the fits.
    """
    require_callbacks(callbacks)
    require_few_trees(params, is_scored=not predicts or bool(params.eval_fraction))
    folding = replace(folding, has_time=params.has_time)
    if predicts and every_row and folding.follows_time and folding.type is None:
        raise InputError(
            "has_time says that the rows are in order of time, and no earlier rows could predict the first ones. Give "
            "type='Classical' to let the models train on later rows too, or use cv with return_models."
        )
    with training(params) as (executor, progress):
        pool, splits = with_folds(pool, folding, partial(Dataset, executor=executor))
        opened = open_for_study(pool, params, task, executor)
        params = for_table(params, opened, is_scored=not predicts)
        params = _blind(params) if predicts else params
        nested = predicts and bool(params.eval_fraction)
        folding = replace(folding, aside=params.eval_fraction or 0, latest_aside=params.has_time) if nested else folding
        with Study(pool, opened, folding, splits, params, executor) as study:
            folds = study.folds.folds
            require_kept(study.opened.learn.table, keep)
            n_held_out = np.sum([fold.held_out > 0 for fold in folds], axis=0)
            if predicts and ((n_held_out > 1) | (n_held_out < every_row)).any():
                raise InputError(
                    "Out-of-fold predictions need each row to be held out exactly once, and these folds do not do "
                    "that. Use a column, or a splitter such as KFold."
                )
            trial = Trial(
                params,
                list(map(study.folds.setting_aside, folds)) if nested else folds,
                callbacks=callbacks,
                keeps_models=models or predicts,
                is_applied=predicts,
                folds_stop_alone=nested,
            )
            [result] = study.run([trial], TreeCounter(progress, trial.size))
    yield Crossed(result.histories, result.models, study.folds, params)
    for checkpointer in study.checkpointers:
        checkpointer.discard()


def _blind(params: Params) -> Params:
    """Turn off early stopping, so that held-out labels decide nothing. With eval_fraction, training rows stop a fit."""
    return params if params.eval_fraction else replace(params, early_stopping_rounds=None, use_best_model=False)
