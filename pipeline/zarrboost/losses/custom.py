"""A user's own loss."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.losses.base import HostLoss, Labelled, Metric
from zarrboost.model.outputs import CUSTOM_LOSS
from zarrboost.params import Objective


class CustomLoss(HostLoss):
    """An object with CatBoost's `calc_ders_range`. It has no value of its own, so `stand_in` is reported instead."""

    name = CUSTOM_LOSS

    def __init__(self, objective: Objective, stand_in: Metric) -> None:
        self._objective, self.stand_in, self.labels = objective, stand_in, stand_in.labels

    def summarize(self, scores: Array, rows: Labelled) -> Array:
        return self.stand_in.summarize(scores, rows)

    def value(self, summary: Array) -> float:
        return self.stand_in.value(summary)

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        weight = rows.weight.astype(np.float64)
        answer = self._objective.calc_ders_range(scores[0].copy(), rows.label[0].astype(np.float64), weight.copy())
        pairs = np.array(answer if hasattr(answer, "__len__") else list(answer), np.float64)
        if pairs.shape != (len(weight), 2) or not np.isfinite(pairs[weight > 0]).all():
            raise InputError(
                f"calc_ders_range must return a finite pair of derivatives for each of the {len(weight)} rows, but "
                f"returned the shape {pairs.shape}, or values that are not finite."
            )
        first, second = np.divide(pairs.T, weight, out=np.zeros((2, len(weight))), where=weight > 0)
        return first[None], -second[None]
