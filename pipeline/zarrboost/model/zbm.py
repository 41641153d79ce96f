"""The .zbm model file: an uncompressed ZIP of one JSON document and raw little-endian arrays. See docs/formats.md."""

from __future__ import annotations

import json
import zipfile
from typing import IO, Any

import numpy as np

from zarrboost.errors import InputError
from zarrboost.kernels.cpu.jit import Array
from zarrboost.model.schema import NUMBER, Schema
from zarrboost.model.trees import FloatSplit, Model, Split, Tree

FORMAT = "zarrboost-model"
VERSION = 1
_DOCUMENT = "zarrboost-model.json"


def is_zbm(head: bytes) -> bool:
    """Whether a file that starts with these bytes is, or once was, one of our models."""
    return head.startswith(b"PK\x03\x04") and head[30:].startswith(_DOCUMENT.encode())


def write(model: Model, file: IO[bytes]) -> None:
    """The same model always gives the same bytes."""
    splits = {split: None for tree in model.trees for split in tree.splits}
    numbers = {split: number for number, split in enumerate(splits)}
    document = {
        "format": FORMAT,
        "version": VERSION,
        "features": model.schema.to_json(),
        "nan_high": sorted(model.nan_high),
        "splits": [_split_to_json(split) for split in splits],
        "trees": [[numbers[split] for split in tree.splits] for tree in model.trees],
        "bias": model.bias.tolist(),
        "scale": model.scale,
        "loss": model.loss,
        "classes": model.classes,
        "class_weights": model.class_weights,
        "params": model.params,
        "history": model.history,
        "best_iteration": model.best_iteration,
    }
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document))
        for name, arrays in (
            ("leaf_values", [tree.values for tree in model.trees]),
            ("leaf_weights", [tree.weights for tree in model.trees]),
        ):
            archive.writestr(zipfile.ZipInfo(name), b"".join(array.astype("<f8").tobytes() for array in arrays))


def read(file: IO[bytes], name: str) -> Model:
    try:
        with zipfile.ZipFile(file) as archive:
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
                raise ValueError("it has compressed entries")  # whose size the file's own would not bound
            document = json.loads(archive.read(_DOCUMENT))
            if document["version"] > VERSION:
                raise InputError(
                    f"The model {name} has format version {document['version']}, but this zarrboost reads up to "
                    f"version {VERSION}. Upgrade zarrboost."
                )
            return _model_from(document, archive)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The model {name} is damaged or incomplete ({error}). Copy it again, or train it again."
        ) from error


def _split_to_json(split: Split) -> dict[str, Any]:
    return {"feature": split.feature, "border": split.border}


def _split_from_json(saved: dict[str, Any], schema: Schema) -> Split:
    split = FloatSplit(int(saved["feature"]), float(saved["border"]))
    if split.feature < 0 or schema.kinds[split.feature] != NUMBER:
        raise ValueError("a split names no numeric feature")
    return split


def _array(archive: zipfile.ZipFile, name: str, dtype: str, *shape: int) -> Array:
    return np.frombuffer(archive.read(name), dtype).reshape(shape).copy()


def _model_from(document: dict[str, Any], archive: zipfile.ZipFile) -> Model:
    schema = Schema.from_json(document["features"])
    splits = [_split_from_json(split, schema) for split in document["splits"]]
    bias = np.array(document["bias"], np.float64).reshape(-1)
    if not len(bias) or any(len(tree) > 16 for tree in document["trees"]):
        raise ValueError("its trees have an impossible shape")
    starts = np.cumsum([0] + [1 << len(tree) for tree in document["trees"]])
    values = _array(archive, "leaf_values", "<f8", starts[-1], len(bias))
    weights = _array(archive, "leaf_weights", "<f8", starts[-1])
    return Model(
        schema=schema,
        trees=[
            Tree(tuple(splits[number] for number in tree), values[start:stop], weights[start:stop])
            for tree, start, stop in zip(document["trees"], starts, starts[1:])
        ],
        bias=bias,
        scale=float(document["scale"]),
        loss=str(document["loss"]),
        nan_high=frozenset(document["nan_high"]),
        classes=document["classes"],
        class_weights=document["class_weights"],
        params=dict(document["params"]),
        history=dict(document["history"]),
        best_iteration=document["best_iteration"],
    )
