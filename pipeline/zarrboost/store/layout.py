"""The stored pool's format: a Zarr group of (columns, rows) arrays, chunked by rows. See docs/formats.md."""

from __future__ import annotations

import base64
import hashlib
import json
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from zarrboost.kernels.cpu.jit import Array
from zarrboost.model.borders import Borders
from zarrboost.model.schema import Schema

ATTRIBUTE = "zarrboost_pool"
VERSION = 1
CHECKSUMS = "checksums"

DTYPES = {
    "bins": "uint8",
    "categories": "uint32",
    "label": "float64",  # holds every integer class exactly; losses see it as float32
    "weight": "float32",
    "baseline": "float64",
    "group_id": "uint64",
    "group_weight": "float32",
}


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
    label_texts: list[str] | None  # a text label is stored as its position here
    levels: list[dict[int, str] | None]  # the text of each hash, for categorical features with few levels

    @property
    def n_chunks(self) -> int:
        return -(-self.n_rows // self.chunk_rows)

    def to_json(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "rows": self.n_rows,
            "chunk_rows": self.chunk_rows,
            "arrays": [[name, width] for name, width in self.widths.items()],
            "features": self.schema.to_json(),
            "borders": [base64.b64encode(values.astype("<f4").tobytes()).decode() for values in self.borders.values],
            "nan_high": [bool(high) for high in self.borders.nan_high],
            "border_count": self.border_count,
            "nan_mode": self.nan_mode,
            "role_columns": self.role_columns,
            "label_type": self.label_type,
            "label_texts": self.label_texts,
            "levels": [None if levels is None else sorted(map(list, levels.items())) for levels in self.levels],
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Header:
        values = [np.frombuffer(base64.b64decode(text), "<f4") for text in saved["borders"]]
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
        )
        numbers = {len(header.schema.numbers), len(values), len(saved["nan_high"]), header.widths.get("bins", 0)}
        if len(numbers) > 1 or any(len(borders) > 255 for borders in values) or header.chunk_rows < 1:
            raise ValueError("its metadata is inconsistent")
        return header


def checksum(chunk: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(chunk, chunk.dtype.newbyteorder("<")).data)


def fingerprint(header: dict[str, Any], checksums: Array) -> str:
    """A digest of the metadata and, through their checksums, of all chunks."""
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    digest.update(checksums.astype("<u4").tobytes())
    return digest.hexdigest()
