"""Checking whether grown trees meet constraints, which a model from CatBoost's formats does not record."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.splits import FloatSplit, SidedSplit, Split, features_of
from zarrboost.model.tree import Tree


def is_monotone(tree: Tree, feature: int, direction: float) -> bool:
    """Tell whether a tree of one dimension is sure to rise with a feature, or with a negative `direction` to fall."""
    borders = {}
    for node, split in enumerate(tree.splits):
        if feature in features_of(split):
            if not isinstance(split, FloatSplit | SidedSplit):  # a statistic or a combination has no direction
                return False
            borders[node] = split.border
    values = direction * tree.values[:, 0]
    if tree.children is not None:
        return _rises_at_nodes(values, tree.children, borders)
    # Each row of `lines` has the leaves that a row passes through as this feature alone rises.
    steps = np.cumsum([0, *(1 << level for level in sorted(borders, key=borders.__getitem__))])
    leaves = np.arange(tree.n_leaves)
    lines = leaves[(leaves & steps[-1]) == 0][:, None] + steps
    return bool((np.diff(values[lines]) >= 0).all())


def _rises_at_nodes(values: Array, children: Array, nodes: Iterable[int]) -> bool:
    """Tell whether no leaf to the left of any of these nodes is above a leaf to its right."""
    lowest = {~leaf: value for leaf, value in enumerate(values.tolist())}
    highest = dict(lowest)
    for node, (left, right) in reversed(list(enumerate(children.tolist()))):
        lowest[node], highest[node] = min(lowest[left], lowest[right]), max(highest[left], highest[right])
    return all(highest[children[node, 0]] <= lowest[children[node, 1]] for node in nodes)


def forbidden_interaction(trees: Iterable[Tree], lists: Array) -> list[int]:
    """Find the features of a path from a root that no list has all of, if any. `lists` is from `lists_by_feature`."""
    for path in (path for tree in trees for path in _paths(tree)):
        features = sorted({feature for split in path for feature in features_of(split)})
        if features and not np.bitwise_and.reduce(lists[features]).any():
            return features
    return []


def _paths(tree: Tree) -> Iterable[Sequence[Split]]:
    """Give the splits on the way to each leaf. In a symmetric tree they are the same for all."""
    if tree.symmetric:
        return [tree.splits]
    return ([tree.splits[turn.node] for turn in turns] for _, turns in tree.paths())
