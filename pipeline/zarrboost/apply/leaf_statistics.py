"""The weight of a table's rows in each leaf of a model."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.apply.forest import Forest
from zarrboost.arrays import Array
from zarrboost.engine.executor import Executor
from zarrboost.engine.memory import allocators
from zarrboost.engine.memory.budget import MB
from zarrboost.engine.reduction import Reduction
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import exact
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool
from zarrboost.pool.profiling.weights import weight_unit
from zarrboost.pool.rows.blocks import Block
from zarrboost.pool.rows.labels import Target
from zarrboost.readers.table import ranges

_LEAVES_AT_ONCE = 1 << 16


class LeafSums:
    """An exact sum for each leaf. Of its many limbs, only those that the weights' sizes reach are kept."""

    def __init__(self, n_leaves: int) -> None:
        self._n_leaves, self._limbs = n_leaves, dict[int, Array]()
        self._whole: Array | None = None  # with all limbs, for some leaves or in a small model for all

    def add(self, forest: Forest, block: Block) -> None:
        if self._whole is None:
            self._whole = allocators.zeros((min(self._n_leaves, _LEAVES_AT_ONCE), exact.WIDTH), np.int64)
        for part in forest.parts(_LEAVES_AT_ONCE):
            first, last = part.leaf_starts[[0, -1]] - forest.leaf_starts[0]
            part.add_leaf_weights(self._whole[: last - first], block.bins, block.weight)
            if self._n_leaves > _LEAVES_AT_ONCE:
                self.carry_over(first, self._whole[: last - first])

    def finish(self) -> LeafSums:
        if self._whole is not None and self._n_leaves <= _LEAVES_AT_ONCE:
            self.carry_over(0, self._whole)
        self._whole = None
        return self

    def __add__(self, other: LeafSums) -> LeafSums:
        total = LeafSums(self._n_leaves)
        for limb, counts in (*self._limbs.items(), *other._limbs.items()):
            total._limb(limb)[:] += counts
        return total

    def to_float(self) -> Array:
        values = np.empty(self._n_leaves)
        for first, last in ranges(self._n_leaves, _LEAVES_AT_ONCE):
            whole = exact.zeros(last - first)
            for limb, counts in self._limbs.items():
                whole[:, limb] = counts[first:last]
            values[first:last] = exact.to_float(whole)
        return values

    def carry_over(self, first: int, whole: Array) -> None:
        """Add sums with all their limbs to those of the leaves from `first` on, and clear them."""
        for limb in np.flatnonzero(np.bitwise_or.reduce(whole)).tolist():
            self._limb(limb)[first : first + len(whole)] += whole[:, limb]
            whole[:, limb] = 0

    def _limb(self, limb: int) -> Array:
        if limb not in self._limbs:
            self._limbs[limb] = allocators.zeros((self._n_leaves,), np.int64)
        return self._limbs[limb]


@dataclass(frozen=True)
class LeafWeights(Reduction[Block, LeafSums, LeafSums]):
    forest: Forest
    name = "leaf-statistics"

    def start(self) -> LeafSums:
        return LeafSums(self.forest.n_leaves)

    def add(self, sums: LeafSums, block: Block) -> LeafSums:
        sums.add(self.forest, block)
        return sums

    def finish(self, sums: LeafSums) -> LeafSums:
        return sums.finish()

    def executor(self, dataset: Dataset) -> Executor:
        """Give the data set's executor or, for a large model, one that holds few sums at a time."""
        sum_bytes = 3 * 8 * self.forest.n_leaves
        if sum_bytes < MB * 4:
            return dataset.executor
        executor = dataset.executor.affording(dataset.task_bytes + 3 * sum_bytes + 8 * exact.WIDTH * _LEAVES_AT_ONCE)
        return replace(executor, in_waves=True)


def leaf_statistics(applier: Applier, pool: Pool) -> Array:
    """Sum each leaf's rows by their weights, times their groups' and, given labels, any class weights of the model."""
    model = applier.model
    by_class = model.class_weights is not None
    dataset = applier.open(pool, ["weight", *["group_weight"] * bool(model.loss), *["label"] * by_class])
    target = Target.of(model) if by_class and dataset.width("label") else None
    if by_class and target is None and dataset.width("group_weight"):
        raise InputError("The model has class weights and the data has group weights, so labels are needed. Pass them.")
    return _added_up(applier, dataset, target)


def leaf_counts(applier: Applier, pool: Pool) -> Array:
    """Count the rows in each leaf, whatever their weights."""
    return _added_up(applier, applier.open(pool, []), None)


def _added_up(applier: Applier, dataset: Dataset, target: Target | None) -> Array:
    summing = LeafWeights(applier.forest)
    sums = summing.executor(dataset).reduce(summing, applier.blocks(target), dataset.spans())
    return sums.to_float() * weight_unit(dataset)
