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
        self,
        metric: Metric[Summary],
        convert: Callable[[Array], Array] | None = None,
        reweigh: Callable[[Labelled], Array] | None = None,
    ) -> None:
        self._metric, self._convert, self._reweigh = metric, convert, reweigh
        for trait in "name", "labels", "takes", "many_labels", "higher_is_better", "needs_groups", "costly":
            setattr(self, trait, getattr(metric, trait))

    def summarize(self, scores: Array, rows: Labelled) -> Summary:
        if self._reweigh:
            rows = HostRows(rows.label, self._reweigh(rows), rows.group_starts, rows.first_row)
        return self._metric.summarize(self._convert(scores) if self._convert else scores, rows)

    def value(self, summary: Summary) -> float:
        return self._metric.value(summary)

    def details(self, summary: Summary) -> dict[str, float]:
        return self._metric.details(summary)

    def suits(self, labels: str, dimensions: int, n_labels: int) -> bool:
        return self._metric.suits(labels, dimensions, n_labels)


def without_weights(rows: Labelled) -> Array:
    """Count all rows alike, but those of weight zero for nothing."""
    return (rows.weight > 0).astype(np.float32)


def without_class_weights(class_weights: Array, rows: Labelled) -> Array:
    """Give the rows' own weights, with their classes' weights divided out."""
    counted = rows.weight > 0
    factors = class_weights[np.where(counted, rows.label[0], 0).astype(np.intp)]
    return np.divide(rows.weight, factors, out=np.zeros_like(rows.weight), where=counted)


def logarithms_of_means(predictions: Array) -> Array:
    return logarithms(np.maximum(predictions, _LEAST_MEAN))
