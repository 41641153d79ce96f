"""A model as CatBoost's JSON."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from typing import IO

import numpy as np

from zarrboost.documents import Document
from zarrboost.errors import InputError, shorten
from zarrboost.model.borders import are_narrow
from zarrboost.model.ensemble import Model
from zarrboost.model.formats.catboost.reading import OURS, THRESHOLD
from zarrboost.model.formats.notes import notes_to_json
from zarrboost.model.outputs import CUSTOM_LABELS, family, settings
from zarrboost.model.schema import CATEGORY, NUMBER
from zarrboost.model.splits import (
    BY_CLASS,
    FREQUENCIES,
    MEANS,
    Ctr,
    CtrSplit,
    FloatSplit,
    OneHotSplit,
    PairSplit,
    SetSplit,
    SidedSplit,
    Split,
    Tensor,
    borders_of,
)
from zarrboost.model.tree import Tree

_KIND_ORDER = BY_CLASS + MEANS + FREQUENCIES
_LABEL_TYPES = {str: "String", int: "Integer", float: "Float", bool: "Boolean"}
_KEYS_AT_ONCE = 50_000
# For each loss that CatBoost lacks, one of its own with the same link. Gamma is Tweedie's limit at a power of 2.
_STAND_INS = {"Gamma": "Tweedie:variance_power=1.999", CUSTOM_LABELS: "MultiLogloss"}
# What CatBoost's formats cannot hold, with the parameter and the value that train a model without it
LACKING: dict[type, tuple[str, str, object]] = {
    SetSplit: ("splits on sets of levels", "category_splits", "statistics"),
    SidedSplit: ("learned sides for missing values", "missing_splits", "fixed"),
    PairSplit: ("numeric combinations", "numeric_combinations", 0),
}


def write_json(model: Model, file: IO[bytes]) -> None:
    writer = Writer(model, "JSON")
    file.write(json.dumps(writer.document())[:-1].encode() + b', "ctr_data": {')
    for text in writer.tables():  # in pieces, since as Python objects they would be ten times the model's size
        file.write(text.encode())
    file.write(b"}}")


def _signed(value: int) -> int:
    return value - 2**32 * (value >= 2**31)


class Writer:
    """A writer of the parts that both of CatBoost's formats have."""

    def __init__(self, model: Model, format: str) -> None:
        self._model = model
        self._index = {}  # of each feature among those of its kind
        for kind in (NUMBER, CATEGORY):
            features = [feature for feature, its_kind in enumerate(model.schema.kinds) if its_kind == kind]
            self._index.update({feature: index for index, feature in enumerate(features)})
        splits = set(model.splits)
        lacking = sorted({LACKING[type(split)] for split in splits if type(split) in LACKING})
        lacking += [("numeric keys", "numeric_keys", [])] * any(tensor.is_numeric_key for tensor in model.tables)
        if lacking:
            settings = " and ".join(f"{name}={value!r}" for _, name, value in lacking)
            shortcut = "" if model.symmetric else ", as grow_policy='SymmetricTree' does by default"
            raise InputError(
                f"CatBoost's {format} cannot hold this model's {' or '.join(what for what, _, _ in lacking)}. "
                f"Save it as .zbm or .onnx, or train it with {settings}{shortcut}."
            )
        if wide := [model.schema.names[at] for at, own in borders_of(splits).items() if not are_narrow(own).all()]:
            raise InputError(
                f"CatBoost's {format} has float32 borders, which would merge values of {shorten(sorted(wide))}, or "
                "an infinity with missing ones. Save the model as .zbm or .onnx, or train it with a nearby constant "
                "subtracted from that feature and finite numbers for its infinities."
            )
        self._ctrs = sorted((split for split in splits if isinstance(split, CtrSplit)), key=_catboost_order)
        splits.update(part for split in self._ctrs for part in split.ctr.tensor.splits)
        self._floats = sorted(split for split in splits if isinstance(split, FloatSplit))
        self._one_hots = sorted((split for split in splits if isinstance(split, OneHotSplit)), key=_one_hot_order)
        ordered: list[Split] = [*self._floats, *self._one_hots, *self._ctrs]
        self.split_index = {split: index for index, split in enumerate(ordered)}

    @property
    def statistics(self) -> list[tuple[Tensor, str]]:
        """The tensor and kind of each statistic that has a table."""
        return list(dict.fromkeys((split.ctr.tensor, split.ctr.kind) for split in self._ctrs))

    def document(self) -> Document:
        model = self._model
        symmetric = model.symmetric  # a file has trees of one kind
        trees = [
            self._symmetric_tree(tree) if symmetric else self._nested_tree(tree.expanded()) for tree in model.trees
        ]
        return {
            "features_info": self.features(),
            "model_info": model_info(model),
            "oblivious_trees" if symmetric else "trees": trees,
            "scale_and_bias": [model.scale, model.bias.tolist()],
        }

    def _symmetric_tree(self, tree: Tree) -> Document:
        return {
            "leaf_values": tree.values.ravel().tolist(),
            "leaf_weights": tree.weights.tolist(),
            "splits": [self._split(split) for split in tree.splits] or None,
        }

    def _nested_tree(self, tree: Tree) -> Document:
        values = tree.values if tree.values.shape[1] > 1 else tree.values[:, 0]
        leaves = [{"value": value, "weight": weight} for value, weight in zip(values.tolist(), tree.weights.tolist())]
        if tree.children is None:
            return leaves[0]
        nodes: list[Document] = [{"split": self._split(split)} for split in tree.splits]
        for node, children in zip(nodes, tree.children):
            node["left"], node["right"] = (leaves[~child] if child < 0 else nodes[child] for child in children)
        return nodes[0]

    def tables(self) -> Iterator[str]:
        for number, (tensor, kind) in enumerate(self.statistics):
            table = self._model.tables[tensor]
            counts = table.counts[kind]
            if kind in MEANS:
                raise InputError(f"CatBoost's JSON loses the sums of {kind} statistics. Save this model as .zbm.")
            head = {"hash_stride": counts.shape[1] + 1, "counter_denominator": table.denominators.get(kind, 0)}
            identifier = json.dumps(self._identifier(tensor, kind))
            yield f'{", " * (number > 0)}{identifier}: {json.dumps(head)[:-1]}, "hash_map": ['
            for start in range(0, len(counts), _KEYS_AT_ONCE):
                records = np.empty((len(counts[start : start + _KEYS_AT_ONCE]), counts.shape[1] + 1), object)
                records[:, 0] = [str(key) for key in table.keys[start : start + _KEYS_AT_ONCE].tolist()]
                records[:, 1:] = counts[start : start + _KEYS_AT_ONCE]
                yield "," * (start > 0) + json.dumps(records.ravel().tolist(), separators=(",", ":"))[1:-1]
            yield "]}"

    def features(self) -> Document:
        schema = self._model.schema
        floats: dict[int, Document] = {}
        categories: dict[int, Document] = {}
        unnamed = not schema.named and schema.names == tuple(map(str, range(len(schema.names))))
        names = ("",) * len(schema.names) if unnamed else schema.names
        for feature, (name, kind) in enumerate(zip(names, schema.kinds)):
            saved = {"feature_index": self._index[feature], "flat_feature_index": feature, "feature_id": name}
            if kind == CATEGORY:
                categories[feature] = saved
            else:
                high = feature in self._model.nan_high
                floats[feature] = saved | {
                    "borders": [],
                    "has_nans": high,
                    "nan_value_treatment": "AsTrue" if high else "AsIs",
                }
        for split in self._floats:
            floats[split.feature]["borders"].append(split.border)
        for one_hot in self._one_hots:
            categories[one_hot.feature].setdefault("values", []).append(_signed(one_hot.value))
        ctrs = [
            self._ctr(ctr, [split.border for split in splits])
            for ctr, splits in itertools.groupby(self._ctrs, lambda split: split.ctr)
        ]
        info = {
            "float_features": list(floats.values()),
            "categorical_features": list(categories.values()),
            "ctrs": ctrs,
        }
        return {name: listed for name, listed in info.items() if listed}

    def _ctr(self, ctr: Ctr, borders: list[float]) -> Document:
        return {
            "elements": self.elements(ctr.tensor),
            "identifier": self._identifier(ctr.tensor, ctr.kind),
            "ctr_type": ctr.kind,
            "target_border_idx": ctr.target,
            "prior_numerator": ctr.prior,
            "prior_denomerator": ctr.prior_weight,
            "shift": ctr.shift,
            "scale": ctr.scale,
            "borders": borders,
        }

    def _identifier(self, tensor: Tensor, kind: str) -> str:
        return json.dumps({"identifier": self.elements(tensor), "type": kind}, sort_keys=True, separators=(",", ":"))

    def elements(self, tensor: Tensor) -> list[Document]:
        kind = "combination_element"
        return [
            *({kind: "cat_feature_value", "cat_feature_index": self._index[feature]} for feature in tensor.categories),
            *({kind: "float_feature", **self._binary(split)} for split in tensor.floats),
            *({kind: "cat_feature_exact_value", **self._binary(split)} for split in tensor.one_hots),
        ]

    def _binary(self, split: FloatSplit | OneHotSplit) -> Document:
        if isinstance(split, FloatSplit):
            return {"float_feature_index": self._index[split.feature], "border": split.border}
        return {"cat_feature_index": self._index[split.feature], "value": _signed(split.value)}

    def _split(self, split: Split) -> Document:
        if isinstance(split, CtrSplit):
            described = {"split_type": "OnlineCtr", "border": split.border, "ctr_target_border_idx": split.ctr.target}
        else:
            assert isinstance(split, FloatSplit | OneHotSplit)
            described = {
                "split_type": "FloatFeature" if isinstance(split, FloatSplit) else "OneHotFeature",
                **self._binary(split),
            }
        return described | {"split_index": self.split_index[split]}


def _one_hot_order(split: OneHotSplit) -> tuple[int, int]:
    return split.feature, _signed(split.value)


def _catboost_order(split: CtrSplit) -> tuple[object, ...]:
    """Give the key by which CatBoost sorts statistics, since it expects a file to list them in that order."""
    ctr, tensor = split.ctr, split.ctr.tensor
    parts = tensor.categories, tensor.floats, [_one_hot_order(part) for part in tensor.one_hots]
    return (
        parts,
        _KIND_ORDER.index(ctr.kind),
        ctr.target,
        ctr.prior,
        ctr.prior_weight,
        ctr.shift,
        ctr.scale,
        split.border,
    )


def model_info(model: Model) -> Document:
    info: Document = {"catboost_version_info": "none: zarrboost wrote this file", **model.metadata}
    for name in "params", "class_params", "multiclass_params", "training", "output_options", THRESHOLD:
        info.pop(name, None)  # which CatBoost would take for its own
    # With names for the classes, CatBoost would refuse labels that are probabilities.
    names = [] if model.loss == "CrossEntropy" and model.classes == [0, 1] else model.classes
    loss = _STAND_INS.get(family(model.loss), model.loss)
    if loss is not None:
        processing: Document = {"ignored_features": sorted(model.schema.ignored)}
        if names:
            processing["class_names"] = names
        if model.class_weights is not None:
            processing["class_weights"] = model.class_weights
        info["params"] = {
            "loss_function": {"type": family(loss), "params": settings(loss)},
            "flat_params": {"loss_function": loss},
            "data_processing_options": processing,
        }
    if model.classes is not None:
        info["class_params"] = {
            "class_label_type": _LABEL_TYPES[type(model.classes[0])],
            "class_names": names,
            "class_to_label": list(range(len(model.classes))),
            "classes_count": 0,
        }
    if model.threshold is not None:
        info[THRESHOLD] = repr(model.threshold)
    kept = "named", "spellings", "value_types"
    features = {key: value for key, value in model.schema.to_json().items() if key in kept}
    features |= {"names": [""]} if model.schema.names == ("",) else {}
    own_loss = {} if loss == model.loss else {"loss": model.loss}
    return info | {OURS: json.dumps({"features": features, **notes_to_json(model), **own_loss})}
