"""The estimators' methods that only CatBoost's scripts need. `aliases` has its names for parameters."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from zarrboost.api.adjusting import Adjusting
from zarrboost.api.aliases import applying, logging_to_streams
from zarrboost.api.judging import Judging
from zarrboost.api.tuning import Tuning
from zarrboost.arrays import Array
from zarrboost.store.location import StorageOptions

if TYPE_CHECKING:
    from zarrboost.api.analysing import Analyser


class CatBoostNames(Judging, Adjusting, Tuning):
    @property
    def random_seed_(self) -> int | None:
        return self._require_model().params.get("random_seed")

    def copy(self) -> Self:
        """Another estimator with the same parameters and model."""
        return copy.deepcopy(self)

    def get_cat_feature_indices(self) -> list[int]:
        """The positions of the categories among the features."""
        return list(self._require_model().schema.categories)

    def plot_partial_dependence(self, data: Any, features: Any, plot: bool = True) -> tuple[Array, Any]:
        """Draw `partial_dependence` of the raw score.

        Parameters
        ----------
        data, features, plot
            As for `partial_dependence`.

        Returns
        -------
        The means, and the figure if there is one.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=5, verbose=0).fit(X, [1, 2, 4])
        >>> means, figure = model.plot_partial_dependence(X, 0)
        """
        from zarrboost.api.fitted import plots_if

        plots, table = plots_if(plot), self.partial_dependence(data, features, prediction_type="RawFormulaVal")
        means = table["prediction"] if table.index.nlevels == 1 else table["prediction"].unstack(sort=False)
        return means.to_numpy(), plots and plots.dependence(table)

    @applying
    def calc_feature_statistics(
        self,
        data: Any,
        target: Any = None,
        feature: str | int | Sequence[str | int] | None = None,
        prediction_type: str | None = None,
        cat_feature_values: Any = None,
        plot: bool = True,
        *,
        max_rows: int = 10_000,
        output: object = None,
        storage_options: StorageOptions = None,
    ) -> dict[Any, Any]:
        """Compare labels and predictions in each of the model's bins of a feature, or in each level of a category.

        Parameters
        ----------
        data, target, storage_options
            As `X`, `y` and so on for `fit`.
        feature
            A name or position. For a list, or None for all, the result is a dict of results.
        cat_feature_values
            A category's levels, or a dict of them by feature. Unless given, the 255 commonest.
        prediction_type, max_rows, output, plot
            As for `partial_dependence`.

        Returns
        -------
        `borders` or `cat_values`; by bin `objects_per_bin`, `mean_target`, `mean_prediction` and the partial dependence
        `predictions_on_varying_feature`; and each row's bin, `binarized_feature`, which is lazy when `predict` is.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=50, verbose=0).fit(X, [1, 2, 4])
        >>> model.calc_feature_statistics(X, [1, 2, 4], 0, plot=False)["mean_target"]
        array([1., 2., 4.])
        """
        analyser = self._analyser(storage_options)
        return analyser.statistics(data, target, feature, prediction_type, cat_feature_values, plot, max_rows, output)

    @applying
    def plot_predictions(
        self,
        data: Any,
        features_to_change: Any,
        plot: bool = True,
        *,
        prediction_type: str | None = None,
        output: object = None,
        storage_options: StorageOptions = None,
    ) -> tuple[list[dict[int, list[float]]], list[Any]]:
        """Draw how the predictions of a few rows change as a numeric feature passes through the model's bins.

        Parameters
        ----------
        data, storage_options
            As for `predict`, with at most 1,000 rows.
        features_to_change
            Names or positions, each of which is changed by itself.
        plot, prediction_type, output
            As for `partial_dependence`.

        Returns
        -------
        For each row a dict, by the feature's position, of the predictions by bin. And any figures.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0.5], [1.5], [2.5]]
        >>> model = zb.ZarrBoostRegressor(iterations=50, verbose=0).fit(X, [1, 2, 4])
        >>> [of_row], figures = model.plot_predictions(X[:1], [0])
        >>> of_row[0] == model.predict(X).tolist()
        True
        """
        return self._analyser(storage_options).sweeps(data, features_to_change, plot, prediction_type, output)

    @applying
    @logging_to_streams
    def get_object_importance(
        self,
        pool: Any,
        train_pool: Any,
        top_size: int = -1,
        type: str = "Average",
        update_method: str = "SinglePoint",
        importance_values_sign: str = "All",
        *,
        storage_options: StorageOptions = None,
    ) -> tuple[list[int], list[float]]:
        """Find the training rows that most raise or lower the loss on other rows, such as those with wrong labels.

        Parameters
        ----------
        pool, train_pool
            Pools with labels: the rows whose mean loss counts, and those that the model was trained on.
        top_size
            The most rows to return, or -1 for all, which are then held in memory.
        type, update_method
            Only these values are supported. For the influences on one row, pass it alone as `pool`.
        importance_values_sign
            "Positive" for the rows that raise the loss, "Negative" for those that lower it, or "All".
        storage_options
            Passed to fsspec.

        Returns
        -------
        The rows' positions, and the loss's derivatives by their weights, the largest in size first.

        Examples
        --------
        >>> import zarrboost as zb
        >>> X = [[0], [0], [0], [1], [1], [1]]
        >>> rows = zb.Pool(X, [0, 0, 9, 5, 5, 5])
        >>> model = zb.ZarrBoostRegressor(iterations=50, verbose=0).fit(rows)
        >>> model.get_object_importance(zb.Pool([[0], [1]], [0, 5]), rows, top_size=1)[0]
        [2]
        """
        analyser = self._analyser(storage_options)
        return analyser.influences(pool, train_pool, top_size, type, update_method, importance_values_sign)

    def _analyser(self, storage_options: StorageOptions) -> Analyser:
        from zarrboost.api.analysing import Analyser

        return Analyser(self._fitted(storage_options))
