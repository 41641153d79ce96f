"""LossFunctionChange: how much worse the loss gets when a player's SHAP value is taken out of the predictions."""

from __future__ import annotations

from functools import partial

import numpy as np

from zarrboost.apply.applier import forest_bins, open_for
from zarrboost.engine import passes
from zarrboost.engine.cache import add_summaries
from zarrboost.engine.runtime import Runtime
from zarrboost.errors import InputError
from zarrboost.explain.shap import Contributions, player_of
from zarrboost.kernels.cpu.jit import Array
from zarrboost.losses.base import Metric
from zarrboost.losses.names import make_loss
from zarrboost.model.forest import Forest
from zarrboost.model.splits import features_of
from zarrboost.model.trees import Model
from zarrboost.sources.batches import Span
from zarrboost.sources.labels import Target
from zarrboost.sources.pool import Pool
from zarrboost.sources.stored import ROLES


def loss_function_change(model: Model, forest: Forest, weights: Array, pool: Pool, runtime: Runtime) -> Array:
    if model.loss is None:
        raise InputError("LossFunctionChange needs the model's loss, but its file names none. Use another type.")
    loss = make_loss(model.loss)
    # As in CatBoost, a player's change goes to all the elements of its first tensor, binary splits included.
    splits = {split for tree in model.trees for split in tree.splits}
    elements = {player_of(split): features_of(split) for split in sorted(splits, key=_tensor_order, reverse=True)}
    players = sorted(elements)
    contributions = Contributions(model, forest, weights, {own: (at,) for at, own in enumerate(players)}, len(players))

    dataset = open_for(model, forest, pool, runtime, ROLES, row_bytes=8 * model.dimensions * len(players))
    if not dataset.width("label"):
        raise InputError("LossFunctionChange needs labels. Pass Pool(X, y), or --label.")
    task = partial(_summarize, forest, contributions, loss, Target.of(model))
    summaries = passes.map_reduce(dataset.runtime, "loss-change", task, add_summaries, dataset.spans())
    if summaries is None:
        raise InputError("LossFunctionChange needs rows, but the table has none.")
    changes, whole = np.zeros(len(model.schema.names)), loss.value(summaries[-1])
    for player, summary in zip(players, summaries):
        np.add.at(changes, elements[player], (loss.value(summary) - whole) / len(elements[player]))
    return -changes if loss.higher_is_better else changes


def _tensor_order(split: object) -> tuple[object, ...]:
    return (split.ctr.tensor,) if hasattr(split, "ctr") else ()


def _summarize(
    forest: Forest, contributions: Contributions, metric: Metric, target: Target, span: Span
) -> list[Array] | None:
    """The metric's summary without each player, and last with all of them."""
    total = None
    for batch in span.batches():
        bins, rows = forest_bins(forest, batch), target.encode(batch)
        scores = np.ascontiguousarray(
            forest.raw_predictions(bins).T + (batch.baseline() if batch.has("baseline") else 0)
        )
        without = [metric.summarize(np.ascontiguousarray(scores - own), rows) for own in contributions(bins).T]
        total = add_summaries(total, [*without, metric.summarize(scores, rows)])
    return total
