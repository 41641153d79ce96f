"""LossFunctionChange: how much worse the loss gets when a player's SHAP value is taken out of the predictions."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from zarrboost.apply.evaluation import labelled_rows, open_labelled
from zarrboost.apply.forest import Forest
from zarrboost.arrays import Array
from zarrboost.engine import passes
from zarrboost.engine.cache import add_summaries
from zarrboost.engine.runtime import Runtime
from zarrboost.errors import InputError
from zarrboost.explain.shap import Contributions, player_of
from zarrboost.losses.base import Metric
from zarrboost.model.ensemble import Model
from zarrboost.model.splits import features_of
from zarrboost.pool.batches import Span
from zarrboost.pool.groups import whole_spans
from zarrboost.pool.labels import Target
from zarrboost.pool.pool import Pool


def loss_function_change(model: Model, forest: Forest, weights: Array, pool: Pool, runtime: Runtime) -> Array:
    if model.loss is None:
        raise InputError("LossFunctionChange needs the model's loss, but its file names none. Use another type.")
    # As in CatBoost, a player's change goes to all the elements of its first tensor, binary splits included.
    splits = {split for tree in model.trees for split in tree.splits}
    elements = {player_of(split): features_of(split) for split in sorted(splits, key=_tensor_order, reverse=True)}
    players = sorted(elements)
    contributions = Contributions(model, forest, weights, {own: (at,) for at, own in enumerate(players)}, len(players))

    dataset, [loss] = open_labelled(model, forest, pool, runtime, [model.loss], 8 * model.dimensions * len(players))
    task = partial(_summarize, forest, contributions, loss, Target.of(model))
    summaries = passes.map_reduce(dataset.runtime, "loss-change", task, add_summaries, whole_spans(dataset))
    changes, whole = np.zeros(len(model.schema.names)), loss.value(summaries[-1])
    for player, summary in zip(players, summaries):
        np.add.at(changes, elements[player], (loss.value(summary) - whole) / len(elements[player]))
    return -changes if loss.higher_is_better else changes


def _tensor_order(split: object) -> tuple[object, ...]:
    return (split.ctr.tensor,) if hasattr(split, "ctr") else ()


def _summarize(forest: Forest, contributions: Contributions, metric: Metric, target: Target, span: Span) -> Any:
    """The metric's summary without each player, and last with all of them."""
    total = None
    for rows in labelled_rows(forest, target, span):
        bins, scores = rows.bins, np.ascontiguousarray(forest.raw_predictions(rows.bins).T + rows.baseline)
        without = [metric.summarize(np.ascontiguousarray(scores - own), rows) for own in contributions(bins).T]
        total = add_summaries(total, [*without, metric.summarize(scores, rows)])
    return total
