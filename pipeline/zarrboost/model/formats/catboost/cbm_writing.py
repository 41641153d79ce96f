"""A model as CatBoost's binary file, which `cbm` describes. A record is a dict by its fields' numbers."""

from __future__ import annotations

import json
import struct
from typing import IO, Any

import flatbuffers
import numpy as np

from zarrboost.arrays import Array
from zarrboost.documents import Document
from zarrboost.errors import InputError
from zarrboost.model.ensemble import Model
from zarrboost.model.formats.catboost import CBM_MAGIC
from zarrboost.model.formats.catboost.cbm import KINDS, NAN_TREATMENTS
from zarrboost.model.formats.catboost.writing import Writer, model_info
from zarrboost.model.splits import BY_CLASS, MEANS, CtrTable, features_of

Record = dict[int, Any]  # NumPy's numbers and arrays, texts, records, and lists of those two
_FARTHEST_CHILD = 2**16 - 1
_SLOTS = {"b1": "Bool", "u1": "Uint8", "i4": "Int32", "f4": "Float32", "f8": "Float64"}


def write_cbm(model: Model, file: IO[bytes]) -> None:
    writer = Writer(model, ".cbm")
    info = {key: value if isinstance(value, str) else json.dumps(value) for key, value in model_info(model).items()}
    tables = [_table(writer.elements(tensor), kind, model.tables[tensor]) for tensor, kind in writer.statistics]
    core = {
        0: "FlabuffersModel_v1",
        1: _features(writer.features(), model) | _trees(model, writer),
        2: [{0: key, 1: info[key]} for key in sorted(info)],
        3: ["static_provider_v1"] if tables else None,
    }
    file.write(CBM_MAGIC + _sized(core) + (struct.pack("<I", len(tables)) if tables else b""))
    for table in tables:
        file.write(_sized(table))


def _sized(root: Record) -> bytes:
    builder = flatbuffers.Builder()
    builder.ForceDefaults(True)
    try:
        builder.Finish(_put(builder, root))
    except flatbuffers.builder.BuilderSizeError:
        raise InputError("A .cbm file holds 2 GB of trees, and of each table. Save this model as .zbm.") from None
    content = bytes(builder.Output())
    return struct.pack("<I", len(content)) + content


def _put(builder: flatbuffers.Builder, value: Any) -> int:
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        builder.StartVector(value.itemsize, len(value), 8)
        builder.head -= value.nbytes
        builder.Bytes[builder.head : builder.head + value.nbytes] = value.tobytes()
        return builder.EndVector()
    if isinstance(value, list):
        positions = [_put(builder, item) for item in value]
        builder.StartVector(4, len(positions), 4)
        for position in reversed(positions):
            builder.PrependUOffsetTRelative(position)
        return builder.EndVector()
    places_by_field = {
        field: _put(builder, own) for field, own in value.items() if not isinstance(own, np.generic | None)
    }
    builder.StartObject(max(value) + 1)
    for field, own in value.items():
        if isinstance(own, np.generic):
            getattr(builder, f"Prepend{_SLOTS[own.dtype.str[1:]]}Slot")(field, own.item(), 0)
        elif own is not None:
            builder.PrependUOffsetTRelativeSlot(field, places_by_field[field], 0)
    return builder.EndObject()


def _features(info: Document, model: Model) -> Record:
    categories = info.get("categorical_features", [])
    used = {at for split in model.splits for at in features_of(split)}
    return {
        4: [
            {
                0: np.int32(own["feature_index"]),
                1: np.int32(own["flat_feature_index"]),
                2: own["feature_id"],
                3: np.bool_(own["flat_feature_index"] in used),
            }
            for own in categories
        ],
        5: [
            {
                0: np.bool_(own["has_nans"]),
                1: np.int32(own["feature_index"]),
                2: np.int32(own["flat_feature_index"]),
                3: np.array(own["borders"], "<f4"),
                4: own["feature_id"],
                5: np.uint8(NAN_TREATMENTS.index(own["nan_value_treatment"])),
            }
            for own in info.get("float_features", ())
        ],
        6: [
            {0: np.int32(own["feature_index"]), 1: np.array(own["values"], "<i4")}
            for own in categories
            if "values" in own
        ],
        7: [{0: _ctr(own), 1: np.array(own["borders"], "<f4")} for own in info.get("ctrs", ())],
    }


def _ctr(ctr: Document) -> Record:
    numbers = (np.float32(ctr[name]) for name in ("prior_numerator", "prior_denomerator", "shift", "scale"))
    return {
        0: _base(ctr["elements"], ctr["ctr_type"]),
        1: np.int32(ctr["target_border_idx"]),
        **dict(enumerate(numbers, 2)),
    }


def _base(elements: list[Document], kind: str) -> Record:
    def of(element: str, dtype: str) -> Array:
        rest = [tuple(own.values())[1:] for own in elements if own["combination_element"] == element]
        return np.array(rest, dtype).reshape(-1)

    parts = of("cat_feature_value", "<i4"), of("float_feature", "<i4,<f4"), of("cat_feature_exact_value", "<i4,<i4")
    return {0: dict(enumerate(parts)), 1: np.uint8(KINDS.index(kind))}


def _trees(model: Model, writer: Writer) -> Record:
    symmetric = model.symmetric  # a file has trees of one kind
    splits = []
    steps = [np.empty((0, 2), np.int64)]
    leaves = [np.empty(0, np.int64)]
    first_leaf = 0
    for tree in model.trees if symmetric else (tree.expanded() for tree in model.trees):
        splits.append(np.array([writer.split_index[split] for split in tree.splits], np.int64))
        if not symmetric:
            order, of_nodes = _in_preorder(tree.children)
            splits[-1] = np.append(splits[-1], 0)[np.where(order < 0, -1, order)]
            steps.append(of_nodes)
            leaves.append(np.where(order < 0, (first_leaf + ~order) * model.dimensions, 2**32 - 1))
        first_leaf += tree.n_leaves
    sizes = list(map(len, splits))
    return {
        0: np.int32(model.dimensions),
        1: np.concatenate([np.empty(0, np.int64), *splits]).astype("<i4"),
        2: np.array(sizes, "<i4"),
        3: np.cumsum([0, *sizes])[:-1].astype("<i4"),
        8: np.concatenate([np.empty(0), *(tree.values.ravel() for tree in model.trees)]).astype("<f8"),
        9: model.leaf_weights.astype("<f8"),
        10: np.concatenate(steps).astype("<u2").view("<u4").ravel(),
        11: np.concatenate(leaves).astype("<u4"),
        14: np.float64(model.scale),
        16: model.bias.astype("<f8"),
    }


def _in_preorder(children: Array | None) -> tuple[Array, Array]:
    """List the nodes and ~leaves in preorder, and how far on each one's children are."""
    listed = [] if children is None else children.tolist()
    order = []
    waiting = [~0 if children is None else 0]
    while waiting:
        order.append(node := waiting.pop())
        waiting += listed[node][::-1] if node >= 0 else ()
    position = {node: at for at, node in enumerate(order)}
    steps = np.array(
        [[position[child] - at for child in listed[node]] if node >= 0 else [0, 0] for at, node in enumerate(order)]
    )
    if steps.max() > _FARTHEST_CHILD:
        raise InputError("A .cbm file cannot hold a tree of so many leaves. Train with max_leaves=32768 or fewer.")
    return np.array(order), steps


def _table(elements: list[Document], kind: str, table: CtrTable) -> Record:
    counts = table.counts[kind]
    blob = np.rec.fromarrays(counts.T, "<f4,<i4") if kind in MEANS else counts.astype("<i4")
    return {
        0: _base(elements, kind),
        1: _buckets(table.keys).view(np.uint8),
        2: np.frombuffer(blob.tobytes(), np.uint8),
        3: np.int32(table.denominators.get(kind, 0)),
        4: np.int32(counts.shape[1] * (kind in BY_CLASS)),
    }


def _buckets(keys: Array) -> Array:
    """Make a hash table, at most half full. A key is sought from its low bits on, up to an empty bucket."""
    size = 2 << max(len(keys) - 1, 0).bit_length()
    buckets = np.zeros(size, "<u8,<u4")
    buckets["f0"] = 2**64 - 1
    waiting, positions = np.arange(len(keys)), (keys % np.uint64(size)).astype(np.intp)
    while len(waiting):
        free = np.flatnonzero(buckets["f0"][positions] == 2**64 - 1)
        taken, winners = np.unique(positions[free], return_index=True)
        buckets["f0"][taken], buckets["f1"][taken] = keys[waiting[free[winners]]], waiting[free[winners]]
        waiting = np.delete(waiting, free[winners])
        positions = (np.delete(positions, free[winners]) + 1) % size
    return buckets
