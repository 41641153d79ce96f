"""Losses and metrics for rows that are ranked within groups."""

from __future__ import annotations

import math

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu import exact, ranking
from zarrboost.kernels.cpu.transforms import exponentials
from zarrboost.losses.base import (
    CLASSES,
    ORDER,
    RELEVANCE,
    HostLoss,
    Labelled,
    MeanMetric,
    Metric,
    named,
    weighted_mean,
)

_PAIRS_FROM_TOP = 30  # unless `top` is given; it keeps the work on a large group linear


@named
class QueryRMSE(MeanMetric, HostLoss):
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
class NDCG(Metric[Array]):
    """Undefined unless some group has two grades."""

    labels = RELEVANCE
    takes = ORDER
    higher_is_better = True
    needs_groups = True
    costly = True

    def __init__(self, top: str = "-1", type: str = "Base") -> None:
        if type not in ("Base", "Exp") or not (int(top) > 0 or int(top) == -1):
            raise ValueError("type must be Base or Exp, and top above 0, or -1 for all rows")
        self._top, self._exponential = max(int(top), 0), type == "Exp"

    def suits(self, labels: str, dimensions: int, n_labels: int) -> bool:
        return labels != CLASSES and dimensions == 1

    def _gains(self, rows: Labelled) -> Array:
        label = rows.label.astype(np.float64)
        return exponentials(label * 0.6931471805599453)[0] - 1 if self._exponential else label[0]

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        top = self._top or len(rows.weight)
        mean = weighted_mean(*ranking.ndcg(scores[0], self._gains(rows), rows.weight, rows.group_starts, top))
        return np.vstack([mean, np.full_like(mean[0], _has_two_grades(rows))])

    def value(self, summary: Array) -> float:
        total, weight = exact.to_float(summary[:2])
        return float(total / weight) if summary[2].any() else math.nan


def _has_two_grades(rows: Labelled) -> bool:
    label, counted, starts = rows.label[0], rows.weight > 0, rows.group_starts[:-1]
    highest = np.maximum.reduceat(np.where(counted, label, -np.inf), starts)
    return bool((highest > np.minimum.reduceat(np.where(counted, label, np.inf), starts)).any())


@named
class LambdaMart(NDCG, HostLoss):
    """Its value is the NDCG that it aims at."""

    label_range = (0, math.inf)

    def __init__(self, top: str = "-1", type: str = "Base", metric: str = "NDCG") -> None:
        if metric != "NDCG":
            raise ValueError("metric must be NDCG")
        super().__init__(top, type)

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        top = self._top or _PAIRS_FROM_TOP
        gradient, hessian = ranking.lambda_derivatives(
            scores[0], self._gains(rows), rows.weight, rows.group_starts, top
        )
        return gradient[None], hessian[None]
