"""Metrics for numeric labels that nothing is trained with."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.transforms import exponentials, logarithms
from zarrboost.losses.base import LOGARITHMS, Labelled, MeanMetric, Metric, named, number_between

_ROUNDING = 2.0**-100  # of a variance, beside the mean square, when all labels are the same
_SPLITTER = 2.0**27 + 1
_TINY = 1e-300


@named
class R2(Metric[Array]):
    higher_is_better = True

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        """Sum the squared errors, and the weights times the labels and their squares, with what those round away."""
        label, weight = rows.label[0].astype(np.float64), rows.weight.astype(np.float64)
        weighted = _exact_product(weight, label)
        squares = [part for own in weighted for part in _exact_product(own, label)]
        summary = exact.zeros(4)
        for total, parts in zip(summary, ([weight * np.square(label - scores[0])], [weight], weighted, squares)):
            exact.add_weights(total, np.concatenate(parts))
        return summary

    def value(self, summary: Array) -> float:
        if np.isnan(exact.to_float(summary)).any() or not summary[1].any():
            return math.nan
        error, weight, total, squares = map(exact.to_fraction, summary)
        variation = squares - total * total / weight
        return float(1 - error / variation) if variation > _ROUNDING * squares else float(error == 0)


def _exact_product(first: Array, second: Array) -> list[Array]:
    """Give the product and its rounding error, by Dekker's method. Far from zero, a variance lies in that."""
    (a, b), (c, d) = _halves(first), _halves(second)
    product = first * second
    return [product, ((a * c - product) + a * d + b * c) + b * d]


def _halves(values: Array) -> tuple[Array, Array]:
    scaled = values * _SPLITTER
    upper = scaled - (scaled - values)
    return upper, values - upper


def _labels_from(metric: Metric, rows: Labelled, sound: Array, expected: str) -> Array:
    """Give the labels, with ones for rows without weight, or refuse them unless all the others are `sound`."""
    if len(bad := np.flatnonzero(~sound & (rows.weight > 0))):
        raise InputError(
            f"{metric.name} needs labels {expected}, but one is {rows.label[0, bad[0]]:g}. Use another metric."
        )
    return np.where(rows.weight > 0, rows.label[:1], 1).astype(np.float64)


@named
class MSLE(MeanMetric):
    """The mean squared logarithmic error, in which a prediction below zero counts as zero."""

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        label = _labels_from(self, rows, rows.label[0] >= 0, "of at least 0")
        return np.square(logarithms(1 + label) - logarithms(1 + np.maximum(scores, 0)))[0]


@named
class PoissonDeviance(MeanMetric):
    takes = LOGARITHMS

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        label = _labels_from(self, rows, rows.label[0] >= 0, "of at least 0")
        return 2 * (label * (logarithms(np.maximum(label, _TINY)) - scores) - label + exponentials(scores))[0]


@named
class GammaDeviance(MeanMetric):
    takes = LOGARITHMS

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        ratio = logarithms(_labels_from(self, rows, rows.label[0] > 0, "above 0")) - scores
        return 2 * (exponentials(ratio) - ratio - 1)[0]


@named
class TweedieDeviance(MeanMetric):
    takes = LOGARITHMS

    def __init__(self, variance_power: str) -> None:
        self._power = number_between("variance_power", variance_power, 1, 2)

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        label = _labels_from(self, rows, rows.label[0] >= 0, "of at least 0")
        low, high = 1 - self._power, 2 - self._power
        own = exponentials(high * logarithms(np.maximum(label, _TINY))) * (label > 0) / (low * high)
        return 2 * (own - label * exponentials(low * scores) / low + exponentials(high * scores) / high)[0]
