"""The estimators' methods that look closer at a fitted model: stages, uncertainty and diagnostics."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from zarrboost.api.aliases import applying
from zarrboost.api.estimator import Estimator
from zarrboost.store.location import StorageOptions

if TYPE_CHECKING:
    import pandas as pd


class Judging(Estimator):
    @applying
    def staged_predict(
        self,
        data: Any,
        prediction_type: str | None = None,
        ntree_start: int = 0,
        ntree_end: int = 0,
        eval_period: int = 1,
        *,
        storage_options: StorageOptions = None,
    ) -> Iterator[Any]:
        """Predict after every `eval_period` trees and after the last, applying each tree once.

        Parameters
        ----------
        data, prediction_type, ntree_start, ntree_end, storage_options
            As for `predict`.
        eval_period
            The trees between two stages.

        Returns
        -------
        An iterator of predictions. Lazy ones share their tasks, so compute them together: `dask.compute(*stages)`.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, depth=1, verbose=0).fit(X, [1, 2, 4])
        >>> len(list(model.staged_predict(X, eval_period=2)))
        3
        """
        kind = prediction_type or self._usual_type
        return self._fitted(storage_options).stages(data, kind, ntree_start, ntree_end, eval_period)

    @applying
    def virtual_ensembles_predict(
        self,
        data: Any,
        prediction_type: str = "VirtEnsembles",
        ntree_end: int = 0,
        virtual_ensembles_count: int = 10,
        *,
        storage_options: StorageOptions = None,
    ) -> Any:
        """Estimate uncertainty from how the model changed over the later half of its trees.

        Parameters
        ----------
        data, ntree_end, storage_options
            As for `predict`.
        prediction_type
            "VirtEnsembles": (rows, ensembles, outputs) of raw scores, or of means and variances. "TotalUncertainty":
            columns of the mean and the knowledge uncertainty, with RMSEWithUncertainty also the data uncertainty; for
            classes, the data uncertainty and the total, as entropies.
        virtual_ensembles_count
            The points at which the model is taken.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(loss_function="RMSEWithUncertainty", iterations=20, verbose=0)
        >>> model.fit(X, [1, 2, 4]).virtual_ensembles_predict(X, "TotalUncertainty").shape
        (3, 3)
        """
        return self._fitted(storage_options).ensembles(data, prediction_type, ntree_end, virtual_ensembles_count)

    def actual_vs_expected(
        self,
        X: Any,
        y: Any = None,
        *,
        by: str | int | None = None,
        bins: int = 10,
        output: object = None,
        plot: bool = False,
        storage_options: StorageOptions = None,
    ) -> pd.DataFrame:
        """Compare the mean label with the mean prediction, or probability, in groups of rows.

        Parameters
        ----------
        X, y, storage_options
            As for `fit`.
        by
            A feature or another column, whose levels or quantiles make the groups. Unless given, the predictions' do.
        bins
            The number of quantiles, which have like weight.
        output
            For a model of several: a class, or else the position of a label or quantile.
        plot
            Draw it too.

        Returns
        -------
        For each group, its `rows`, `weight`, `actual`, `expected`, and the `ratio` of the two.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=50, verbose=0).fit(X, [1, 2, 4])
        >>> model.actual_vs_expected(X, [1, 2, 4], by=0)["actual"].tolist()
        [1.0, 2.0, 4.0]
        """
        return self._fitted(storage_options).actual_vs_expected(X, y, by, bins, output, plot)

    def partial_dependence(
        self,
        data: Any,
        features: str | int | Sequence[str | int],
        *,
        grid_size: int = 20,
        max_rows: int = 10_000,
        prediction_type: str | None = None,
        output: object = None,
        plot: bool = False,
        storage_options: StorageOptions = None,
    ) -> pd.DataFrame:
        """Find the mean prediction, or probability, when every row is given the same value of a feature.

        Parameters
        ----------
        data, prediction_type, storage_options
            As for `predict`.
        features
            One or two, by name or position.
        grid_size
            The most values to try for each: a number's quantiles, or a category's commonest levels.
        max_rows
            About the most rows to average, which a hash picks.
        output, plot
            As for `actual_vs_expected`.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=200, learning_rate=0.3, verbose=0).fit(X, [1, 2, 4])
        >>> model.partial_dependence(X, 0)["prediction"].round(1).to_dict()
        {0.5: 1.0, 1.5: 2.0, 2.5: 4.0}
        """
        fitted = self._fitted(storage_options)
        return fitted.partial_dependence(data, features, grid_size, max_rows, prediction_type, output, plot)
