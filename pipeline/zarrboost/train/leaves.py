"""Leaf values: Newton steps on sums over all of a leaf's rows, sampled or not.

A loss's `curvature` says what is summed beside the gradient and the Hessian's diagonal:

- "logistic": the Hessian by bucket of score, from which the driver takes every further step without another round.
- "softmax": the products of class probabilities, which complete the Hessian.
- "exponential": nothing, since the loss at any further step follows from the gradient and the Hessian.
- "quantile": nothing, and the leaves are quantiles of the residuals in place of Newton steps.
- "diagonal": nothing. Each further step is a round.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.cache import Step
from zarrboost.engine.rounds import Rounds
from zarrboost.kernels.cpu import exact, leaves, newton, transforms
from zarrboost.losses.base import Loss, MeanMetric
from zarrboost.losses.regression import MultiQuantile
from zarrboost.train.chunks import Chunk, Cut
from zarrboost.train.objective import Objective
from zarrboost.train.quantile_leaves import quantile_leaves

MAX_FULL_HESSIAN = 64  # classes; the work grows with their square, while the entries off the diagonal fade


@dataclass(frozen=True, eq=False)
class LeafSums(Step):
    """Sums [what `add_leaf_sums` does, the extra curvature, the loss] with `shift` added to the scores."""

    loss: Loss
    cuts: tuple[Cut, ...]
    order: int
    dimensions: int
    curvature: str
    scale: float  # of the extra curvature's fixed point
    with_loss: bool
    shift: Array | None = None
    name = "leaves"

    def start(self, group: int) -> list[Any]:
        n_leaves, k = 1 << len(self.cuts), self.dimensions
        shapes = {"logistic": (k, n_leaves, leaves.SCORE_BUCKETS, 2), "softmax": leaves.products_shape(n_leaves, k)}
        return [exact.zeros(k + 1, 2, n_leaves), np.zeros(shapes.get(self.curvature, 0), np.int64), exact.zeros(2)]

    def add(self, accumulator: list[Any], chunk: Chunk, group: int) -> None:
        if not chunk.learns_in(self.order):
            return
        sums, extra, loss = accumulator
        leaf, scores = chunk.leaves(self.cuts), chunk.scores
        if self.shift is not None:
            scores = chunk.device.copy(scores)
            chunk.device.routing.add_leaf_values(scores, leaf, self.shift)
        formula = self.loss.formula(scores, chunk)
        chunk.device.leaves.add_leaf_sums(formula, scores, chunk.label, chunk.weight, leaf, sums, extra, self.scale)
        if self.with_loss and isinstance(self.loss, MeanMetric):
            loss += self.loss.summarize_anywhere(scores, chunk)


class Point(NamedTuple):
    """The loss around some leaf values. Gradient and Hessian are (leaves, dimensions)."""

    gradient: Array
    hessian: Array
    extra: Array
    loss: float


def fit_leaves(rounds: Rounds, objective: Objective, cuts: tuple[Cut, ...], order: int) -> tuple[Array, Array, Array]:
    """The leaves' values, before the learning rate, their weights, and their numbers of rows."""
    step = _first_step(objective, cuts, order)
    sizes, start = _measure(rounds, step)
    if isinstance(step.loss, MultiQuantile):
        return quantile_leaves(rounds, cuts, order, step.loss.alphas, step.scale), *sizes
    if step.curvature == "logistic":
        buckets = newton.read_buckets(start.extra)
        return newton.solve_logistic(
            start.gradient, start.hessian, *buckets, objective.regularizer, objective.leaf_steps
        ), *sizes

    def probe(values: Array) -> Point:
        if step.curvature == "exponential":
            seen, hessian = start.gradient + start.hessian, start.hessian * transforms.exponentials(values)
            return Point(
                seen - hessian, hessian, start.extra, math.fsum((hessian - start.hessian - seen * values).ravel())
            )
        return _measure(rounds, replace(step, shift=values))[1]

    def next_move(at: Point) -> Array:
        if step.curvature == "softmax":
            return newton.solve_classes(at.gradient, at.hessian, at.extra, 1 / step.scale, objective.regularizer)
        return newton.newton_steps(at.gradient, at.hessian, objective.regularizer)

    move = next_move(start)
    if objective.leaf_steps == 1:
        return move, *sizes
    # As in CatBoost, a step that does not lower the loss is halved in all leaves, and every trial uses up a step.
    values, at = np.zeros_like(move), start
    for _ in range(objective.leaf_steps):
        trial = probe(values + move)
        if trial.loss < at.loss or not isinstance(step.loss, MeanMetric):  # which has no value to compare
            values, at, move = values + move, trial, next_move(trial)
        else:
            move = move / 2
    return values, *sizes


def _first_step(objective: Objective, cuts: tuple[Cut, ...], order: int) -> LeafSums:
    curvature, several = objective.loss.curvature, objective.leaf_steps > 1
    if (curvature == "logistic" and not several) or (
        curvature == "softmax" and objective.dimensions > MAX_FULL_HESSIAN
    ):
        curvature = "diagonal"
    # The extra terms are at most a weight: all of them fit int64, and each stays below 2**51.
    bits = min(62 - math.frexp(objective.total_weight)[1], 50 - math.frexp(objective.largest_weight)[1])
    with_loss = several and curvature in ("diagonal", "softmax")
    return LeafSums(objective.loss, cuts, order, objective.dimensions, curvature, math.ldexp(1.0, bits), with_loss)


def _measure(rounds: Rounds, step: LeafSums) -> tuple[tuple[Array, Array], Point]:
    [[sums, extra, loss]] = rounds.run(step)
    sums, total = exact.to_float(sums), float(exact.to_float(loss[0])) if step.with_loss else 0.0
    return (sums[-1, 0].copy(), sums[-1, 1].copy()), Point(sums[:-1, 0].T.copy(), sums[:-1, 1].T.copy(), extra, total)
