"""SHAP values, as CatBoost defines them.

The players are sets of features: a feature alone, the two of a numeric combination, or the categories of a statistic. A
symmetric tree's values depend only on a row's leaf, so they are worked out once per leaf, and a row costs one lookup.
In any other tree a row meets every node.
"""

from __future__ import annotations

import math
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zarrboost.apply.forest import Forest
from zarrboost.apply.row_function import RowFunction
from zarrboost.arrays import Array
from zarrboost.engine.memory import allocators
from zarrboost.engine.memory.scratch import Scratch, Stretch, from_frames, shared, to_frames
from zarrboost.kernels.cpu import shapley, shapley_paths
from zarrboost.model.ensemble import Model
from zarrboost.model.splits import CtrSplit, Split, features_of
from zarrboost.model.tree import Tree
from zarrboost.pool.rows.batches import PoolBatch

Player = tuple[int, ...]
_MOST_HELD_BYTES, _RUN_BYTES = 48 << 20, 8 << 20


class _Tables(NamedTuple):
    """The SHAP tables of the trees from `first` to `end`, as `shapley.add_contributions` takes them."""

    first: int
    end: int
    values: Array
    starts: Array
    targets: Array
    target_starts: Array


def player_of(split: Split) -> Player:
    categories = split.ctr.tensor.categories if isinstance(split, CtrSplit) else ()
    return categories or tuple(features_of(split))


def needs_dataset_weights(model: Model) -> bool:
    """Tell whether some leaf has a value but no stored weight, so that the data's own weights must be added."""
    return any((np.abs(tree.values[tree.weights == 0]).sum(axis=1) >= 1e-9).any() for tree in model.trees)


class Contributions:
    """The players' Shapley values, summed into columns. Each player's is shared equally among its `columns_of`."""

    def __init__(
        self, model: Model, forest: Forest, weights: Array, columns_of: Mapping[Player, Player], width: int
    ) -> None:
        self._forest, self._shape, self._columns_of = forest, (model.dimensions, width), columns_of
        self._trees, self._scale, self._weights = model.trees, model.scale, weights
        means, paths, n_bytes = [], _Paths(forest), 0
        for number in forest.trees:
            tree = self._weighed(number)
            if tree.symmetric:
                means += [by_coalition[-1] for by_coalition in _coalition_values(tree)]
                n_bytes += tree.values.nbytes * len(_columns(tree, columns_of))
            else:
                means += paths.add(tree, number)
        self._paths = paths.packed() if paths.players else None
        self._columns_of_players = [columns_of[player] for player in paths.players]
        self.expected = model.bias + [math.fsum(means[k :: model.dimensions]) for k in range(model.dimensions)]
        self._key = uuid.uuid4().hex
        self._held = list(self._tables()) if n_bytes <= _MOST_HELD_BYTES else None
        if self._held is not None:  # then tasks need not carry the model
            self._trees, self._weights = [], np.empty(0)

    def _weighed(self, number: int) -> Tree:
        tree = self._trees[number]
        weights = self._weights[slice(*self._forest.leaf_starts[number : number + 2])]
        return replace(
            tree, values=tree.values * self._scale * (weights > 0)[:, None], weights=weights
        )  # as in CatBoost

    def _tables(self) -> Iterator[_Tables]:
        """Work out the SHAP tables, for one run of trees at a time."""
        (dimensions, width), tables, targets, first = self._shape, [], [], 0
        for end in range(1, len(self._trees) + 1):
            tree = self._weighed(end - 1)
            columns = _columns(tree, self._columns_of) if tree.symmetric else []
            tables.append(_table_by_leaf(tree, columns, self._columns_of).ravel() if columns else np.empty(0))
            targets.append((np.arange(dimensions)[:, None] * width + np.array(columns, np.int64)).ravel())
            if end == len(self._trees) or len(tables) * tables[-1].nbytes >= _RUN_BYTES:
                starts = (np.cumsum([0, *map(len, arrays)]) for arrays in (tables, targets))
                yield _Tables(first, end, np.concatenate(tables), next(starts), np.concatenate(targets), next(starts))
                tables, targets, first = [], [], end

    def _from_disk(self) -> Iterator[_Tables]:
        """Read back tables that are too large to hold, which are worked out once in each process."""

        def write() -> tuple[Scratch, list[Stretch]]:
            scratch = Scratch()
            return scratch, [scratch.write(to_frames(tables)) for tables in self._tables()]

        scratch, stretches = shared(self._key, write)
        return (from_frames(scratch.read(stretch)) for stretch in stretches)

    def __call__(self, bins: Array) -> Array:
        """Compute the contributions for binned rows, as (rows, dimensions, columns)."""
        out = allocators.zeros((bins.shape[1], math.prod(self._shape)), np.float64)
        for run in self._from_disk() if self._held is None else self._held:
            shapley.add_contributions(bins, self._forest.between(run.first, run.end).nodes, *run[2:], out)
        by_column = out.reshape(-1, *self._shape)
        if self._paths:
            nodes = self._forest.nodes
            by_player = np.zeros((len(out), len(self._columns_of_players), self._shape[0]))
            shapley_paths.add_by_path(bins, nodes, self._paths, by_player)
            for player, columns in enumerate(self._columns_of_players):
                for column in columns:
                    by_column[:, :, column] += by_player[:, player] / len(columns)
        return by_column


def _columns(tree: Tree, columns_of: Mapping[Player, Player]) -> list[int]:
    return sorted({column for split in tree.splits for column in columns_of[player_of(split)]})


def _coalition_values(tree: Tree) -> Iterator[Array]:
    """Yield each dimension's value of every coalition of a symmetric tree's splits. The last is the tree's mean."""
    return (shapley.coalition_values(values.copy(), tree.weights, len(tree.splits)) for values in tree.values.T)


def _table_by_leaf(tree: Tree, columns: list[int], columns_of: Mapping[Player, Player]) -> Array:
    """Tabulate what a symmetric tree adds to its columns, as (dimensions, columns, leaves)."""
    players = list(dict.fromkeys(map(player_of, tree.splits)))
    player_of_split = np.array([players.index(player_of(split)) for split in tree.splits], np.int64)
    table = np.zeros((tree.values.shape[1], len(columns), tree.n_leaves))
    for dimension, by_coalition in enumerate(_coalition_values(tree)):
        for player, by_leaf in zip(players, shapley.shapley_by_leaf(by_coalition, player_of_split, len(players)).T):
            for column in columns_of[player]:
                table[dimension, columns.index(column)] += by_leaf / len(columns_of[player])
    return table


class _Paths:
    """A collector of the arrays that `shapley_paths.Paths` describes."""

    def __init__(self, forest: Forest) -> None:
        self.players: dict[Player, int] = {}
        self._forest, self._trees = forest, list[tuple[int, int, int]]()  # with their depths and points
        self._players = np.zeros(len(forest.nodes.columns), np.int64)
        self._shares = np.zeros(forest.nodes.children.shape)
        self._values = np.zeros_like(forest.values)

    def add(self, tree: Tree, number: int) -> list[float]:
        """Add a tree's paths, and return its mean in each dimension."""
        sides = tree.side_sums(tree.weights)
        splits = slice(*self._forest.nodes.starts[number : number + 2])
        np.divide(sides, sides.sum(axis=1, keepdims=True), out=self._shares[splits], where=sides > 0)
        self._players[splits] = [self.players.setdefault(player_of(split), len(self.players)) for split in tree.splits]
        self._values[slice(*self._forest.leaf_starts[number : number + 2])] = tree.values
        n_players = shapley_paths.most_players(self._forest.nodes.children[splits], self._players[splits])
        self._trees.append((number, tree.depth, (n_players + 1) // 2))
        return [math.fsum(values * tree.weights) / (sides[0].sum() or 1) for values in tree.values.T]

    def packed(self) -> shapley_paths.Paths:
        trees, depths, n_points = np.array(self._trees).T.copy()
        sizes = np.unique(n_points)
        return shapley_paths.Paths(
            trees=trees,
            depths=depths,
            rule_starts=np.column_stack([(sizes.cumsum() - sizes)[sizes.searchsorted(n_points)], n_points]),
            rules=np.concatenate(list(map(shapley_paths.gauss_rule, sizes.tolist()))),
            players=self._players,
            shares=self._shares,
            leaf_starts=self._forest.leaf_starts,
            values=self._values,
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
