"""Choosing the solver for a loss."""

from __future__ import annotations

from zarrboost.arrays import Array
from zarrboost.losses.regression import MAPE, MultiQuantile, Tweedie
from zarrboost.train.leaves.base import LeafSolver
from zarrboost.train.leaves.monotone import MonotoneSolver
from zarrboost.train.leaves.newton import LogisticSolver, NewtonSolver, ShrinkingSolver, TweedieSolver
from zarrboost.train.leaves.quantile import QuantileSolver
from zarrboost.train.leaves.sums import LeafMeter


def make_solver(meter: LeafMeter, directions: Array, reg_alpha: float) -> LeafSolver:
    """Make the leaf solver that suits the loss. `directions` are those of the monotone constraints, by column."""
    objective = meter.objective
    solver: LeafSolver = LogisticSolver(meter) if meter.curvature == "logistic" else NewtonSolver(meter)
    loss = objective.loss
    one_step = objective.leaf_steps == 1 and not objective.by_gradient
    if isinstance(loss, MultiQuantile | MAPE) and not objective.by_gradient:
        solver = QuantileSolver(meter, loss.alphas, relative=isinstance(loss, MAPE))
    # Gamma's Newton steps overshoot without bound where labels are far below the mean.
    if isinstance(loss, Tweedie) and (
        (objective.from_average and one_step) or (loss.power == 2 and not objective.by_gradient)
    ):
        solver = TweedieSolver(meter, loss.power)
    if reg_alpha:
        solver = ShrinkingSolver(solver, reg_alpha * objective.total_weight / objective.n_rows)
    return MonotoneSolver(solver, directions) if directions.any() else solver
