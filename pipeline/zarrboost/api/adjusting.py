"""The estimators' methods that change a fitted model without growing trees."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np

from zarrboost.api.estimator import Estimator
from zarrboost.errors import ParameterError
from zarrboost.model.metadata import Metadata
from zarrboost.store.location import StorageOptions


class Adjusting(Estimator):
    def get_metadata(self) -> Metadata:
        """The record of what made the model, as a mapping of texts. Entries that you add are saved with the model."""
        return Metadata(self._require_model().metadata)

    def get_scale_and_bias(self) -> tuple[float, float | list[float]]:
        """A raw score is the scale times the sum of the trees, plus the bias, which is a list for several outputs."""
        model = self._require_model()
        return model.scale, model.bias.tolist() if model.dimensions > 1 else float(model.bias[0])

    def set_scale_and_bias(self, scale: float, bias: Any) -> None:
        """Replace what `get_scale_and_bias` gives. Every format saves them.

        Parameters
        ----------
        scale, bias
            Finite numbers. The bias may be a list with one for each output, or a dict or Series by their names.

        Examples
        --------
        >>> import zarrboost as zb
        >>> model = zb.ZarrBoostRegressor(iterations=5, verbose=0).fit([[0.5], [1.5], [2.5]], [1, 2, 4])
        >>> model.set_scale_and_bias(0, 7)
        >>> model.predict([[1]]).tolist()
        [7.0]
        """
        model = self._require_model()
        names = list(map(str, model.targets or model.outputs))
        if hasattr(bias, "keys") and sorted(map(str, bias.keys())) == sorted(names):
            by_name = {str(name): value for name, value in bias.items()}
            bias = [by_name[name] for name in names]
        try:
            numbers = np.r_[float(scale), np.broadcast_to(np.array(bias, np.float64), model.dimensions)]
        except (TypeError, ValueError):
            numbers = np.array([np.nan])
        if not np.isfinite(numbers).all():
            raise ParameterError(
                f"scale must be a finite number and bias 1 or {model.dimensions} of them, not {scale!r} and {bias!r}."
            )
        self._model = replace(model, scale=float(numbers[0]), bias=numbers[1:])

    def calibrate(
        self,
        X: Any,
        y: Any = None,
        *,
        folds: Any = None,
        fold_count: int | None = None,
        type: str | None = None,
        storage_options: StorageOptions = None,
    ) -> Self:
        """Fit the scale and bias to rows that the trees have not seen, by the model's loss and without class weights.

        Parameters
        ----------
        X, y, storage_options
            As for `fit`: held-out rows, or with folds the training rows.
        folds, fold_count, type
            As for `cv`. With any, a model is trained for each fold, and their out-of-fold scores are calibrated.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=200, learning_rate=0.3, verbose=0).fit(X, [1, 2, 4])
        >>> model.calibrate(X, [3, 5, 9]).predict(X).round(1)
        array([3., 5., 9.])
        """
        fitted = self._fitted(storage_options)
        if folds is None and fold_count is None and type is None:
            self._model = fitted.calibrated(X, y)
        else:
            from zarrboost.api.training import calibrated_out_of_fold, folding

            dealt = folding(folds, fold_count, type, True, None, 0)
            self._model = calibrated_out_of_fold(fitted, fitted.pool(X, label=y), dealt, self._task)
        return self

    def shrink(self, ntree_end: int, ntree_start: int = 0) -> None:
        """Keep only some of the trees, so that the model predicts as that range did.

        Parameters
        ----------
        ntree_end, ntree_start
            As for `predict`.

        Examples
        --------
        >>> import zarrboost as zb
        >>> model = zb.ZarrBoostRegressor(iterations=5, verbose=0).fit([[0.5], [1.5], [2.5]], [1, 2, 4])
        >>> model.shrink(2)
        >>> model.tree_count_
        2
        """
        self._model = self._require_model().between(ntree_start, ntree_end)
