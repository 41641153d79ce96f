"""A model's trees laid out flat for the kernels."""

from __future__ import annotations

import numpy as np

from zarrboost.kernels.cpu import exact, forest
from zarrboost.kernels.cpu.jit import Array
from zarrboost.model.binarizer import Binarizer
from zarrboost.model.trees import Model


class Forest:
    """Applies a model to the byte columns that its `binarizer` makes from rows."""

    def __init__(self, model: Model) -> None:
        self.bias, self.scale = model.bias, model.scale
        splits = [split for tree in model.trees for split in tree.splits]
        self.binarizer = Binarizer(splits, model.tables, model.nan_high)
        self.leaf_starts = np.cumsum([0] + [len(tree.values) for tree in model.trees])
        self.values = np.concatenate([np.empty((0, model.dimensions))] + [tree.values for tree in model.trees])
        self._layout = (
            np.array([self.binarizer.places[split][0] for split in splits], np.int64),
            np.array([self.binarizer.places[split][1] for split in splits], np.uint8),
            np.cumsum([0] + [len(tree.splits) for tree in model.trees]),
            self.leaf_starts,
        )

    def sum_over_trees(self, bins: Array, by_leaf: Array) -> Array:
        """For each row, the sum of by_leaf (leaves, width) over the leaves that it falls in."""
        out = np.zeros((bins.shape[1], by_leaf.shape[1]))
        forest.sum_leaf_values(bins, *self._layout, by_leaf, out)
        return out

    def raw_predictions(self, bins: Array) -> Array:
        """(rows, dimensions)."""
        return self.sum_over_trees(bins, self.values) * self.scale + self.bias

    def add_leaf_weights(self, sums: Array, bins: Array, weight: Array) -> None:
        """Add the rows' weights to one exact sum per leaf."""
        for part in _exactly_summable(weight.astype(np.float64)):
            forest.sum_leaf_weights(bins, *self._layout, part, sums)

    def no_leaf_weights(self) -> Array:
        return exact.zeros(len(self.values))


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
