"""Leaf-weight sums: the reduction that every solver starts from.

A loss's `curvature` says what is summed beside the weights, the gradient and the Hessian's diagonal:

- "logistic": the Hessian by bucket of score, from which the coordinator takes every further step without another round.
- "softmax": the products of class probabilities, which complete the Hessian.
- "exponential": nothing, since the loss at any further step follows from the gradient and the Hessian.
- "quantile": nothing, and the leaves are quantiles of the residuals in place of Newton steps.
- "diagonal": nothing. Each further step is a round.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.rounds import Rounds
from zarrboost.kernels.arguments import SCORE_BUCKETS
from zarrboost.kernels.host import exact
from zarrboost.kernels.layouts import products_shape
from zarrboost.losses.base import Loss, MeanMetric
from zarrboost.train.binned_tree import BinnedTree
from zarrboost.train.measure import add_metric
from zarrboost.train.objective import Objective
from zarrboost.train.state import FitState
from zarrboost.train.tally import KernelSum, Tally

MAX_FULL_HESSIAN = 64  # classes; the work grows with their square, while the entries off the diagonal fade


class LeafSums(NamedTuple):
    sums: Array  # exact, as `add_leaf_sums` describes them
    extra: Array  # the curvature, in fixed point
    loss: Array  # its summary, if it is wanted


@dataclass(eq=False)
class SummingLeaves(KernelSum[LeafSums]):
    loss: Loss
    tree: BinnedTree
    order: int
    dimensions: int
    curvature: str
    scale: float  # of the extra curvature's fixed point
    with_loss: bool
    shift: Array | None  # leaf values that are added to the scores first
    name = "leaves"

    def zero(self) -> LeafSums:
        n_leaves, k = self.tree.n_leaves, self.dimensions
        shapes = {"logistic": (k, n_leaves, SCORE_BUCKETS, 2), "softmax": products_shape(n_leaves, k)}
        extra = np.zeros(shapes.get(self.curvature, 0), np.int64)
        return LeafSums(sums=exact.zeros(k + 1, 2, n_leaves), extra=extra, loss=exact.zeros(2))

    def add(self, tally: Tally[LeafSums], state: FitState) -> Tally[LeafSums]:
        if not state.learns_in(self.order):
            return tally
        block, device = state.block, state.device
        leaf, scores = state.leaves(self.tree), state.scores
        if self.shift is not None:
            scores = device.memory.copy(scores)
            device.routing.add_leaf_values(scores, leaf, self.shift)
        formula = state.formula(self.loss) if self.shift is None else self.loss.formula(scores, block)
        sums, extra = tally.on(device, tally.total.sums), tally.on(device, tally.total.extra)
        device.leaves.add_leaf_sums(formula, scores, block.label, block.weight, leaf, sums, extra, self.scale)
        if self.with_loss:
            tally.total = tally.total._replace(loss=add_metric(tally, tally.total.loss, self.loss, scores, block, {}))
        return tally


class Point(NamedTuple):
    """The loss and its derivatives at some leaf values. The gradient and the Hessian are (leaves, dimensions)."""

    gradient: Array
    hessian: Array
    extra: Array
    loss: float
    weights: Array
    rows: Array


class LeafMeter:
    """A meter finds the loss and its derivatives at some leaf values, in one round over the rows."""

    def __init__(self, rounds: Rounds[FitState], objective: Objective, largest_factor: float) -> None:
        """Make a meter for rows whose weights a sample may have multiplied by up to the `largest_factor`."""
        self.rounds, self.objective = rounds, objective
        curvature, several = objective.loss.curvature, objective.leaf_steps > 1
        too_many_classes = curvature == "softmax" and objective.dimensions > MAX_FULL_HESSIAN
        plain = too_many_classes or objective.by_gradient or (curvature == "logistic" and not several)
        self.curvature = "diagonal" if plain else curvature
        # The extra terms are at most a weight: all of them fit int64, and each stays below 2**51.
        largest = objective.largest_weight * largest_factor
        bits = min(62 - math.frexp(objective.total_weight)[1] - (largest_factor > 1), 50 - math.frexp(largest)[1])
        self.scale = math.ldexp(1.0, bits)
        self._with_loss = (
            several and self.curvature in ("diagonal", "softmax") and isinstance(objective.loss, MeanMetric)
        )

    def measure(self, tree: BinnedTree, order: int, shift: Array | None = None) -> Point:
        loss, dimensions = self.objective.loss, self.objective.dimensions
        totals = self.rounds.reduce(
            SummingLeaves(loss, tree, order, dimensions, self.curvature, self.scale, self._with_loss, shift)
        )
        sums = exact.to_float(totals.sums)
        return Point(
            gradient=sums[:-1, 0].T.copy(),
            hessian=sums[:-1, 1].T.copy(),
            extra=totals.extra,
            loss=float(exact.to_float(totals.loss[0])) if self._with_loss else 0.0,
            weights=sums[-1, 0].copy(),
            rows=sums[-1, 1].copy(),
        )
