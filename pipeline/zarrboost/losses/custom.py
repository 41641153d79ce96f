"""A user's own loss or metric, with CatBoost's methods."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from zarrboost import doubts
from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import exact
from zarrboost.losses.base import CLASSES, PROBABILITIES, HostLoss, Labelled, Loss, Metric, Residuals
from zarrboost.losses.classification import Logloss, MultiClass, MultiLogloss
from zarrboost.losses.regression import RMSE, MultiRMSE
from zarrboost.model.outputs import CUSTOM_LABELS, CUSTOM_LOSS, CUSTOM_TARGETS
from zarrboost.params import OwnMetric

_DIGITS = 10  # of a metric that are kept. The user's sums depend on the blocks in the last few.


class CustomLoss(HostLoss):
    """An object with `calc_ders_range`. It has no value of its own, so `stand_in` is reported instead."""

    name = CUSTOM_LOSS

    def __init__(self, objective: Any, stand_in: type[Loss]) -> None:
        self._objective, self.stand_in, self.labels = objective, stand_in(), stand_in.labels
        self.stand_in.name = stand_in.__name__

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        return self.stand_in.summarize(scores, rows)

    def value(self, summary: Array) -> float:
        return self.stand_in.value(summary)

    def residuals(self, scores: Array, rows: Labelled) -> Residuals:
        return self.stand_in.residuals(scores, rows)

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        weight = rows.weight.astype(np.float64)
        label = np.where(weight > 0, rows.label[0], 0).astype(np.float64)  # a fold's held-out rows are among them
        answer = self._objective.calc_ders_range(scores[0].copy(), label, weight.copy())
        pairs = np.array(answer if hasattr(answer, "__len__") else list(answer), np.float64)
        if pairs.shape != (len(weight), 2) or not np.isfinite(pairs[weight > 0]).all():
            raise InputError(
                f"calc_ders_range must return a finite pair of derivatives for each of the {len(weight)} rows, but "
                f"returned the shape {pairs.shape}, or values that are not finite."
            )
        first, second = np.divide(pairs.T, weight, out=np.zeros((2, len(weight))), where=weight > 0)
        return first[None], -second[None]


class CustomRowLoss(CustomLoss):
    """An object with `calc_ders_multi`, which takes one row. Of its Hessian, the diagonal is used."""

    many_labels = True

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        found, by_row, labels = np.zeros((2, *scores.shape)), scores.T.copy(), rows.label.T.astype(np.float64)
        for row in np.flatnonzero(rows.weight).tolist():
            label, weight = labels[row, 0] if self.labels == CLASSES else labels[row], float(rows.weight[row])
            first, second = (
                np.array(part, np.float64) for part in self._objective.calc_ders_multi(by_row[row], label, weight)
            )
            second = np.diagonal(second) if second.ndim == 2 else second
            if not (first.shape == second.shape == (len(scores),) and np.isfinite(first + second).all()):
                raise InputError(
                    f"calc_ders_multi must return {len(scores)} finite first derivatives, and as many second ones or "
                    f"their matrix, but returned {first} and {second}."
                )
            found[:, :, row] = first / weight, -second / weight
        return found[0], found[1]


def custom_loss(objective: object, classifies: bool, n_labels: int) -> Loss:
    if hasattr(objective, "calc_ders_range") and (n_labels == 1 or not hasattr(objective, "calc_ders_multi")):
        return CustomLoss(objective, Logloss if classifies else RMSE)
    loss = CustomRowLoss(objective, MultiRMSE if not classifies else MultiClass if n_labels == 1 else MultiLogloss)
    loss.name = {CLASSES: CUSTOM_LOSS, PROBABILITIES: CUSTOM_LABELS}.get(loss.labels, CUSTOM_TARGETS)
    return loss


class CustomMetric(Metric[Array]):
    """`evaluate` gives an error and a weight for each block of rows, from their raw scores. Both are added up."""

    own = True

    def __init__(self, source: OwnMetric) -> None:
        self.source, self.name, self.higher_is_better = source, type(source).__name__, bool(source.is_max_optimal())

    def suits(self, labels: str, dimensions: int, n_labels: int) -> bool:
        if not self._adds_up(dimensions, n_labels):
            doubts.warn(
                f"{self.name}.evaluate does not give sums over rows, so its value depends on how they are divided. "
                "Have it return the total error and the total weight, and finish in get_final_error."
            )
        return True

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        summary = exact.zeros(2)
        if len(kept := np.flatnonzero(rows.weight)):
            found = self._evaluate(scores[:, kept], rows.label[:, kept], rows.weight[kept])
            if found.shape != (2,) or not np.isfinite(found).all():
                raise InputError(f"{self.name}.evaluate must return a finite error and weight, but returned {found}.")
            exact.add_each(summary, found)
        return summary

    def value(self, summary: Array) -> float:
        return float(f"{self.source.get_final_error(*exact.to_float(summary).tolist()):.{_DIGITS}g}")

    def _evaluate(self, scores: Array, label: Array, weight: Array) -> Array:
        label = (label[0] if len(label) == 1 else label).astype(np.float64)
        return np.array(self.source.evaluate(scores, label, weight.astype(np.float64)), np.float64)

    def _adds_up(self, dimensions: int, n_labels: int) -> bool:
        """Tried on a few made-up rows. If it cannot take those, nothing is known against it."""
        scores = 0.1 + np.arange(8.0 * dimensions).reshape(dimensions, 8) * 5 % 7 / 8
        label, weight = np.tile([0.0, 1.0], (n_labels, 4)), np.ones(8)
        try:
            with np.errstate(all="ignore"):
                whole, *halves = (
                    self._evaluate(scores[:, rows].copy(), label[:, rows], weight[rows])
                    for rows in (slice(8), slice(2), slice(2, 8))
                )
                values = [self.source.get_final_error(*sums) for sums in (whole, np.add(*halves))]
            return not np.isfinite(values).all() or math.isclose(*values, rel_tol=1e-5, abs_tol=1e-9)
        except Exception:
            return True
