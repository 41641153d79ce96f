"""What a model from a file must satisfy, since kernels check no bounds. A fault is a ValueError that names it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.borders import HIGHEST, WIDEST, are_sound
from zarrboost.model.ensemble import Model
from zarrboost.model.limits import MAX_BORDERS, MAX_DEPTH, require_within
from zarrboost.model.pairs import OPERATIONS, Pair
from zarrboost.model.schema import CATEGORY, NUMBER, Schema
from zarrboost.model.splits import (
    BY_CLASS,
    FREQUENCIES,
    MEANS,
    CtrSplit,
    CtrTable,
    FloatSplit,
    OneHotSplit,
    PairSplit,
    SetSplit,
    SidedSplit,
    Split,
    Tensor,
)
from zarrboost.model.tree import Tree

_WIDTHS = dict.fromkeys(FREQUENCIES, 1) | dict.fromkeys(MEANS, 2)
# Applying a model takes a byte per key for each statistic. Training has three of them, or so, per column of counts.
_STATISTICS_PER_COLUMN = 64


def require_size(model: Model) -> None:
    require_within("trees", len(model.trees))
    require_within("leaves in one tree", max((len(tree.values) for tree in model.trees), default=0))
    require_within("features", len(model.schema.names))
    require_within("outputs", model.dimensions)
    require_within("leaf values", sum(tree.values.size for tree in model.trees))
    pairs = Counter(split.pair for split in model.splits if isinstance(split, PairSplit))
    require_within("numeric combinations", sum(-(-n_borders // MAX_BORDERS) for n_borders in pairs.values()))
    require_within("category tables", len(model.tables))
    require_within("keys in one table", max((len(table.keys) for table in model.tables.values()), default=0))


def checked(model: Model) -> Model:
    require_size(model)
    _check_description(model)
    _check_leaves(model)
    for tensor, table in model.tables.items():
        _check_tensor(tensor, model.schema)
        _check_table(table)
    splits = set(model.splits)
    for split in splits:
        _check_split(split, model)
    for pair in {split.pair for split in splits if isinstance(split, PairSplit)}:
        _check_pair(pair, model.schema)
    statistics: Counter[Tensor] = Counter()
    for ctr, n_borders in Counter(split.ctr for split in splits if isinstance(split, CtrSplit)).items():
        statistics[ctr.tensor] += -(-n_borders // MAX_BORDERS)
    for tensor, count in statistics.items():
        n_columns = sum(counts.shape[1] for counts in model.tables[tensor].counts.values())
        _require(count <= _STATISTICS_PER_COLUMN * n_columns, "a table has more statistics than training makes")
    return model


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _are(values: Iterable[object], *kinds: type) -> bool:
    return set(map(type, values)) <= set(kinds)


def _are_weights(values: Array | list[float]) -> bool:
    with np.errstate(over="ignore"):
        return bool((np.asarray(values) >= 0).all() and np.isfinite(np.sum(values)))


def _check_description(model: Model) -> None:
    _require(model.loss is None or isinstance(model.loss, str), "its loss is not a name")
    if (classes := model.classes) is not None:
        _require(isinstance(classes, list), "its classes are not a list")
        _require(len(classes) == len(set(classes)) == max(model.dimensions, 2), "its classes do not match its outputs")
        _require(_are(classes, str) or np.array(classes).dtype.kind in "biuf", "its classes are of mixed types")
    if (weights := model.class_weights) is not None:
        _require(np.shape(weights) == (len(classes or ()),), "its class weights do not match its classes")
        _require(_are_weights(weights), "a class weight is negative or not finite")
    curves = [curve for of_data_set in model.history.values() for curve in of_data_set.values()]
    _require(
        all(isinstance(curve, list) and curve and _are(curve, float, int) for curve in curves), "a metric has no values"
    )
    if (best := model.best_iteration) is not None:
        _require(type(best) is int and 0 <= best < min(map(len, curves), default=best + 1), "its best tree is not one")
    _require(all(type(names) is list and _are(names, str) for names in model.roles.values()), "a role has no names")
    if (threshold := model.threshold) is not None:
        _require(type(threshold) is float and 0 <= threshold <= 1, "its threshold is not a probability")
    blend = model.params.get("blend", [])
    _require(isinstance(blend, list) and _are(blend, dict), "its members have no parameters")
    _require(_are(model.nan_high, int), "its features with missing values are not positions")


def _check_leaves(model: Model) -> None:
    for tree in model.trees:
        _check_shape(tree)
        n_leaves = tree.n_leaves
        fits = tree.values.shape == (n_leaves, model.dimensions) and tree.weights.shape == (n_leaves,)
        _require(fits, "a tree's leaves do not match its splits")
        _require(np.isfinite(tree.values).all(), "a leaf value is not finite")
    _require(model.dimensions and np.isfinite([*model.bias, model.scale]).all(), "its bias or scale is not finite")
    for weights in model.leaf_weights, model.leaf_rows:
        _require(weights is None or _are_weights(weights), "a leaf weight is negative or not finite")


def _check_shape(tree: Tree) -> None:
    if tree.children is None:
        return _require(len(tree.splits) <= MAX_DEPTH, f"a tree is deeper than {MAX_DEPTH}")
    n_nodes, children = len(tree.splits), tree.children
    _require(n_nodes and children.shape == (n_nodes, 2), "a tree's nodes do not match its splits")
    each_once = np.array_equal(np.sort(children, axis=None), np.r_[-n_nodes - 1 : 0, 1:n_nodes])
    downwards = (children < 0) | (children > np.arange(n_nodes)[:, None])
    _require(each_once and downwards.all(), "a tree's nodes do not form a tree")


def _check_table(table: CtrTable) -> None:
    _require((table.keys[1:] > table.keys[:-1]).all(), "a table's keys are out of order")
    _require(table.counts, "a table has no counts")
    for kind, counts in table.counts.items():
        fits = counts.shape[1] > 0 if kind in BY_CLASS else counts.shape[1] == _WIDTHS.get(kind)
        _require(fits, "a table's counts do not match their kind")
        _require(_are_weights(counts[:, -1] if kind in MEANS else counts), "a count is negative or not finite")
    totals = [table.denominators[kind] for kind in FREQUENCIES if kind in table.counts]
    totals += [] if table.n_rows is None else [table.n_rows]
    _require(_are(totals, int) and all(0 <= total < 2**63 for total in totals), "a table's total is out of range")


def _check_tensor(tensor: Tensor, schema: Schema) -> None:
    fits = (
        (tensor.categories or tensor.floats) and _are(tensor.floats, FloatSplit) and _are(tensor.one_hots, OneHotSplit)
    )
    _require(fits, "a combination has the wrong parts")
    for feature in tensor.categories:
        _check_feature(feature, CATEGORY, schema)
    for part in tensor.splits:
        _check_binary_split(part, schema)


def _check_pair(pair: Pair, schema: Schema) -> None:
    known = pair.operation in OPERATIONS and np.isfinite(pair.factor) and len(set(pair.features)) == 2
    _require(known, "a numeric combination is malformed")
    for rounded in pair.first, pair.second:
        _check_feature(rounded.feature, NUMBER, schema)
        borders = rounded.borders
        _require(len(borders) <= MAX_BORDERS and are_sound(borders), "a numeric combination's borders are malformed")


def _check_split(split: Split, model: Model) -> None:
    if isinstance(split, PairSplit):
        return _require(not np.isnan(split.border), "a border is not a number")
    if not isinstance(split, CtrSplit):
        return _check_binary_split(split, model.schema)
    ctr = split.ctr
    _require(
        np.isfinite([split.border, ctr.prior, ctr.prior_weight, ctr.shift, ctr.scale]).all(),
        "a statistic is not finite",
    )
    _require(ctr.tensor in model.tables and ctr.kind in model.tables[ctr.tensor].counts, "a statistic has no table")
    n_columns = model.tables[ctr.tensor].counts[ctr.kind].shape[1]
    _require(ctr.kind not in BY_CLASS or 0 <= ctr.target < n_columns, "a statistic does not match its table")


def _check_binary_split(split: FloatSplit | SidedSplit | OneHotSplit | SetSplit, schema: Schema) -> None:
    _check_feature(split.feature, NUMBER if isinstance(split, FloatSplit | SidedSplit) else CATEGORY, schema)
    if isinstance(split, SetSplit):
        levels = split.levels
        _require(0 < len(levels) <= MAX_BORDERS and (levels[1:] > levels[:-1]).all(), "a set of levels is malformed")
    elif isinstance(split, OneHotSplit):
        _require(0 <= split.value < 2**32, "a level's hash is out of range")
    else:
        _require(not np.isnan(split.border), "a border is not a number")
        _require(isinstance(split, FloatSplit) or split.limit in (float(HIGHEST), WIDEST), "a limit is unknown")


def _check_feature(feature: int, kind: str, schema: Schema) -> None:
    fits = type(feature) is int and 0 <= feature < len(schema.uses) and schema.uses[feature] == kind
    _require(fits, f"a split takes feature {feature} for a {kind}")
