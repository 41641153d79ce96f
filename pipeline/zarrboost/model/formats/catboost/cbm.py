"""CatBoost's binary model file.

After "CBM1" comes a FlatBuffer with the trees, and then, if there are statistics, a count and a FlatBuffer for each
table. Each buffer is preceded by its size. The numbers below are fields' positions in CatBoost's schemas.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from flatbuffers.table import Table
from numpy.typing import DTypeLike

from zarrboost.arrays import Array
from zarrboost.model.ensemble import Model
from zarrboost.model.formats.catboost import CBM_MAGIC
from zarrboost.model.formats.catboost.reading import Document, RawTable, from_document, unsupported
from zarrboost.model.limits import require_within
from zarrboost.model.splits import BY_CLASS, MEANS

KINDS = ("Borders", "Buckets", "BinarizedTargetMeanValue", "FloatTargetMeanValue", "Counter", "FeatureFreq")
NAN_TREATMENTS = ("AsIs", "AsFalse", "AsTrue")
_MOST_READINGS = 4  # of each byte, on average


class _Buffer:
    """A FlatBuffer with a limit on reading, since parts that share bytes could make a small file a vast one."""

    def __init__(self, content: bytes) -> None:
        self.content, self._unread = content, _MOST_READINGS * len(content)

    def view(self, dtype: DTypeLike, count: int, start: int) -> Array:
        array = np.frombuffer(self.content, dtype, count, start)
        self._unread -= array.nbytes
        if self._unread < 0:
            raise ValueError("its parts are larger than the file")
        return array


class _Record:
    """A FlatBuffers table, read by field number. Arrays are views, so no size in the file is ever allocated."""

    def __init__(self, buffer: _Buffer, pointer: int) -> None:
        self._buffer = buffer
        self._table = Table(buffer.content, pointer + struct.unpack_from("<I", buffer.content, pointer)[0])

    def _offset(self, field: int) -> int:
        return self._table.Offset(4 + 2 * field)

    def number(self, field: int, code: str, default: float = 0) -> Any:
        offset = self._offset(field)
        return struct.unpack_from("<" + code, self._table.Bytes, self._table.Pos + offset)[0] if offset else default

    def array(self, field: int, dtype: DTypeLike) -> Array:
        if not (offset := self._offset(field)):
            return np.empty(0, dtype)
        return self._buffer.view(dtype, self._table.VectorLen(offset), self._table.Vector(offset))

    def text(self, field: int) -> str:
        return self.array(field, "u1").tobytes().decode(errors="replace")

    def record(self, field: int) -> _Record:
        if not (offset := self._offset(field)):
            raise ValueError("a required part is missing")
        return _Record(self._buffer, self._table.Pos + offset)

    def records(self, field: int) -> list[_Record]:
        count = len(self.array(field, "<u4"))
        return [_Record(self._buffer, self._table.Vector(self._offset(field)) + 4 * at) for at in range(count)]


class _Stream:
    def __init__(self, content: bytes) -> None:
        self._content, self._at = content, len(CBM_MAGIC)

    def _take(self, size: int) -> bytes:
        if size > len(self._content) - self._at:
            raise ValueError("it ends too early")
        self._at += size
        return self._content[self._at - size : self._at]

    def size(self) -> int:
        size = int.from_bytes(self._take(4), "little")
        return int.from_bytes(self._take(8), "little") if size == 2**32 - 1 else size

    def root(self) -> _Record:
        return _Record(_Buffer(self._take(self.size())), 0)


def from_cbm(content: bytes) -> Model:
    stream = _Stream(content)
    core = stream.root()
    if not core.text(0).startswith("Flabuffers"):  # CatBoost's own spelling
        raise ValueError("its format version is unknown")
    forest = core.record(1)
    for field, what in ((12, "text features"), (18, "embedding features")):
        if len(forest.array(field, "<u4")):
            raise unsupported(what)
    nested = bool(len(forest.array(10, "<u4")))
    bias = forest.array(16, "<f8").tolist() or forest.number(15, "d")
    document: Document = {
        "trees" if nested else "oblivious_trees": (_nested_trees if nested else _trees)(forest),
        "features_info": _features(forest),
        "scale_and_bias": [forest.number(14, "d", 1), bias],
        "model_info": {
            pair.text(0): pair.text(1) for pair in core.records(2) if pair.text(0).endswith(("params", "threshold"))
        },
    }
    n_tables = stream.size() if document["features_info"]["ctrs"] else 0
    require_within("category tables", n_tables)
    return from_document(document, [_table(stream.root()) for _ in range(n_tables)])


def _features(forest: _Record) -> Document:
    values = {record.number(0, "i", -1): record.array(1, "<i4").tolist() for record in forest.records(6)}
    return {
        "float_features": [
            {
                "has_nans": record.number(0, "?"),
                "feature_index": record.number(1, "i", -1),
                "flat_feature_index": record.number(2, "i", -1),
                "borders": record.array(3, "<f4").tolist(),
                "feature_id": record.text(4),
                "nan_value_treatment": NAN_TREATMENTS[record.number(5, "B")],
            }
            for record in forest.records(5)
        ],
        "categorical_features": [
            {
                "feature_index": record.number(0, "i", -1),
                "flat_feature_index": record.number(1, "i", -1),
                "feature_id": record.text(2),
                "values": values.pop(record.number(0, "i", -1), None),
            }
            for record in forest.records(4)
        ],
        "ctrs": [_ctr(record.record(0)) | {"borders": record.array(1, "<f4").tolist()} for record in forest.records(7)],
    }


def _ctr(ctr: _Record) -> Document:
    elements, kind = _base(ctr.record(0))
    return {
        "elements": elements,
        "ctr_type": kind,
        "target_border_idx": ctr.number(1, "i"),
        "prior_numerator": ctr.number(2, "f"),
        "prior_denomerator": ctr.number(3, "f", 1),
        "shift": ctr.number(4, "f"),
        "scale": ctr.number(5, "f", 1),
    }


def _base(base: _Record) -> tuple[list[Document], str]:
    parts = base.record(0)
    elements = [
        {"combination_element": "cat_feature_value", "cat_feature_index": index}
        for index in parts.array(0, "<i4").tolist()
    ]
    elements += [
        {"combination_element": "float_feature", "float_feature_index": index, "border": border}
        for index, border in parts.array(1, "<i4,<f4").tolist()
    ]
    elements += [
        {"combination_element": "cat_feature_exact_value", "cat_feature_index": index, "value": value}
        for index, value in parts.array(2, "<i4,<i4").tolist()
    ]
    return elements, KINDS[base.number(1, "B")]


def _trees(forest: _Record) -> list[Document]:
    dimensions, splits = forest.number(0, "i"), forest.array(1, "<i4").tolist()
    values, weights = forest.array(8, "<f8"), forest.array(9, "<f8")
    trees, first_leaf, depths = [], 0, forest.array(2, "<i4")
    require_within("trees", len(depths))
    for depth, first_split in zip(depths.tolist(), forest.array(3, "<i4").tolist(), strict=True):
        last_leaf = first_leaf + (1 << min(depth, 32))
        if last_leaf * dimensions > len(values) or dimensions < 1 or first_split + depth > len(splits):
            raise ValueError("a tree is larger than the file")
        trees.append(
            {
                "splits": [{"split_index": index} for index in splits[first_split : first_split + depth]],
                "leaf_values": values[first_leaf * dimensions : last_leaf * dimensions],
                "leaf_weights": weights[first_leaf:last_leaf],
            }
        )
        first_leaf = last_leaf
    return trees


def _nested_trees(forest: _Record) -> list[Document]:
    """Read trees that are not symmetric as nested JSON. A step of 0 ends at the node's own leaf."""
    dimensions = forest.number(0, "i")
    splits = forest.array(1, "<i4").tolist()
    steps = forest.array(10, "<u2,<u2").tolist()
    values = forest.array(8, "<f8")
    weights = forest.array(9, "<f8")
    firsts = forest.array(11, "<u4").tolist()
    require_within("trees", len(roots := forest.array(3, "<i4").tolist()))
    if not 0 < dimensions <= len(values) <= dimensions * 2 * len(steps) <= 8 * len(values):
        raise ValueError("its leaves do not match its nodes")
    waiting: dict[int, Document] = {}  # each is taken by one parent
    for node in reversed(range(len(steps))):
        leaf: Document = {"value": values[firsts[node] : firsts[node] + dimensions]}
        leaf |= {"weight": weights[firsts[node] // dimensions]} if len(weights) and 0 in steps[node] else {}
        left, right = (waiting.pop(node + step) if step else leaf for step in steps[node])
        waiting[node] = (
            {"split": {"split_index": splits[node]}, "left": left, "right": right} if any(steps[node]) else leaf
        )
    return list(map(waiting.pop, roots))


def _table(table: _Record) -> RawTable:
    elements, kind = _base(table.record(0))
    buckets, blob = table.array(1, "u1").view("<u8,<u4"), table.array(2, "u1")
    buckets = buckets[buckets["f0"] != 2**64 - 1]
    if kind in MEANS:
        pairs = blob.view("<f4,<i4")
        counts = np.column_stack([pairs["f0"], pairs["f1"]])
    else:
        counts = blob.view("<i4").reshape(-1, max(table.number(4, "i"), 1) if kind in BY_CLASS else 1)
    if len(buckets) > len(counts):
        raise ValueError("a table has more keys than counts")
    return RawTable(elements, kind, buckets["f0"], counts[buckets["f1"]], table.number(3, "i"))
