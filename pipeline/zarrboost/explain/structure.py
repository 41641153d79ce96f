"""Importances that follow from the trees alone."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.ensemble import Model
from zarrboost.model.splits import CtrSplit, Split, features_of


def prediction_values_change(model: Model, weights: Array) -> Array:
    """By feature, summing to 100: how much the leaves that differ only in one of its splits differ in value."""
    totals, start = np.zeros(len(model.schema.names)), 0
    for tree in model.trees:
        own, start = weights[start : start + len(tree.values)], start + len(tree.values)
        for depth, split in enumerate(tree.splits):
            sides, values = own.reshape(-1, 2, 1 << depth), tree.values.reshape(-1, 2, 1 << depth, model.dimensions)
            both = sides.sum(axis=1)
            mass = np.divide(sides.prod(axis=1), both, out=np.zeros_like(both), where=both > 0)
            earned, features = (mass * np.square(values[:, 0] - values[:, 1]).sum(axis=-1)).sum(), features_of(split)
            np.add.at(totals, features, earned / len(features))
    return totals * (100 / totals.sum()) if totals.any() else totals


def interactions(model: Model) -> Array:
    """Rows of (feature, feature, strength), strongest first, with strengths that sum to 100."""
    totals: dict[tuple[int, int], float] = defaultdict(float)
    for tree in model.trees:
        leaves = np.arange(len(tree.values))
        for (depth, split), (other_depth, other) in itertools.combinations(enumerate(tree.splits), 2):
            if _column(split) != _column(other):
                differ = ((leaves >> depth) ^ (leaves >> other_depth)) & 1
                amount = np.abs((tree.values * (2 * differ - 1)[:, None]).sum(axis=0)).sum()
                pairs = list(itertools.product(features_of(split), features_of(other)))
                for first, second in pairs:
                    if first != second:
                        totals[min(first, second), max(first, second)] += amount / len(pairs)
    total = math.fsum(totals.values()) or 1.0
    rows = sorted(((*pair, 100 * amount / total) for pair, amount in totals.items()), key=lambda row: -row[2])
    return np.array(rows, np.float64).reshape(-1, 3)


def _column(split: Split) -> object:
    return split.ctr if isinstance(split, CtrSplit) else split.feature
