"""What all estimators share."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import estimator_html_repr

from zarrboost import params
from zarrboost.api.compatibility import Compatible, translated
from zarrboost.api.plotting import live_curves
from zarrboost.apply.applier import open_for
from zarrboost.apply.evaluation import evaluate
from zarrboost.apply.predictions import Predictions
from zarrboost.apply.results import results
from zarrboost.engine.rounds import Report
from zarrboost.pool.pool import as_pool, eval_pools
from zarrboost.store.location import Location
from zarrboost.store.models import model_output, read_model, write_model
from zarrboost.train.fit import fit


class ZarrBoost(BaseEstimator, Compatible):
    """The parameters are those of `Params`. They are checked by `fit`, as scikit-learn expects."""

    _report: Report  # of the last fit

    # Wrapping gives scikit-learn and editors the real signature.
    @functools.wraps(Compatible.__init__)  # type: ignore[misc]
    def __init__(self, **given: Any) -> None:
        params.refuse_unknown(given, [item.name for item in fields(self)])
        Compatible.__init__(self, **given)

    def fit(
        self,
        X: Any,
        y: Any = None,
        cat_features: Any = None,
        *,
        sample_weight: Any = None,
        group_id: Any = None,
        group_weight: Any = None,
        baseline: Any = None,
        eval_set: Any = None,
        early_stopping_rounds: int | None = None,
        use_best_model: bool | None = None,
        init_model: Any = None,
        callbacks: Sequence[Any] | None = None,
        verbose: bool | int | None = None,
        logging_level: str | None = None,
        plot: bool | None = None,
        storage_options: dict[str, Any] | None = None,
    ) -> Self:
        """Train a new model, on the current Dask client if there is one and otherwise on threads.

        Parameters
        ----------
        X
            A table, a `Pool`, a stored pool, or a list of stored pools that share borders.
        y, sample_weight, group_id, group_weight, baseline
            A column's name, or an array with one entry per row.
        eval_set
            A pool, a table with the same label column, an (X, y) pair, or a list of them.
        early_stopping_rounds, use_best_model, verbose, logging_level
            In place of the estimator's own, for this fit.
        init_model
            A fitted estimator or a model file, to which `iterations` more trees are added.
        callbacks
            Objects whose `after_iteration(info)` reads `info.iteration` and `info.metrics`, and returns False to stop.
        plot
            Draw the learning curves: live in a notebook, and elsewhere at the end, for `pyplot.show()`.

        Examples
        --------
        >>> X = np.arange(100.0).reshape(-1, 1)
        >>> ZarrBoostRegressor(iterations=50, verbose=0).fit(X, X[:, 0] ** 2).tree_count_
        50
        """
        own: dict[str, Any] = {
            "early_stopping_rounds": early_stopping_rounds,
            "use_best_model": use_best_model,
            "verbose": verbose,
        }
        own = translated(own | {"logging_level": logging_level})
        settings = params.checked(translated(self.get_params(deep=False)) | own)
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected. It is read as one."
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        pool = as_pool(
            X,
            label=y,
            cat_features=cat_features,
            weight=sample_weight,
            group_id=group_id,
            group_weight=group_weight,
            baseline=baseline,
            storage_options=storage_options,
        )
        earlier = None
        if init_model is not None:
            is_fitted = isinstance(init_model, ZarrBoost)
            earlier = init_model._fitted() if is_fitted else read_model(Location.of(init_model, pool.storage_options))
        live = live_curves(plot)
        outcome = fit(pool, eval_pools(eval_set, pool), settings, self._task, [*(callbacks or ()), *live], earlier)
        self._adopt(outcome.model)._report = outcome.report
        outcome.settle()
        for curves in live:
            curves.show(outcome.model.history, outcome.model.best_iteration)
        return self

    def predict(
        self,
        X: Any,
        prediction_type: str | None = None,
        ntree_start: int = 0,
        ntree_end: int = 0,
        *,
        keep: Sequence[str] | None = None,
        storage_options: dict[str, Any] | None = None,
    ) -> Any:
        """Predictions in the order of the rows: NumPy for a table in memory, and otherwise a lazy Dask collection.

        A grid gives a DataArray.

        Parameters
        ----------
        prediction_type
            "RawFormulaVal", "Exponent" (the default for Poisson and Tweedie), or for a classifier also "Class" (its
            default), "Probability" or "LogProbability".
        ntree_start, ntree_end
            Use only the trees in this range. An end of 0 means the last.
        keep
            Columns of the table to return beside the predictions, which then come as a DataFrame.
        """
        model, pool = self._fitted(), as_pool(X, storage_options=storage_options)
        runtime = self._runtime_with_device()
        function = Predictions(model, self._forest.between(ntree_start, ntree_end).on(runtime.gpu), prediction_type)
        names = [keep] if isinstance(keep, str) else list(keep or ())
        return results(function, open_for(model, self._forest, pool, runtime, ["baseline"], names), pool.data)

    def eval_metrics(
        self,
        data: Any,
        metrics: str | Sequence[str],
        ntree_start: int = 0,
        ntree_end: int = 0,
        eval_period: int = 1,
        *,
        storage_options: dict[str, Any] | None = None,
    ) -> dict[str, list[float]]:
        """Each metric on a labelled pool after the first tree, every `eval_period` trees from there, and the last."""
        model, pool = self._fitted(), as_pool(data, storage_options=storage_options)
        names, period = (
            params.clean("custom_metric", metrics),
            params.clean("eval_period", eval_period, params.whole(1)),
        )
        return evaluate(model, self._forest.between(ntree_start, ntree_end), pool, self._runtime(), names, period)

    def save_model(
        self, fname: str | os.PathLike[str], format: str | None = None, *, storage_options: dict[str, Any] | None = None
    ) -> None:
        """Write the model: as CatBoost's JSON if the name ends in .json or `format` says so, and otherwise as .zbm.

        An earlier model there is replaced, and any other kind of file is not.
        """
        write_model(self._fitted(), model_output(Location.of(fname, storage_options), True, format), format)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.is_fitted():
            self._adopt(self._model)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_() if self.is_fitted() else estimator_html_repr(self)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """scikit-learn defines this, and a notebook prefers it to `_repr_html_`."""
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
