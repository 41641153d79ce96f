"""What a metric and a loss provide. Scores are float64 (dimensions, rows) and labels (columns, rows)."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.losses import pointwise
from zarrboost.kernels.cpu.losses.formulas import Formula, Given
from zarrboost.kernels.devices import device_of, to_host

# What a loss takes its labels for. Classes reach it as their indexes.
NUMBERS = "numbers"
TWO_CLASSES = "two classes"
CLASSES = "classes"
PROBABILITIES = "probabilities"
RELEVANCE = "relevance"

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
        """The row at which each group starts, and last the number of rows. A group is never divided."""

    @property
    def first_row(self) -> int:
        """The number that the first of these rows has in its table."""


class HostRows(NamedTuple):
    label: Array
    weight: Array
    group_starts: Array
    first_row: int = 0


def on_host(scores: Array, rows: Labelled) -> tuple[Array, Labelled]:
    """Copy scores and rows to the host, for a metric or loss that has no GPU kernel."""
    return to_host(scores), HostRows(to_host(rows.label), to_host(rows.weight), rows.group_starts, rows.first_row)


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
        """Give by name any figures that the metric's value is the mean of."""
        return {}

    def suits(self, labels: str, dimensions: int, n_labels: int) -> bool:
        """Tell whether the metric can score a model with this kind of labels, dimensions and label columns."""
        alike = {NUMBERS: RELEVANCE, RELEVANCE: NUMBERS, TWO_CLASSES: PROBABILITIES, PROBABILITIES: TWO_CLASSES}
        return labels in (self.labels, alike.get(self.labels)) and (dimensions == 1 or labels == CLASSES)


METRICS: dict[str, type[Metric]] = {}  # losses among them, by the names that CatBoost gives them
_Kind = TypeVar("_Kind", bound=type[Metric])


def named(kind: _Kind) -> _Kind:
    """Register a metric or loss, so that users can ask for it by its class's name."""
    METRICS[kind.__name__] = kind
    return kind


def weighted_mean(terms: Array, weight: Array) -> Array:
    """Sum the weighted terms and the weights exactly, as the summary that `MeanMetric.value` reads."""
    add_to_mean(summary := exact.zeros(2), terms, weight)
    return summary


def add_to_mean(summary: Array, terms: Array, weight: Array) -> None:
    """Add weighted terms to a mean's summary in place. All three arrays are on one device."""
    kernels = device_of(weight).exact
    kernels.add_weighted(summary[0], terms, weight)
    kernels.add_weights(summary[1], weight)


def mean_of(terms: Array, weight: Array) -> float:
    total, total_weight = exact.to_float(weighted_mean(np.ascontiguousarray(terms, np.float64), weight))
    return float(total / total_weight)


def quantiles_of(values: Array, weight: Array, shares: Array) -> Array:
    """Find the least values up to which the rows have these shares of the weight, whatever their order."""
    order = np.lexsort((weight, values))
    cumulative = np.cumsum(weight[order], dtype=np.float64)
    return values[order][np.searchsorted(cumulative, shares * cumulative[-1])].astype(np.float64)


def typical_size(values: Array, weight: Array, share: float = 0.5) -> float:
    """Find a quantile of the sizes of those values that are not zero, or 1 if there are none."""
    rows = np.flatnonzero(values)
    return float(quantiles_of(np.abs(values[rows]), weight[rows], np.array([share]))[0]) if len(rows) else 1.0


def deviation_of(values: Array, weight: Array) -> float:
    """Find the standard deviation, or 1 if there is none."""
    return math.sqrt(mean_of(np.square(values - mean_of(values, weight)), weight)) or 1.0


class Residuals(NamedTuple):
    """The sums behind a category's statistics. A level's effect is its rows' `values` over their `weight`."""

    values: Array  # (targets, rows)
    weight: Array | float = 1.0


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
    usual_penalty: ClassVar[float] = 3.0  # the default of `l2_leaf_reg`
    bounds_steps: ClassVar[bool] = False  # whether scores are logarithms, whose long Newton steps overshoot
    depends_on_spread = False  # whether the best score for some rows follows their labels' spread
    # The Hessian that `l2_leaf_reg` counts in. None stands for the mean of a leaf's own rows.
    hessian_unit: float | None = 1.0
    step_units: Array | float = 1.0  # by dimension, the score that a Newton step of 1 stands for

    @abstractmethod
    def formula(self, scores: Array, rows: Labelled) -> Formula:
        """Give the formula from which kernels take the derivatives at these scores."""

    def dimensions(self, n_labels: int) -> int:
        return n_labels

    def require_labels(self, n_labels: int) -> None:
        if n_labels > 1 and not self.many_labels:
            raise InputError(
                f"{self.name} takes one label per row, but the label has {n_labels} columns. Use MultiRMSE or "
                "MultiLogloss."
            )

    def take_units(self, mean_label: Array, sample: Array, sample_weight: Array) -> None:
        """Learn the scale of the labels before a fit. The sample is of the first label column."""

    def penalties(self, regularizer: float, hessians: Array, weights: Array) -> Array | float:
        """Turn a penalty in units of weight into what is added to these sums of Hessians, whose rows have `weights`."""
        if self.hessian_unit is not None:
            return regularizer * self.hessian_unit
        return regularizer * hessians / np.where(weights > 0, weights, 1)

    def residuals(self, scores: Array, rows: Labelled) -> Residuals:
        """Tell how far the rows are from their starting scores. They are on the host, and their weights are left out.

        Gradients and Hessians serve for this, unless they stop growing with the distance.
        """
        gradient, hessian = pointwise.derivatives(self.formula(scores, rows), scores, rows.label)
        return Residuals(gradient, np.maximum(sum(hessian[1:], hessian[0]), 0) / len(hessian))

    def best_constant(self, mean_label: Array, sample: Array, sample_weight: Array) -> Array | None:
        """Give the score to start from, or None if the loss has no rule. The sample is of the first label column."""
        return None

    def best_shift(self, mean_label: Array, baseline: Array, sample: Labelled) -> Array | None:
        """Give the constant to add to the rows' baseline at the start, or None if the loss has no rule for one."""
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
        """Give the unweighted gradient and Hessian diagonal, signed so that a step is +gradient / hessian."""

    def formula(self, scores: Array, rows: Labelled) -> Formula:
        return formula_of(self.derivatives(*on_host(scores, rows)))


def formula_of(derivatives: Array | tuple[Array, Array]) -> Formula:
    """Hand a gradient and a Hessian that are already worked out to the kernels."""
    return Given(*map(np.ascontiguousarray, derivatives))


def number_between(name: str, text: str, low: float, high: float) -> float:
    if not low < float(text) < high:
        raise ValueError(f"{name} must be above {low} and below {high}")
    return float(text)
