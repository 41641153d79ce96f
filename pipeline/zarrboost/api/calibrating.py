"""`calibrate`, on rows that were held out or on the out-of-fold scores of the training rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from zarrboost.api.catboost.names import for_one_fit
from zarrboost.apply import calibration
from zarrboost.apply.applier import Applier
from zarrboost.apply.out_of_fold import out_of_fold
from zarrboost.apply.predictions import Predictions
from zarrboost.documents import Document
from zarrboost.errors import InputError
from zarrboost.explain.training_rows import refuse_training_rows
from zarrboost.model import links
from zarrboost.model.blends import members_of_trees
from zarrboost.model.ensemble import Model
from zarrboost.model.schema import CATEGORY
from zarrboost.model_selection.crossing import cross_validate
from zarrboost.params import MODEL_SETTINGS, checked
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.inheriting import inherited
from zarrboost.pool.pool import Pool
from zarrboost.pool.splitting.folding import Folding


def calibrated_on_held_out(applier: Applier, pool: Pool) -> Model:
    model = applier.model
    calibration.calibrating_loss(model)
    dataset = applier.open(pool, calibration.ROLES, row_bytes=8 * model.dimensions**2 + 200)
    calibrated = calibration.calibrated(model, Predictions(applier, links.RAW), dataset)
    refuse_training_rows(applier, dataset, sharpens=calibrated.scale / model.scale > 1)
    return calibrated


def calibrated_out_of_fold(applier: Applier, pool: Pool, dealt: Folding, given: Document, task: str) -> Model:
    """Calibrate a model on folds that are trained as it was, whatever parameters the estimator is `given` now."""
    model = applier.model
    calibration.calibrating_loss(model)
    made = {name: value for name, value in model.params.items() if name in MODEL_SETTINGS}
    if not made or not model.is_of_one_fit:
        raise InputError("Folds can only repeat a model that one fit of ours made. Calibrate on held-out rows instead.")
    running = {name: value for name, value in for_one_fit(given, {}).items() if name not in MODEL_SETTINGS}
    unused = dict.fromkeys(["preset", "eval_fraction", "eval_metric", "custom_metric", "auto_class_weights"])
    params = checked(running | made | unused | _trees_kept(model) | {"class_weights": model.class_weights})
    pool = _as_in_training(pool, applier.open(pool, calibration.ROLES), model, dealt.folds)
    with cross_validate(pool, dealt, params, task, predicts=True, every_row=False) as crossed:
        function, dataset = out_of_fold(
            crossed.models, crossed.folds, applier.executor, links.RAW, (), calibration.ROLES
        )
        held_out = np.sign(np.sum([fold.held_out for fold in crossed.folds.folds], axis=0))
        # Before any calibration, this model had a scale of 1, and about the folds' mean bias.
        start = replace(model, scale=1.0, bias=function.bias)
        return calibration.calibrated(start, function, dataset.only(fold_weights=held_out))


def _trees_kept(model: Model) -> Document:
    """Give the parameters with which each of a model's members grows as many trees as it has kept."""
    first, *counts = np.bincount(members_of_trees(model)).tolist()
    others = [changes | {"iterations": count} for changes, count in zip(model.params.get("blend", ()), counts)]
    return {"iterations": first, "blend": others}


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
