"""Areas under the ROC and precision-recall curves, from a summary of bounded size in place of a sort of all rows."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.losses.base import TWO_CLASSES, Labelled, Metric, named

MAX_BUCKETS = 1 << 15
_LIMB_BITS = 28


@dataclass(frozen=True, eq=False)
class ScoreHistogram:
    """The weight of negative and of positive rows by score, without as few of its last bits as leaves MAX_BUCKETS.

    Weights are two integer limbs, the upper in units of 2**(28 top). Both coarsenings depend on the set of rows alone.
    """

    keys: Array  # ascending with the score
    sums: Array  # (keys, limbs, classes)
    dropped_bits: int
    top: int

    @classmethod
    def of(cls, scores: Array, positive: Array, weight: Array) -> ScoreHistogram:
        rows = np.flatnonzero(weight)
        bits, weight = (scores[rows] + 0.0).view(np.int64), weight[rows].astype(np.float64)
        top = (math.frexp(weight.max(initial=1e-50))[1] - 1) // _LIMB_BITS
        by_class = np.ldexp(weight[:, None] * np.column_stack([1 - positive[rows], positive[rows]]), -_LIMB_BITS * top)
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

    def descending(self) -> Array:
        """(classes, buckets) from the highest score down, in a unit of their part."""
        return (self.sums[::-1, 0] + np.ldexp(self.sums[::-1, 1], -_LIMB_BITS)).T


@named
class AUC(Metric[ScoreHistogram]):
    """Rows in one bucket count as tied, so the error is at most half the share of pairs that meet in one."""

    labels = TWO_CLASSES
    higher_is_better = True
    costly = True

    def summarize(self, scores: Array, rows: Labelled) -> ScoreHistogram:
        return ScoreHistogram.of(scores[0], rows.label[0].astype(np.float64), rows.weight)

    def value(self, summary: ScoreHistogram) -> float:
        negative, positive = summary.descending()
        pairs = math.fsum(negative) * math.fsum(positive)
        return math.fsum(negative * (np.cumsum(positive) - positive / 2)) / pairs if pairs else math.nan


@named
class PRAUC(AUC):
    """By the trapezoid rule, as in CatBoost."""

    def value(self, summary: ScoreHistogram) -> float:
        negative, positive = summary.descending()
        if not positive.any():
            return math.nan
        found, chosen = np.cumsum(positive), np.cumsum(positive + negative)
        precision = np.append(1, np.divide(found, chosen, out=np.ones_like(found), where=chosen > 0))
        return math.fsum(positive * (precision[1:] + precision[:-1]) / 2) / float(found[-1])
