"""Training each library with the same trees, depth, learning rate, bins and threads, by its fastest documented way.

Each function calls `clock.after_iteration` after every tree, and returns a function that predicts.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tables import Split


@dataclass(frozen=True)
class Settings:
    classes: int  # 0 for regression
    trees: int
    depth: int
    learning_rate: float
    threads: int = 2

    def pick(self, regression: str, binary: str, multiclass: str) -> str:
        return {0: regression, 2: binary}.get(self.classes, multiclass)


class Clock:
    def __init__(self) -> None:
        self.ticks: list[float] = []

    def after_iteration(self, *info: Any) -> bool:
        self.ticks.append(time.perf_counter())
        return True


def _like_catboost(regressor: Any, classifier: Any, data: Split, settings: Settings, clock: Clock, **more: Any) -> Any:
    model = (classifier if settings.classes else regressor)(
        iterations=settings.trees,
        depth=settings.depth,
        learning_rate=settings.learning_rate,
        border_count=254,
        thread_count=settings.threads,
        verbose=0,
        **more,
    )
    model.fit(data.X, data.y, cat_features=data.categories or None, callbacks=[clock])
    return model.predict_proba if settings.classes else model.predict


def zarrboost(data: Split, settings: Settings, clock: Clock) -> Any:
    import zarrboost as zb

    return _like_catboost(zb.ZarrBoostRegressor, zb.ZarrBoostClassifier, data, settings, clock)


def catboost(data: Split, settings: Settings, clock: Clock) -> Any:
    import catboost as cb

    more = {"allow_writing_files": False, "boosting_type": "Plain", "max_ctr_complexity": 4}
    return _like_catboost(cb.CatBoostRegressor, cb.CatBoostClassifier, data, settings, clock, **more)


def _with_categories(data: Split) -> Callable[[Any], Any]:
    """Text columns as pandas categories, in which a level that training lacks is missing."""
    levels = {name: pd.Index(data.X[name].unique()) for name in data.categories}

    def convert(X: Any) -> Any:
        columns = {name: pd.Categorical.from_codes(known.get_indexer(X[name]), known) for name, known in levels.items()}
        return X.assign(**columns) if columns else X

    return convert


def xgboost_parameters(settings: Settings) -> dict[str, Any]:
    return {
        "objective": settings.pick("reg:squarederror", "binary:logistic", "multi:softprob"),
        "tree_method": "hist",
        "max_depth": settings.depth,
        "eta": settings.learning_rate,
        "max_bin": 255,
        "nthread": settings.threads,
    } | ({"num_class": settings.classes} if settings.classes > 2 else {})


def xgboost(data: Split, settings: Settings, clock: Clock) -> Any:
    import xgboost as xgb

    class Tick(xgb.callback.TrainingCallback):
        def after_iteration(self, *info: Any) -> bool:
            return not clock.after_iteration()

    convert = _with_categories(data)
    matrix = xgb.QuantileDMatrix(
        convert(data.X), data.y, max_bin=255, nthread=settings.threads, enable_categorical=True
    )
    booster = xgb.train(xgboost_parameters(settings), matrix, settings.trees, callbacks=[Tick()])
    return lambda X: booster.inplace_predict(convert(X))


def lightgbm_parameters(settings: Settings) -> dict[str, Any]:
    return {
        "objective": settings.pick("regression", "binary", "multiclass"),
        "max_depth": settings.depth,
        "num_leaves": 2**settings.depth,
        "learning_rate": settings.learning_rate,
        "max_bin": 255,
        "verbose": -1,
    } | ({"num_class": settings.classes} if settings.classes > 2 else {})


def lightgbm(data: Split, settings: Settings, clock: Clock) -> Any:
    import lightgbm as lgb

    convert, parameters = _with_categories(data), lightgbm_parameters(settings) | {"num_threads": settings.threads}
    booster = lgb.train(
        parameters, lgb.Dataset(convert(data.X), data.y), settings.trees, callbacks=[clock.after_iteration]
    )
    return lambda X: booster.predict(convert(X))


LIBRARIES = {function.__name__: function for function in (zarrboost, catboost, xgboost, lightgbm)}
