"""The stored pool's format: a Zarr group of (columns, rows) arrays, chunked by rows. See docs/formats.md."""

from __future__ import annotations

import base64
import hashlib
import json
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.documents import Document
from zarrboost.errors import InputError
from zarrboost.model.borders import Borders, are_sound, border_array
from zarrboost.model.limits import MAX_BORDERS
from zarrboost.model.schema import Schema
from zarrboost.store.contents import Contents

ATTRIBUTE = "zarrboost_pool"
VERSION = 3
CHECKSUMS = "checksums"
CHECKSUMS_PER_CHUNK = 2**20
FEATURES = ("bins", "categories")

DTYPES = {
    "bins": "uint8",
    "categories": "uint32",
    "label": "float64",
    "weight": "float64",
    "baseline": "float64",
    "group_id": "uint64",
    "group_weight": "float64",
}
EARLIER_DTYPES = DTYPES | {"weight": "float32", "group_weight": "float32"}  # before version 3

MAX_METADATA_BYTES = 1 << 30
MAX_CHUNKS = 1 << 22
MAX_CHUNK_BYTES = 2 << 30
MAX_ROLE_COLUMNS = 100_000  # of the label, or of the baseline


@dataclass(frozen=True)
class Header:
    """Everything about a pool but its rows. `widths` has the number of columns of each array that is present."""

    n_rows: int
    chunk_rows: int
    widths: dict[str, int]
    schema: Schema
    borders: Borders  # of the numeric features
    border_count: int
    nan_mode: str
    role_columns: dict[str, list[str]]  # the names that the label, the weight and so on had in the source
    label_type: str | None  # "float", "int", "bool" or "text"
    label_texts: list[str] | None  # labels of text, or too large for float64, are stored as their positions here
    levels: list[dict[int, str] | None]  # the text of each hash, for categorical features with few levels
    contents: Contents | None = None  # which released pools lack
    parts: tuple[Header, ...] = ()  # if it stands for a list of pools, the header of each

    def __post_init__(self) -> None:
        """Check the limits, which hold for a pool that is about to be written as for one that is opened."""
        role_columns = max((width for name, width in self.widths.items() if name not in FEATURES), default=0)
        require_within(self.n_chunks, MAX_CHUNKS, "chunks", "with a larger chunk_rows")
        chunk_bytes = row_bytes(self.widths) * min(self.chunk_rows, self.n_rows)
        require_within(chunk_bytes, MAX_CHUNK_BYTES, "bytes in a chunk", "with a smaller chunk_rows")
        require_within(role_columns, MAX_ROLE_COLUMNS, "columns of labels or baselines", "fewer of them")

    @property
    def n_chunks(self) -> int:
        return -(-self.n_rows // self.chunk_rows)

    @property
    def pools(self) -> tuple[Header, ...]:
        return self.parts or (self,)

    @cached_property
    def border_rows(self) -> dict[str, int]:
        """The position of each numeric feature in `borders` and `contents`, by name."""
        return {self.schema.names[feature]: row for row, feature in enumerate(self.schema.numbers)}

    @property
    def label_values(self) -> list[str] | list[int] | None:
        texts = self.label_texts
        return list(map(int, texts)) if texts and self.label_type == "int" else texts

    def describe_features(self) -> dict[str, str]:
        """Describe each feature, by name, with a text such as "number, 254 borders"."""
        schema = self.schema
        features = dict(zip(schema.names, schema.uses))
        for feature, borders in zip(schema.numbers, self.borders.values):
            features[schema.names[feature]] += f", {len(borders)} borders"
        for feature, levels in zip(schema.categories, self.levels):
            features[schema.names[feature]] += ", many levels" if levels is None else f", {len(levels)} levels"
        return features

    def to_json(self) -> Document:
        return {
            "version": VERSION,
            "rows": self.n_rows,
            "chunk_rows": self.chunk_rows,
            "arrays": [[name, width] for name, width in self.widths.items()],
            "features": self.schema.to_json(),
            "borders": [_encoded(values) for values in self.borders.values],
            "wide": self.borders.wide,
            "nan_high": [bool(high) for high in self.borders.nan_high],
            "border_count": self.border_count,
            "nan_mode": self.nan_mode,
            "role_columns": self.role_columns,
            "label_type": self.label_type,
            "label_texts": self.label_texts,
            "levels": [None if levels is None else sorted(map(list, levels.items())) for levels in self.levels],
            "contents": self.contents.to_json() if self.contents else None,
        }

    @classmethod
    def from_json(cls, saved: Document) -> Header:
        """Read a header. Raise ValueError, or what a missing or misshapen entry gives, unless it is consistent."""
        sizes = [saved["rows"], saved["chunk_rows"], saved["border_count"], *(width for _, width in saved["arrays"])]
        if not all(type(size) is int and 0 < size < 2**63 for size in sizes):
            raise ValueError("a size in its metadata is not a positive whole number")
        wide = set(saved["wide"] if saved["version"] >= 3 else ())
        values = [_decoded(text, column in wide) for column, text in enumerate(saved["borders"])]
        header = cls(
            n_rows=saved["rows"],
            chunk_rows=saved["chunk_rows"],
            widths=dict(saved["arrays"]),
            schema=Schema.from_json(saved["features"]),
            borders=Borders(values, saved["nan_high"]),
            border_count=saved["border_count"],
            nan_mode=saved["nan_mode"],
            role_columns=saved["role_columns"],
            label_type=saved["label_type"],
            label_texts=saved["label_texts"],
            levels=[None if levels is None else dict(levels) for levels in saved["levels"]],
            contents=Contents.from_json(saved["contents"], len(values)) if saved.get("contents") else None,
        )
        for part, sound in ("features", header._has_sound_features()), ("labels", header._has_sound_roles()):
            if not sound:
                raise ValueError(f"what its metadata says of its {part} is inconsistent")
        return header

    def _has_sound_features(self) -> bool:
        schema = self.schema
        borders = self.borders
        known = [levels for levels in self.levels if levels is not None]
        return (
            len(set(schema.names)) == len(schema.names)
            and len(schema.numbers) == len(borders) == len(borders.nan_high) == self.widths.get("bins", 0)
            and len(schema.categories) == len(self.levels) == self.widths.get("categories", 0)
            and self.border_count <= MAX_BORDERS
            and self.nan_mode in ("Min", "Max", "Forbidden")
            and _is_list(borders.nan_high, bool)
            and all(len(values) <= MAX_BORDERS and are_sound(values) for values in borders.values)
            and all(type(key) is int and 0 <= key < 2**32 for levels in known for key in levels)
            and all(_is_list([*levels.values()], str) for levels in known)
        )

    def _has_sound_roles(self) -> bool:
        texts = self.label_texts
        return (
            self.label_type in (("float", "int", "bool", "text") if "label" in self.widths else (None,))
            and (
                _is_list(texts, str) and texts == sorted(set(texts or ()))
                if self.label_type == "text"
                else texts is None
                or (self.label_type == "int" and _is_list(texts, str) and self.label_values is not None)
            )
            and all(_is_list(names, str) for names in self.role_columns.values())
            and all(self.widths.get(role, 1) == 1 for role in ("weight", "group_id", "group_weight"))
        )


def row_bytes(widths: dict[str, int]) -> int:
    return sum(width * np.dtype(DTYPES[name]).itemsize for name, width in widths.items())


def _encoded(borders: Array) -> str:
    return base64.b64encode(borders.astype(borders.dtype.newbyteorder("<")).tobytes()).decode()


def _decoded(text: str, wide: bool) -> Array:
    borders = np.frombuffer(base64.b64decode(text), "<f8" if wide else "<f4")
    return border_array(borders) if wide else borders


def require_within(amount: int, limit: int, what: str, way_out: str) -> None:
    if amount > limit:
        raise InputError(f"The pool has {amount:,} {what}, but the limit is {limit:,}. Quantize {way_out}.")


def _is_list(values: Any, kind: type) -> bool:
    return isinstance(values, list) and all(type(value) is kind for value in values)


def checksum(chunk: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(chunk, chunk.dtype.newbyteorder("<")).data)


def fingerprint(header: Document, checksums: Array) -> str:
    """Compute a digest of the metadata and, through their checksums, of all chunks."""
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    digest.update(checksums.astype("<u4").tobytes())
    return digest.hexdigest()
