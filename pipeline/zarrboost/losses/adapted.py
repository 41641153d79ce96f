"""A metric on other scores or weights than a fit has, so that it judges the model's own predictions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.transforms import logarithms
from zarrboost.losses.base import HostRows, Labelled, Metric, Summary

_LEAST_MEAN = 1e-30


class Adapted(Metric[Summary]):
    def __init__(
        self, metric: Metric[Summary], convert: Callable[[Array], Array] | None = None, weighted: bool = True
    ) -> None:
        self._metric, self._convert, self._weighted = metric, convert, weighted
        for trait in "name", "labels", "takes", "many_labels", "higher_is_better", "needs_groups", "costly":
            setattr(self, trait, getattr(metric, trait))

    def summarize(self, scores: Array, rows: Labelled) -> Summary:
        if not self._weighted:  # rows of weight zero still count for nothing
            rows = HostRows(rows.label, (rows.weight > 0).astype(np.float32), rows.group_starts)
        return self._metric.summarize(self._convert(scores) if self._convert else scores, rows)

    def value(self, summary: Summary) -> float:
        return self._metric.value(summary)

    def details(self, summary: Summary) -> dict[str, float]:
        return self._metric.details(summary)

    def suits(self, labels: str, dimensions: int, n_labels: int) -> bool:
        return self._metric.suits(labels, dimensions, n_labels)


def logarithms_of_means(predictions: Array) -> Array:
    return logarithms(np.maximum(predictions, _LEAST_MEAN))
