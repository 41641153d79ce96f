"""Drift: whether new rows fill a model's leaves as its training rows, or those of a reference table, did.

Splits on category statistics are summed out of the leaves, because training rows met those statistics while they were
still incomplete. A categorical feature is compared by the shares of its levels instead, which its table records.
A numeric combination that moved counts for both its features, unless the moves of either account for half of it.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from zarrboost.apply.applier import Applier
from zarrboost.apply.forest import Forest
from zarrboost.apply.leaf_statistics import LeafSums, LeafWeights
from zarrboost.arrays import Array
from zarrboost.display import Summary
from zarrboost.engine.reduction import Reduction
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.features import keys
from zarrboost.model.ensemble import Model
from zarrboost.model.splits import CtrSplit, CtrTable, Tensor, features_of
from zarrboost.model.tree import Tree, Turn
from zarrboost.param_rules import whole
from zarrboost.params import clean
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.blocks import Block
from zarrboost.pool.rows.labels import Target

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SIGMAS = 6.0  # of allowance for chance, which for one split comes to 4.4 standard errors, since many are compared
_LEVELS = 64  # the most frequent of a categorical feature, which are compared one by one
_LEAST_COUNT = 30  # of such a level in training


@dataclass(frozen=True, repr=False)
class Drift:
    """How far rows have moved from training. `features` has the share that moved in each, largest first.

    `score` is the largest of those, or the mean share that moved between the leaves of a tree if that is larger. What
    chance would explain is taken off, so rows like the reference's score about 0, and nothing scores above 1.
    """

    score: float
    features: pd.Series

    def __repr__(self) -> str:
        return repr(self._summary())

    def _repr_html_(self) -> str:
        return self._summary()._repr_html_()

    def _summary(self) -> Summary:
        facts = {"score": f"{self.score:.3f}", "features that moved": len(self.features)}
        rows = [(name, f"{share:.1%}") for name, share in self.features.items()]
        return Summary("Drift", facts, ["feature", "rows that moved"], rows)

    def plot(self, *, max_features: int = 20) -> Figure:
        """Draw a bar for each of the features that moved most."""
        from zarrboost.plots import bars

        return bars.drift(self.score, self.features, clean("max_features", max_features, whole(1)))


class _Sample(NamedTuple):
    leaf_weights: Array
    size: float  # the number of equally weighted rows that would be as informative
    levels: dict[int, Array]  # by feature, the rows in each frequent level, in the other known levels, and in new ones


class Levels:
    """A counter of rows by a category's frequent levels, and then by its other known levels and by new ones."""

    def __init__(self, table: CtrTable) -> None:
        rows = table.rows()
        frequent = [at for at in np.argsort(-rows, kind="stable")[:_LEVELS] if rows[at] >= _LEAST_COUNT]
        self._index = keys.index_keys(table.keys)
        self._cells = np.full(len(rows) + 1, len(frequent), np.uint8)
        self._cells[frequent], self._cells[-1] = np.arange(len(frequent)), len(frequent) + 1
        # A row whose level no other row has would have been new to a model trained without it (Good and Turing).
        alone, cut = int((rows == 1).sum()), max((table.n_rows or 0) - int(rows.sum()), 0)
        self.in_training = np.append(rows[frequent], [rows.sum() - rows[frequent].sum() - alone, alone + cut])

    def as_counted(self) -> Array:
        """Give what `count` would find among the training rows themselves, in which no level is new."""
        return np.append(self.in_training[:-2], [self.in_training[-2:].sum(), 0])

    def count(self, hashes: Array) -> Array:
        row_keys = np.zeros(len(hashes), np.uint64)
        keys.chain_category(row_keys, hashes)
        return np.bincount(self._cells[keys.find_keys(*self._index, row_keys)], minlength=len(self.in_training))


class _Sums(NamedTuple):
    leaves: LeafSums
    moments: Array  # the exact sums of the weights and of their squares
    levels: list[Array]


@dataclass(frozen=True)
class _Sampling(Reduction[Block, _Sums, _Sums]):
    leaf_weights: LeafWeights
    levels: list[Levels]  # of the features whose hashes the blocks have
    name = "drift"

    def start(self) -> _Sums:
        counts = [np.zeros(len(levels.in_training), np.int64) for levels in self.levels]
        return _Sums(self.leaf_weights.start(), exact.zeros(2), counts)

    def add(self, sums: _Sums, block: Block) -> _Sums:
        self.leaf_weights.add(sums.leaves, block)
        exact.add_weights(sums.moments[0], block.weight)
        exact.add_weighted(sums.moments[1], block.weight.astype(np.float64), block.weight)
        for counts, levels, hashes in zip(sums.levels, self.levels, block.hashes):
            counts += levels.count(hashes[block.weight > 0])
        return sums

    def finish(self, sums: _Sums) -> _Sums:
        return sums._replace(leaves=sums.leaves.finish())


def leaf_drift(applier: Applier, pool: Pool, reference: Pool | None) -> Drift:
    model, forest = applier.model, applier.forest
    levels = {
        feature: Levels(model.tables[Tensor((feature,))])
        for feature in forest.binarizer.categories
        if Tensor((feature,)) in model.tables
    }
    roles = ["weight", "group_weight"]
    if reference is not None:
        datasets = [applier.open(rows, roles) for rows in (pool, reference)]
        # A column of weights that only one of the tables happens to have would look like drift.
        asked = [role for role in roles if any(getattr(rows, role) is not None for rows in (pool, reference))]
        shared = [role for role in roles if all(dataset.width(role) for dataset in datasets)]
        now, before = (_sample(applier, levels, dataset.only(asked + shared), None) for dataset in datasets)
        # The reference may be the training table, in which no level is new, so rare and new levels count as one.
        for sample in (now, before):
            for feature, counts in sample.levels.items():
                sample.levels[feature] = np.append(counts[:-2], counts[-2:].sum())
        return _compare(model, forest, now, before)

    by_class = model.class_weights is not None
    dataset = applier.open(pool, roles + ["label"] * by_class)
    weighted = dataset.width("weight") or dataset.width("group_weight")
    like_training = not by_class or dataset.width("label")
    in_training = {feature: of_feature.in_training for feature, of_feature in levels.items()}
    if model.leaf_rows is not None and not (weighted and like_training):
        before = _Sample(model.leaf_rows, model.n_rows or 1, in_training)
        return _compare(model, forest, _sample(applier, levels, dataset.only([]), None), before)
    if not (like_training and model.leaf_weights.any()):
        lack = (
            "has no leaf weights"
            if like_training
            else "has leaf weights that include class weights, and the data has no labels"
        )
        raise InputError(f"The model {lack}. Pass a reference table to compare with.")
    before = _Sample(model.leaf_weights, model.n_rows or model.trees[0].weights.sum(), in_training)
    return _compare(model, forest, _sample(applier, levels, dataset, Target.of(model) if by_class else None), before)


def _sample(applier: Applier, levels: dict[int, Levels], dataset: Dataset, target: Target | None) -> _Sample:
    sampling = _Sampling(LeafWeights(applier.forest), list(levels.values()))
    sums = sampling.leaf_weights.executor(dataset).reduce(
        sampling, applier.blocks(target, list(levels)), dataset.spans()
    )
    total, squares = exact.to_float(sums.moments)
    if not total:
        raise InputError("Drift cannot be measured on a table with no rows that have weight.")
    return _Sample(sums.leaves.to_float(), total * total / squares, dict(zip(levels, sums.levels)))


def _moved(now: Array, before: Array, variance: float, sigmas: float) -> float:
    """Measure the total variation distance between two sets of weights, less what sampling alone would give."""
    if not (now.any() and before.any()):
        return 0.0
    p, q = now / now.sum(), before / before.sum()
    errors = np.sqrt(variance * (p + q) / 2 * (1 - (p + q) / 2))
    # The absolute value of a normal error has mean 0.8 and, allowing for the errors' summing to zero, deviation 0.85.
    chance = 0.8 * errors.sum() + sigmas * 0.85 * math.sqrt(np.square(errors).sum())
    return max(float(np.abs(p - q).sum() - chance) / 2, 0.0)


# For two sets of a tree's leaf weights: their sums in the cells that its plain splits make, as (2, cells), and for
# each such split its features and their sums on its sides.
_Divisions = tuple[Array, list[tuple[list[int], Array]]]


def _divisions_by_level(tree: Tree, weights: Array) -> _Divisions:
    splits = tree.splits[::-1]  # the last split is the first axis
    statistics = tuple(axis for axis, split in enumerate(splits, 1) if isinstance(split, CtrSplit))
    cells = weights.reshape((2,) * (1 + len(splits))).sum(statistics)
    features = [features_of(split) for split in splits if not isinstance(split, CtrSplit)]
    axes = range(1, cells.ndim)
    sides = [cells.sum(tuple(other for other in axes if other != axis)) for axis in axes]
    return cells.reshape(2, -1), list(zip(features, sides))


def _divisions_by_node(tree: Tree, weights: Array) -> _Divisions:
    """Divide a tree's weights into cells that end at the first statistic. A feature moves only at its own nodes."""
    cells: dict[tuple[Turn, ...], Array] = defaultdict(lambda: np.zeros(2))
    for leaf, path in tree.paths():
        plain = tuple(itertools.takewhile(lambda turn: not isinstance(tree.splits[turn.node], CtrSplit), path))
        cells[plain] += weights[:, leaf]
    shares = tree.side_sums((weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)).T)
    sides = []
    for node in sorted({turn.node for path in cells for turn in path}):
        reaching = shares[node].sum(axis=0)
        if common := reaching.min():  # the share of the rows that reach the node in both
            divided = np.vstack([shares[node] / reaching * common, [1 - common] * 2])
            sides.append((features_of(tree.splits[node]), divided.clip(0).T))
    return np.array(list(cells.values())).T, sides


def _compare(model: Model, forest: Forest, now: _Sample, before: _Sample) -> Drift:
    variance = 1 / now.size + 1 / before.size
    moved: dict[int, float] = defaultdict(float)
    in_pairs: dict[tuple[int, ...], float] = defaultdict(float)
    by_tree = []
    for tree, start, stop in zip(model.trees, forest.leaf_starts, forest.leaf_starts[1:]):
        divide = _divisions_by_level if tree.symmetric else _divisions_by_node
        cells, sides = divide(tree, np.array([now.leaf_weights[start:stop], before.leaf_weights[start:stop]]))
        if sides:
            by_tree.append(_moved(cells[0], cells[1], variance, 0))
        for (feature, *other), weights in sides:
            share = _moved(weights[0], weights[1], variance, _SIGMAS)
            if other:
                in_pairs[feature, *other] = max(in_pairs[feature, *other], share)
            else:
                moved[feature] = max(moved[feature], share)
    unexplained = {pair: share for pair, share in in_pairs.items() if 2 * sum(moved[at] for at in pair) < share}
    for pair, share in unexplained.items():
        moved.update({at: max(moved[at], share) for at in pair})
    for feature, counts in now.levels.items():
        old = before.levels[feature]
        moved[feature] = _moved(counts, old, 1 / counts.sum() + 1 / max(old.sum(), 1), _SIGMAS)
    features = pd.Series(
        {model.schema.names[at]: share for at, share in sorted(moved.items()) if share}, dtype=float, name="drift"
    )
    score = max([float(np.mean(by_tree or 0)), *features])
    return Drift(score, features.sort_values(ascending=False, kind="stable").rename_axis("feature"))
