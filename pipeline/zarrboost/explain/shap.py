"""SHAP values, as CatBoost defines them.

The players are sets of features: a numeric or one-hot feature alone, or the categorical features of a statistic. A
symmetric tree's values depend only on a row's leaf, so they are worked out once per leaf, and a row costs one lookup.
In any other tree a row meets the path to every leaf.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from zarrboost.apply.forest import Forest
from zarrboost.apply.row_function import RowFunction
from zarrboost.arrays import Array
from zarrboost.engine import host
from zarrboost.kernels.cpu import shapley
from zarrboost.model.ensemble import Model
from zarrboost.model.splits import CtrSplit, Split
from zarrboost.model.tree import Tree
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
        tables, targets, means, paths = [], [], [], _Paths()
        for number, (tree, leaf_weights) in enumerate(zip(model.trees, np.split(weights, forest.leaf_starts[1:-1]))):
            values = tree.values * model.scale * (leaf_weights > 0)[:, None]  # as CatBoost does
            weighed = replace(tree, values=values, weights=leaf_weights)
            if tree.symmetric:
                columns, table, mean = _table_by_leaf(weighed, columns_of)
            else:
                columns, table, mean = [], np.empty(0), paths.add(weighed, forest.nodes.starts[number])
            tables.append(table.ravel())
            targets.append((np.arange(model.dimensions)[:, None] * width + np.array(columns, np.int64)).ravel())
            means += mean
        self._paths = paths.packed() if paths.players else None
        self._columns_of_players = [columns_of[player] for player in paths.players]
        self.expected = model.bias + [math.fsum(means[k :: model.dimensions]) for k in range(model.dimensions)]
        self._tables = (
            np.concatenate([np.empty(0), *tables]),
            np.cumsum([0, *map(len, tables)]),
            np.concatenate([np.empty(0, np.int64), *targets]),
            np.cumsum([0, *map(len, targets)]),
        )

    def __call__(self, bins: Array) -> Array:
        """(rows, dimensions, columns)."""
        out = host.zeros((bins.shape[1], math.prod(self._shape)), np.float64)
        shapley.add_contributions(bins, *self._forest.nodes, *self._tables, out)
        by_column = out.reshape(-1, *self._shape)
        if self._paths:
            nodes, by_player = self._forest.nodes, np.zeros((len(out), len(self._columns_of_players), self._shape[0]))
            shapley.add_by_path(bins, nodes.columns, nodes.thresholds, self._paths, by_player)
            for player, columns in enumerate(self._columns_of_players):
                for column in columns:
                    by_column[:, :, column] += by_player[:, player] / len(columns)
        return by_column


def _table_by_leaf(tree: Tree, columns_of: Mapping[Player, Player]) -> tuple[list[int], Array, list[float]]:
    """For a symmetric tree: the columns that it adds to, (dimensions, those columns, leaves), and its means."""
    players = list(dict.fromkeys(map(player_of, tree.splits)))
    player_of_split = np.array([players.index(player_of(split)) for split in tree.splits], np.int64)
    columns = sorted({column for player in players for column in columns_of[player]})
    table, means = np.zeros((tree.values.shape[1], len(columns), tree.n_leaves)), []
    for dimension, values in enumerate(tree.values.T):
        worth = shapley.coalition_values(values.copy(), tree.weights, len(tree.splits))
        means.append(worth[-1])
        for player, by_leaf in zip(players, shapley.shapley_by_leaf(worth, player_of_split, len(players)).T):
            for column in columns_of[player]:
                table[dimension, columns.index(column)] += by_leaf / len(columns_of[player])
    return columns, table, means


class _Paths:
    """Collects what `shapley.Paths` describes."""

    def __init__(self) -> None:
        self.players: dict[Player, int] = {}
        self._values: list[Array] = []
        self._turns: list[list[tuple[int, int, int]]] = []
        self._shares: list[dict[int, float]] = []  # by player

    def add(self, tree: Tree, first_split: int) -> list[float]:
        """Returns the tree's means."""
        sides = tree.side_sums(tree.weights)
        for leaf, path in tree.paths():
            if tree.weights[leaf] > 0:  # the others are worth nothing
                shares: dict[int, float] = {}
                turns = []
                for node, side in path:
                    player = self.players.setdefault(player_of(tree.splits[node]), len(self.players))
                    shares[player] = shares.get(player, 1.0) * sides[node, side] / sides[node].sum()
                    turns.append((first_split + node, side, list(shares).index(player)))
                self._values.append(tree.values[leaf])
                self._turns.append(turns)
                self._shares.append(shares)
        return [math.fsum(values * tree.weights) / (sides[0].sum() or 1) for values in tree.values.T]

    def packed(self) -> shapley.Paths:
        return shapley.Paths(
            values=np.array(self._values),
            turns=np.array([turn for turns in self._turns for turn in turns], np.int64),
            turn_starts=np.cumsum([0, *map(len, self._turns)]),
            players=np.array([player for shares in self._shares for player in shares], np.int64),
            shares=np.array([share for shares in self._shares for share in shares.values()]),
            player_starts=np.cumsum([0, *map(len, self._shares)]),
        )


class ShapValues(RowFunction):
    """A value per feature and then the expected value, for each dimension if there are several."""

    name = "shap"
    title = "shap_values"
    dtype = np.dtype(np.float64)

    def __init__(self, model: Model, forest: Forest, weights: Array) -> None:
        names = [*model.schema.names, "expected_value"]
        players = set(map(player_of, model.splits))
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
