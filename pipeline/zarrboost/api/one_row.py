"""Telling one flat row from a table."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable

import numpy as np
import pandas as pd

from zarrboost.model.schema import Schema


def as_one_row(given: object, schema: Schema) -> pd.DataFrame | None:
    """Turn a flat list, tuple, dict or Series into a table of one row. Anything else gives None."""
    if hasattr(given, "nnz"):  # a sparse matrix, one kind of which is a dict
        return None
    if isinstance(given, pd.Series):
        is_named = given.index.inferred_type == "string" or set(map(str, given.index)) == set(schema.names)
        given = given.to_dict() if is_named and given.index.is_unique else given.tolist()
    if isinstance(given, dict) and given and _are_values(given.values()):
        return pd.DataFrame({name: _column(value) for name, value in given.items()})
    if not (isinstance(given, list | tuple) and given and _are_values(given)):
        return None
    if all(isinstance(item, str) for item in given) and (
        len(given) != len(schema.names) or any(map(_is_source, given))
    ):
        return None
    names = schema.names if len(given) == len(schema.names) else range(len(given))  # numbers may be names too
    return pd.DataFrame(dict(zip(names, map(_column, given))))


def _are_values(items: Iterable[object]) -> bool:
    return all(map(pd.api.types.is_scalar, items))


def _column(value: object) -> list[object]:
    return [np.nan if pd.isna(value) else value]


def _is_source(text: str) -> bool:
    path = os.path.expanduser(text) if "\0" not in text else ""
    return "://" in text or os.path.exists(path) or next(glob.iglob(path), None) is not None
