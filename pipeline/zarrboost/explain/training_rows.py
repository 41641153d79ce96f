"""Recognizing a model's training rows in a table, by how many fall in each leaf and have each level, and by their loss.

Training rows met the statistics of categories while those were incomplete, so trees that ask for one are left out.
"""

from __future__ import annotations

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.apply.evaluation import StagedMetrics
from zarrboost.apply.forest import Forest
from zarrboost.apply.passes import Total
from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.explain.drift import Levels
from zarrboost.losses.names import make_loss
from zarrboost.model.ensemble import Model
from zarrboost.model.metadata import HELD_OUT
from zarrboost.model.splits import CtrSplit, Tensor
from zarrboost.params import checked
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.rows.blocks import Block
from zarrboost.pool.rows.labels import Target
from zarrboost.train.setup.opening import folds_aside

_MOST_TREES, _MOST_LEAVES = 200, 1 << 18  # that are compared
_SAME_LOSS = 1e-5  # as a share
_BY_CHANCE = 1e-3  # the most that fresh rows may have of filling one of the trees as the table does
_SURE_COUNT = 200  # of rows in a leaf, from which that chance is not worked out


class _Counts(NamedTuple):
    """The rows with weight in each leaf of a tree, or with each of a feature's frequent levels."""

    in_training: Array
    here: Array


def require_training_rows(applier: Applier, dataset: Dataset) -> Dataset:
    """Refuse a table that is not the model's training rows, in any order. Give it without those that were held out."""
    if (n_rows := applier.model.n_rows) is None:
        return dataset
    dataset, n_here, counts = _as_trained(applier, dataset)
    if n_here != n_rows:
        fault = f"has {n_here:,} rows with weight, where training had {n_rows:,}"
    elif not all(np.array_equal(*pair) for pair in counts):
        fault = "has other values of the features than training had"
    elif _has_training_loss(applier, dataset) is False:
        fault = "has other labels, weights or baselines than training had"
    else:
        return dataset
    raise InputError(
        f"train_pool {fault}, so its rows have no influence on this model. Pass the training rows, in their order "
        "if eval_fraction held some out."
    )


def refuse_training_rows(applier: Applier, dataset: Dataset, sharpens: bool) -> None:
    """Refuse to calibrate on the training rows, on much of them, or on a table that is mostly those.

    The same features may come with new labels. Where the loss cannot tell, a calibration that `sharpens` the scores
    shows that the trees have seen them.
    """
    if (n_rows := applier.model.n_rows) is None:
        return
    dataset, n_here, counts = _as_trained(applier, dataset)
    if n_here == n_rows and counts and all(np.array_equal(*pair) for pair in counts):
        same_labels = _has_training_loss(applier, dataset)
        has_weights = all(dataset.width(role) for role in applier.model.roles)
        are_seen = same_labels or (sharpens and (same_labels is None or not has_weights))
    else:
        are_seen = sharpens and _one_contains_the_other(counts)
    if are_seen:
        raise InputError(
            "The model was trained on these rows, or on many of them, so calibrating on them would make it too sure of "
            "itself. Pass held-out rows, or give fold_count=3 to calibrate on out-of-fold scores."
        )


def _as_trained(applier: Applier, dataset: Dataset) -> tuple[Dataset, int, list[_Counts]]:
    """Count a table's rows. If it may be a fit's whole table, those that `eval_fraction` held out lose their weight."""
    model = applier.model
    n_here, counts = _count(applier, dataset)
    if "eval_fraction" in model.params and n_here > (model.n_rows or n_here):
        params = checked({name: model.params.get(name) for name in ("eval_fraction", "random_seed", "has_time")})
        folds = folds_aside(dataset, params, stratified=HELD_OUT in model.metadata)
        learned = folds.dataset.only(fold_weights=folds.setting_aside().learned)
        n_learned, of_learned = _count(applier, learned)
        if n_learned == model.n_rows and all(np.array_equal(*pair) for pair in of_learned):
            return learned, n_learned, of_learned
    return dataset, n_here, counts


def _asks_for_statistics(model: Model, tree: int) -> bool:
    return any(isinstance(split, CtrSplit) for split in model.trees[tree].splits)


def _count_block(trees: list[Forest], counters: list[Levels], block: Block) -> list[Array]:
    """Count all rows with weight, those in each tree's leaves, and those with each hashed feature's levels."""
    counted = block.weight > 0
    return [
        counted.sum(),
        *(np.bincount(tree.leaf_indexes(block.bins)[0][counted], minlength=tree.n_leaves) for tree in trees),
        *(levels.count(hashes[counted]) for levels, hashes in zip(counters, block.hashes)),
    ]


def _count(applier: Applier, dataset: Dataset) -> tuple[int, list[_Counts]]:
    """Count the rows with weight, and compare with what the last fit has recorded."""
    model, forest = applier.model, applier.forest
    known = {
        at: tree.rows.astype(np.int64)
        for at, tree in enumerate(model.trees)
        if tree.rows is not None and tree.rows.sum() == model.n_rows and not _asks_for_statistics(model, at)
    }
    most = min(_MOST_TREES, _MOST_LEAVES // max(map(len, known.values()), default=1))
    chosen = list(known)[:: max(math.ceil(len(known) / most), 1)]
    tables = {at: model.tables.get(Tensor((at,))) for at in forest.binarizer.categories}
    levels = {at: Levels(table) for at, table in tables.items() if table and table.rows().sum() == model.n_rows}
    trees = [forest.between(at, at + 1) for at in chosen]
    counting = Total("training-rows", partial(_count_block, trees, list(levels.values())))
    blocks = applier.blocks(Target.of(model), list(levels))
    n_here, *found = dataset.executor.reduce(counting, blocks, dataset.spans())
    counts = [_Counts(known[at], here) for at, here in zip(chosen, found)]
    for own, here in zip(levels.values(), found[len(chosen) :]):
        counts.append(_Counts(own.as_counted(), here))
    return int(n_here), counts


def _has_training_loss(applier: Applier, dataset: Dataset) -> bool | None:
    """Tell whether the rows have the loss that training ended with. None means that they need not."""
    model, n_trees = applier.model, len(applier.model.trees)
    recorded = model.scores.get("learn", {}).get(str(model.loss), math.nan)
    if model.scale != 1 or math.isnan(recorded) or any(_asks_for_statistics(model, at) for at in range(n_trees)):
        return None
    loss = make_loss(str(model.loss))
    staged = StagedMetrics(applier.forest, [loss], [n_trees])
    [[summary]] = dataset.executor.reduce(staged, applier.blocks(Target.of(model)), dataset.spans())
    return math.isclose(loss.value(np.asarray(summary)), recorded, rel_tol=_SAME_LOSS, abs_tol=1e-9)


def _one_contains_the_other(counts: list[_Counts]) -> bool:
    """Tell whether no leaf has more of the smaller table's rows than of the larger's, where chance would give one."""
    pairs = [np.array(sorted(pair, key=np.sum)) for pair in counts]
    if not all((fewer <= more).all() for fewer, more in pairs):
        return False
    # A table that repeats a design, such as each hour of each weekday, fills leaves evenly, but has no row by itself.
    if not any((own.in_training == 1).any() for own in counts):
        return False
    share = pairs[0][0].sum() / pairs[0].sum()
    # Trees may repeat each other's leaves, but leaves with different counts are different.
    different = np.unique(np.concatenate(pairs, axis=1), axis=1)
    return _chance(different, share) < _BY_CHANCE**2 or any(_chance(pair, share) < _BY_CHANCE for pair in pairs)


def _chance(leaves: Array, share: float) -> float:
    """Work out how likely no leaf is to have most of its rows from the smaller table, which has this share of all.

    `leaves` has the two tables' counts.
    """
    totals = leaves.sum(axis=0)
    return math.prod(_chance_of_leaf(total, share) for total in totals[totals < _SURE_COUNT].tolist())


@lru_cache(_SURE_COUNT)
def _chance_of_leaf(total: int, share: float) -> float:
    return sum(math.comb(total, own) * share**own * (1 - share) ** (total - own) for own in range(total // 2 + 1))
