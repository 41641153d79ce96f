"""A user's own loss, with CatBoost's methods."""

from __future__ import annotations

from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.losses.base import CLASSES, PROBABILITIES, HostLoss, Labelled, Loss, Residuals
from zarrboost.losses.classification import Logloss, MultiClass, MultiLogloss
from zarrboost.losses.regression import RMSE, MultiRMSE
from zarrboost.model.outputs import CUSTOM_LABELS, CUSTOM_LOSS, CUSTOM_TARGETS


class CustomLoss(HostLoss):
    """A user's loss with `calc_ders_range`. It has no value of its own, so `stand_in` is reported instead."""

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
    """A user's loss with `calc_ders_multi`, which takes one row. Only the diagonal of its Hessian is used."""

    many_labels = True

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        found = np.zeros((2, *scores.shape))
        by_row, labels = scores.T.copy(), rows.label.T.astype(np.float64)
        for row in np.flatnonzero(rows.weight).tolist():
            label = labels[row, 0] if self.labels == CLASSES else labels[row]
            weight = float(rows.weight[row])
            answer = self._objective.calc_ders_multi(by_row[row], label, weight)
            first, second = (np.array(part, np.float64) for part in answer)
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
