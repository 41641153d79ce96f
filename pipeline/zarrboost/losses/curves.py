"""Areas under the ROC and precision-recall curves, from a summary of bounded size in place of a sort of all rows."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError, ParameterError
from zarrboost.kernels.cpu.transforms import softmax
from zarrboost.losses.base import CLASSES, ORDER, RELEVANCE, TWO_CLASSES, Labelled, Metric, Summary, named

MAX_BUCKETS = 1 << 15
_LIMB_BITS = 28
_MOST_PAIRED = 16  # classes, since each pair has buckets of its own
_MOST_GRADES = 64  # likewise


@dataclass(frozen=True, eq=False)
class ScoreHistogram:
    """The weight of negative and of positive rows by score, whose last bits are dropped to leave MAX_BUCKETS.

    Weights are two integer limbs, the upper in units of 2**(28 top). Both coarsenings depend on the set of rows alone.
    """

    keys: Array  # ascending with the score
    sums: Array  # (keys, limbs, classes)
    dropped_bits: int
    top: int

    @classmethod
    def of(cls, scores: Array, positive: Array, weight: Array) -> ScoreHistogram:
        rows = np.flatnonzero(weight)
        weight = weight[rows].astype(np.float64)
        pairs = weight[:, None] * np.column_stack([1 - positive[rows], positive[rows]])
        return cls.of_pairs(scores[rows], pairs, weight)

    @classmethod
    def of_pairs(cls, scores: Array, pairs: Array, sizes: Array) -> ScoreHistogram:
        """Make a histogram of any amounts for each row, none of which exceeds that row's entry in `sizes`."""
        bits = (scores + 0.0).view(np.int64)
        top = (math.frexp(sizes.max(initial=1e-50))[1] - 1) // _LIMB_BITS
        by_class = np.ldexp(pairs, -_LIMB_BITS * top)
        upper = np.floor(by_class)
        sums = np.stack([upper, np.ldexp(by_class - upper, _LIMB_BITS)], axis=1).astype(np.int64)
        return cls._compact(bits ^ ((bits >> 63) & (2**63 - 1)), sums, 0, top)

    def __add__(self, other: ScoreHistogram) -> ScoreHistogram:
        dropped, top = max(self.dropped_bits, other.dropped_bits), max(self.top, other.top)
        keys = np.concatenate([part.keys >> (dropped - part.dropped_bits) for part in (self, other)])
        lowered = [np.pad(part.sums, ((0, 0), (min(top - part.top, 2), 0), (0, 0)))[:, :2] for part in (self, other)]
        return self._compact(keys, np.concatenate(lowered), dropped, top)

    @classmethod
    def _compact(cls, keys: Array, sums: Array, dropped: int, top: int) -> ScoreHistogram:
        if not len(keys):
            return cls(keys, sums, dropped, top)
        order = np.argsort(keys)
        keys = keys[order]
        differences = (keys[1:] ^ keys[:-1]).view(np.uint64)
        more = int(np.partition(differences, -MAX_BUCKETS)[-MAX_BUCKETS]).bit_length() if len(keys) > MAX_BUCKETS else 0
        starts = np.append(0, np.flatnonzero(differences >> np.uint64(more)) + 1)
        return cls(keys[starts] >> more, np.add.reduceat(sums[order], starts), dropped + more, top)

    def edges(self) -> Array:
        """Give the lowest and the highest score that each bucket may have."""
        keys = np.array([self.keys << self.dropped_bits, ((self.keys + 1) << self.dropped_bits) - 1])
        return (keys ^ ((keys >> 63) & (2**63 - 1))).view(np.float64)

    def descending(self) -> Array:
        """Give the sums as (classes, buckets) from the highest score down, in units of the upper limb."""
        return (self.sums[::-1, 0] + np.ldexp(self.sums[::-1, 1], -_LIMB_BITS)).T

    def amounts(self) -> Array:
        """Give the sums as (classes, buckets) from the highest score down, in the amounts' own unit."""
        return np.ldexp(self.descending(), _LIMB_BITS * self.top)

    @property
    def least_amount(self) -> float:
        return math.ldexp(1.0, _LIMB_BITS * (self.top - 1))


@dataclass(frozen=True, eq=False)
class _Graded:
    """A score histogram for each label, in which that label's rows count as negatives."""

    histograms: dict[float, ScoreHistogram]

    def __add__(self, other: _Graded) -> _Graded:
        own, others = self.histograms, other.histograms
        both = own | others | {grade: own[grade] + others[grade] for grade in own.keys() & others.keys()}
        return _Graded({grade: both[grade] for grade in _few_grades(list(both))})


def _few_grades(labels: Array | list[float]) -> list[float]:
    if len(grades := np.unique(labels)) > _MOST_GRADES:
        raise InputError(
            f"AUC:type=Ranking takes at most {_MOST_GRADES} different labels. Round them, or use NormalizedGini."
        )
    return grades.tolist()


def _pairs(negative: Array, positive: Array) -> tuple[float, float]:
    """Give the weight of the pairs that are in order, with ties as halves, and of all pairs. The buckets descend."""
    return math.fsum(negative * (np.cumsum(positive) - positive / 2)), math.fsum(negative) * math.fsum(positive)


def _area(histogram: ScoreHistogram) -> float:
    in_order, pairs = _pairs(*histogram.descending())
    return in_order / pairs if pairs else math.nan


class _OfScores(Metric[Summary]):
    labels = TWO_CLASSES
    higher_is_better = True
    costly = True


@named
class AUC(_OfScores[list[ScoreHistogram]]):
    """The area under the ROC curve.

    Rows in one bucket count as tied, so the error is at most half the share of pairs that meet in one. For many classes
    it is a mean: for "Mu" over their pairs, and for "OneVsAll" of each against the rest. With costs, a pair's rows are
    in the order of the difference between the two classes' expected costs.
    """

    def __init__(self, type: str = "Mu", misclass_cost_matrix: str = "") -> None:
        if type not in ("Mu", "OneVsAll", "Classic"):
            raise ValueError("type must be Mu, OneVsAll or Ranking")
        self._by_pairs, self._costs = type != "OneVsAll", None
        if misclass_cost_matrix:
            costs = np.array(misclass_cost_matrix.split("/"), np.float64)
            if type != "Mu" or math.isqrt(len(costs)) ** 2 != len(costs) or not np.isfinite(costs).all():
                raise ValueError("misclass_cost_matrix is for type=Mu, and lists a square's rows, as in 0/1/2/0")
            self._costs = costs.reshape(math.isqrt(len(costs)), -1)

    def suits(self, labels: str, dimensions: int, n_labels: int) -> bool:
        if labels == CLASSES and self._by_pairs and dimensions > _MOST_PAIRED:
            raise ParameterError(f"AUC compares pairs of at most {_MOST_PAIRED} classes. Use 'AUC:type=OneVsAll'.")
        if self._costs is not None and (labels, dimensions) != (CLASSES, len(self._costs)):
            raise ParameterError(f"misclass_cost_matrix needs a MultiClass model of its {len(self._costs)} classes.")
        return labels == CLASSES or super().suits(labels, dimensions, n_labels)

    def _preference(self, scores: Array, j: int, k: int) -> Array:
        """Give how much each row's scores favour class k over class j."""
        if self._costs is None:
            return scores[k] - scores[j]
        return sum(map(np.multiply, self._costs[j] - self._costs[k], scores), np.zeros(1))

    def summarize(self, scores: Array, rows: Labelled) -> list[ScoreHistogram]:
        label, weight = rows.label[0].astype(np.float64), rows.weight
        if len(scores) == 1:
            return [ScoreHistogram.of(scores[0], label, weight)]
        is_class = [(label == k).astype(np.float32) for k in range(len(scores))]
        if not self._by_pairs:
            return [ScoreHistogram.of(*own, weight) for own in zip(softmax(scores), is_class)]
        return [
            ScoreHistogram.of(self._preference(scores, j, k), is_class[k], weight * (is_class[j] + is_class[k]))
            for j, k in itertools.combinations(range(len(scores)), 2)
        ]

    def value(self, summary: list[ScoreHistogram]) -> float:
        """Average the areas, leaving out those of classes that are absent."""
        areas = [area for area in map(_area, summary) if not math.isnan(area)]
        return math.fsum(areas) / len(areas) if areas else math.nan

    def details(self, summary: list[ScoreHistogram]) -> dict[str, float]:
        apart = [] if self._by_pairs or len(summary) == 1 else summary
        return {self.name.replace("type=OneVsAll", f"class={at}"): _area(own) for at, own in enumerate(apart)}


class RankingAUC(_OfScores[_Graded]):
    """The share of the pairs of rows with different labels that the scores put in order, whatever their groups."""

    labels = RELEVANCE
    takes = ORDER

    def __init__(self, type: str) -> None:
        pass

    def suits(self, labels: str, dimensions: int, n_labels: int) -> bool:
        return dimensions == n_labels == 1

    def summarize(self, scores: Array, rows: Labelled) -> _Graded:
        label, weight, nothing = rows.label[0], rows.weight, np.zeros(len(rows.weight))
        grades = _few_grades(label[weight > 0])
        return _Graded({grade: ScoreHistogram.of(scores[0], nothing, weight * (label == grade)) for grade in grades})

    def value(self, summary: _Graded) -> float:
        ascending, by_grade = list(summary.histograms.values()), []
        for lower, own in zip(itertools.accumulate(ascending), ascending[1:]):
            both = lower + replace(own, sums=own.sums[..., ::-1])
            by_grade.append(_pairs(*both.amounts()))
        total = math.fsum(pairs for _, pairs in by_grade)
        return math.fsum(in_order for in_order, _ in by_grade) / total if total else math.nan


@named
class NormalizedGini(_OfScores[list[ScoreHistogram]]):
    """The area of the Lorenz curve in the order of the scores, over that in the order of the labels."""

    def suits(self, labels: str, dimensions: int, n_labels: int) -> bool:
        return dimensions == n_labels == 1

    def summarize(self, scores: Array, rows: Labelled) -> list[ScoreHistogram]:
        kept = np.flatnonzero(rows.weight)
        label, weight = rows.label[0, kept].astype(np.float64), rows.weight[kept].astype(np.float64)
        pairs = np.column_stack([weight, weight * label])
        return [ScoreHistogram.of_pairs(order, pairs, np.abs(pairs)) for order in (scores[0, kept], label)]

    def value(self, summary: list[ScoreHistogram]) -> float:
        areas = []
        for weight, amount in (histogram.descending() for histogram in summary):
            areas.append(math.fsum(amount * (math.fsum(weight) - 2 * np.cumsum(weight) + weight)))
        return areas[0] / areas[1] if len(summary[1].keys) > 1 else math.nan


@named
class PRAUC(_OfScores[ScoreHistogram]):
    """The area under the precision-recall curve, by the trapezoid rule as in CatBoost."""

    def summarize(self, scores: Array, rows: Labelled) -> ScoreHistogram:
        return ScoreHistogram.of(scores[0], rows.label[0].astype(np.float64), rows.weight)

    def value(self, summary: ScoreHistogram) -> float:
        negative, positive = summary.descending()
        if not positive.any():
            return math.nan
        found, chosen = np.cumsum(positive), np.cumsum(positive + negative)
        precision = np.append(1, np.divide(found, chosen, out=np.ones_like(found), where=chosen > 0))
        return math.fsum(positive * (precision[1:] + precision[:-1]) / 2) / float(found[-1])
