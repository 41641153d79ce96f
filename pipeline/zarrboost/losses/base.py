"""What a metric and a loss provide. Scores are float64 (dimensions, rows) and labels float32 (columns, rows)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.formulas import Formula, Given
from zarrboost.kernels.devices import device_of, to_host

# What a loss takes its labels for. Classes reach it as their indexes.
NUMBERS, TWO_CLASSES, CLASSES, PROBABILITIES, RELEVANCE = (
    "numbers",
    "two classes",
    "classes",
    "probabilities",
    "relevance",
)

# What a metric takes the scores for: a model's predictions, their logarithms, a class by their sign, or only an order.
PREDICTIONS, LOGARITHMS, DECISIONS, ORDER = "predictions", "logarithms", "decisions", "order"
SCORES = "scores"  # as they are


class Labelled(Protocol):
    """Rows with what a loss needs to know about them."""

    @property
    def label(self) -> Array: ...

    @property
    def weight(self) -> Array: ...

    @property
    def group_starts(self) -> Array:
        """Where each group starts, and then the number of rows. A group is never divided."""


class HostRows(NamedTuple):
    label: Array
    weight: Array
    group_starts: Array


def on_host(scores: Array, rows: Labelled) -> tuple[Array, Labelled]:
    """For a metric or loss that has no GPU kernel."""
    return to_host(scores), HostRows(to_host(rows.label), to_host(rows.weight), rows.group_starts)


Summary = TypeVar("Summary")
MetricSums = list[object]  # for each of some metrics its summary, or None before any row


class Metric(ABC, Generic[Summary]):
    """A number over a whole data set, from summaries of its blocks that are added exactly, and so in any order.

    The constructor's arguments are the settings in a name such as "Quantile:alpha=0.9", as text.
    """

    name: str
    labels: str = NUMBERS
    takes: str = PREDICTIONS
    many_labels = False  # whether it takes several label columns, with a dimension for each
    higher_is_better = False
    needs_groups = False
    own = False  # a user's, which takes the raw scores as they are
    costly = False  # if so, it is not taken on the training rows, and its summaries are large

    @abstractmethod
    def summarize(self, scores: Array, rows: Labelled) -> Summary: ...

    @abstractmethod
    def value(self, summary: Summary) -> float: ...

    def details(self, summary: Summary) -> dict[str, float]:
        """By name, any figures that its value is the mean of."""
        return {}

    def suits(self, labels: str, dimensions: int, n_labels: int) -> bool:
        """Whether it can score a model that takes its labels so."""
        alike = {NUMBERS: RELEVANCE, RELEVANCE: NUMBERS, TWO_CLASSES: PROBABILITIES, PROBABILITIES: TWO_CLASSES}
        return labels in (self.labels, alike.get(self.labels)) and (dimensions == 1 or labels == CLASSES)


METRICS: dict[str, type[Metric]] = {}  # losses among them, by the names that CatBoost gives them
_Kind = TypeVar("_Kind", bound=type[Metric])


def named(kind: _Kind) -> _Kind:
    """Lets users ask for a metric or loss by its class's name."""
    METRICS[kind.__name__] = kind
    return kind


def weighted_mean(terms: Array, weight: Array) -> Array:
    """The summary that `MeanMetric.value` reads."""
    add_to_mean(summary := exact.zeros(2), terms, weight)
    return summary


def add_to_mean(summary: Array, terms: Array, weight: Array) -> None:
    """All three are on one device."""
    kernels = device_of(weight).exact
    kernels.add_weighted(summary[0], terms, weight)
    kernels.add_weights(summary[1], weight)


def mean_of(terms: Array, weight: Array) -> float:
    total, mass = exact.to_float(weighted_mean(np.ascontiguousarray(terms, np.float64), weight))
    return float(total / mass)


class MeanMetric(Metric[Array]):
    """The weighted mean of a per-row value."""

    @abstractmethod
    def row_values(self, scores: Array, rows: Labelled) -> Array: ...

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        return weighted_mean(self.row_values(scores, rows), rows.weight)

    def value(self, summary: Array) -> float:
        total, weight = exact.to_float(summary)
        return float(total / weight) if weight else np.nan


class Loss(Metric[Array]):
    """A metric with derivatives, and CatBoost's defaults for training with it."""

    curvature: ClassVar[str] = "diagonal"  # how leaves are solved; see train/leaves/
    leaf_steps: ClassVar[int] = 1
    bootstrap: ClassVar[str] = "MVS"
    boost_from_average: ClassVar[bool] = False
    label_range: ClassVar[tuple[float, float]] = (-np.inf, np.inf)

    @abstractmethod
    def formula(self, scores: Array, rows: Labelled) -> Formula:
        """What gives kernels the derivatives at these scores."""

    def dimensions(self, n_labels: int) -> int:
        return n_labels

    def require_labels(self, n_labels: int) -> None:
        if n_labels > 1 and not self.many_labels:
            raise InputError(
                f"{self.name} takes one label per row, but the label has {n_labels} columns. Use MultiRMSE or "
                "MultiLogloss."
            )

    def usual_penalty(self, mean_label: Array) -> float:
        """The default of `l2_leaf_reg`."""
        return 3.0

    def best_constant(self, mean_label: Array, sample: Array, sample_weight: Array) -> Array | None:
        """The score to start from, or None if the loss has no rule for one. The sample is of the first label column."""
        return None

    def best_shift(self, mean_label: Array, baseline: Array, sample: Labelled) -> Array | None:
        """Like `best_constant`, for rows that start from a baseline."""
        return None

    def suits(self, labels: str, dimensions: int, n_labels: int) -> bool:
        fits = (self.many_labels or n_labels == 1) and dimensions == self.dimensions(n_labels)
        return (fits or labels == CLASSES) and super().suits(labels, 1, 1)


class PointwiseLoss(MeanMetric, Loss):
    """A loss that kernels work out by themselves, on any device."""

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        return device_of(scores).pointwise.row_values(self.formula(scores, rows), scores, rows.label)


class HostLoss(Loss):
    """A loss whose derivatives are worked out on the CPU, and handed to the kernels."""

    @abstractmethod
    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        """The unweighted gradient and Hessian diagonal, signed so that a step is +gradient / hessian."""

    def formula(self, scores: Array, rows: Labelled) -> Formula:
        return Given(*map(np.ascontiguousarray, self.derivatives(*on_host(scores, rows))))


def number_between(name: str, text: str, low: float, high: float) -> float:
    if not low < float(text) < high:
        raise ValueError(f"{name} must be above {low} and below {high}")
    return float(text)
