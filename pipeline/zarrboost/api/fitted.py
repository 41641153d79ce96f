"""From a fitted estimator's arguments to the passes that apply and explain its model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from zarrboost import input_warnings
from zarrboost.api.constructor import Constructor
from zarrboost.api.one_row import as_one_row
from zarrboost.apply import calibration
from zarrboost.apply.applier import Applier
from zarrboost.apply.evaluation import evaluate, stage_ends
from zarrboost.apply.leaf_indexes import LeafIndexes
from zarrboost.apply.leaf_statistics import leaf_statistics
from zarrboost.apply.levels import all_level_texts
from zarrboost.apply.predictions import Predictions, paired_predictions, predictions
from zarrboost.apply.results import frame_results, results
from zarrboost.apply.stages import VirtualEnsembles, staged_predictions
from zarrboost.arrays import Array
from zarrboost.engine.current import current_executor
from zarrboost.errors import ParameterError
from zarrboost.explain import diagnostics, importance
from zarrboost.explain.dependence import partial_dependence
from zarrboost.explain.drift import Drift, leaf_drift
from zarrboost.explain.sample import Sample, explained_sample
from zarrboost.explain.training_rows import refuse_training_rows
from zarrboost.model.ensemble import Model
from zarrboost.model.outputs import settings
from zarrboost.params import COLUMNS, clean, whole
from zarrboost.pool.pool import Pool, as_pool
from zarrboost.store.location import StorageOptions


def plots_if(wanted: bool) -> ModuleType | None:
    """Import the module that draws only if a picture is wanted, since matplotlib is slow to load."""
    return import_module("zarrboost.plots.diagnostics") if wanted else None


def _names(keep: Sequence[str] | None) -> list[str]:
    return [keep] if isinstance(keep, str) else list(keep or ())


@dataclass(slots=True)
class Fitted:
    model: Model
    parameters: Constructor  # which say where the work runs
    storage_options: StorageOptions

    def applier(self, has_gpu_kernels: bool = False) -> Applier:
        given = self.parameters
        device = (given.task_type, given.devices) if has_gpu_kernels else ()
        return Applier.of(self.model, current_executor(given.thread_count, given.memory_limit, *device))

    def pool(self, table: object, **roles: object) -> Pool:
        return as_pool(table, storage_options=self.storage_options, **roles)

    @input_warnings.job()
    def predict(
        self, table: object, prediction_type: str | None, start: int, end: int, keep: Sequence[str] | None
    ) -> object:
        row = as_one_row(table, self.model.schema)
        pool = self.pool(table if row is None else row)
        applier = self.applier(has_gpu_kernels=True).between(start, end)
        found = results(*predictions(applier, pool, prediction_type, _names(keep)), pool.data)
        return found if row is None else found.iloc[0] if keep else found[0]

    @input_warnings.job()
    def stages(self, table: object, prediction_type: str | None, start: int, end: int, period: int) -> Iterator[Any]:
        row = as_one_row(table, self.model.schema)
        applier = self.applier(has_gpu_kernels=True).between(start, end)
        pool = self.pool(table if row is None else row)
        period = clean("eval_period", period, whole(1))
        stages = staged_predictions(applier, pool, prediction_type, period)
        return stages if row is None else (stage[0] for stage in stages)

    @input_warnings.job()
    def ensembles(self, table: object, kind: str, end: int, count: int) -> object:
        pool = self.pool(table)
        applier = self.applier(has_gpu_kernels=True).between(0, end)
        function = VirtualEnsembles(applier, kind, clean("virtual_ensembles_count", count, whole(1)))
        row_bytes = 24 * count * max(self.model.dimensions, 2)
        return results(function, applier.open(pool, ["baseline"], row_bytes=row_bytes), pool.data)

    @input_warnings.job()
    def calibrated(self, table: object, label: object) -> Model:
        calibration.calibrating_loss(self.model)
        applier = self.applier()
        dataset = applier.open(
            self.pool(table, label=label), calibration.ROLES, row_bytes=8 * self.model.dimensions**2 + 200
        )
        model = calibration.calibrated(self.model, Predictions(applier, "RawFormulaVal"), dataset)
        refuse_training_rows(applier, dataset, sharpens=model.scale / self.model.scale > 1)
        return model

    @input_warnings.job()
    def roc_curve(self, table: object, label: object, plot: bool) -> pd.DataFrame:
        plots = plots_if(plot)
        curve = diagnostics.roc_curve(self.applier(), self.pool(table, label=label))
        if plots:
            plots.roc(curve)
        return curve

    @input_warnings.job()
    def confusion_matrix(self, table: object, label: object, plot: bool) -> pd.DataFrame:
        plots = plots_if(plot)
        matrix = diagnostics.confusion_matrix(self.applier(), self.pool(table, label=label))
        if plots:
            plots.heat(matrix, "weight")
        return matrix

    @input_warnings.job()
    def actual_vs_expected(
        self, table: object, label: object, by: Any, n_bins: int, output: object, plot: bool
    ) -> pd.DataFrame:
        plots = plots_if(plot)
        pool = self.pool(table, label=label)
        n_bins = clean("bins", n_bins, whole(1, 1000))
        by = None if by is None else clean("by", [by], COLUMNS)[0]
        found = diagnostics.actual_vs_expected(self.applier(), pool, by, n_bins, output)
        if plots:
            plots.actual_vs_expected(found)
        return found

    @input_warnings.job()
    def partial_dependence(
        self, table: object, features: Any, size: int, max_rows: int, kind: str | None, output: object, plot: bool
    ) -> pd.DataFrame:
        plots = plots_if(plot)
        applier = self.applier().asked_for(kind)
        features = clean("features", [features] if np.ndim(features) == 0 else features, COLUMNS)
        size = clean("grid_size", size, whole(1, 1000))
        max_rows = clean("max_rows", max_rows, whole(1))
        chosen = diagnostics.Output.of(applier, output, kind)
        found = partial_dependence(applier, self.pool(table), features, size, max_rows, chosen)
        if plots:
            plots.dependence(found)
        return found

    @input_warnings.job()
    def level_texts(self, table: object) -> dict[int, set[str]]:
        return all_level_texts(self.applier(), self.pool(table))

    @input_warnings.job()
    def paired(self, table: object, label: object, weight: object) -> tuple[Array, Array, Array | None]:
        """Give the labels, predictions and weights, read in one pass so that they belong together."""
        return paired_predictions(self.applier(has_gpu_kernels=True), self.pool(table, label=label, weight=weight))

    @input_warnings.job()
    def eval_metrics(
        self, table: object, metrics: object, start: int, end: int, period: int, plot: bool = False
    ) -> dict[str, list[float]]:
        names = clean("custom_metric", metrics)
        period = clean("eval_period", period, whole(1))
        plots = plots_if(plot)
        applier = self.applier().between(start, end)
        curves = evaluate(applier, self.pool(table), names, period, detailed=True)
        for name, curve in curves.items():
            if plots and "class" not in settings(name):
                plots.line(stage_ends(len(applier.forest.trees), period), curve, "trees", name)
        return curves

    @input_warnings.job()
    def leaf_statistics(self, table: object, label: object, weight: object) -> Array:
        return leaf_statistics(self.applier(has_gpu_kernels=True), self.pool(table, label=label, weight=weight))

    @input_warnings.job()
    def leaf_indexes(self, table: object, start: int, end: int) -> object:
        pool = self.pool(table)
        applier = self.applier(has_gpu_kernels=True).between(start, end)
        dataset = applier.open(pool, [], row_bytes=8 * len(applier.forest.trees))
        return results(LeafIndexes(applier.forest), dataset, pool.data)

    @input_warnings.job()
    def importances(self, table: object, type_: object, prettified: bool, keep: Sequence[str] | None = None) -> Any:
        kind = importance.importance_type(type_)
        pool = None if table is None else self.pool(table)
        if kind == "ShapValues":
            function, dataset = importance.shap_values(self.applier(), pool, tuple(_names(keep)))
            return (frame_results if prettified else results)(function, dataset, pool and pool.data)
        if keep:
            raise ParameterError(
                f"keep is for ShapValues, which have a row for each of the table's, and not for {kind}."
            )
        values = importance.importances(self.applier(), kind, pool)
        return importance.as_frame(self.model, kind, values) if prettified else values

    @input_warnings.job()
    def sample(self, table: object, max_rows: int | None) -> Sample:
        return explained_sample(self.applier(), self.pool(table), clean("max_rows", max_rows, whole(1)))

    def shap_explanation(self, table: object, max_rows: int | None) -> object:
        try:
            import shap
        except ModuleNotFoundError as error:
            message = "shap_explanation needs the shap package. Run `pip install shap`, or use get_feature_importance."
            raise ModuleNotFoundError(message, name="shap") from error

        sample = self.sample(table, max_rows)
        model = self.model
        values = np.moveaxis(sample.values, 1, 2) if model.dimensions > 1 else sample.values[:, 0]
        return shap.Explanation(
            values[:, :-1],
            base_values=values[:, -1],
            data=sample.features.to_numpy(),
            feature_names=list(model.schema.names),
            output_names=list(map(str, model.outputs)) if model.dimensions > 1 else None,
        )

    @input_warnings.job()
    def drift(self, table: object, reference: object) -> Drift:
        return leaf_drift(self.applier(), self.pool(table), None if reference is None else self.pool(reference))
