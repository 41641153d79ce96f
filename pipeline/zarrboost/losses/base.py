"""What a metric and a loss provide. Scores are float64 (dimensions, rows) and labels float32 (columns, rows)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar, Protocol

import numpy as np

from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.jit import Array


class Labelled(Protocol):
    """Rows with what a loss needs to know about them."""

    @property
    def label(self) -> Array: ...

    @property
    def weight(self) -> Array: ...


class Metric(ABC):
    """A number over a whole data set, from integer summaries of its chunks that are simply added."""

    name: str
    higher_is_better: ClassVar[bool] = False

    @abstractmethod
    def summarize(self, scores: Array, rows: Labelled) -> Array: ...

    @abstractmethod
    def value(self, summary: Array) -> float: ...


class MeanMetric(Metric):
    """The weighted mean of a per-row value."""

    @abstractmethod
    def row_values(self, scores: Array, label: Array) -> Array: ...

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        summary = exact.zeros(2)
        exact.add_weighted(summary[0], self.row_values(scores, rows.label), rows.weight)
        exact.add_weights(summary[1], rows.weight)
        return summary

    def value(self, summary: Array) -> float:
        total, weight = exact.to_float(summary)
        return float(total / weight) if weight else np.nan


class Loss(MeanMetric):
    """A metric with derivatives, and CatBoost's defaults for training with it."""

    labels: ClassVar[str] = "numbers"  # or "two classes" or "classes"
    curvature: ClassVar[str] = "diagonal"  # how leaves are solved; see train/leaves.py
    leaf_steps: ClassVar[int] = 1
    bootstrap: ClassVar[str] = "MVS"
    boost_from_average: ClassVar[bool] = False
    unit_hessian: ClassVar[bool] = False

    @property
    def classifies(self) -> bool:
        return self.labels != "numbers"

    @abstractmethod
    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array | None]:
        """The unweighted gradient and Hessian diagonal, signed so that a step is +gradient / hessian.

        A loss with `unit_hessian` gives None for it.
        """

    def best_constant(self, mean_label: Array) -> Array | None:
        """The score to start from, or None if the loss has no rule for one."""
        return None
