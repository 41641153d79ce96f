"""Selecting rows with filters in the form that `read_parquet` takes."""

from __future__ import annotations

import datetime
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.model.inputs import parsing as scalar
from zarrboost.model.inputs.grammar import NUMBER
from zarrboost.readers.batch import Batch
from zarrboost.readers.paths.folders import Folder
from zarrboost.readers.types.arrow import is_moment, is_text
from zarrboost.readers.types.columns import to_arrow, to_numbers, without_decimals
from zarrboost.readers.types.dates import CERTAIN
from zarrboost.readers.types.levels import by_value
from zarrboost.readers.types.parsing import (
    matches,
    parse_dates,
    parse_durations,
    parse_numbers,
    without_missing_numbers,
)

_COMPARISONS = {
    "=": pc.equal,
    "==": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}
_SHORT_ISO_DATE = r"\d{4}(-\d\d|\d{4})?"  # which in a column could be a number or a code
Condition = tuple[str, str, Any]


@dataclass(frozen=True)
class Filter:
    """A filter keeps the rows that meet all conditions of any of its alternatives."""

    alternatives: list[list[Condition]]

    @classmethod
    def parse(cls, filters: Any) -> Filter | None:
        try:
            if filters is None or not len(filters):
                return None
            nested = [filters] if isinstance(filters[0][0], str) else filters
            alternatives = [[(str(name), operator, value) for name, operator, value in both] for both in nested]
            if all(operator in (*_COMPARISONS, "in", "not in") for both in alternatives for _, operator, _ in both):
                return cls(alternatives)
        except (TypeError, ValueError, IndexError):
            pass
        raise InputError(
            f"filters must be a list of (column, operator, value), or a list of such lists, with the operators "
            f"{', '.join(_COMPARISONS)}, in and not in. It is {filters!r}."
        )

    @property
    def names(self) -> list[str]:
        return [name for conditions in self.alternatives for name, _, _ in conditions]

    def spelled(self, names: Sequence[str]) -> Filter:
        """Give the same filter with these spellings of its columns' `names`."""
        spelling = dict(zip(self.names, names))
        return Filter(
            [[(spelling[name], operator, value) for name, operator, value in both] for both in self.alternatives]
        )

    def padded(self, widths: Mapping[str, int]) -> Filter:
        """Pad the filter's whole numbers to their columns' widths, so that 3 finds the folder month=03."""

        def pad(value: object, width: int) -> object:
            if isinstance(value, list | tuple | set):
                return [pad(item, width) for item in value]
            return value.lstrip("0").zfill(width) if isinstance(value, str) and value.isdigit() else value

        return Filter(
            [
                [(name, sign, pad(value, widths[name]) if name in widths else value) for name, sign, value in both]
                for both in self.alternatives
            ]
        )

    def may_match(self, folders: Mapping[str, Folder], widths: Mapping[str, int]) -> bool:
        """Tell whether any row can be kept from a file in these folders."""
        batch = Batch(1, {name: pa.repeat(folder.value, 1) for name, folder in folders.items()})
        return any(
            all(_meets(batch, *condition)[0] for condition in conditions if condition[0] in folders)
            for conditions in self.padded(widths).alternatives
        )

    def mask(self, batch: Batch) -> Array:
        kept = np.zeros(batch.n_rows, bool)
        for conditions in self.alternatives:
            kept |= np.logical_and.reduce([_meets(batch, *condition) for condition in conditions])
        return kept


def _meets(batch: Batch, name: str, operator: str, value: Any) -> Array:
    """Tell which rows meet a condition. A missing value meets no comparison, and is only in a list with None."""
    column = without_decimals(to_arrow(batch.column(name)))
    if pa.types.is_floating(column.type):
        column = to_arrow(column.to_numpy(zero_copy_only=False))  # in which NaN is null
    try:
        if column.type == pa.null():
            result = pa.repeat(operator == "not in", len(column))
        elif is_text(column.type):
            result = _text_meets(column.cast(pa.string()), operator, value)
        else:
            result = _value_meets(column, operator, value)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{batch.describe(name)} has the type {column.type}, so the filter {operator} {value!r} cannot be applied "
            f"({error})."
        ) from None
    return result.fill_null(False).to_numpy(zero_copy_only=False)


def _text_meets(column: pa.Array, operator: str, value: Any) -> pa.Array:
    """Tell which texts meet a condition. They equal text as it is written, and other values by what they stand for."""
    if operator in ("<", "<=", ">", ">="):
        return _text_is_in_order(column, operator, str(value).removesuffix(" 00:00:00"))
    items = [value] if operator in _COMPARISONS else _items(value)
    texts = pa.array([None if item is None else str(item).removesuffix(" 00:00:00") for item in items], pa.string())
    found = pc.is_in(column, texts)
    if any(others := [not isinstance(item, str) for item in items]):
        levels = by_value(texts.filter(others))
        found = pc.or_(found, pc.is_in(by_value(column, unpadded=True), levels))
    found = pc.invert(found) if operator in ("!=", "not in") else found
    return pc.and_(found, column.is_valid()) if operator in _COMPARISONS else found


def _text_is_in_order(column: pa.Array, operator: str, bound: str) -> pa.Array:
    """Order numbers, dates and lengths of time by their values, and only other text by its letters."""
    by_letters, cells = _COMPARISONS[operator](column, bound), without_missing_numbers(column)
    if scalar.matches(bound, NUMBER):
        values = parse_numbers(cells)
        if abs(float(bound)) >= 2**53:  # ids that are one float differ in their last digits
            values = pc.if_else(pc.equal(values, float(bound)), None, values)
    elif moment := scalar.parse_date(bound):
        values = parse_dates(cells)
        if values.type.tz and not moment.tzinfo:  # each is then taken in its own zone
            return by_letters
        if (in_doubt := pc.and_(values.is_null(), matches(cells, CERTAIN))).true_count:
            raise ValueError(f"the date {cells.filter(in_doubt)[0].as_py()!r} is in doubt, so convert the column")
    elif scalar.parse_duration(bound) is not None:
        values = parse_durations(cells)
    else:
        return by_letters
    result = pc.if_else(values.is_valid(), _value_meets(values, operator, bound), by_letters)
    return pc.and_(result, cells.is_valid())


def _value_meets(column: pa.Array, operator: str, value: Any) -> pa.Array:
    """Tell which values meet a condition, in the column's precision, so that 0.1 finds a float32 written as 0.1."""
    written = column.type
    if pa.types.is_date(written):
        column = column.cast(pa.timestamp("ms"))
    elif pa.types.is_time(written) or pa.types.is_duration(written):
        column = pa.array(to_numbers(column, ""), from_pandas=True)
    elif written == pa.float16():
        column = column.cast(pa.float32())
    if operator in _COMPARISONS:
        return _COMPARISONS[operator](column, _comparable(value, written))
    scalars = [_comparable(item, written) for item in _items(value)]
    fitting = []
    for item in scalars:
        with suppress(pa.ArrowInvalid):  # what the type cannot hold is in no row
            fitting.append(item.cast(column.type))
    found = pc.is_in(column, pa.array(fitting, column.type))
    return pc.invert(found) if operator == "not in" else found


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        raise TypeError("it takes a list of values")
    return list(value)


def _as_time(value: Any, parse: Callable[[str], object], example: str) -> Any:
    """Read a date or a length of time that is given as text. A number has no unit, and so is neither."""
    if isinstance(value, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        return value
    if (time := parse(str(value))) is None:
        raise ValueError(f"write the value as in {example}")
    return time


def _comparable(value: Any, type_: pa.DataType) -> pa.Scalar:
    """Convert a filter's value to the column's type, since the command line has only text."""
    if value is None:
        return pa.scalar(None)
    if is_moment(type_):
        is_short = isinstance(value, str) and scalar.matches(value, _SHORT_ISO_DATE)
        time = pd.Timestamp(value if is_short else _as_time(value, scalar.parse_date, "2026-05-03"))
        zone = getattr(type_, "tz", None)
        time = time.tz_localize(zone) if time.tz is None else time.tz_convert(zone)
        return pa.scalar(time, pa.timestamp("ns" if time.nanosecond else "us", zone))
    if pa.types.is_time(type_) or pa.types.is_duration(type_):
        length = pd.Timedelta(_as_time(value, scalar.parse_duration, "1:30:00"))
        return pa.scalar(to_numbers(pa.array([length]), "")[0])
    value = value.item() if isinstance(value, np.generic) else value
    if pa.types.is_boolean(type_):
        return pa.scalar(scalar.parse_value(value) if isinstance(value, str) else value).cast(type_)
    if pa.types.is_floating(type_):
        return pa.scalar(float(type_.to_pandas_dtype()(float(value))))
    if isinstance(value, float) and not math.isfinite(value):
        return pa.scalar(value)
    number = Fraction(value)
    if number.denominator > 1:
        return pa.scalar(float(number))
    return pa.scalar(int(number), pa.uint64() if type_ == pa.uint64() and number >= 0 else pa.int64())
