"""A model's trees laid out flat for the kernels."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from zarrboost.apply.binarizer import Binarizer
from zarrboost.arrays import Array
from zarrboost.kernels.arguments import Nodes
from zarrboost.kernels.devices import device_of
from zarrboost.model.compiled import CompiledModel
from zarrboost.model.ensemble import Model, tree_range


class Forest:
    """A model's trees, laid out to run on the byte columns that its `binarizer` makes from rows."""

    def __init__(self, model: Model) -> None:
        self.bias, self.scale = model.bias, model.scale
        compiled, self.trees = CompiledModel(model), range(len(model.trees))
        self.binarizer = binarizer = Binarizer(compiled)
        self.leaf_starts, self.values = compiled.leaf_starts, compiled.leaf_values
        children = [np.zeros((len(tree.splits), 2)) if tree.children is None else tree.children for tree in model.trees]
        self.nodes = Nodes(
            columns=binarizer.columns[compiled.tests],
            thresholds=binarizer.thresholds[compiled.tests],
            sets=binarizer.sets[compiled.tests],
            members=binarizer.members,
            children=np.concatenate([np.empty((0, 2)), *children]).astype(np.int32),
            starts=compiled.split_starts,
        )

    def on(self, gpu: int | None) -> Forest:
        """Give the same trees, run on the GPU with this number, or for None on the CPU."""
        if gpu == self.binarizer.gpu:
            return self
        moved = copy.copy(self)
        moved.binarizer = copy.copy(self.binarizer)
        moved.binarizer.gpu = gpu
        return moved

    def between(self, start: int, end: int) -> Forest:
        """Select trees `start` to `end`, where 0 means the last. As in CatBoost, the bias goes with the first tree."""
        if (start, end) == (0, 0):
            return self
        part, (start, end) = copy.copy(self), tree_range(start, end, len(self.trees))
        part.trees = self.trees[start:end]
        part.leaf_starts = self.leaf_starts[start : end + 1]
        part.nodes = self.nodes._replace(starts=self.nodes.starts[start : end + 1])
        part.bias = self.bias * (start == 0)
        return part

    @property
    def n_leaves(self) -> int:
        return int(self.leaf_starts[-1] - self.leaf_starts[0])

    def parts(self, most_leaves: int) -> Iterator[Forest]:
        """Divide the forest into runs of trees, each with at most so many leaves or else a single tree."""
        start = 0
        while start < len(self.trees):
            end = int(np.searchsorted(self.leaf_starts, self.leaf_starts[start] + most_leaves, "right")) - 1
            yield self.between(start, end := max(end, start + 1))
            start = end

    def raw_predictions(self, bins: Array) -> Array:
        """Compute the raw scores of binned rows, as (rows, dimensions)."""
        out = np.zeros((bins.shape[1], len(self.bias)))
        self.add_leaf_values(bins, out)
        return out * self.scale + self.bias

    def add_leaf_values(self, bins: Array, sums: Array) -> None:
        device_of(bins).forest.sum_leaf_values(bins, self.nodes, self.leaf_starts, self.values, sums)

    def leaf_indexes(self, bins: Array) -> Array:
        """Find each row's leaf in each tree, as (trees, rows)."""
        return device_of(bins).forest.leaf_indexes(bins, self.nodes)

    def add_leaf_weights(self, sums: Array, bins: Array, weight: Array) -> None:
        """Add the rows' weights to one exact sum for each leaf of these trees."""
        for part in _exactly_summable(weight.astype(np.float64)):
            device_of(bins).forest.sum_leaf_weights(
                bins, self.nodes, self.leaf_starts - self.leaf_starts[0], part, sums
            )


_forests: WeakKeyDictionary[Model, Forest] = WeakKeyDictionary()


def forest_of(model: Model) -> Forest:
    """Give a model's forest, which is laid out once and kept for as long as the model lives."""
    if (forest := _forests.get(model)) is None:
        forest = _forests[model] = Forest(model)
    return forest


def _exactly_summable(weight: Array) -> list[Array]:
    """Cut weights into bands of bits so narrow that float64 adds any of a band's entries without rounding.

    One band is enough unless the weights span several orders of magnitude.
    """
    bits = 53 - len(weight).bit_length()
    bands = []
    while largest := weight.max(initial=0):
        unit = np.ldexp(1.0, int(np.frexp(largest)[1]) - bits)
        bands.append(np.floor(weight / unit) * unit)
        weight = weight - bands[-1]
    return bands
