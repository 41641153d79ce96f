"""Training each library with the same trees, depth, learning rate, bins and threads, by its fastest documented way.

Each function returns one that predicts, with all trees or with the first so many.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from tables import Split


@dataclass(frozen=True)
class Settings:
    classes: int  # 0 for regression
    trees: int
    depth: int
    learning_rate: float
    threads: int = 2
    gpu: bool = False
    leaves: int = 0  # of a tree that is grown by its best leaves, in place of the depth

    def pick(self, regression: str, binary: str, multiclass: str) -> str:
        return {0: regression, 2: binary}.get(self.classes, multiclass)

    @property
    def shape(self) -> dict[str, Any]:
        """In our parameters and CatBoost's."""
        return {"grow_policy": "Lossguide", "max_leaves": self.leaves} if self.leaves else {"depth": self.depth}


def _like_catboost(regressor: Any, classifier: Any, data: Split, settings: Settings, **more: Any) -> Any:
    model = (classifier if settings.classes else regressor)(
        iterations=settings.trees,
        learning_rate=settings.learning_rate,
        border_count=254,
        thread_count=settings.threads,
        task_type="GPU" if settings.gpu else "CPU",
        verbose=0,
        **settings.shape | more,
    )
    model.fit(data.X, data.y, cat_features=data.categories or None)
    predict = model.predict_proba if settings.classes else model.predict
    return lambda X, trees=0: predict(X, ntree_end=trees)


def zarrboost(data: Split, settings: Settings) -> Any:
    import zarrboost as zb

    return _like_catboost(zb.ZarrBoostRegressor, zb.ZarrBoostClassifier, data, settings)


def catboost(data: Split, settings: Settings) -> Any:
    import catboost as cb

    more = {"allow_writing_files": False, "boosting_type": "Plain", "max_ctr_complexity": 4}
    more |= {"depth": 16} if settings.leaves else {}  # its most
    return _like_catboost(cb.CatBoostRegressor, cb.CatBoostClassifier, data, settings, **more)


def with_categories(data: Split) -> Callable[[Any], Any]:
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
        "grow_policy": "lossguide" if settings.leaves else "depthwise",
        "max_depth": 0 if settings.leaves else settings.depth,
        "max_leaves": settings.leaves,
        "eta": settings.learning_rate,
        "max_bin": 255,
        "nthread": settings.threads,
        "device": "cuda" if settings.gpu else "cpu",
    } | ({"num_class": settings.classes} if settings.classes > 2 else {})


def xgboost(data: Split, settings: Settings) -> Any:
    import xgboost as xgb

    convert = with_categories(data)
    if settings.gpu:  # it would otherwise bin the rows on the CPU
        convert = import_module("cupy").asarray
    matrix = xgb.QuantileDMatrix(
        convert(data.X), data.y, max_bin=255, nthread=settings.threads, enable_categorical=True
    )
    booster = xgb.train(xgboost_parameters(settings), matrix, settings.trees)

    def predict(X: Any, trees: int = 0) -> Any:
        predicted = booster.inplace_predict(convert(X), iteration_range=(0, trees))
        return predicted.get() if settings.gpu else predicted

    return predict


def lightgbm_parameters(settings: Settings) -> dict[str, Any]:
    return {
        "objective": settings.pick("regression", "binary", "multiclass"),
        "max_depth": -1 if settings.leaves else settings.depth,
        "num_leaves": settings.leaves or 2**settings.depth,
        "learning_rate": settings.learning_rate,
        "max_bin": 255,
        "verbose": -1,
    } | ({"num_class": settings.classes} if settings.classes > 2 else {})


def lightgbm(data: Split, settings: Settings, **more: Any) -> Any:
    import lightgbm as lgb

    convert, parameters = with_categories(data), lightgbm_parameters(settings) | {"num_threads": settings.threads}
    booster = lgb.train(parameters | more, lgb.Dataset(convert(data.X), data.y), settings.trees)
    return lambda X, trees=0: booster.predict(convert(X), num_iteration=trees)


def lightgbm_quantized(data: Split, settings: Settings) -> Any:
    return lightgbm(data, settings, use_quantized_grad=True)


def bonsai(data: Split, settings: Settings) -> Any:
    """It takes only numbers, so categories are given as their codes."""
    import bonsai

    def as_floats(X: Any) -> Any:
        codes = {name: convert(X)[name].cat.codes for name in data.categories}
        return np.asarray(X.assign(**codes) if codes else X, np.float32)

    convert = with_categories(data)
    model = (bonsai.BonsaiClassifier if settings.classes else bonsai.BonsaiRegressor)(
        n_iters=settings.trees,
        learning_rate=settings.learning_rate,
        grower="leafwise" if settings.leaves else "depthwise",
        max_depth=255 if settings.leaves else settings.depth,
        max_leaves=settings.leaves or 2**settings.depth,
        max_bin=255,
        n_threads=settings.threads,
    ).fit(as_floats(data.X), data.y)
    return lambda X: (model.predict_proba if settings.classes else model.predict)(as_floats(X))


def as_preferred(library: str, X: Any) -> Any:
    """CatBoost takes an array without copying it if it is in Fortran order."""
    return np.asfortranarray(X) if library == "catboost" and isinstance(X, np.ndarray) else X


def held_out_loss(classes: int, label: Any, predicted: Any) -> float:
    from sklearn.metrics import log_loss

    predicted = np.asarray(predicted, np.float64)
    if not classes:
        return np.sqrt(np.mean((predicted - label) ** 2))
    return log_loss(label, predicted / predicted.sum(1, keepdims=True) if predicted.ndim > 1 else predicted)


LIBRARIES = {function.__name__: function for function in (zarrboost, catboost, xgboost, lightgbm)}
MORE_LIBRARIES = {
    "lightgbm.quantized": lightgbm_quantized,
    "bonsai": bonsai,
}  # which needs `pip install bonsai-gbt`
