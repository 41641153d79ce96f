"""How much each training row's weight raises the loss on other rows: LeafInfluence, by Sharchilev and others (2018).

The trees keep their splits. Each is taken as one Newton step, in which a row's weight moves its own leaves, and
through its own score its later ones. What it does to other training rows' scores is left out. In a blend, each
member has scores of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from zarrboost.apply.applier import Applier, BlockReader
from zarrboost.apply.evaluation import open_labelled, start_scores
from zarrboost.apply.forest import Forest
from zarrboost.apply.leaf_statistics import LeafSums
from zarrboost.arrays import Array
from zarrboost.engine.reduction import Sum
from zarrboost.errors import InputError, ParameterError
from zarrboost.explain.training_rows import require_training_rows
from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.losses import pointwise
from zarrboost.losses.base import PointwiseLoss
from zarrboost.losses.names import make_loss
from zarrboost.model.blends import members_of_trees
from zarrboost.model.ensemble import Model
from zarrboost.model.metadata import HESSIAN_UNIT
from zarrboost.model.outputs import CUSTOM_LOSSES
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool
from zarrboost.pool.profiling.weights import weight_unit
from zarrboost.pool.rows.blocks import Block
from zarrboost.pool.rows.labels import Target
from zarrboost.pool.rows.spans import Span

SIGNS = "All", "Positive", "Negative"
_ROW_BYTES = 100


@dataclass(frozen=True)
class _Replay:
    forest: Forest
    loss: PointwiseLoss
    members: Array  # of each tree
    n_members: int

    def derivatives(self, scores: Array, block: Block) -> Array:
        """Compute the rows' gradients and Hessians at these scores."""
        return pointwise.derivatives(self.loss.formula(scores, block), scores, block.label)[:, 0]

    def trees(self, block: Block) -> Iterator[tuple[slice, Array]]:
        """Yield each tree's slice of all leaves, and the rows' leaves in it."""
        starts = self.forest.leaf_starts
        for tree in self.forest.trees:
            yield slice(starts[tree], starts[tree + 1]), self.forest.between(tree, tree + 1).leaf_indexes(block.bins)[0]

    def as_trained(self, block: Block) -> Iterator[tuple[slice, Array, Array]]:
        """Yield each tree's slice of all leaves, the rows' leaves in it, and their derivatives before it."""
        scores = [start_scores(block) + self.forest.bias] * self.n_members
        for member, (leaves, leaf) in zip(self.members, self.trees(block)):
            yield leaves, leaf, self.derivatives(scores[member], block)
            scores[member] = scores[member] + self.grown_values(leaves)[leaf]

    def grown_values(self, leaves: slice) -> Array:
        """Give a tree's values as its member has them."""
        return self.forest.values[leaves, 0] * self.n_members


class _Totals(NamedTuple):
    by_leaf: Array
    weight: float
    n_rows: float  # with weight


@dataclass(frozen=True)
class _ByLeaf(Sum[Block, LeafSums]):
    """The sums, by leaf, of the weighted Hessians that the trees were grown on, or else of the final gradients."""

    replay: _Replay
    hessians: bool
    name = "influence"

    def start(self) -> LeafSums:
        return LeafSums(self.replay.forest.n_leaves + 2)

    def add(self, sums: LeafSums, block: Block) -> LeafSums:
        forest, weight = self.replay.forest, block.weight.astype(np.float64)
        for leaves, leaf, terms in self._terms(block):
            of_tree = exact.zeros(leaves.stop - leaves.start)
            exact.add_weights_by_cell(of_tree, leaf.astype(np.uint16), terms * weight)
            sums.carry_over(leaves.start, of_tree)
        for total, terms in zip(totals := exact.zeros(2), (weight, np.sign(weight))):
            exact.add_weights(total, terms)
        sums.carry_over(forest.n_leaves, totals)
        return sums

    def _terms(self, block: Block) -> Iterator[tuple[slice, Array, Array]]:
        if self.hessians:
            return ((leaves, leaf, both[1]) for leaves, leaf, both in self.replay.as_trained(block))
        scores = np.ascontiguousarray(start_scores(block) + self.replay.forest.raw_predictions(block.bins).T)
        gradient = self.replay.derivatives(scores, block)[0]
        return ((leaves, leaf, gradient) for leaves, leaf in self.replay.trees(block))

    def over(self, dataset: Dataset, blocks: BlockReader, which: str) -> _Totals:
        found = dataset.executor.reduce(self, blocks, dataset.spans()).to_float()
        if not found[-2]:
            raise InputError(f"No row of {which} has weight. Pass some that do.")
        return _Totals(found[:-2], *found[-2:].tolist())


@dataclass(frozen=True)
class _Influences:
    replay: _Replay
    learning_rates: list[float]  # by member
    steps: Array  # by leaf: the change of its value for a unit of gradient
    slopes: Array  # by leaf: the change of the other rows' mean loss for a unit of its value

    def __call__(self, block: Block) -> Array:
        replay, total = self.replay, np.zeros(block.n_rows)
        moved = np.zeros((replay.n_members, block.n_rows))  # the derivative of a row's own score
        for member, (leaves, leaf, (gradient, hessian)) in zip(replay.members, replay.as_trained(block)):
            newton_step = replay.grown_values(leaves)[leaf] / self.learning_rates[member]
            change = (gradient - hessian * (newton_step + block.weight * moved[member])) * self.steps[leaves][leaf]
            moved[member] += change
            total += change * self.slopes[leaves][leaf]
        return total / replay.n_members


def object_importance(
    applier: Applier, pool: Pool, train_pool: Pool, top_size: int | None, sign: str
) -> tuple[Array, Array]:
    """Give the training rows' numbers and influences, the largest in size first."""
    model = applier.model
    replay = _Replay(applier.forest, _loss_of(model), members_of_trees(model), len(model.members))
    blocks = applier.blocks(Target.of(model))
    judged, trained = (open_labelled(applier, own, [], _ROW_BYTES)[0] for own in (pool, train_pool))
    gradients = _ByLeaf(replay, hessians=False).over(judged, blocks, "pool")
    trained = require_training_rows(applier, trained)
    hessians = _ByLeaf(replay, hessians=True).over(trained, blocks, "train_pool")
    unit = weight_unit(trained)
    if HESSIAN_UNIT in model.metadata:
        replay.loss.hessian_unit = float(model.metadata[HESSIAN_UNIT])
    by_leaf = replay.members.repeat(np.diff(applier.forest.leaf_starts))
    rates, steps = [member["learning_rate"] for member in model.members], np.zeros(len(by_leaf))
    for number, member in enumerate(model.members):
        l2_leaf_reg = replay.loss.usual_penalty if member.get("l2_leaf_reg") is None else member["l2_leaf_reg"]
        penalty = l2_leaf_reg * hessians.weight / hessians.n_rows
        masses = hessians.by_leaf + replay.loss.penalties(penalty, hessians.by_leaf, model.leaf_weights / unit)
        np.divide(rates[number], masses, out=steps, where=(masses > 0) & (by_leaf == number))
    influences = _Influences(replay, rates, steps, -gradients.by_leaf / gradients.weight / unit)
    task = partial(_largest_in_span, influences, blocks, top_size, sign)
    kept = [(np.empty(0, np.int64), np.empty(0))]
    for part in trained.executor.map("influence", task, trained.spans(), streaming=True):
        kept = [_largest([*kept, part], top_size)] if top_size else [*kept, part]
    return _largest(kept, top_size)


def _largest_in_span(
    influences: _Influences, blocks: BlockReader, top_size: int | None, sign: str, span: Span
) -> tuple[Array, Array]:
    parts = [(np.empty(0, np.int64), np.empty(0))]
    for block in blocks(span):
        values = influences(block)
        rows = np.flatnonzero((block.weight > 0) & {"Positive": values > 0, "Negative": values < 0}.get(sign, True))
        parts.append((block.first_row + rows, values[rows]))
    return _largest(parts, top_size)


def _largest(parts: list[tuple[Array, Array]], count: int | None) -> tuple[Array, Array]:
    rows, values = map(np.concatenate, zip(*parts))
    order = np.lexsort((rows, -np.abs(values)))[:count]
    return rows[order], values[order]


def _loss_of(model: Model) -> PointwiseLoss:
    as_grown = model.scale == 1 and not model.params.get("model_shrink_rate")
    if not (as_grown and model.trees and model.is_of_one_fit):
        raise InputError(
            "Object importance repeats the steps of training, so it needs a model as one fit of ours left it: not "
            "CatBoost's, nor continued, calibrated or shrunk in training. Train one on train_pool."
        )
    loss = None if model.loss in (None, *CUSTOM_LOSSES) else make_loss(str(model.loss))
    by_newton = all(member.get("leaf_estimation_method") != "Gradient" for member in model.members)
    if not (isinstance(loss, PointwiseLoss) and model.dimensions == 1 and loss.curvature != "quantile" and by_newton):
        raise ParameterError(
            f"Object importance is not available for this model of {model.loss}. It needs Newton steps on a smooth "
            "loss with one output, such as RMSE, Logloss or Poisson."
        )
    return loss
