"""The estimators' methods that draw. Each returns a matplotlib figure, and imports matplotlib before any work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from zarrboost.api.explaining import Explaining, Options
from zarrboost.apply.leaf_statistics import leaf_statistics
from zarrboost.errors import ParameterError, shorten
from zarrboost.explain import importance, sample
from zarrboost.model.splits import CtrSplit, OneHotSplit
from zarrboost.params import clean, whole
from zarrboost.pool.pool import as_pool

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from zarrboost.plots.curves import LiveCurves


def live_curves(plot: bool | None) -> list[LiveCurves]:
    """The callbacks that `plot` asks for."""
    if not plot:
        return []
    from zarrboost.plots.curves import LiveCurves

    return [LiveCurves()]


class Plotting(Explaining):
    def plot_learning_curves(self, metrics: str | Sequence[str] | None = None) -> Figure:
        """Draw the recorded metrics, or only these, after each tree and on each data set."""
        from zarrboost.plots import curves

        return curves.learning_curves(self.evals_result_, self.best_iteration_, clean("custom_metric", metrics))

    def plot_feature_importance(
        self,
        data: Any = None,
        type: Any = "FeatureImportance",
        *,
        max_features: int = 20,
        storage_options: Options = None,
    ) -> Figure:
        """Draw the largest results of `get_feature_importance` as bars."""
        from zarrboost.plots import bars

        kind, most = importance.importance_type(type), clean("max_features", max_features, whole(1))
        if kind == "ShapValues":
            raise ParameterError("ShapValues are one number per row and feature. Draw them with plot_shap_summary.")
        values = self.get_feature_importance(data, kind, storage_options=storage_options)
        return bars.importances(self.feature_names_, kind, values, most)

    def plot_shap_summary(
        self,
        data: Any,
        *,
        output: Any = None,
        max_features: int = 15,
        max_rows: int = sample.DEFAULT_ROWS,
        storage_options: Options = None,
    ) -> Figure:
        """Draw the SHAP values of up to `max_rows` random rows of a table, as dots coloured by the feature's value.

        A model with several outputs gives stacked bars instead, unless `output` picks one: a class, or else the
        position of a label or quantile.
        """
        from zarrboost.plots import shap

        outputs, most = self._fitted().outputs, clean("max_features", max_features, whole(1))
        if output is not None and output not in outputs:
            raise ParameterError(f"output={output!r} is not among the model's outputs, which are {shorten(outputs)}.")
        values, features, n_rows = self._sample(data, max_rows, storage_options)
        title = f"{len(values):,}" + f" of {n_rows:,}" * (len(values) < n_rows) + " rows"
        if output is None and len(outputs) > 1:
            return shap.by_class(values[:, :, :-1], self.feature_names_, outputs, title, most)
        at = 0 if output is None else outputs.index(output)
        if self._fitted().classes or len(outputs) > 1:
            title += f", for {'class' if self._fitted().classes else 'output'} {outputs[at]}"
        return shap.swarms(values[:, at, :-1], features, title, most)

    def plot_tree(self, tree_idx: int, pool: Any = None, *, storage_options: Options = None) -> Figure:
        """Draw one tree's questions, and its leaves' values and training weights.

        A `pool` or table adds its own weight in each leaf, and the names of the levels that one-hot splits ask for.
        """
        from zarrboost.plots import tree

        model = self._fitted()
        number = clean("tree_idx", tree_idx, whole(0, len(model.trees) - 1))
        if pool is None:
            return tree.tree(model, number, None, {})
        pool, forest = as_pool(pool, storage_options=storage_options), self._forest.between(number, number + 1)
        weights = leaf_statistics(model, forest, pool, self._runtime())[slice(*forest.leaf_starts)]
        splits = model.trees[number].splits
        one_hots = {split for split in splits if isinstance(split, OneHotSplit)}
        one_hots.update(part for split in splits if isinstance(split, CtrSplit) for part in split.ctr.tensor.one_hots)
        return tree.tree(model, number, weights, sample.level_texts(model, forest, pool, self._runtime(), one_hots))
