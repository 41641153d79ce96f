"""Losses and metrics for rows that are ranked within groups."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.losses import ranking
from zarrboost.kernels.cpu.transforms import exponentials
from zarrboost.losses.base import (
    CLASSES,
    ORDER,
    RELEVANCE,
    SCORES,
    HostLoss,
    Labelled,
    MeanMetric,
    Metric,
    Residuals,
    named,
    number_between,
    weighted_mean,
)

_PAIRS_FROM_TOP = 30  # unless `top` is given; it keeps the work on a large group linear
_LN2 = 0.6931471805599453
_MOST_DOUBLINGS = 900  # the label above which 2**label - 1 overflows in sums
_NEARLY_LINEAR = 1e-8  # the label below which it loses its digits


class _OfGroups(Metric[Array]):
    """A metric of ranked groups, whose summary starts with a total and its divisor."""

    labels = RELEVANCE
    needs_groups = True

    def suits(self, labels: str, dimensions: int, n_labels: int) -> bool:
        return labels != CLASSES and dimensions == 1

    def value(self, summary: Array) -> float:
        total, divisor = exact.to_float(summary[:2])
        return float(total / divisor) if divisor else math.nan


class _RankingLoss(HostLoss):
    def residuals(self, scores: Array, rows: Labelled) -> Residuals:
        """Give the labels, since gradients add up to nothing for a category that is the same throughout a group.

        Beside them comes what the starting scores leave of the labels within each group.
        """
        return Residuals(np.concatenate([rows.label, self.derivatives(scores, rows)[0]]))


@named
class QueryRMSE(MeanMetric, _RankingLoss):
    labels = RELEVANCE
    needs_groups = True

    def row_values(self, scores: Array, rows: Labelled) -> Array:
        return np.square(self.derivatives(scores, rows)[0][0])

    def value(self, summary: Array) -> float:
        return math.sqrt(super().value(summary))

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        gradient, hessian = ranking.centred(rows.label[0] - scores[0], rows.weight, rows.group_starts)
        return gradient[None], hessian[None]


@named
class NDCG(_OfGroups):
    """The normalized discounted cumulative gain, which is undefined unless some group has two different labels."""

    takes = ORDER
    higher_is_better = True
    costly = True

    def __init__(self, top: str = "-1", type: str = "Base") -> None:
        if type not in ("Base", "Exp"):
            raise ValueError("type must be Base or Exp")
        self._top, self._exponential = _top(top), type == "Exp"

    def _gains(self, rows: Labelled) -> Array:
        label = np.where(rows.weight > 0, rows.label[0], 0).astype(np.float64)
        _require_not_negative(self.name, rows)
        if not self._exponential:
            return label
        # Only the ratios within a group count, so gains that would overflow are divided by a power of two.
        highest = np.maximum.reduceat(label, rows.group_starts[:-1]).repeat(np.diff(rows.group_starts))
        shift = np.where(highest > _MOST_DOUBLINGS, highest, 0)
        powers, offsets = exponentials(np.array([label - shift, -shift]) * _LN2)
        return np.where(highest < _NEARLY_LINEAR, label, powers - offsets)

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        top = self._top or len(rows.weight)
        mean = weighted_mean(*ranking.ndcg(scores[0], self._gains(rows), rows.weight, rows.group_starts, top))
        return np.vstack([mean, np.full_like(mean[0], _has_two_grades(rows.label[0], rows))])

    def value(self, summary: Array) -> float:
        return super().value(summary) if summary[2].any() else math.nan


def _top(text: str) -> int:
    """Read the setting `top`, and give 0 for all rows."""
    if not (int(text) > 0 or int(text) == -1):
        raise ValueError("top must be above 0, or -1 for all rows")
    return max(int(text), 0)


def _require_not_negative(name: str, rows: Labelled) -> None:
    if (lowest := rows.label[0].min(initial=0, where=rows.weight > 0)) < 0:
        raise InputError(
            f"{name} needs labels of at least 0, but one is {lowest:g}. Subtract the lowest label from all, or use a "
            "metric that takes any, such as PairLogit."
        )


def _has_two_grades(label: Array, rows: Labelled) -> bool:
    counted, starts = rows.weight > 0, rows.group_starts[:-1]
    highest = np.maximum.reduceat(np.where(counted, label, -np.inf), starts)
    return bool((highest > np.minimum.reduceat(np.where(counted, label, np.inf), starts)).any())


@named
class LambdaMart(NDCG, _RankingLoss):
    """This loss weighs each pair by its effect on NDCG, which is also its value."""

    label_range = (0, math.inf)

    def __init__(self, top: str = "-1", type: str = "Base", metric: str = "NDCG") -> None:
        if metric != "NDCG":
            raise ValueError("metric must be NDCG")
        super().__init__(top, type)

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        top = self._top or _PAIRS_FROM_TOP
        gains = self._gains(rows)
        gradient, hessian = ranking.lambda_derivatives(scores[0], gains, rows.weight, rows.group_starts, top)
        return gradient[None], hessian[None]


@named
class YetiRank(NDCG, _RankingLoss):
    """This loss pairs the rows that are neighbours in noisy rankings. Its value is NDCG."""

    usual_penalty = 1.0
    label_range = (0, math.inf)

    def __init__(self, permutations: str = "10", decay: str = "0.85", top: str = "-1", mode: str = "Classic") -> None:
        if mode != "Classic" or int(permutations) < 1:
            raise ValueError("mode must be Classic (LambdaMart aims at NDCG), and permutations above 0")
        super().__init__(top)
        self._settings = int(permutations), number_between("decay", decay, 0, 1)

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        found = ranking.noisy_neighbours(scores[0], rows.label[0], rows.weight, rows.group_starts, *self._settings)
        return found[:1], found[1:]


class _Ratio(_OfGroups, _RankingLoss):
    """A ranking loss whose value is a ratio of two weighted sums."""

    takes = SCORES

    def _sums(self, terms: Array, divisors: Array, rows: Labelled) -> Array:
        parts = (np.ascontiguousarray(own, np.float64) for own in (terms, divisors))
        return np.array([weighted_mean(part, rows.weight)[0] for part in parts])


@named
class PairLogit(_Ratio):
    """The logistic loss on all pairs of rows within a group whose labels differ."""

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        found = ranking.all_pairs(scores[0], rows.label[0], rows.weight, rows.group_starts, True)
        return self._sums(found[2], found[3], rows)

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        found = ranking.all_pairs(scores[0], rows.label[0], rows.weight, rows.group_starts, False)
        return found[:1], found[1:2]


@named
class QuerySoftMax(_Ratio):
    label_range = (0, math.inf)

    def __init__(self, beta: str = "1") -> None:
        self._beta = number_between("beta", beta, 0, math.inf)

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        _require_not_negative(self.name, rows)
        return self._sums(self._points(scores, rows)[2], rows.label[0], rows)

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        found = self._points(scores, rows)
        return found[:1] * self._beta, found[1:2] * (self._beta * self._beta)

    def _points(self, scores: Array, rows: Labelled) -> Array:
        return ranking.group_softmax(scores[0] * self._beta, rows.label[0], rows.weight, rows.group_starts)


class _AmongTheTop(_OfGroups):
    """A metric of each group's top rows, in which a row is relevant if its label is above `border`."""

    takes = ORDER
    higher_is_better = costly = True
    kind: int

    def __init__(self, top: str = "-1", border: str = "0.5") -> None:
        self._top, self._border = _top(top), float(border)

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        relevant = (rows.label[0] > self._border).astype(np.float64)
        top = self._top or len(rows.weight)
        found = ranking.among_the_top(self.kind, scores[0], relevant, rows.weight, rows.group_starts, top)
        mean = weighted_mean(*found)
        marks = [np.full_like(mean[0], _has_two_grades(own, rows)) for own in (rows.label[0], relevant)]
        return np.vstack([mean, *marks])

    def value(self, summary: Array) -> float:
        """Give the mean, or refuse a border that parts no group's rows although some group has two labels."""
        if summary[2:3].any() and not summary[3:].any():
            raise InputError(
                f"{self.name} takes labels above {self._border:g} as relevant, which tells no two rows of a group "
                f"apart, so any order would score the same. Give a border among the labels, as in "
                f"'{type(self).__name__}:border=2.5'."
            )
        return super().value(summary)


@named
class PrecisionAt(_AmongTheTop):
    kind = ranking.PRECISION


@named
class RecallAt(_AmongTheTop):
    kind = ranking.RECALL


@named
class MAP(_AmongTheTop):
    kind = ranking.AVERAGE_PRECISION


@named
class MRR(_AmongTheTop):
    kind = ranking.RECIPROCAL_RANK


@named
class AverageGain(_AmongTheTop):
    """The mean label of the top rows."""

    _cascade = False, 1.0

    def __init__(self, top: str) -> None:
        super().__init__(top)

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        gains, top = rows.label[0].astype(np.float64), self._top or len(rows.weight)
        found = ranking.gain_from_the_top(*self._cascade, scores[0], gains, rows.weight, rows.group_starts, top)
        return weighted_mean(*found)


@named
class PFound(AverageGain):
    """The chance that a reader from the top finds what they want, where a label is that chance for its row."""

    def __init__(self, top: str = "-1", decay: str = "0.85") -> None:
        super().__init__(top)
        self._cascade = True, 1.0 if float(decay) == 1 else number_between("decay", decay, 0, 1)

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        if ((rows.label[0] < 0) | (rows.label[0] > 1))[rows.weight > 0].any():
            raise InputError("PFound needs labels from 0 to 1. Divide them by the highest, or use NDCG.")
        return super().summarize(scores, rows)
