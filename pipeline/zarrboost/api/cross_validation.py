"""`cv` and `cross_val_predict`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from zarrboost import input_warnings
from zarrboost.api.catboost.keywords import logging_to_streams, taking_dtrain
from zarrboost.api.catboost.names import translated
from zarrboost.api.estimator import Estimator, kept_names, live_curves
from zarrboost.api.estimators import fitted_estimator
from zarrboost.apply.out_of_fold import out_of_fold
from zarrboost.apply.results import results
from zarrboost.engine.current import current_executor
from zarrboost.errors import ParameterError
from zarrboost.model import links
from zarrboost.model_selection.crossing import checked_folding, cross_validate
from zarrboost.model_selection.curves import mean_curves, table_of
from zarrboost.param_rules import choice
from zarrboost.params import ANY_TASK, checked, clean
from zarrboost.pool.pool import as_pool
from zarrboost.train.monitoring.monitor import Callback, tell_of_end


@taking_dtrain
@logging_to_streams
@input_warnings.job()
def cv(
    pool: Any,
    params: Mapping[str, Any] | None = None,
    *,
    folds: Any = None,
    fold_count: int | None = None,
    type: str | None = None,
    shuffle: bool = True,
    stratified: bool | None = None,
    partition_random_seed: int = 0,
    return_models: bool = False,
    callbacks: Sequence[Callback] | None = None,
    plot: bool = False,
    **more_params: Any,
) -> Any:
    """Train once per fold, and return the mean and deviation of each metric after each tree.

    The folds share one loading of the rows. No held-out label reaches a fold's model, and no group is divided.

    Parameters
    ----------
    pool
        A `Pool` with a label, or a stored pool.
    params, **more_params
        An estimator's parameters. They may also be passed as keywords, such as `iterations=100`. Early stopping goes
        by the folds' mean.
    folds
        A column's name or an array, for a fold for each value. The column is no feature, unless `features` names it.
        For a table in memory, also a scikit-learn splitter, or pairs of the rows to train on and to hold out.
    fold_count, partition_random_seed
        The number of folds (3), into which the values of `folds` are packed, and the seed of their hash.
    type, shuffle
        "Classical" folds go by a hash of the group, or else of the row's number; without `shuffle` they are blocks of
        consecutive rows. "Inverted" trains on the fold and scores the rest. "TimeSeries" cuts the rows into
        `fold_count + 1` blocks, or takes the values of `folds` in order, and trains on those before each.
        Unless it is given, the type is "Classical", or with `has_time` "TimeSeries".
    stratified
        Give each fold its share of each class. Unless given, it is on for classes without groups.
    return_models
        Also return the folds' models, in the order of the sorted values. Each has its own `evals_result_`.
    callbacks, plot
        As for `fit`, on the folds' mean.

    Returns
    -------
    A DataFrame with the columns `iterations`, `test-<metric>-mean`, `test-<metric>-std`, and the same for `train`.

    Examples
    --------
    >>> import zarrboost as zb
    >>> pool = zb.Pool([[x] for x in range(30)], range(0, 60, 2))
    >>> zb.cv(pool, iterations=5, verbose=0).columns[:2].tolist()
    ['iterations', 'test-RMSE-mean']
    """
    inverted = "Inverted" if more_params.pop("inverted", False) else None
    kind = _either("type", type, "inverted", inverted)
    count = _either("fold_count", fold_count, "nfold", more_params.pop("nfold", None))
    seed = _either("partition_random_seed", partition_random_seed, "seed", more_params.pop("seed", None))
    as_pandas = more_params.pop("as_pandas", True)
    dealt = checked_folding(folds, count, kind, shuffle, stratified, seed)
    given = translated({**(params or {}), **more_params})
    live = live_curves(plot)
    settings = checked(given)
    told = [*(callbacks or ()), *live]
    with cross_validate(as_pool(pool), dealt, settings, ANY_TASK, told, models=return_models) as crossed:
        table = table_of(crossed.histories)
        means = mean_curves(crossed.histories)
        running = {name: value for name, value in given.items() if name in ("thread_count", "memory_limit")}
        models = [fitted_estimator(model).set_params(**running) for model in crossed.models]
    tell_of_end(told, means, crossed.params.model_settings())
    for drawing in live:
        drawing.show(means, None)
    curve = pd.DataFrame(table) if as_pandas else table
    return (curve, models) if return_models else curve


def _either(name: str, value: Any, alias: str, other: object) -> Any:
    """Give the value of an argument for which CatBoost has a second keyword."""
    if value and other is not None and value != other:
        raise ParameterError(f"{alias} is another way to give {name}, and they differ. Give only one.")
    return value if other is None else other


@input_warnings.job()
def cross_val_predict(
    estimator: Estimator,
    pool: Any,
    y: Any = None,
    *,
    folds: Any = None,
    fold_count: int | None = None,
    type: str | None = None,
    shuffle: bool = True,
    stratified: bool | None = None,
    partition_random_seed: int = 0,
    prediction_type: str | None = None,
    keep: Sequence[str] | None = None,
) -> Any:
    """Predict each row with a model that was trained on the other folds.

    Parameters
    ----------
    estimator
        Its parameters are used, and it is left as it is. It stops early only with `eval_fraction`, by training rows.
    pool, y
        As `X` and `y` for `fit`.
    folds, fold_count, type, shuffle, stratified, partition_random_seed
        As for `cv`. Each row must be held out once, so `has_time` needs type="Classical", which trains on later rows.
    prediction_type, keep
        As for `predict`.

    Returns
    -------
    In the order of the rows, and lazy where `predict` is. The models are trained at once.

    Examples
    --------
    >>> import zarrboost as zb
    >>> model = zb.ZarrBoostRegressor(iterations=5, verbose=0)
    >>> zb.cross_val_predict(model, [[x] for x in range(30)], range(1, 31)).shape
    (30,)
    """
    source = as_pool(pool, label=y)
    dealt = checked_folding(folds, fold_count, type, shuffle, stratified, partition_random_seed)
    kind = clean("prediction_type", prediction_type or estimator._usual_type, choice(*links.TYPES))
    names = kept_names(keep)
    settings = estimator._settings()
    with cross_validate(source, dealt, settings, estimator._task, predicts=True, keep=names) as crossed:
        executor = current_executor(settings.thread_count, settings.memory_limit)
        return results(*out_of_fold(crossed.models, crossed.folds, executor, kind, names), source.data)
