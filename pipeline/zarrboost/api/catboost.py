"""The estimators' methods that only CatBoost's scripts need. `aliases` has its names for parameters."""

from __future__ import annotations

import copy
from typing import Any, Self

from zarrboost.api.adjusting import Adjusting
from zarrboost.api.judging import Judging
from zarrboost.api.tuning import Tuning
from zarrboost.arrays import Array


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
