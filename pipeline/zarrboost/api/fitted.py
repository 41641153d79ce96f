"""From a fitted estimator's arguments to the passes that apply and explain its model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zarrboost import doubts
from zarrboost.api.parameters import Parameters
from zarrboost.apply.applier import Applier
from zarrboost.apply.evaluation import evaluate
from zarrboost.apply.leaf_indexes import LeafIndexes
from zarrboost.apply.leaf_statistics import leaf_statistics
from zarrboost.apply.predictions import paired_predictions, predictions
from zarrboost.apply.results import frame_results, results
from zarrboost.arrays import Array
from zarrboost.engine.current import current_executor
from zarrboost.explain import importance
from zarrboost.explain.drift import Drift, leaf_drift
from zarrboost.explain.sample import Sample, explained_sample
from zarrboost.model.ensemble import Model
from zarrboost.params import clean, whole
from zarrboost.pool.pool import Pool, as_pool
from zarrboost.store.location import StorageOptions


@dataclass(slots=True)
class Fitted:
    model: Model
    parameters: Parameters  # which say where the work runs
    storage_options: StorageOptions

    def applier(self, has_gpu_kernels: bool = False) -> Applier:
        given = self.parameters
        device = (given.task_type, given.devices) if has_gpu_kernels else ()
        return Applier.of(self.model, current_executor(given.thread_count, given.memory_limit, *device))

    def pool(self, table: object, **roles: object) -> Pool:
        return as_pool(table, storage_options=self.storage_options, **roles)

    @doubts.job()
    def predict(
        self, table: object, prediction_type: str | None, start: int, end: int, keep: Sequence[str] | None
    ) -> object:
        pool, applier = self.pool(table), self.applier(has_gpu_kernels=True).between(start, end)
        names = [keep] if isinstance(keep, str) else list(keep or ())
        return results(*predictions(applier, pool, prediction_type, names), pool.data)

    @doubts.job()
    def paired(self, table: object, label: object, weight: object) -> tuple[Array, Array, Array | None]:
        """The labels, predictions and weights, read in one pass so that they belong together."""
        return paired_predictions(self.applier(has_gpu_kernels=True), self.pool(table, label=label, weight=weight))

    @doubts.job()
    def eval_metrics(
        self, table: object, metrics: str | Sequence[str], start: int, end: int, period: int
    ) -> dict[str, list[float]]:
        names, period = clean("custom_metric", metrics), clean("eval_period", period, whole(1))
        return evaluate(self.applier().between(start, end), self.pool(table), names, period)

    @doubts.job()
    def leaf_statistics(self, table: object, label: object, weight: object) -> Array:
        return leaf_statistics(self.applier(has_gpu_kernels=True), self.pool(table, label=label, weight=weight))

    @doubts.job()
    def leaf_indexes(self, table: object, start: int, end: int) -> object:
        pool, applier = self.pool(table), self.applier(has_gpu_kernels=True).between(start, end)
        dataset = applier.open(pool, [], row_bytes=8 * len(applier.forest.trees))
        return results(LeafIndexes(applier.forest), dataset, pool.data)

    @doubts.job()
    def importances(self, table: object, type_: object, prettified: bool) -> Any:
        kind, pool = importance.importance_type(type_), None if table is None else self.pool(table)
        if kind == "ShapValues":
            function, dataset = importance.shap_values(self.applier(), pool)
            return (frame_results if prettified else results)(function, dataset, pool and pool.data)
        values = importance.importances(self.applier(), kind, pool)
        return importance.as_frame(self.model, kind, values) if prettified else values

    @doubts.job()
    def sample(self, table: object, max_rows: int | None) -> Sample:
        return explained_sample(self.applier(), self.pool(table), clean("max_rows", max_rows, whole(1)))

    def shap_explanation(self, table: object, max_rows: int | None) -> object:
        try:
            import shap
        except ModuleNotFoundError as error:
            message = "shap_explanation needs the shap package. Run `pip install shap`, or use get_feature_importance."
            raise ModuleNotFoundError(message, name="shap") from error

        sample, model = self.sample(table, max_rows), self.model
        values = np.moveaxis(sample.values, 1, 2) if model.dimensions > 1 else sample.values[:, 0]
        return shap.Explanation(
            values[:, :-1],
            base_values=values[:, -1],
            data=sample.features.to_numpy(),
            feature_names=list(model.schema.names),
            output_names=list(map(str, model.outputs)) if model.dimensions > 1 else None,
        )

    @doubts.job()
    def drift(self, table: object, reference: object) -> Drift:
        return leaf_drift(self.applier(), self.pool(table), None if reference is None else self.pool(reference))
