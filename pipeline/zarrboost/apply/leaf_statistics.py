"""The weight of a table's rows in each leaf of a model."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.apply.forest import Forest
from zarrboost.arrays import Array
from zarrboost.engine import host
from zarrboost.engine.reduction import Sum
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import exact
from zarrboost.pool.adopting import warn_of_unused_weights
from zarrboost.pool.blocks import Block
from zarrboost.pool.labels import Target
from zarrboost.pool.pool import Pool


@dataclass(frozen=True)
class LeafWeights(Sum[Block, Array]):
    """An exact sum for each leaf of each tree."""

    forest: Forest
    name = "leaf-statistics"

    def start(self) -> Array:
        return host.zeros((len(self.forest.values), exact.WIDTH), np.int64)

    def add(self, sums: Array, block: Block) -> Array:
        self.forest.add_leaf_weights(sums, block.bins, block.weight)
        return sums

    def merge(self, first: Array, second: Array) -> Array:
        return np.add(first, second, out=self.start())


def leaf_statistics(applier: Applier, pool: Pool) -> Array:
    """A row counts with its weight, times its group's, times its class's if the model has such and there are labels."""
    model = applier.model
    by_class = model.class_weights is not None
    dataset = applier.open(pool, ["weight", *["group_weight"] * bool(model.loss), *["label"] * by_class])
    warn_of_unused_weights(dataset, model.roles)
    target = Target.of(model) if by_class and dataset.width("label") else None
    if by_class and target is None and dataset.width("group_weight"):
        raise InputError("The model has class weights and the data has group weights, so labels are needed. Pass them.")
    return exact.to_float(dataset.executor.reduce(LeafWeights(applier.forest), applier.blocks(target), dataset.spans()))
