"""The weight of a table's rows in each leaf of a model."""

from __future__ import annotations

import operator
from functools import partial

from zarrboost.apply.applier import open_for
from zarrboost.apply.forest import Forest
from zarrboost.arrays import Array
from zarrboost.engine import passes
from zarrboost.engine.runtime import Runtime
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import exact
from zarrboost.model.ensemble import Model
from zarrboost.pool.batches import Span
from zarrboost.pool.labels import Target
from zarrboost.pool.pool import Pool


def leaf_statistics(model: Model, forest: Forest, pool: Pool, runtime: Runtime) -> Array:
    """A row counts with its weight, times its group's, times its class's if the model has such and there are labels."""
    by_class = model.class_weights is not None
    dataset = open_for(
        model, forest, pool, runtime, ["weight", *["group_weight"] * bool(model.loss), *["label"] * by_class]
    )
    target = Target.of(model) if by_class and dataset.width("label") else None
    if by_class and target is None and dataset.width("group_weight"):
        raise InputError("The model has class weights and the data has group weights, so labels are needed. Pass them.")
    task = partial(_of_span, forest.on(runtime.gpu), target)
    return exact.to_float(passes.map_reduce(dataset.runtime, "leaf-statistics", task, operator.add, dataset.spans()))


def _of_span(forest: Forest, target: Target | None, span: Span) -> Array:
    sums = forest.no_leaf_weights()
    for batch in span.batches():
        forest.add_leaf_weights(
            sums, forest.binarizer.bins(batch), target.encode(batch).weight if target else batch.weight
        )
    return sums
