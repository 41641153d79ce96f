"""Cox's proportional hazards, whose derivatives need sums over all the rows that are at risk at each time."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.transforms import exponentials, logarithms
from zarrboost.losses.base import SCORES, HostLoss, HostRows, Labelled, Residuals, named
from zarrboost.losses.curves import ScoreHistogram

_MOST_SCORE = 200.0  # whose exponential is still finite in a weighted sum


class RiskSets(NamedTuple):
    """The sums of risks and of events by time. Both histograms are of the same rows, so they have the same buckets."""

    risks: ScoreHistogram
    events: ScoreHistogram
    scores: Array  # the exact sum of the events'

    @classmethod
    def of(cls, scores: Array, rows: Labelled) -> RiskSets:
        kept = np.flatnonzero(rows.weight)
        label, weight = rows.label[0, kept].astype(np.float64), rows.weight[kept].astype(np.float64)
        scores, times = np.ascontiguousarray(scores[:, kept]), np.abs(label)
        exact.add_weighted(total := exact.zeros(), scores[0] * has_event(label), rows.weight[kept])
        amounts = weight * _risks(scores), weight * has_event(label)
        risks, events = (ScoreHistogram.of_pairs(times, own[:, None], own) for own in amounts)
        return cls(risks, events, total)

    def by_time(self) -> tuple[Array, Array]:
        """Give for each bucket, earliest first, the weight of its events and the risk of the rows that reach it."""
        [events], [risks] = self.events.amounts(), self.risks.amounts()
        return events[::-1], np.maximum(np.cumsum(risks), self.risks.least_amount)[::-1].copy()


def has_event(label: Array) -> Array:
    """Tell events from censored rows by the label's sign. So 0 is an event at the very start, and -0.0 is none."""
    return ~np.signbit(label)


def _risks(scores: Array) -> Array:
    return exponentials(scores.clip(-_MOST_SCORE, _MOST_SCORE))[0]


class _Hazard(NamedTuple):
    """The cumulative hazard of a row whose score is 0: before the first of the `times`, and from each on."""

    times: Array
    totals: Array

    @classmethod
    def of(cls, found: RiskSets) -> _Hazard:
        events, at_risk = found.by_time()
        return cls(found.events.edges()[0][events > 0], np.append(0.0, np.cumsum(events / at_risk)[events > 0]))

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        label = rows.label[0].astype(np.float64)
        expected = _risks(scores) * self.totals[np.searchsorted(self.times, np.abs(label), "right")]
        return (has_event(label) - expected)[None], expected[None]


@named
class Cox(HostLoss):
    """The partial log-likelihood, with Breslow's rule for ties. A label is a time, negative if the event has not come.

    Given the cumulative hazard, a row's derivatives are Poisson's. A fit `settle`s that before each tree.
    """

    takes = SCORES
    higher_is_better = True
    costly = True
    bounds_steps = True

    def __init__(self) -> None:
        self._hazard = self._first_hazard = _Hazard(np.empty(0), np.ones(1))

    def summarize(self, scores: Array, rows: Labelled) -> RiskSets:  # type: ignore[override]
        return RiskSets.of(scores, rows)

    def value(self, summary: RiskSets) -> float:  # type: ignore[override]
        events, at_risk = summary.by_time()
        return float(exact.to_float(summary.scores)) - math.fsum(events * logarithms(at_risk[None])[0])

    def take_units(self, mean_label: Array, sample: Array, sample_weight: Array) -> None:
        """Keep the sample's hazard for `residuals`, which must stay the same throughout a fit."""
        rows = HostRows(sample[None], sample_weight, np.array([0, len(sample)]))
        self._first_hazard = _Hazard.of(RiskSets.of(np.zeros((1, len(sample))), rows))

    def residuals(self, scores: Array, rows: Labelled) -> Residuals:
        gradient, expected = self._first_hazard.derivatives(scores, rows)
        return Residuals(gradient + expected, expected[0])

    def settle(self, found: RiskSets) -> None:
        self._hazard = _Hazard.of(found)
        if not len(self._hazard.times):
            raise InputError(
                "Cox needs events, whose labels are times from 0 on, but every row is censored. Check them."
            )

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        return self._hazard.derivatives(scores, rows)
