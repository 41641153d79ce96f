"""What all estimators share."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from zarrboost import params
from zarrboost.apply.applier import open_for
from zarrboost.apply.leaf_statistics import leaf_statistics
from zarrboost.apply.predictions import Predictions
from zarrboost.apply.results import results
from zarrboost.engine.runtime import Runtime
from zarrboost.errors import ParameterError
from zarrboost.kernels.cpu.jit import Array
from zarrboost.model.forest import Forest
from zarrboost.model.trees import Model
from zarrboost.sources.pool import as_pool, eval_pools
from zarrboost.store.location import Location
from zarrboost.store.models import model_output, write_model
from zarrboost.train.fit import fit


class ZarrBoost(BaseEstimator, params.Params):
    """The parameters are those of `Params`. They are checked by `fit`, as scikit-learn expects."""

    _task: ClassVar[str]

    def __new__(cls, *arguments: Any, **given: Any) -> Self:
        params.refuse_unknown(given, [item.name for item in fields(cls)])
        return super().__new__(cls)

    def fit(
        self,
        X: Any,
        y: Any = None,
        cat_features: Any = None,
        *,
        sample_weight: Any = None,
        group_id: Any = None,
        baseline: Any = None,
        eval_set: Any = None,
        early_stopping_rounds: int | None = None,
        use_best_model: bool | None = None,
        callbacks: Sequence[Any] | None = None,
        verbose: bool | int | None = None,
        storage_options: dict[str, Any] | None = None,
    ) -> Self:
        """Train a new model, on the current Dask client if there is one and otherwise on threads.

        Parameters
        ----------
        X
            A table, a `Pool`, a stored pool, or a list of stored pools that share borders.
        y, sample_weight, group_id, baseline
            A column's name, or an array with one entry per row.
        eval_set
            A pool, a table with the same label column, an (X, y) pair, or a list of them.
        early_stopping_rounds, use_best_model, verbose
            In place of the estimator's own, for this fit.
        callbacks
            Objects whose `after_iteration(info)` reads `info.iteration` and `info.metrics`, and returns False to stop.

        Examples
        --------
        >>> X = np.arange(100.0).reshape(-1, 1)
        >>> ZarrBoostRegressor(iterations=50, verbose=0).fit(X, X[:, 0] ** 2).tree_count_
        50
        """
        own = {"early_stopping_rounds": early_stopping_rounds, "use_best_model": use_best_model, "verbose": verbose}
        settings = params.checked(self.get_params() | {name: value for name, value in own.items() if value is not None})
        pool = as_pool(
            X,
            label=y,
            cat_features=cat_features,
            weight=sample_weight,
            group_id=group_id,
            baseline=baseline,
            storage_options=storage_options,
        )
        model, self._report = fit(pool, eval_pools(eval_set, pool), settings, self._task, list(callbacks or ()))
        return self._adopt(model)

    def predict(
        self,
        X: Any,
        prediction_type: str | None = None,
        *,
        keep: Sequence[str] | None = None,
        storage_options: dict[str, Any] | None = None,
    ) -> Any:
        """Predictions in the order of the rows: NumPy for a table in memory, and otherwise a lazy Dask collection.

        Parameters
        ----------
        prediction_type
            "RawFormulaVal", or for a classifier also "Class" (its default), "Probability" or "LogProbability".
        keep
            Columns of the table to return beside the predictions, which then come as a DataFrame.
        """
        model, pool = self._fitted(), as_pool(X, storage_options=storage_options)
        function = Predictions(model, self._forest, prediction_type)
        names = [keep] if isinstance(keep, str) else list(keep or ())
        return results(function, open_for(model, self._forest, pool, self._runtime(), ["baseline"], names), pool.data)

    def leaf_statistics(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, storage_options: dict[str, Any] | None = None
    ) -> Array:
        """The total weight of the rows that fall in each leaf: one flat float64 array, tree after tree.

        Labels matter only to a model with class weights, which multiply the rows' own.
        """
        pool = as_pool(X, label=y, weight=sample_weight, storage_options=storage_options)
        return leaf_statistics(self._fitted(), self._forest, pool, self._runtime())

    def save_model(
        self, fname: str | os.PathLike[str], format: str | None = None, *, storage_options: dict[str, Any] | None = None
    ) -> None:
        """Write the model to a file. An earlier model there is replaced, and any other kind of file is not."""
        if format not in (None, "zbm"):
            raise ParameterError(f"format={format!r} is not supported. Use 'zbm'.")
        write_model(self._fitted(), model_output(Location.of(fname, storage_options), overwrite=True))

    @property
    def tree_count_(self) -> int:
        return len(self._fitted().trees)

    @property
    def feature_names_(self) -> list[str]:
        return list(self._fitted().schema.names)

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted().schema.names)

    @property
    def learning_rate_(self) -> float | None:
        return self._fitted().params.get("learning_rate")

    @property
    def evals_result_(self) -> dict[str, dict[str, list[float]]]:
        """Each metric after each tree, by data set: "learn", and "validation" or "validation_0" and so on."""
        return self._fitted().history

    @property
    def best_iteration_(self) -> int | None:
        """The tree, counted from 0, after which the last eval set scored best. None without an eval set."""
        return self._fitted().best_iteration

    @property
    def best_score_(self) -> dict[str, dict[str, float]]:
        return {
            name: {metric: float(np.min(curve)) for metric, curve in curves.items()}
            for name, curves in self.evals_result_.items()
        }

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _adopt(self, model: Model) -> Self:
        self._model, self._forest = model, Forest(model)
        return self

    def _fitted(self) -> Model:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit, or use load_model.")
        return self._model

    def _runtime(self) -> Runtime:
        threads, limit = (
            params.clean("thread_count", self.thread_count),
            params.clean("memory_limit", self.memory_limit),
        )
        return Runtime.current(threads, limit)
