"""From a fitted estimator's arguments to pictures. Importing this imports matplotlib."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from zarrboost import input_warnings
from zarrboost.api.fitted import Fitted
from zarrboost.apply.leaf_statistics import leaf_statistics
from zarrboost.errors import ParameterError, shorten
from zarrboost.explain.importance import importance_type
from zarrboost.explain.sample import level_texts
from zarrboost.model.splits import levels_of
from zarrboost.params import clean, whole
from zarrboost.plots import bars, curves, shap, tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Plotter:
    fitted: Fitted

    def learning_curves(self, metrics: str | Sequence[str] | None) -> Figure:
        model = self.fitted.model
        return curves.learning_curves(model.history, model.best_iteration, clean("custom_metric", metrics))

    def importances(self, table: object, type_: object, max_features: int) -> Figure:
        kind = importance_type(type_)
        most = clean("max_features", max_features, whole(1))
        if kind == "ShapValues":
            raise ParameterError("ShapValues are one number per row and feature. Draw them with plot_shap_summary.")
        return bars.importances(self.fitted.model.schema.names, kind, self.fitted.importances(table, kind, False), most)

    def shap_summary(self, table: object, output: object, max_features: int, max_rows: int) -> Figure:
        model = self.fitted.model
        most = clean("max_features", max_features, whole(1))
        outputs: Sequence[object] = model.outputs
        if output is not None and output not in outputs:
            raise ParameterError(f"output={output!r} is not among the model's outputs, which are {shorten(outputs)}.")
        values, features, n_rows = self.fitted.sample(table, max_rows)
        title = f"{len(values):,}" + f" of {n_rows:,}" * (len(values) < n_rows) + " rows"
        if output is None and len(outputs) > 1:
            return shap.by_class(values[:, :, :-1], model.schema.names, outputs, title, most)
        at = 0 if output is None else outputs.index(output)
        if model.classes or len(outputs) > 1:
            title += f", for {'class' if model.classes else 'output'} {outputs[at]}"
        return shap.swarms(values[:, at, :-1], features, title, most)

    @input_warnings.job()
    def tree(self, tree_idx: int, table: object) -> Figure:
        model = self.fitted.model
        number = clean("tree_idx", tree_idx, whole(0, len(model.trees) - 1))
        if table is None:
            return tree.tree(model, number, None, {})
        pool = self.fitted.pool(table)
        applier = self.fitted.applier().between(number, number + 1)
        weights = leaf_statistics(applier, pool)
        one_hots = {level for split in model.trees[number].splits for level in levels_of(split)}
        return tree.tree(model, number, weights, level_texts(applier, pool, one_hots))
