"""Drift: whether new rows fill a model's leaves as its training rows, or those of a reference table, did.

Splits on category statistics are summed out of the leaves, because training rows met those statistics while they were
still incomplete. A categorical feature is compared by the shares of its levels instead, which its table records.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from zarrboost.apply.applier import open_for
from zarrboost.apply.forest import Forest
from zarrboost.arrays import Array
from zarrboost.display import Summary
from zarrboost.engine import passes
from zarrboost.engine.cache import add_summaries
from zarrboost.engine.runtime import Runtime
from zarrboost.errors import InputError
from zarrboost.kernels.cpu import exact, keys
from zarrboost.model.ensemble import Model
from zarrboost.model.splits import CtrSplit, CtrTable, Tensor
from zarrboost.params import clean, whole
from zarrboost.pool.batches import Span
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.labels import Target
from zarrboost.pool.pool import Pool

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SIGMAS = 6.0  # of allowance for chance, which for one split comes to 4.4 standard errors, since many are compared
_LEVELS = 64  # the most frequent of a categorical feature, which are compared one by one
_LEAST_COUNT = 30  # of such a level in training


@dataclass(frozen=True, repr=False)
class Drift:
    """`features` has, for each feature that moved, the share of the rows that moved in it, largest first.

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


class _Levels:
    def __init__(self, table: CtrTable) -> None:
        rows = table.rows()
        frequent = [at for at in np.argsort(-rows, kind="stable")[:_LEVELS] if rows[at] >= _LEAST_COUNT]
        self._index = keys.index_keys(table.keys)
        self._cells = np.full(len(rows) + 1, len(frequent), np.uint8)
        self._cells[frequent], self._cells[-1] = np.arange(len(frequent)), len(frequent) + 1
        # A row whose level no other row has would have been new to a model trained without it (Good and Turing).
        alone, cut = int((rows == 1).sum()), max((table.n_rows or 0) - int(rows.sum()), 0)
        self.in_training = np.append(rows[frequent], [rows.sum() - rows[frequent].sum() - alone, alone + cut])

    def count(self, hashes: Array) -> Array:
        row_keys = np.zeros(len(hashes), np.uint64)
        keys.chain_category(row_keys, hashes)
        return np.bincount(self._cells[keys.find_keys(*self._index, row_keys)], minlength=len(self.in_training))


def leaf_drift(model: Model, forest: Forest, pool: Pool, reference: Pool | None, runtime: Runtime) -> Drift:
    levels = {
        feature: _Levels(model.tables[Tensor((feature,))])
        for feature in forest.binarizer.categories
        if Tensor((feature,)) in model.tables
    }
    roles = ["weight", "group_weight"]
    if reference is not None:
        now, before = (
            _sample(forest, levels, open_for(model, forest, own, runtime, roles), None) for own in (pool, reference)
        )
        # The reference may be the training table, in which no level is new, so rare and new levels count as one.
        for sample in (now, before):
            sample.levels.update(
                {feature: np.append(own[:-2], own[-2:].sum()) for feature, own in sample.levels.items()}
            )
        return _compare(model, forest, now, before)

    by_class = model.class_weights is not None
    dataset = open_for(model, forest, pool, runtime, roles + ["label"] * by_class)
    weighted = dataset.width("weight") or dataset.width("group_weight")
    like_training = not by_class or dataset.width("label")
    in_training = {feature: own.in_training for feature, own in levels.items()}
    if model.leaf_rows is not None and not (weighted and like_training):
        before = _Sample(model.leaf_rows, model.n_rows or 1, in_training)
        return _compare(model, forest, _sample(forest, levels, dataset.only([]), None), before)
    if not (like_training and model.leaf_weights.any()):
        lack = (
            "has no leaf weights"
            if like_training
            else "has leaf weights that include class weights, and the data has no labels"
        )
        raise InputError(f"The model {lack}. Pass a reference table to compare with.")
    before = _Sample(model.leaf_weights, model.n_rows or model.trees[0].weights.sum(), in_training)
    return _compare(model, forest, _sample(forest, levels, dataset, Target.of(model) if by_class else None), before)


def _sample(forest: Forest, levels: dict[int, _Levels], dataset: Dataset, target: Target | None) -> _Sample:
    task = partial(_summarize, forest, levels, target)
    leaves, moments, counts = passes.map_reduce(dataset.runtime, "drift", task, add_summaries, dataset.spans())
    total, squares = exact.to_float(moments)
    if not total:
        raise InputError("Drift cannot be measured on a table with no rows that have weight.")
    return _Sample(exact.to_float(leaves), total * total / squares, dict(zip(levels, counts)))


def _summarize(forest: Forest, levels: dict[int, _Levels], target: Target | None, span: Span) -> list[object]:
    leaves, moments, counts = forest.no_leaf_weights(), exact.zeros(2), None
    for batch in span.batches():
        weight = target.encode(batch).weight if target else batch.weight
        forest.add_leaf_weights(leaves, forest.binarizer.bins(batch), weight)
        exact.add_weights(moments[0], weight)
        exact.add_weighted(moments[1], weight.astype(np.float64), weight)
        counts = add_summaries(
            counts, [own.count(hashes[weight > 0]) for own, hashes in zip(levels.values(), batch.hashes(levels))]
        )
    return [leaves, moments, counts]


def _moved(now: Array, before: Array, variance: float, sigmas: float) -> float:
    """The total variation distance between two sets of weights, less what sampling alone would give."""
    if not (now.any() and before.any()):
        return 0.0
    p, q = now / now.sum(), before / before.sum()
    errors = np.sqrt(variance * (p + q) / 2 * (1 - (p + q) / 2))
    # The absolute value of a normal error has mean 0.8 and, allowing for the errors' summing to zero, deviation 0.85.
    chance = 0.8 * errors.sum() + sigmas * 0.85 * math.sqrt(np.square(errors).sum())
    return max(float(np.abs(p - q).sum() - chance) / 2, 0.0)


def _compare(model: Model, forest: Forest, now: _Sample, before: _Sample) -> Drift:
    variance = 1 / now.size + 1 / before.size
    moved: dict[int, float] = defaultdict(float)
    by_tree = []
    for tree, start, stop in zip(model.trees, forest.leaf_starts, forest.leaf_starts[1:]):
        splits = tree.splits[::-1]  # the last split is the first axis
        statistics = tuple(axis for axis, split in enumerate(splits) if isinstance(split, CtrSplit))
        new, old = (own.leaf_weights[start:stop].reshape((2,) * len(splits)).sum(statistics) for own in (now, before))
        plain = [split for split in splits if not isinstance(split, CtrSplit)]
        if plain:
            by_tree.append(_moved(new, old, variance, 0))
        for axis, split in enumerate(plain):
            others = tuple(other for other in range(len(plain)) if other != axis)
            moved[split.feature] = max(
                moved[split.feature], _moved(new.sum(others), old.sum(others), variance, _SIGMAS)
            )
    for feature, counts in now.levels.items():
        old = before.levels[feature]
        moved[feature] = _moved(counts, old, 1 / counts.sum() + 1 / max(old.sum(), 1), _SIGMAS)
    features = pd.Series(
        {model.schema.names[at]: share for at, share in sorted(moved.items()) if share}, dtype=float, name="drift"
    )
    score = max([float(np.mean(by_tree or 0)), *features])
    return Drift(score, features.sort_values(ascending=False, kind="stable").rename_axis("feature"))
