"""The estimators' methods that explain and monitor a fitted model."""

from __future__ import annotations

from typing import Any

import numpy as np

from zarrboost.api.fitted import Fitted
from zarrboost.apply.applier import open_for
from zarrboost.apply.leaf_indexes import LeafIndexes
from zarrboost.apply.leaf_statistics import leaf_statistics
from zarrboost.apply.results import frame_results, results
from zarrboost.arrays import Array
from zarrboost.explain import importance
from zarrboost.explain.drift import Drift, leaf_drift
from zarrboost.explain.sample import Sample, explained_sample
from zarrboost.params import clean, whole
from zarrboost.pool.pool import as_pool

Options = dict[str, Any] | None


class Explaining(Fitted):
    def leaf_statistics(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, storage_options: Options = None
    ) -> Array:
        """The total weight of the rows that fall in each leaf: one flat float64 array, tree after tree.

        A row counts with its weight, times its group's, times its class's if the model has class weights and there are
        labels.
        """
        pool = as_pool(X, label=y, weight=sample_weight, storage_options=storage_options)
        return leaf_statistics(self._fitted(), self._forest, pool, self._runtime_with_device())

    def calc_leaf_indexes(
        self, data: Any, ntree_start: int = 0, ntree_end: int = 0, *, storage_options: Options = None
    ) -> Any:
        """The leaf of each row in each tree, as uint32 (rows, trees). It is lazy when `predict` would be."""
        model, pool = self._fitted(), as_pool(data, storage_options=storage_options)
        runtime = self._runtime_with_device()
        forest = self._forest.between(ntree_start, ntree_end).on(runtime.gpu)
        dataset = open_for(model, forest, pool, runtime, [], row_bytes=8 * len(forest.trees))
        return results(LeafIndexes(forest), dataset, pool.data)

    def get_feature_importance(
        self,
        data: Any = None,
        type: Any = "FeatureImportance",
        prettified: bool = False,
        *,
        storage_options: Options = None,
    ) -> Any:
        """Importances as CatBoost defines them.

        Parameters
        ----------
        data
            A table or pool. LossFunctionChange needs one with labels, and ShapValues any.
        type
            "PredictionValuesChange" (the default) or "LossFunctionChange": a number per feature. "Interaction": rows
            of (feature, feature, strength). "ShapValues": (rows, features + 1) with the expected value last, or
            (rows, classes, features + 1); lazy, or on a grid, when `predict` would be.
        prettified
            Return a DataFrame.
        """
        model, kind = self._fitted(), importance.importance_type(type)
        pool = None if data is None else as_pool(data, storage_options=storage_options)
        if kind == "ShapValues":
            function, dataset = importance.shap_values(model, self._forest, pool, self._runtime())
            return (frame_results if prettified else results)(function, dataset, pool and pool.data)
        values = importance.importances(model, self._forest, kind, pool, self._runtime())
        return importance.as_frame(model, kind, values) if prettified else values

    @property
    def feature_importances_(self) -> Array:
        """PredictionValuesChange, which sums to 100."""
        return self.get_feature_importance()

    def shap_explanation(self, data: Any, *, max_rows: int | None = None, storage_options: Options = None) -> Any:
        """SHAP values with their rows' features, as the `shap.Explanation` that the shap package's plots take.

        It has every row of a table in memory, and a random 2,000 of a lazy one, unless `max_rows` says otherwise. The
        rows keep their order. With several classes its shape is (rows, features, classes), as shap expects.
        """
        try:
            import shap
        except ModuleNotFoundError as error:
            message = "shap_explanation needs the shap package. Run `pip install shap`, or use get_feature_importance."
            raise ModuleNotFoundError(message, name="shap") from error

        sample, model = self._sample(data, max_rows, storage_options), self._fitted()
        values = np.moveaxis(sample.values, 1, 2) if model.dimensions > 1 else sample.values[:, 0]
        return shap.Explanation(
            values[:, :-1],
            base_values=values[:, -1],
            data=sample.features.to_numpy(),
            feature_names=self.feature_names_,
            output_names=list(map(str, model.outputs)) if model.dimensions > 1 else None,
        )

    def _sample(self, data: Any, max_rows: int | None, storage_options: Options) -> Sample:
        pool, most = as_pool(data, storage_options=storage_options), clean("max_rows", max_rows, whole(1))
        return explained_sample(self._fitted(), self._forest, pool, self._runtime(), most)

    def leaf_drift(self, data: Any, reference: Any = None, *, storage_options: Options = None) -> Drift:
        """How far a table has moved from the training data, or from a reference table. No labels are needed.

        The result has `.score`, from 0 to 1, and `.features`, a sorted Series of the features that moved. Its
        `plot()` draws them.
        """
        pool = as_pool(data, storage_options=storage_options)
        other = None if reference is None else as_pool(reference, storage_options=storage_options)
        return leaf_drift(self._fitted(), self._forest, pool, other, self._runtime())
