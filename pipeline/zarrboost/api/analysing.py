"""From the arguments of CatBoost's methods of analysis to their passes, and back to its forms of result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from zarrboost import input_warnings
from zarrboost.api.fitted import Fitted, plots_if
from zarrboost.api.one_row import as_one_row
from zarrboost.apply.evaluation import open_labelled
from zarrboost.arrays import Array
from zarrboost.errors import ParameterError
from zarrboost.explain import influence
from zarrboost.explain.diagnostics import Output, span_name
from zarrboost.explain.feature_statistics import feature_statistics
from zarrboost.explain.sweeps import sweep
from zarrboost.model.borders import missing_ends, ordinary
from zarrboost.params import COLUMNS, choice, clean, whole


@dataclass(frozen=True)
class Analyser:
    fitted: Fitted

    @input_warnings.job()
    def statistics(
        self,
        table: object,
        label: object,
        features: Any,
        prediction_type: str | None,
        levels: Any,
        plot: bool,
        max_rows: int,
        output: object,
    ) -> dict[Any, Any]:
        plots = plots_if(plot)
        applier = self.fitted.applier().asked_for(prediction_type)
        schema = self.fitted.model.schema
        pool = self.fitted.pool(table, label=label)
        chosen = Output.of(applier, output, prediction_type)
        max_rows = clean("max_rows", max_rows, whole(1))
        alone = features is not None and np.ndim(features) == 0
        used = [name for at, name in enumerate(schema.names) if at not in schema.ignored]
        asked = self._features(used if features is None else features, "feature")
        if levels is not None and not isinstance(levels, Mapping):
            if not alone:
                raise ParameterError("For several features, cat_feature_values must be a dict by feature.")
            levels = {features: levels}
        named = self._features(levels or (), "cat_feature_values")
        levels = {at: [levels[key]] if np.isscalar(levels[key]) else list(levels[key]) for key, at in named.items()}
        found = {}
        dataset, _ = open_labelled(applier, pool, [])
        for key, at in asked.items():
            found[key] = own = feature_statistics(applier, dataset, pool.data, at, levels.get(at), max_rows, chosen)
            if plots:
                groups = _bin_names(own["borders"]) if "borders" in own else list(map(str, own["cat_values"]))
                plots.feature_statistics(schema.names[at], groups, own)
        return found.popitem()[1] if alone else found

    @input_warnings.job()
    def sweeps(
        self, table: object, features: Any, plot: bool, prediction_type: str | None, output: object
    ) -> tuple[list[dict[int, list[float]]], list[Any]]:
        plots = plots_if(plot)
        applier = self.fitted.applier().asked_for(prediction_type)
        schema = self.fitted.model.schema
        if not (asked := list(self._features(features, "features_to_change").values())):
            raise ParameterError("features_to_change is empty. Name a numeric feature or more.")
        chosen = Output.of(applier, output, prediction_type)
        row = as_one_row(table, schema)
        by_feature, figures = {}, []
        for at, found in sweep(applier, self.fitted.pool(table if row is None else row), asked).items():
            by_feature[at] = np.array([chosen.pick(chosen.function.link(scores)) for scores in found.scores])
            if plots:
                figures.append(plots.sweep(schema.names[at], _bin_names(found.borders), by_feature[at], found.own_bins))
        return [dict(zip(by_feature, map(np.ndarray.tolist, own))) for own in zip(*by_feature.values())], figures

    @input_warnings.job()
    def influences(
        self, table: object, training: object, top_size: int, type_: str, update_method: str, sign: str
    ) -> tuple[list[int], list[float]]:
        clean("type", type_, choice("Average"))
        clean("update_method", update_method, choice("SinglePoint"))
        sign = clean("importance_values_sign", sign, choice(*influence.SIGNS))
        most = None if top_size == -1 else clean("top_size", top_size, whole(1))
        pools = self.fitted.pool(table), self.fitted.pool(training)
        rows, values = influence.object_importance(self.fitted.applier(), *pools, most, sign)
        return rows.tolist(), values.tolist()

    def _features(self, given: Any, parameter: str) -> dict[str | int, int]:
        """Find the features' positions, keyed by the names or positions that were given."""
        keys = clean(parameter, [given] if isinstance(given, int | np.integer) else given, COLUMNS)
        return dict(zip(keys, self.fitted.model.schema.find(keys, parameter)))


def _bin_names(borders: Array) -> list[str]:
    """Name each bin of a feature. An extreme border at either end makes a bin of missing values."""
    known = ordinary(borders)
    first, last = missing_ends(borders)
    names = [span_name(known, key) for key in range(len(known) + 1)]
    return ["missing"] * first + names + ["missing"] * last
