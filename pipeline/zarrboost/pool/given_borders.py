"""Borders that a user gives for some features, and CatBoost's file of them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from zarrboost import input_warnings
from zarrboost.arrays import Array
from zarrboost.errors import InputError, shorten
from zarrboost.model.borders import HIGHEST, are_narrow, missing_ends, ordinary, to_float32
from zarrboost.model.limits import MAX_BORDERS
from zarrboost.model.schema import Schema
from zarrboost.pool.cutting import Sample, given_for
from zarrboost.pool.features import named_features
from zarrboost.readers.table import Table
from zarrboost.store.location import Location
from zarrboost.store.outputs import Output

_SIDES = "Min", "Max"


class GivenBorders:
    def __init__(self, given: object, schema: Schema, columns: Sequence[str], table: Table) -> None:
        if not isinstance(given, Mapping):
            raise InputError(f"borders must be a dict of lists by feature, as in {{'age': [18, 65]}}, not {given!r}.")
        if given and table.header:
            raise InputError("A stored pool has its own borders. Give others to quantize, with its table.")
        features = named_features(schema, table, "borders", list(given))
        self.by_column = {columns[at]: _ascending(own, schema.names[at]) for at, own in zip(features, given.values())}

    def check(self, numbers: Sequence[str], categories: Sequence[str], border_count: int | None) -> None:
        if named := [name for name in categories if name in self.by_column]:
            raise InputError(f"borders names {shorten(named)}, but a category has no order. Leave it out.")
        if border_count and self.by_column and self.by_column.keys() >= set(numbers):
            input_warnings.warn(
                "border_count has no effect, as the pool has borders for every numeric feature. Leave it out."
            )

    def nan_mode(self, asked: str | None) -> str | None:
        """Give the `nan_mode` that applies. Given borders that set missing values apart settle their side."""
        sides = {side for own in self.by_column.values() for side in _sides_of(own)}
        if len(sides | ({asked} & set(_SIDES))) > 1:
            raise InputError(
                f"The pool's borders sort missing values as {' and '.join(sorted(sides))}, and nan_mode is {asked!r}. "
                "All features need the same side: leave nan_mode out, or quantize again."
            )
        return asked or next(iter(sides), None)

    def of(self, column: str, sample: Sample, nan_mode: str | None) -> Array:
        """Give a column's borders, and with a `nan_mode` also the one that sets missing values apart."""
        borders = given_for(sample, ordinary(self.by_column[column]), nan_mode)
        if len(borders) > MAX_BORDERS:
            raise InputError(
                f"{column!r} would have {len(borders)} borders, with any for missing values. Give fewer: a feature "
                f"can have {MAX_BORDERS}."
            )
        return borders


def _ascending(values: object, name: str) -> Array:
    try:
        borders = np.array(values, np.float64)
    except (TypeError, ValueError, OverflowError):
        borders = np.array(np.nan)
    if borders.ndim != 1 or not np.isfinite(borders).all():
        raise InputError(f"The borders of {name!r} must be a list of finite numbers, not {values!r}.")
    rounded = to_float32(borders)  # CatBoost's files have the border for missing values to ten digits
    return np.unique(np.where(np.abs(rounded) == HIGHEST, rounded, borders))


def _sides_of(borders: Array) -> list[str]:
    return list(itertools.compress(_SIDES, missing_ends(borders)))


def read_borders(file: Location) -> dict[int, list[float]]:
    """Read a file whose lines have a feature's position, a border, and perhaps the side of missing values."""
    if not file.is_file():
        raise InputError(f"There is no file of borders at {file}. Check the path.")
    with file.open() as opened:
        lines = [line.split() for line in opened.read().decode("utf-8-sig", "replace").splitlines() if line.strip()]
    found: dict[int, list[float]] = {}
    for line in lines:
        try:
            position, border = line[:-1] if line[-1] in _SIDES else line
            found.setdefault(int(position), []).append(float(border))
        except ValueError:
            raise InputError(
                f"{file} has the line {' '.join(line)!r}. Each must have a feature's position, a tab and a border."
            ) from None
    return found


def write_borders(by_position: Mapping[int, Array], file: Location, inputs: Iterable[Location]) -> None:
    lines = []
    for position, borders in by_position.items():
        side = "".join(f"\t{side}" for side in _sides_of(borders))
        lines += [f"{position}\t{_text(border)}{side}\n" for border in borders.tolist()]
    output = Output(file, "file of borders", _has_borders, overwrite=True)
    output.check(inputs)
    with output.staged() as staging, staging.open("wb") as opened:
        opened.write("".join(lines).encode())


def _text(border: float) -> str:
    """Write a narrow border as CatBoost does, and a wide one in full."""
    return f"{border:.10g}" if are_narrow(border) else repr(border)


def _has_borders(file: Location) -> bool:
    return file.is_file() and bool(re.match(rb"\d+\t[-+.\de]+(\tMin|\tMax)?\r?\n", file.head(100)))
