"""SHAP values, as CatBoost defines them.

The players are sets of features: a numeric or one-hot feature alone, or the categorical features of a statistic. A
tree's values depend only on a row's leaf, so they are worked out once per leaf, and a row costs one lookup per tree.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from zarrboost.apply.forest import Forest
from zarrboost.apply.results import RowFunction
from zarrboost.arrays import Array
from zarrboost.kernels.cpu import shapley
from zarrboost.model.ensemble import Model
from zarrboost.model.splits import CtrSplit, Split
from zarrboost.pool.batches import PoolBatch

Player = tuple[int, ...]


def player_of(split: Split) -> Player:
    return split.ctr.tensor.categories if isinstance(split, CtrSplit) else (split.feature,)


def needs_dataset_weights(model: Model) -> bool:
    """Whether some leaf has a value but no stored weight, so that the data's own weights must be added."""
    return any((np.abs(tree.values[tree.weights == 0]).sum(axis=1) >= 1e-9).any() for tree in model.trees)


class Contributions:
    """Sums the players' Shapley values into columns. Each player's value is shared equally among its `columns_of`."""

    def __init__(
        self, model: Model, forest: Forest, weights: Array, columns_of: Mapping[Player, Player], width: int
    ) -> None:
        self._forest, self._shape = forest, (model.dimensions, width)
        tables, targets, means = [], [], []
        for tree, leaf_weights in zip(model.trees, np.split(weights, forest.leaf_starts[1:-1])):
            players = list(dict.fromkeys(map(player_of, tree.splits)))
            player_of_split = np.array([players.index(player_of(split)) for split in tree.splits], np.int64)
            columns = sorted({column for player in players for column in columns_of[player]})
            table = np.zeros((model.dimensions, len(columns), len(tree.values)))
            for dimension, values in enumerate(tree.values.T * model.scale * (leaf_weights > 0)):  # as CatBoost does
                worth = shapley.coalition_values(values.copy(), leaf_weights, len(tree.splits))
                means.append(worth[-1])
                for player, own in zip(players, shapley.shapley_by_leaf(worth, player_of_split, len(players)).T):
                    for column in columns_of[player]:
                        table[dimension, columns.index(column)] += own / len(columns_of[player])
            tables.append(table.ravel())
            targets.append((np.arange(model.dimensions)[:, None] * width + np.array(columns, np.int64)).ravel())
        self.expected = model.bias + [math.fsum(means[k :: model.dimensions]) for k in range(model.dimensions)]
        self._tables = (
            np.concatenate([np.empty(0), *tables]),
            np.cumsum([0, *map(len, tables)]),
            np.concatenate([np.empty(0, np.int64), *targets]),
            np.cumsum([0, *map(len, targets)]),
        )

    def __call__(self, bins: Array) -> Array:
        """(rows, dimensions, columns)."""
        out = np.zeros((bins.shape[1], math.prod(self._shape)))
        shapley.add_contributions(bins, *self._forest.splits, *self._tables, out)
        return out.reshape(-1, *self._shape)


class ShapValues(RowFunction):
    """A value per feature and then the expected value, for each dimension if there are several."""

    name = "shap"
    title = "shap_values"
    dtype = np.dtype(np.float64)

    def __init__(self, model: Model, forest: Forest, weights: Array) -> None:
        names = [*model.schema.names, "expected_value"]
        players = {player_of(split) for tree in model.trees for split in tree.splits}
        self._forest = forest
        self._contributions = Contributions(model, forest, weights, {player: player for player in players}, len(names))
        self.axes, self.columns = {"feature": names}, names
        if model.dimensions > 1:
            self.axes = {"class": model.outputs, "feature": names}
            self.columns = [f"{name}_{label}" for label in model.outputs for name in names]

    def __call__(self, batch: PoolBatch) -> Array:
        values = self._contributions(self._forest.binarizer.bins(batch))
        values[:, :, -1] = self._contributions.expected + (batch.baseline().T if batch.has("baseline") else 0)
        return values.reshape(batch.n_rows, *self.shape)
