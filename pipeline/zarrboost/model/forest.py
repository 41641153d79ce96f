"""A model's trees laid out flat for the kernels, with the byte columns that their splits read."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from zarrboost.kernels.cpu import exact, forest
from zarrboost.kernels.cpu.jit import Array
from zarrboost.model.borders import Borders
from zarrboost.model.trees import Model, Split

_BORDERS_PER_COLUMN = 255


class Forest:
    """Applies a model to rows in memory. Byte column i holds the bins of feature `numbers[i]` under `borders`.

    Only the features and borders that splits use are there, and a feature with many borders takes several columns.
    """

    def __init__(self, model: Model) -> None:
        self.bias, self.scale = model.bias, model.scale
        splits = [split for tree in model.trees for split in tree.splits]
        by_feature: dict[int, list[Split]] = defaultdict(list)
        for split in sorted(set(splits)):
            by_feature[split.feature].append(split)

        places: dict[Split, tuple[int, int]] = {}
        borders: list[Array] = []
        self.numbers: list[int] = []
        for feature, ascending in by_feature.items():
            for start in range(0, len(ascending), _BORDERS_PER_COLUMN):
                run = ascending[start : start + _BORDERS_PER_COLUMN]
                places.update({split: (len(borders), threshold) for threshold, split in enumerate(run)})
                borders.append(np.array([split.border for split in run], np.float32))
                self.numbers.append(feature)
        self.borders = Borders(borders, [feature in model.nan_high for feature in self.numbers])

        self._columns = np.array([places[split][0] for split in splits], np.int64)
        self._thresholds = np.array([places[split][1] for split in splits], np.uint8)
        self._split_starts = np.cumsum([0] + [len(tree.splits) for tree in model.trees])
        self.leaf_starts = np.cumsum([0] + [len(tree.values) for tree in model.trees])
        self.values = np.concatenate([np.empty((0, model.dimensions))] + [tree.values for tree in model.trees])

    def raw_predictions(self, bins: Array) -> Array:
        """(rows, dimensions)."""
        out = np.zeros((bins.shape[1], len(self.bias)))
        forest.sum_leaf_values(
            bins, self._columns, self._thresholds, self._split_starts, self.leaf_starts, self.values, out
        )
        return out * self.scale + self.bias

    def add_leaf_weights(self, sums: Array, bins: Array, weight: Array) -> None:
        """Add the rows' weights to one exact sum per leaf."""
        for part in _exactly_summable(weight.astype(np.float64)):
            forest.sum_leaf_weights(
                bins, self._columns, self._thresholds, self._split_starts, self.leaf_starts, part, sums
            )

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
