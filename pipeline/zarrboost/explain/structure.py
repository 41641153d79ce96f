"""Importances that follow from the trees alone."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.ensemble import Model
from zarrboost.model.splits import CtrSplit, PairSplit, Split, features_of
from zarrboost.model.tree import Tree


def prediction_values_change(model: Model, weights: Array) -> Array:
    """Measure by feature how much the two sides of its splits differ in value. The results sum to 100."""
    totals, start = np.zeros(len(model.schema.names)), 0
    for tree in model.trees:
        of_tree, start = weights[start : start + tree.n_leaves], start + tree.n_leaves
        changes = _changes_by_level(tree, of_tree) if tree.symmetric else _changes_by_node(tree, of_tree)
        for features, change in zip(map(features_of, tree.splits), changes):
            for feature in features:
                totals[feature] += change / len(features)
    return totals * (100 / totals.sum()) if totals.any() else totals


def _changes_by_level(tree: Tree, weights: Array) -> Iterator[float]:
    """Yield each level's change, between the leaves that differ in its answer alone."""
    for depth in range(len(tree.splits)):
        pairs = -1, 2, 1 << depth
        yield _spread(weights.reshape(pairs), tree.values.reshape(*pairs, tree.values.shape[1])).sum()


def _changes_by_node(tree: Tree, weights: Array) -> Iterator[float]:
    """Yield each node's change, between the means of its two sides."""
    sides, sums = tree.side_sums(weights), tree.side_sums(tree.values * weights[:, None])
    yield from _spread(sides, np.divide(sums, sides[..., None], out=np.zeros_like(sums), where=sides[..., None] > 0))


def _spread(weights: Array, values: Array) -> Array:
    """Sum the weighted squares of pairs of values about their mean. A pair lies along the second axis."""
    both = weights.sum(axis=1)
    pair_weight = np.divide(weights.prod(axis=1), both, out=np.zeros_like(both), where=both > 0)
    return pair_weight * np.square(values[:, 0] - values[:, 1]).sum(axis=-1)


def interactions(model: Model) -> Array:
    """List rows of (feature, feature, strength), strongest first, with strengths that sum to 100."""
    totals: dict[tuple[int, int], float] = defaultdict(float)
    for tree in model.trees:
        for split, other, amount in _pairs_of_levels(tree) if tree.symmetric else _pairs_on_paths(tree):
            pairs = list(itertools.product(features_of(split), features_of(other)))
            for first, second in pairs:
                if first != second:
                    totals[min(first, second), max(first, second)] += amount / len(pairs)
    total = math.fsum(totals.values()) or 1.0
    rows = sorted(((*pair, 100 * amount / total) for pair, amount in totals.items()), key=lambda row: -row[2])
    return np.array(rows, np.float64).reshape(-1, 3)


def _pairs_of_levels(tree: Tree) -> Iterator[tuple[Split, Split, float]]:
    """Yield each two splits, and by how much the leaves at which their answers differ outweigh the others."""
    leaves = np.arange(tree.n_leaves)
    for (depth, split), (other_depth, other) in itertools.combinations(enumerate(tree.splits), 2):
        if _column(split) != _column(other):
            differ = ((leaves >> depth) ^ (leaves >> other_depth)) & 1
            yield split, other, np.abs((tree.values * (2 * differ - 1)[:, None]).sum(axis=0)).sum()


def _pairs_on_paths(tree: Tree) -> Iterator[tuple[Split, Split, float]]:
    """Yield each two splits on a path, and how strongly they interact in the leaves that lie below both."""
    assert tree.children is not None
    numbers: dict[Split, int] = {}
    of_nodes = [numbers.setdefault(split, len(numbers)) for split in tree.splits]
    splits, sides = list(numbers), tree.side_sums(tree.values)
    sums: dict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(tree.values.shape[1]))
    above: dict[int, list[tuple[int, int]]] = {0: []}  # each node's turns, as splits and sides
    for node, (own, children) in enumerate(zip(of_nodes, tree.children.tolist())):
        turns, difference = above.pop(node), sides[node, 1] - sides[node, 0]
        for other, side in turns:
            sums[min(own, other), max(own, other)] += -difference if side else difference
        above |= {child: [*turns, (own, side)] for side, child in enumerate(children) if child > 0}
    for (first, second), total in sums.items():
        if _column(splits[first]) != _column(splits[second]):
            yield splits[first], splits[second], np.abs(total).sum()


def _column(split: Split) -> object:
    if isinstance(split, PairSplit):
        return split.pair
    return split.ctr if isinstance(split, CtrSplit) else split.feature
