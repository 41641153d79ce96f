"""Finding leaf values by Newton's method."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.host import newton, transforms
from zarrboost.losses.base import MeanMetric
from zarrboost.train.binned_tree import BinnedTree
from zarrboost.train.leaves.base import LeafSolver, Leaves
from zarrboost.train.leaves.sums import LeafMeter, Point

_LEAST_FACTOR = 0.1  # on a leaf's mean, from one tree


@dataclass(frozen=True)
class NewtonSolver:
    """This solver takes Newton steps in all leaves at once.

    As in CatBoost, a step that does not lower the loss is halved in all leaves, and every trial uses up a step.
    """

    meter: LeafMeter

    def solve(self, tree: BinnedTree, order: int) -> Leaves:
        objective, start = self.meter.objective, self.meter.measure(tree, order)
        move = self._step(start)
        if objective.leaf_steps == 1:
            return Leaves(move, start.weights, start.rows, start.gradient)
        values, at = np.zeros_like(move), start
        for _ in range(objective.leaf_steps):
            if self.meter.curvature == "exponential":
                trial = _shift_exponential(start, values + move)
            else:
                trial = self.meter.measure(tree, order, values + move)
            if trial.loss < at.loss or not isinstance(objective.loss, MeanMetric):  # which has no value to compare
                values, at, move = values + move, trial, self._step(trial)
            else:
                move = move / 2
        return Leaves(values, start.weights, start.rows, start.gradient)

    def _step(self, at: Point) -> Array:
        objective, loss = self.meter.objective, self.meter.objective.loss
        if objective.by_gradient:
            weight_sums = np.ones_like(at.gradient) * at.weights[:, None]
            steps = newton.newton_steps(at.gradient, weight_sums, objective.regularizer)
        elif self.meter.curvature == "softmax":
            steps = newton.solve_classes(at.gradient, at.hessian, at.extra, 1 / self.meter.scale, objective.regularizer)
        else:
            penalties = loss.penalties(objective.regularizer, at.hessian, at.weights[:, None])
            steps = newton.newton_steps(at.gradient, at.hessian + penalties, 0.0)
        return (_bounded(steps) if loss.bounds_steps else steps) * loss.step_units


def _bounded(steps: Array) -> Array:
    """Let steps beyond 1 grow as their logarithm, as the best step does where Newton's step is a ratio."""
    sizes = np.abs(steps)
    return np.where(sizes > 1, np.copysign(1 + transforms.logarithms(np.maximum(sizes, 1)), steps), steps)


def _shift_exponential(start: Point, values: Array) -> Point:
    seen, hessian = start.gradient + start.hessian, start.hessian * transforms.exponentials(values)
    change = math.fsum((hessian - start.hessian - seen * values).ravel())
    return start._replace(gradient=seen - hessian, hessian=hessian, loss=change)


@dataclass(frozen=True)
class LogisticSolver:
    """This solver takes all Newton steps of a logistic loss from one round's sums by bucket of the score."""

    meter: LeafMeter

    def solve(self, tree: BinnedTree, order: int) -> Leaves:
        objective, start = self.meter.objective, self.meter.measure(tree, order)
        buckets = newton.read_buckets(start.extra)
        values = newton.solve_logistic(
            start.gradient, start.hessian, *buckets, objective.regularizer, objective.leaf_steps
        )
        return Leaves(values, start.weights, start.rows, start.gradient)


@dataclass(frozen=True)
class TweedieSolver:
    """This solver lets the learning rate move a leaf's mean, not its logarithm, a share of the way.

    Newton's steps go down further than up, so that the predictions' total would sink.
    """

    meter: LeafMeter
    power: float

    def solve(self, tree: BinnedTree, order: int) -> Leaves:
        objective, start = self.meter.objective, self.meter.measure(tree, order)
        expected_hessian = np.maximum(start.hessian - (self.power - 1) * start.gradient, 0)
        penalties = objective.loss.penalties(objective.regularizer, expected_hessian, start.weights[:, None])
        change = newton.newton_steps(start.gradient, expected_hessian + penalties, 0.0)
        factors = np.maximum(1 + objective.learning_rate * change, _LEAST_FACTOR)
        values = transforms.logarithms(factors) / objective.learning_rate
        return Leaves(values, start.weights, start.rows, start.gradient)


@dataclass(frozen=True)
class ShrinkingSolver:
    """This solver applies an L1 penalty: it shrinks a leaf's value by the penalty's share of the leaf's gradient."""

    unpenalized: LeafSolver
    alpha: float

    def solve(self, tree: BinnedTree, order: int) -> Leaves:
        leaves = self.unpenalized.solve(tree, order)
        kept_share = 1 - self.alpha / np.maximum(np.abs(leaves.gradient), self.alpha)
        return leaves._replace(values=leaves.values * kept_share)
