"""Losses for numeric labels."""

from __future__ import annotations

import math

from zarrboost.kernels.cpu.jit import Array
from zarrboost.losses.base import Labelled, Loss


class RMSE(Loss):
    name = "RMSE"
    boost_from_average = True
    unit_hessian = True

    def row_values(self, scores: Array, label: Array) -> Array:
        error = label[0] - scores[0]
        return error * error

    def value(self, summary: Array) -> float:
        return math.sqrt(super().value(summary))

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, None]:
        return rows.label - scores, None

    def best_constant(self, mean_label: Array) -> Array:
        return mean_label
