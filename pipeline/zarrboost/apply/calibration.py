"""The scale and bias with which a model's loss is least on other rows, by Newton's method with a pass for each step."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from functools import partial

import numpy as np

from zarrboost.apply.passes import Total
from zarrboost.apply.predictions import Predictions, with_baseline
from zarrboost.arrays import Array
from zarrboost.errors import InputError, ParameterError
from zarrboost.kernels.cpu import exact, transforms
from zarrboost.kernels.cpu.losses import pointwise
from zarrboost.losses.base import METRICS, HostRows, Metric, PointwiseLoss
from zarrboost.losses.names import make_loss
from zarrboost.losses.regression import MultiQuantile
from zarrboost.model.ensemble import Model
from zarrboost.model.outputs import family, label_columns
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.labels import Target
from zarrboost.pool.rows.spans import Span

ROLES = "label", "weight", "group_weight", "baseline"
_MOST_PASSES, _SETTLED, _RIDGE, _MOST_DIMENSIONS = 40, 1e-11, 1e-10, 64
_PARTED = 1e-6  # the share of the loss that is left only where a higher scale would always lower it


def calibrating_loss(model: Model) -> PointwiseLoss:
    kind = METRICS.get(family(model.loss), Metric)
    if not issubclass(kind, PointwiseLoss) or issubclass(kind, MultiQuantile) or model.dimensions > _MOST_DIMENSIONS:
        raise ParameterError(
            f"A model of {model.loss} with {model.dimensions} dimension(s) cannot be calibrated: that takes a smooth "
            f"loss of each row, and at most {_MOST_DIMENSIONS}. Use set_scale_and_bias."
        )
    loss = make_loss(model.loss or "")
    assert isinstance(loss, PointwiseLoss)
    return loss


def _around_point(
    function: Predictions, loss: PointwiseLoss, target: Target, bias: Array, point: Array, batch: PoolBatch
) -> Array:
    """Sum the loss at a point and its gradient in row 0, and in the other rows a zero and the Hessian's upper half.

    The point is the factor on the trees, and then what is added to each bias.
    """
    label, weight = target.encode(batch)
    trees = function.scores(batch) - bias
    scores = np.ascontiguousarray(with_baseline(trees * point[0] + bias + point[1:], batch).T)
    rows = HostRows(np.ascontiguousarray(label), weight, np.array([0, batch.n_rows]))
    trees = trees.T
    gradient, hessian = pointwise.derivatives(loss.formula(scores, rows), scores, rows.label)
    crossed = hessian * trees
    terms = {(k + 2, k + 2): own for k, own in enumerate(hessian)}
    if loss.curvature == "softmax":
        shares = transforms.softmax(scores)
        crossed = shares * (trees - sum(shares * trees))
        terms |= {(j + 2, k + 2): -shares[j] * shares[k] for j, k in itertools.combinations(range(len(shares)), 2)}
    terms |= {(0, 0): loss.row_values(scores, rows), (0, 1): sum(gradient * trees), (1, 1): sum(crossed * trees)}
    terms |= {(row, k + 2): own for row, by_k in enumerate([gradient, crossed]) for k, own in enumerate(by_k)}
    sums = exact.zeros(len(point) + 1, len(point) + 1)
    for position, values in terms.items():
        exact.add_weighted(sums[position], np.ascontiguousarray(values), weight)
    return sums


def calibrated(model: Model, function: Predictions, dataset: Dataset) -> Model:
    """Calibrate the model on the rows that `function` scores. Class weights are left out, for true probabilities."""
    if dataset.width("label") != label_columns(model) or not dataset.n_rows:
        raise InputError(
            f"Calibration needs rows with {label_columns(model)} label column(s). Pass y, or a labelled Pool."
        )
    target, point = Target(Target.of(model).classes), np.r_[1.0, np.zeros(model.dimensions)]
    around = partial(_around_point, function, calibrating_loss(model), target, model.bias)
    first, least, step, has_converged = 0.0, math.inf, np.zeros_like(point), False
    for _ in range(_MOST_PASSES):
        summing = Total("calibrate", partial(around, point + step))
        sums = exact.to_float(dataset.executor.reduce(summing, Span.batches, dataset.spans()))
        if not sums[1:, 1:].any():
            raise InputError("Calibration needs rows with weight, but the table has none.")
        first = first or sums[0, 0]
        if not sums[0, 0] <= least:
            step = step / 2
            continue
        point, least, step = point + step, sums[0, 0], _solve(sums[1:, 1:], sums[0, 1:])
        if has_converged := abs(math.fsum(step * sums[0, 1:])) <= _SETTLED * (abs(least) or 1.0):
            break
    is_settled = has_converged or np.allclose(point + step, point)
    if not is_settled or (target.classes and least < _PARTED * first):
        raise InputError(
            "The calibration has no best scale on these rows, as when the scores tell their classes apart without a "
            "fault, so the model is left as it is. Use more held-out rows."
        )
    if point[0] <= 0:
        raise InputError(
            "The model does no better than a constant on these rows, so it is left as it is. Check the labels."
        )
    return replace(
        model, scale=float(model.scale * point[0]), bias=model.bias + point[1:], metadata=dict(model.metadata)
    )


def _solve(upper: Array, right: Array) -> Array:
    """Solve a symmetric system by elimination, as LAPACK's digits vary by processor. A flat direction gets zero."""
    system = np.column_stack([upper + np.triu(upper, 1).T + np.diag(np.diag(upper) * _RIDGE), right])
    for at, row in enumerate(system):
        row /= row[at] if row[at] > 0 else math.inf
        others = np.arange(len(system)) != at
        system[others] -= system[others, at, None] * row
    return system[:, -1]
