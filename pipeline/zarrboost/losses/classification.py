"""Losses for class labels, which reach them as class indexes."""

from __future__ import annotations

import numpy as np

from zarrboost.kernels.cpu import derivatives
from zarrboost.kernels.cpu.jit import Array
from zarrboost.kernels.cpu.maths import scalar_log
from zarrboost.losses.base import Labelled, Loss


class Logloss(Loss):
    name = "Logloss"
    labels = "two classes"
    curvature = "logistic"
    leaf_steps = 10

    def row_values(self, scores: Array, label: Array) -> Array:
        return derivatives.logistic_loss(scores, label)

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        return derivatives.logistic_derivatives(scores, rows.label)

    def best_constant(self, mean_label: Array) -> Array:
        return np.array([scalar_log(share / (1 - share)) for share in np.clip(mean_label, 1e-15, 1 - 1e-15)])


class MultiClass(Loss):
    name = "MultiClass"
    labels = "classes"
    curvature = "softmax"
    bootstrap = "Bayesian"

    def row_values(self, scores: Array, label: Array) -> Array:
        return derivatives.softmax_loss(scores, label)

    def derivatives(self, scores: Array, rows: Labelled) -> tuple[Array, Array]:
        return derivatives.softmax_derivatives(scores, rows.label)
