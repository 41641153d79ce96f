"""One column of any container, as Arrow or as numbers."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.model.inputs import value_types
from zarrboost.readers.types.arrow import (
    TICKS_PER_SECOND,
    arrow_type,
    is_moment,
    is_text,
    native,
    plain_type,
    type_of_values,
)
from zarrboost.readers.types.parsing import parse_values

Column = Any  # a 1-D NumPy array of numbers or booleans, or an Arrow array of anything


def to_column(values: Any) -> Column:
    """Make a `Column` of a NumPy, pandas or Arrow one."""
    if isinstance(values, pa.ChunkedArray):
        chunks = [_plain(chunk) for chunk in values.chunks]
        return chunks[0] if len(chunks) == 1 else pa.chunked_array(chunks, plain_type(values.type)).combine_chunks()
    if isinstance(values, pa.Array):
        return _plain(values)
    if isinstance(values, np.ma.MaskedArray):
        return pa.array(values.data.astype(native(values.dtype)), mask=np.ma.getmaskarray(values))
    if isinstance(dtype := values.dtype, np.dtype):
        values = getattr(values, "values", values)  # NumPy and Arrow are slow to find out what a Series is
        if dtype.kind in "biuf":
            return np.asarray(values)
        values = values if native(dtype) == dtype else np.asarray(values).astype(native(dtype))
    elif hasattr(dtype, "fill_value"):  # pandas' sparse type
        return to_column(np.asarray(values))
    elif hasattr(array := getattr(values, "array", None), "__arrow_array__"):
        values = array
    try:
        column = to_column(pa.array(values, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError):
        return _of_objects(values)
    if dtype == object and pa.types.is_timestamp(column.type):
        return _with_zones(column, values)
    return column


def _of_objects(objects: Any) -> pa.Array:
    """Convert objects for which Arrow finds no type."""
    kind = pd.api.types.infer_dtype(objects)
    if kind == "integer":
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(objects, pa.uint64(), from_pandas=True)
    if kind == "period":
        return to_column(np.array([getattr(period, "start_time", None) for period in objects], object))
    return pa.array([_object_text(value) for value in objects], pa.string())  # objects of several types


def _with_zones(column: pa.Array, objects: Array) -> pa.Array:
    """Turn datetimes whose zones differ in type into text, since Arrow gives all the zone of the first."""
    zones = {getattr(moment, "tzinfo", None) for moment in objects[pd.notna(objects)]}
    if len(set(map(value_types.of_zone, zones))) == 1:
        return column
    return pa.array([None if pd.isna(moment) else str(moment) for moment in objects], pa.string())


def _plain(values: pa.Array) -> pa.Array:
    if (type_ := plain_type(values.type)) == values.type:
        return values
    if pa.types.is_dictionary(values.type):
        return pa.DictionaryArray.from_arrays(values.indices, _plain(values.dictionary), ordered=type_.ordered)
    if pa.types.is_run_end_encoded(values.type):
        return _plain(pc.run_end_decode(values))
    extension = getattr(values.type, "extension_name", None)
    if extension == "pandas.period":
        return pa.array(values.to_pandas().dt.start_time).cast(type_)
    if extension in ("arrow.uuid", "pandas.interval"):
        objects = values.to_pylist() if extension == "arrow.uuid" else values.to_pandas()
        return pc.if_else(values.is_valid(), pa.array(map(str, objects), type_), None)
    return (values.storage if extension else values).cast(type_)


def to_arrow(column: Column) -> pa.Array:
    """Give the column as a plain Arrow array, without a dictionary."""
    if isinstance(column, np.ndarray):
        return pa.array(column.astype(arrow_type(column.dtype).to_pandas_dtype(), copy=False), from_pandas=True)
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def without_decimals(column: pa.Array) -> pa.Array:
    """Turn decimals into integers where they are ids of some database, and otherwise into floats."""
    if not pa.types.is_decimal(column.type):
        return column
    if not column.type.scale:
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    return column.cast(pa.string()).cast(pa.float64())  # the direct cast is not correctly rounded


def type_of_column(column: Column) -> str | None:
    """Give the one of `model/inputs/value_types.py` that a column's values have, or None if all are missing."""
    if isinstance(column, np.ndarray):
        is_empty = column.dtype.kind == "f" and np.isnan(column[:1]).all() and np.isnan(column).all()
        return None if is_empty else value_types.NUMBERS
    if pa.types.is_floating(column.type) and column.null_count < len(column):
        return type_of_column(column.to_numpy(zero_copy_only=False))
    return type_of_values(column.type) if column.null_count < len(column) else None


def to_values(column: Column, what: str) -> Column:
    """Give the column with the numbers, truth values, dates or times that its text or its decimals stand for."""
    if isinstance(column, np.ndarray):
        return column
    if isinstance(column, pa.FloatingPointArray | pa.IntegerArray) and not column.null_count:
        return column.to_numpy()
    column = without_decimals(to_arrow(column))
    return _parsed(column.cast(pa.string()), what) if is_text(column.type) else column


def to_numbers(column: Column, what: str) -> Array:
    """Give a column as NumPy numbers, with NaN where values are missing. Times count seconds, whatever their unit."""
    if isinstance(column := to_values(column, what), np.ndarray):
        return column
    type_ = column.type
    if pa.types.is_temporal(type_) and not pa.types.is_interval(type_):
        return _seconds(column)
    if pa.types.is_boolean(type_) and not column.null_count:  # Arrow's own cast takes a branch for each row
        return column.to_numpy(zero_copy_only=False).astype(np.float32)
    if pa.types.is_boolean(type_) or pa.types.is_null(type_):
        column = column.cast(pa.float32())
    elif not (pa.types.is_integer(type_) or pa.types.is_floating(type_)):
        raise InputError(f"{what} has the type {type_}, which is neither a number nor a category. Leave it out.")
    return column.to_numpy(zero_copy_only=False)


def _parsed(texts: pa.Array, what: str) -> pa.Array:
    """Read numbers, truth values, dates or times, in the spellings that can mean one thing only."""
    try:
        return parse_values(texts)
    except ValueError as error:
        raise InputError(
            f"{what} should hold numbers, but has text ({error.args[0][:60]!r}). Correct the value, or list the "
            "column in cat_features when training."
        ) from None


def _seconds(column: pa.Array) -> Array:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    ticks = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64()).fill_null(0).to_numpy()
    per_second = TICKS_PER_SECOND[column.type.unit]
    whole, rest = np.divmod(ticks, per_second)
    return np.where(column.is_null().to_numpy(zero_copy_only=False), np.nan, whole + rest / per_second)


def to_texts(values: pa.Array) -> pa.Array:
    """Give the one text by which each value is known as a category's level."""
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.int8())
    if is_text(values.type) or pa.types.is_integer(values.type):
        return values.cast(pa.string())
    if pa.types.is_decimal(values.type) and not values.type.scale:
        return values.cast(pa.string())
    if is_moment(values.type):  # as text has them, in UTC
        texts = values.cast(pa.timestamp("us"), safe=False).cast(pa.string())
        return pc.replace_substring_regex(texts, r"( 00:00:00)?\.000000$", "")
    return _number_texts(to_numbers(values, "A category"))


def _number_texts(numbers: Array) -> pa.Array:
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
    with np.errstate(over="ignore"):
        texts = pa.array(numbers.astype(np.float32), from_pandas=True).cast(pa.string())
    return pc.if_else(whole, pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string()), texts)


def _object_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list | set | tuple | np.ndarray):
        raise TypeError(f"Each value or argument must be a string or a number, not {type(value).__name__}.")
    value = value.start_time if isinstance(value, pd.Period) else value
    try:
        return to_texts(pa.array([value], from_pandas=True).cast(pa.array([value]).type))[0].as_py()
    except (pa.ArrowException, OverflowError):
        return None if pd.isna(value) else str(value)


def text_bytes(objects: Array) -> int:
    """Estimate the mean length of the texts among some objects."""
    sample = objects[:: len(objects) // 100 + 1].tolist()
    return sum(len(value) for value in sample if isinstance(value, str | bytes)) // max(len(sample), 1)
