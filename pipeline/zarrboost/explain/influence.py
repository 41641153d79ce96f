"""How much each training row's weight raises the loss on other rows: LeafInfluence, by Sharchilev and others (2018).

The trees keep their splits. Each is taken as one Newton step, in which a row's weight moves its own leaves, and
through its own score its later ones. What it does to other training rows' scores is left out.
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
from zarrboost.model.ensemble import Model
from zarrboost.model.metadata import HESSIAN_UNIT
from zarrboost.model.outputs import CUSTOM_LOSSES
from zarrboost.params import checked
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool
from zarrboost.pool.profiling.weights import weight_unit
from zarrboost.pool.rows.blocks import Block
from zarrboost.pool.rows.labels import Target
from zarrboost.pool.rows.spans import Span
from zarrboost.train.setup.opening import folds_aside

SIGNS = "All", "Positive", "Negative"
_ROW_BYTES = 100


@dataclass(frozen=True)
class _Replay:
    forest: Forest
    loss: PointwiseLoss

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
        scores = start_scores(block) + self.forest.bias
        for leaves, leaf in self.trees(block):
            yield leaves, leaf, self.derivatives(scores, block)
            scores = scores + self.forest.values[leaves][leaf, 0]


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
    learning_rate: float
    steps: Array  # by leaf: the change of its value for a unit of gradient
    slopes: Array  # by leaf: the change of the other rows' mean loss for a unit of its value

    def __call__(self, block: Block) -> Array:
        total, moved = np.zeros((2, block.n_rows))  # the second is the derivative of a row's own score
        for leaves, leaf, (gradient, hessian) in self.replay.as_trained(block):
            newton_step = self.replay.forest.values[leaves][leaf, 0] / self.learning_rate
            change = (gradient - hessian * (newton_step + block.weight * moved)) * self.steps[leaves][leaf]
            moved += change
            total += change * self.slopes[leaves][leaf]
        return total


def object_importance(
    applier: Applier, pool: Pool, train_pool: Pool, top_size: int | None, sign: str
) -> tuple[Array, Array]:
    """Give the training rows' numbers and influences, the largest in size first."""
    model = applier.model
    replay = _Replay(applier.forest, _loss_of(model))
    blocks = applier.blocks(Target.of(model))
    judged, trained = (open_labelled(applier, own, [], _ROW_BYTES)[0] for own in (pool, train_pool))
    gradients = _ByLeaf(replay, hessians=False).over(judged, blocks, "pool")
    hessians = _ByLeaf(replay, hessians=True).over(trained, blocks, "train_pool")
    if "eval_fraction" in model.params and hessians.n_rows > (model.n_rows or hessians.n_rows):
        trained = _less_held_out(trained, model)
        hessians = _ByLeaf(replay, hessians=True).over(trained, blocks, "train_pool")
    require_training_rows(applier, trained)
    unit = weight_unit(trained)
    penalty = model.params.get("l2_leaf_reg", replay.loss.usual_penalty) * hessians.weight / hessians.n_rows
    if HESSIAN_UNIT in model.metadata:
        replay.loss.hessian_unit = float(model.metadata[HESSIAN_UNIT])
    rate = model.params["learning_rate"]
    masses = hessians.by_leaf + replay.loss.penalties(penalty, hessians.by_leaf, model.leaf_weights / unit)
    steps = np.divide(rate, masses, out=np.zeros_like(masses), where=masses > 0)
    influences = _Influences(replay, rate, steps, -gradients.by_leaf / gradients.weight / unit)
    task = partial(_largest_in_span, influences, blocks, top_size, sign)
    kept = [(np.empty(0, np.int64), np.empty(0))]
    for part in trained.executor.map("influence", task, trained.spans(), streaming=True):
        kept = [_largest([*kept, part], top_size)] if top_size else [*kept, part]
    return _largest(kept, top_size)


def _less_held_out(dataset: Dataset, model: Model) -> Dataset:
    """Take the weight from those rows of a fit's whole table that its `eval_fraction` held out."""
    params = checked({name: model.params.get(name) for name in ("eval_fraction", "random_seed", "has_time")})
    folds = folds_aside(dataset, params)
    return folds.dataset.only(fold_weights=folds.setting_aside().learned)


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
    if not (as_grown and 0 < len(model.trees) <= model.params.get("iterations", 0)):
        raise InputError(
            "Object importance repeats the steps of training, so it needs a model as one fit of ours left it: not "
            "CatBoost's, nor continued, calibrated or shrunk in training. Train one on train_pool."
        )
    loss = None if model.loss in (None, *CUSTOM_LOSSES) else make_loss(str(model.loss))
    by_newton = model.params.get("leaf_estimation_method") != "Gradient"
    if not (isinstance(loss, PointwiseLoss) and model.dimensions == 1 and loss.curvature != "quantile" and by_newton):
        raise ParameterError(
            f"Object importance is not available for this model of {model.loss}. It needs Newton steps on a smooth "
            "loss with one output, such as RMSE, Logloss or Poisson."
        )
    return loss
