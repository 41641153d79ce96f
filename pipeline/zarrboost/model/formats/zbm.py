"""The .zbm model file: an uncompressed ZIP of one JSON document and raw little-endian arrays. See docs/formats.md."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from typing import IO, Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.documents import Document
from zarrboost.errors import InputError
from zarrboost.model.borders import HIGHEST, to_float32
from zarrboost.model.ensemble import Model
from zarrboost.model.formats.checks import checked
from zarrboost.model.formats.notes import notes_from, notes_to_json
from zarrboost.model.inputs.value_types import COUNTS
from zarrboost.model.limits import MAX_DEPTH, require_within
from zarrboost.model.pairs import Pair, Rounded
from zarrboost.model.schema import Schema
from zarrboost.model.splits import (
    BY_CLASS,
    FREQUENCIES,
    MEANS,
    Ctr,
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
from zarrboost.model.tree import Tree, count_leaves

FORMAT = "zarrboost-model"
VERSION = 4
_DOCUMENT = "zarrboost-model.json"
_DTYPES = {"keys": "<u8"} | dict.fromkeys(BY_CLASS + FREQUENCIES, "<i4") | dict.fromkeys(MEANS, "<f8")
_CTR_FIELDS = {"kind": str, "target": int, "prior": float, "prior_weight": float, "shift": float, "scale": float}


def is_zbm(head: bytes) -> bool:
    """Tell whether a file that starts with these bytes is, or once was, one of our models."""
    return head.startswith(b"PK\x03\x04") and head[30:].startswith(_DOCUMENT.encode())


def write(model: Model, file: IO[bytes]) -> None:
    """Write a model as a .zbm file. The same model always gives the same bytes."""
    sets = [split for split in model.splits if isinstance(split, SetSplit)]
    splits = [split for split in model.splits if not isinstance(split, SetSplit)]
    numbers = {split: number for number, split in enumerate([*splits, *sets])}
    tensors = {tensor: number for number, tensor in enumerate(model.tables)}
    pairs = {pair: number for number, pair in enumerate(model.pairs)}
    asked = [[numbers[split] for split in tree.splits] for tree in model.trees]
    nodes = [np.c_[own, tree.children] for own, tree in zip(asked, model.trees) if tree.children is not None]
    document = {
        "format": FORMAT,
        "version": VERSION,
        "features": model.schema.to_json(),
        "nan_high": sorted(model.nan_high),
        "tables": [_table_to_json(tensor, table) for tensor, table in model.tables.items()],
        "splits": [_split_to_json(split, tensors, pairs) for split in splits],
        "trees": [own if tree.symmetric else len(own) for own, tree in zip(asked, model.trees)],
        "bias": model.bias.tolist(),
        "scale": model.scale,
        "loss": model.loss,
        "classes": model.classes,
        "class_weights": model.class_weights,
        "params": model.params,
        "history": model.history,
        "best_iteration": model.best_iteration,
    }
    if pairs:
        document |= _pairs_to_json(list(pairs))
    document |= notes_to_json(model)
    if model.threshold is not None:
        document["threshold"] = model.threshold
    header = json.dumps(document)
    require_within("bytes in its header", len(header))
    with zipfile.ZipFile(file, "w") as archive:

        def put(name: str, dtype: str, arrays: Iterable[Any]) -> None:
            archive.writestr(zipfile.ZipInfo(name), b"".join(np.asarray(own, dtype).tobytes() for own in arrays))

        archive.writestr(zipfile.ZipInfo(_DOCUMENT), header)
        put("leaf_values", "<f8", (tree.values for tree in model.trees))
        put("leaf_weights", "<f8", (tree.weights for tree in model.trees))
        put("leaf_rows", "<f8", [] if model.leaf_rows is None else [model.leaf_rows])
        put("nodes", "<i4", nodes)
        put("sets", "<i4", [[(own.feature, len(own.packed) // 4) for own in sets]])
        archive.writestr(zipfile.ZipInfo("levels"), b"".join(own.packed for own in sets))
        for number, table in enumerate(model.tables.values()):
            for name, array in {"keys": table.keys, **table.counts}.items():
                put(f"tables/{number}/{name}", _DTYPES[name], [array])


def read(file: IO[bytes]) -> Model:
    size = file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        require_within("bytes in its header", archive.getinfo(_DOCUMENT).compress_size)
        # Entries that are compressed, or that overlap, could be of any size however small the file is.
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
            raise ValueError("it has compressed entries")
        if sum(entry.compress_size for entry in entries) > size:
            raise ValueError("its entries are larger than the file")
        document = json.loads(archive.read(_DOCUMENT))
        if document["version"] > VERSION:
            raise InputError(
                f"The model has format version {document['version']}, but this zarrboost reads up to version "
                f"{VERSION}. Upgrade zarrboost."
            )
        return checked(_model_from(document, archive))


def _pairs_to_json(pairs: list[Pair]) -> Document:
    rounded = list(dict.fromkeys(part for pair in pairs for part in (pair.first, pair.second)))
    return {
        "rounded": [{"feature": part.feature, "borders": part.borders.tolist()} for part in rounded],
        "pairs": [
            vars(pair) | {"first": rounded.index(pair.first), "second": rounded.index(pair.second)} for pair in pairs
        ],
    }


def _pairs_from(document: Document) -> list[Pair]:
    rounded = [
        Rounded.of(int(saved["feature"]), np.array(saved["borders"], np.float64))
        for saved in document.get("rounded", ())
    ]
    return [
        Pair(rounded[saved["first"]], str(saved["operation"]), rounded[saved["second"]], float(saved["factor"]))
        for saved in document.get("pairs", ())
    ]


def _split_to_json(split: Split, tensors: dict[Tensor, int], pairs: dict[Pair, int]) -> Document:
    if isinstance(split, PairSplit):
        return {"pair": pairs[split.pair], "border": split.border}
    if isinstance(split, CtrSplit):
        fields = {name: getattr(split.ctr, name) for name in _CTR_FIELDS}
        return {"table": tensors[split.ctr.tensor], **fields, "border": split.border}
    return vars(split) | ({"sided": True} if isinstance(split, SidedSplit) else {})


def _split_from_json(saved: Document, tensors: list[Tensor], pairs: list[Pair]) -> Any:
    if "pair" in saved:
        return PairSplit(pairs[saved["pair"]], float(to_float32(float(saved["border"]))))
    if "table" in saved:
        fields = {name: convert(saved[name]) for name, convert in _CTR_FIELDS.items()}
        return CtrSplit(Ctr(tensors[saved["table"]], **fields), float(to_float32(float(saved["border"]))))
    if "value" in saved:
        return OneHotSplit(int(saved["feature"]), int(saved["value"]))
    if saved.get("sided"):
        return SidedSplit(int(saved["feature"]), float(saved["border"]), float(saved.get("limit", HIGHEST)))
    return FloatSplit(int(saved["feature"]), float(saved["border"]))


def _table_to_json(tensor: Tensor, table: CtrTable) -> Document:
    return {
        "categories": tensor.categories,
        "floats": [_split_to_json(split, {}, {}) for split in tensor.floats],
        "one_hots": [_split_to_json(split, {}, {}) for split in tensor.one_hots],
        **({"copy": tensor.copy} if tensor.copy else {}),
        "keys": len(table.keys),
        "columns": {kind: counts.shape[1] for kind, counts in table.counts.items()},
        "denominators": table.denominators,
        "rows": table.n_rows,
    }


def _table_from_json(saved: Document, archive: zipfile.ZipFile, number: int) -> tuple[Tensor, CtrTable]:
    def array(name: str, *shape: int) -> Array:
        return _array(archive, f"tables/{number}/{name}", _DTYPES[name], saved["keys"], *shape)

    floats, one_hots = (tuple(_split_from_json(own, [], []) for own in saved[name]) for name in ("floats", "one_hots"))
    tensor = Tensor(tuple(map(int, saved["categories"])), floats, one_hots, int(saved.get("copy", 0)))
    counts = {kind: array(kind, width) for kind, width in saved["columns"].items()}
    return tensor, CtrTable(array("keys"), counts, saved["denominators"], saved["rows"])


def _array(archive: zipfile.ZipFile, name: str, dtype: str, *shape: int) -> Array:
    array = np.frombuffer(archive.read(name), dtype).reshape(shape)
    if array.shape != shape:  # as it is for a length of -1
        raise ValueError(f"{name} has the wrong size")
    return array.copy()


def _sets_from(archive: zipfile.ZipFile) -> list[SetSplit]:
    features, sizes = np.frombuffer(archive.read("sets"), "<i4").reshape(-1, 2).T
    levels, ends = archive.read("levels"), (4 * np.cumsum([0, *sizes])).tolist()
    if (sizes <= 0).any() or ends[-1] != len(levels):
        raise ValueError("its sets do not match their levels")
    return [SetSplit(feature, levels[start:end]) for feature, start, end in zip(features.tolist(), ends, ends[1:])]


def _shapes_from(document: Document, archive: zipfile.ZipFile) -> list[tuple[list[int], Array | None]]:
    """Read the numbers of each tree's splits, and its children."""
    trees = document["trees"]
    if document["version"] < 3:
        saved = zip(trees, document.get("children", [None] * len(trees)), strict=True)
        return [(numbers, None if children is None else np.array(children, np.int32)) for numbers, children in saved]
    ends = np.cumsum([0, *(0 if isinstance(tree, list) else tree for tree in trees)])
    if (ends[1:] < ends[:-1]).any():
        raise ValueError("its trees have an impossible shape")
    nodes = _array(archive, "nodes", "<i4", ends[-1], 3)
    return [
        (tree, None) if isinstance(tree, list) else (nodes[start:end, 0].tolist(), nodes[start:end, 1:].copy())
        for tree, start, end in zip(trees, ends, ends[1:])
    ]


def _model_from(document: Document, archive: zipfile.ZipFile) -> Model:
    require_within("trees", len(document["trees"]))
    require_within("category tables", len(document["tables"]))
    schema = Schema.from_json(document["features"])
    if document["version"] < 4 and "seen" in document:  # the releases that wrote this listed the features of dates
        counts = set(schema.numbers).difference(schema.spellings)
        schema = replace(schema, value_types=tuple(COUNTS if at in counts else None for at in range(len(schema.names))))
    tables = dict(_table_from_json(saved, archive, number) for number, saved in enumerate(document["tables"]))
    tensors, pairs = list(tables), _pairs_from(document)
    splits = [_split_from_json(split, tensors, pairs) for split in document["splits"]]
    splits += _sets_from(archive) if document["version"] >= 3 else []
    bias = np.array([float(value) for value in document["bias"]])
    shapes = _shapes_from(document, archive)
    if not len(bias) or any(children is None and len(numbers) > MAX_DEPTH for numbers, children in shapes):
        raise ValueError("its trees have an impossible shape")
    starts = np.cumsum([0] + [count_leaves(len(numbers), children is None) for numbers, children in shapes])
    values = _array(archive, "leaf_values", "<f8", starts[-1], len(bias))
    weights = _array(archive, "leaf_weights", "<f8", starts[-1])
    rows = _array(archive, "leaf_rows", "<f8", starts[-1]) if archive.getinfo("leaf_rows").file_size else None
    return Model(
        schema=schema,
        trees=[
            Tree(
                tuple(splits[number] for number in numbers),
                values[start:stop],
                weights[start:stop],
                None if rows is None else rows[start:stop],
                children,
            )
            for (numbers, children), start, stop in zip(shapes, starts, starts[1:])
        ],
        tables=tables,
        bias=bias,
        scale=float(document["scale"]),
        loss=document["loss"],
        nan_high=frozenset(document["nan_high"]),
        classes=document["classes"],
        class_weights=document["class_weights"],
        params=dict(document["params"]),
        history=dict(document["history"]),
        best_iteration=document["best_iteration"],
        threshold=document.get("threshold"),
        **notes_from(document),
    )
