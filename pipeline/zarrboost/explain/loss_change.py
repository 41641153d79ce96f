"""LossFunctionChange: how much worse the loss gets when a player's SHAP value is taken out of the predictions."""

from __future__ import annotations

import itertools
from functools import partial

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.apply.evaluation import open_labelled, start_scores
from zarrboost.apply.forest import Forest
from zarrboost.apply.passes import Total
from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.explain.shap import Contributions, player_of
from zarrboost.losses.base import Metric, MetricSums
from zarrboost.model.splits import CtrSplit, Split, features_of
from zarrboost.pool.groups import whole_spans
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.blocks import Block
from zarrboost.pool.rows.labels import Target


def _losses_without(forest: Forest, contributions: Contributions, loss: Metric, block: Block) -> MetricSums:
    """Sum the loss without each player, and last with all of them."""
    scores = forest.raw_predictions(block.bins).T + start_scores(block)
    lessened = itertools.chain((scores - of_player for of_player in contributions(block.bins).T), [scores])
    return [loss.summarize(np.ascontiguousarray(rest), block) for rest in lessened]


def loss_function_change(applier: Applier, weights: Array, pool: Pool) -> Array:
    model, forest = applier.model, applier.forest
    if model.loss is None:
        raise InputError("LossFunctionChange needs the model's loss, but its file names none. Use another type.")
    # As in CatBoost, a player's change goes to all the elements of its first tensor, binary splits included.
    splits = set(model.splits)
    elements = {player_of(split): features_of(split) for split in sorted(splits, key=_tensor_order, reverse=True)}
    players = sorted(elements)
    contributions = Contributions(
        model, forest, weights, {player: (at,) for at, player in enumerate(players)}, len(players)
    )

    dataset, [loss] = open_labelled(applier, pool, [model.loss], 8 * model.dimensions * len(players))
    without = Total("loss-change", partial(_losses_without, forest, contributions, loss))
    summaries = dataset.executor.reduce(without, applier.blocks(Target.of(model)), whole_spans(dataset))
    changes, whole = np.zeros(len(model.schema.names)), loss.value(summaries[-1])
    for player, summary in zip(players, summaries):
        np.add.at(changes, elements[player], (loss.value(summary) - whole) / len(elements[player]))
    return -changes if loss.higher_is_better else changes


def _tensor_order(split: Split) -> tuple[object, ...]:
    return (split.ctr.tensor,) if isinstance(split, CtrSplit) else ()
