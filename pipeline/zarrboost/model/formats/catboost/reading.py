"""A model from CatBoost's JSON, or from the like document that a .cbm file is turned into."""

from __future__ import annotations

import json
import operator
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.documents import Document
from zarrboost.errors import InputError
from zarrboost.model.ensemble import ClassLabel, Model
from zarrboost.model.formats.checks import checked
from zarrboost.model.formats.notes import notes_from
from zarrboost.model.limits import MAX_DEPTH, require_within
from zarrboost.model.outputs import CUSTOM_LOSS, family
from zarrboost.model.schema import CATEGORY, NUMBER, Schema
from zarrboost.model.splits import FREQUENCIES, MEANS, Ctr, CtrSplit, CtrTable, FloatSplit, OneHotSplit, Split, Tensor
from zarrboost.model.tree import Tree

# Among a model's metadata. CatBoost passes over what it does not know.
THRESHOLD, OURS = "binclass_probability_threshold", "zarrboost_params"
_NO_KEY = 2**64 - 1  # marks an empty place in CatBoost's hash tables
_MOST_GROWTH = 1000  # of a combination's tables, as each takes on the keys of the others
_WITH_CLASSES = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
_LABEL_TYPES: dict[str, Any] = {"Integer": int, "Float": float, "Boolean": lambda name: name in (True, "true", "True")}


class RawTable(NamedTuple):
    elements: list[Document]
    kind: str
    keys: Array
    counts: Array
    denominator: int


def unsupported(what: str) -> InputError:
    return InputError(f"The CatBoost model has {what}, which zarrboost cannot represent. Train it without them.")


def from_json(content: bytes) -> Model:
    document = json.loads(content)
    tables = []
    for identifier, table in (document.pop("ctr_data", None) or {}).items():
        base = json.loads(identifier)
        stride = table["hash_stride"]
        records = table["hash_map"]
        keys = np.array([int(key) for key in records[::stride]], np.uint64)
        require_within("outputs", stride - 1)
        counts = np.array([records[column::stride] for column in range(1, stride)], np.float64).T
        tables.append(RawTable(base["identifier"], base["type"], keys, counts, table["counter_denominator"]))
    return from_document(document, tables)


def from_document(document: Document, raw_tables: list[RawTable]) -> Model:
    saved_trees = document["trees" if "trees" in document else "oblivious_trees"]
    require_within("trees", len(saved_trees))
    info = document["features_info"]
    for kind in ("text", "embedding", "estimated"):
        if info.get(f"{kind}_features"):
            raise unsupported(f"{kind} features")
    model_info = {name: _parsed(name, value) for name, value in (document.get("model_info") or {}).items()}
    params = model_info.get("params") or {}
    ours = model_info.get(OURS) or {}
    features = _Features(info, params)
    splits = features.all_splits(info.get("ctrs") or [])

    scale, bias = document.get("scale_and_bias") or (1, 0)
    trees = [(_nested_tree if "trees" in document else _symmetric_tree)(saved, splits) for saved in saved_trees]
    bias = np.array(bias, np.float64)
    dimensions = trees[0].values.shape[1] if trees else bias.size
    loss = ours.get("loss") or _loss_name(params.get("loss_function"))
    classes = _classes(model_info, loss, dimensions)
    weights = params.get("data_processing_options", {}).get("class_weights")
    threshold = model_info.get(THRESHOLD)
    model = Model(
        schema=Schema.from_json(features.schema.to_json() | ours.get("features", {})),
        trees=trees,
        tables=_tables(raw_tables, features),
        bias=np.broadcast_to(bias if bias.size else 0.0, dimensions).copy(),
        scale=float(scale),
        loss=loss,
        nan_high=features.nan_high,
        classes=classes,
        class_weights=[float(weight) for weight in weights] if weights and classes else None,
        **notes_from(ours),
        threshold=float(threshold) if threshold is not None and classes and dimensions == 1 else None,
    )
    return checked(model)


def _parsed(name: str, value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) and value.startswith("{") and name.endswith("params") else value


def _float32(value: float) -> float:
    return float(np.float32(value))


class _Features:
    """A map from CatBoost's positions among numbers, or among categories, to ours among all features."""

    def __init__(self, info: Document, params: Document) -> None:
        self._floats = info.get("float_features") or []
        self._categories = info.get("categorical_features") or []
        self._float_at = {saved["feature_index"]: saved["flat_feature_index"] for saved in self._floats}
        self._category_at = {saved["feature_index"]: saved["flat_feature_index"] for saved in self._categories}
        listed = {saved["flat_feature_index"]: (saved, NUMBER) for saved in self._floats}
        listed |= {saved["flat_feature_index"]: (saved, CATEGORY) for saved in self._categories}
        if min(listed) < 0:
            raise ValueError("a feature's position is negative")
        require_within("features", max(listed) + 1)
        positions = [str(feature) for feature in range(max(listed) + 1)]
        entries = [listed.get(feature, ({}, NUMBER)) for feature in range(len(positions))]
        names = [str(saved.get("feature_id") or "") for saved, _ in entries]
        if names.count("") > 1 or names == [""]:  # CatBoost's way to have no name. One among others is a name.
            names = [name or position for name, position in zip(names, positions)]
        ignored = set(range(len(names))) - set(listed)
        ignored.update(map(operator.index, params.get("data_processing_options", {}).get("ignored_features") or ()))
        self.schema = Schema(tuple(names), tuple(kind for _, kind in entries), names != positions, frozenset(ignored))
        self.nan_high = frozenset(
            saved["flat_feature_index"]
            for saved in self._floats
            if saved.get("has_nans") and saved.get("nan_value_treatment") == "AsTrue"
        )

    def all_splits(self, ctrs: list[Document]) -> list[Split]:
        """List all splits in the order that `split_index` counts them."""
        splits: list[Split] = []
        for saved in self._floats:
            splits += [self._float_split(saved["feature_index"], border) for border in saved.get("borders") or ()]
        for saved in self._categories:
            splits += [self._one_hot_split(saved["feature_index"], value) for value in saved.get("values") or ()]
        for saved in ctrs:
            numbers = (_float32(saved[name]) for name in ("prior_numerator", "prior_denomerator", "shift", "scale"))
            ctr = Ctr(self.tensor(saved["elements"]), saved["ctr_type"], int(saved["target_border_idx"]), *numbers)
            splits += [CtrSplit(ctr, _float32(border)) for border in saved["borders"]]
        return splits

    def tensor(self, elements: list[Document]) -> Tensor:
        def of(kind: str) -> list[Document]:
            return [element for element in elements if element["combination_element"] == kind]

        return Tensor(
            tuple(self._category_at[element["cat_feature_index"]] for element in of("cat_feature_value")),
            tuple(
                self._float_split(element["float_feature_index"], element["border"]) for element in of("float_feature")
            ),
            tuple(
                self._one_hot_split(element["cat_feature_index"], element["value"])
                for element in of("cat_feature_exact_value")
            ),
        )

    def _float_split(self, index: int, border: float) -> FloatSplit:
        return FloatSplit(self._float_at[index], _float32(border))

    def _one_hot_split(self, index: int, value: int) -> OneHotSplit:
        return OneHotSplit(self._category_at[index], int(value) % 2**32)


def _symmetric_tree(saved: Document, splits: list[Split]) -> Tree:
    indexes = [split["split_index"] for split in saved.get("splits") or ()]
    if len(indexes) > MAX_DEPTH or min(indexes, default=0) < 0:
        raise ValueError("a tree's splits are out of range")
    values = np.array(saved["leaf_values"], np.float64).reshape(1 << len(indexes), -1)
    weights = np.array(saved.get("leaf_weights", ()), np.float64)
    return Tree(tuple(splits[index] for index in indexes), values, weights if weights.size else np.zeros(len(values)))


def _nested_tree(root: Document, splits: list[Split]) -> Tree:
    """Read a nested tree. Nodes and leaves are numbered from left to right, as CatBoost numbers them."""
    indexes: list[int] = []
    children: list[list[int]] = []
    leaves: list[Document] = []
    waiting = [(root, [0], 0)]  # each with the place in its parent's children that is to name it
    while waiting:
        node, of_parent, side = waiting.pop()
        if "value" in node:
            of_parent[side] = ~len(leaves)
            leaves.append(node)
        else:
            of_parent[side] = len(children)
            indexes.append(node["split"]["split_index"])
            children.append([0, 0])
            waiting += [(node["right"], children[-1], 1), (node["left"], children[-1], 0)]
    if min(indexes, default=0) < 0:
        raise ValueError("a tree's splits are out of range")
    values = np.array([leaf["value"] for leaf in leaves], np.float64).reshape(len(leaves), -1)
    weights = np.array([leaf.get("weight", 0) for leaf in leaves], np.float64)
    asked = tuple(splits[index] for index in indexes)
    return Tree(asked, values, weights, children=np.array(children, np.int32) if children else None)


def _tables(raw_tables: list[RawTable], features: _Features) -> dict[Tensor, CtrTable]:
    """Join CatBoost's tables, one for each kind of statistic. A key that one lacks has counts of zero there."""
    by_tensor: dict[Tensor, list[RawTable]] = defaultdict(list)
    for raw in raw_tables:
        real = raw.keys != _NO_KEY
        by_tensor[features.tensor(raw.elements)].append(raw._replace(keys=raw.keys[real], counts=raw.counts[real]))
    tables = {}
    for tensor, raws in by_tensor.items():
        keys, counts = np.unique(np.concatenate([raw.keys for raw in raws])), {}
        if len(keys) * sum(raw.counts.shape[1] for raw in raws) > _MOST_GROWTH * sum(raw.counts.size for raw in raws):
            raise ValueError("the tables of one combination have too few keys in common")
        for raw in raws:
            if raw.kind in counts:
                raise unsupported("statistics of one feature over several different sets of target borders")
            counts[raw.kind] = np.zeros((len(keys), raw.counts.shape[1]), np.float64 if raw.kind in MEANS else np.int32)
            counts[raw.kind][np.searchsorted(keys, raw.keys)] = raw.counts
        tables[tensor] = CtrTable(
            keys, counts, {raw.kind: int(raw.denominator) for raw in raws if raw.kind in FREQUENCIES}
        )
    return tables


def _loss_name(saved: Document | None) -> str | None:
    if not saved:
        return None
    settings = saved.get("params") or {}
    pairs = ";".join(
        f"{name}={value}" for name, value in (settings.items() if isinstance(settings, dict) else settings)
    )
    return f"{saved['type']}:{pairs}" if pairs else saved["type"]


def _classes(model_info: Document, loss: str | None, dimensions: int) -> list[ClassLabel] | None:
    saved = model_info.get("class_params") or model_info.get("multiclass_params") or {}
    if not (saved if loss in (None, CUSTOM_LOSS) else family(loss) in _WITH_CLASSES):
        return None
    labels = saved.get("class_to_label") or range(max(dimensions, 2))
    if not (names := saved.get("class_names")):
        return [int(label) for label in labels]
    convert = _LABEL_TYPES.get(saved.get("class_label_type", ""), str)
    return [convert(names[int(label)]) for label in labels]
