"""From an estimator's arguments to a fit."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
from sklearn.exceptions import DataConversionWarning

from zarrboost.api.parameters import Path
from zarrboost.model.ensemble import Model
from zarrboost.params import Params
from zarrboost.pool.pool import Pool, as_pool, eval_pools
from zarrboost.store.location import Location
from zarrboost.store.models import read_model
from zarrboost.train.fit import Outcome, fit
from zarrboost.train.monitor import Callback

if TYPE_CHECKING:
    from zarrboost.plots.curves import LiveCurves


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
    """The block is to put the model in a safe place. Only then is its checkpoint removed."""
    if not isinstance(earlier, Model | None):
        earlier = read_model(Location.of(earlier, pool.storage_options))
    live = live_curves(plot)
    outcome = fit(pool, eval_pools(eval_set, pool), params, task, [*callbacks, *live], earlier)
    yield outcome
    outcome.settle()
    for curves in live:
        curves.show(outcome.model.history, outcome.model.best_iteration)


def live_curves(plot: bool | None) -> list[LiveCurves]:
    """The callbacks that `plot` asks for."""
    if not plot:
        return []
    from zarrboost.plots.curves import LiveCurves

    return [LiveCurves()]
