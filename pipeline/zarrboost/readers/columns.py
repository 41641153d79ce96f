"""Reading one column, of whatever type, as numbers or as categories."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from clickhouse_cityhash.cityhash import CityHash64

from zarrboost.arrays import Array
from zarrboost.errors import InputError

Column = Any  # a 1-D NumPy array of numbers or booleans, or an Arrow array of anything

MISSING_LEVEL = "<missing>"
_MISSING_WORDS = ["#n/a", "#na", "<na>", "\\n", "n.a.", "n/a", "na", "nan", "-nan", "nat", "none", "null", "(null)"]
_MISSING_NUMBERS = pa.array(["", "-", "--", ".", "?", *_MISSING_WORDS])
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_FEW_ROWS = 32  # which Python hashes sooner than Arrow lists their levels


def to_column(values: Any) -> Column:
    """A column from a NumPy, pandas or Arrow one."""
    if isinstance(values, pa.ChunkedArray):
        chunks = [_plain(chunk) for chunk in values.chunks]
        return chunks[0] if len(chunks) == 1 else pa.chunked_array(chunks, plain_type(values.type)).combine_chunks()
    if isinstance(values, pa.Array):
        return _plain(values)
    if isinstance(values, np.ma.MaskedArray):
        return pa.array(values.data.astype(_native(values.dtype)), mask=np.ma.getmaskarray(values))
    if isinstance(dtype := values.dtype, np.dtype):
        values = getattr(values, "values", values)  # NumPy and Arrow are slow to find out what a Series is
        if dtype.kind in "biuf":
            return np.asarray(values)
        values = values if _native(dtype) == dtype else np.asarray(values).astype(_native(dtype))
    elif hasattr(dtype, "fill_value"):  # pandas' sparse type
        return to_column(np.asarray(values))
    elif hasattr(dtype, "freq"):  # periods count from their start
        values = values.dt.start_time
    elif hasattr(array := getattr(values, "array", None), "__arrow_array__"):
        values = array
    try:
        return to_column(pa.array(values, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError):  # objects of several types
        return pa.array([_object_text(value) for value in values], pa.string())


def plain_type(type_: pa.DataType) -> pa.DataType:
    """Text for the views that Polars keeps it in, which few of Arrow's functions take, and for UUIDs and intervals."""
    if getattr(type_, "extension_name", None) in ("arrow.uuid", "pandas.interval"):
        return pa.string()
    if pa.types.is_dictionary(type_):
        return pa.dictionary(type_.index_type, plain_type(type_.value_type), type_.ordered)
    return pa.large_string() if pa.types.is_string_view(type_) or pa.types.is_binary_view(type_) else type_


def _plain(values: pa.Array) -> pa.Array:
    if (type_ := plain_type(values.type)) == values.type:
        return values
    if pa.types.is_dictionary(type_):
        return pa.DictionaryArray.from_arrays(values.indices, _plain(values.dictionary), ordered=type_.ordered)
    if type_ == pa.string():
        objects = values.to_pylist() if values.type.extension_name == "arrow.uuid" else values.to_pandas()
        return pc.if_else(values.is_valid(), pa.array(map(str, objects), type_), None)
    return values.cast(type_)


def _native(dtype: np.dtype) -> np.dtype:
    """The nearest type that Arrow takes."""
    if dtype.kind in "Mm" and (unit := np.datetime_data(dtype))[0] not in _TICKS_PER_SECOND:
        return np.dtype(f"{dtype.kind}8[{'ns' if unit[0] in ('ps', 'fs', 'as') else 's'}]")
    return np.dtype(object) if dtype.kind == "T" else dtype.newbyteorder("=")


def arrow_type(dtype: np.dtype) -> pa.DataType:
    if dtype.kind == "c":
        raise InputError("Complex data not supported. Pass the real and imaginary parts as columns of their own.")
    if dtype.kind in "OSTU":
        return pa.string()
    return pa.from_numpy_dtype(np.float64 if dtype.kind == "f" and dtype.itemsize > 8 else _native(dtype))


def is_text(type_: pa.DataType) -> bool:
    return type_ in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def is_categorical(type_: pa.DataType) -> bool:
    return is_text(type_) or pa.types.is_dictionary(type_)


def to_arrow(column: Column) -> pa.Array:
    """The column as a plain Arrow array, without a dictionary."""
    if isinstance(column, np.ndarray):
        return pa.array(column.astype(arrow_type(column.dtype).to_pandas_dtype(), copy=False), from_pandas=True)
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def to_numbers(column: Column, what: str) -> Array:
    """A NumPy array of numbers, with NaN where values are missing. Times count seconds, whatever their unit."""
    if isinstance(column, np.ndarray):
        return column
    column = to_arrow(column)
    type_ = column.type
    if is_text(type_):
        column = parse_numbers(column.cast(pa.string()), what)
    elif pa.types.is_temporal(type_) and not pa.types.is_interval(type_):
        return _seconds(column)
    elif pa.types.is_decimal(type_):
        column = column.cast(pa.string()).cast(pa.float64())  # the direct cast is not correctly rounded
    elif pa.types.is_boolean(type_) or pa.types.is_null(type_):
        column = column.cast(pa.float32())
    elif not (pa.types.is_integer(type_) or pa.types.is_floating(type_)):
        raise InputError(f"{what} has the type {type_}, which is neither a number nor a category. Leave it out.")
    return column.to_numpy(zero_copy_only=False)


def parse_numbers(texts: pa.Array, what: str) -> pa.Array:
    try:
        return texts.cast(pa.float64())
    except pa.ArrowInvalid:
        texts = without_missing_numbers(texts)
    try:
        return texts.cast(pa.float64())
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{what} should hold numbers, but has text ({error}). Correct the value, or list the column in "
            "cat_features when training."
        ) from None


def without_missing_numbers(texts: pa.Array) -> pa.Array:
    """Trimmed texts, with null for the usual spellings of a missing number."""
    texts = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.is_in(pc.utf8_lower(texts), _MISSING_NUMBERS), None, texts)


def _seconds(column: pa.Array) -> Array:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    ticks = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64()).fill_null(0).to_numpy()
    per_second = _TICKS_PER_SECOND[column.type.unit]
    whole, rest = np.divmod(ticks, per_second)
    return np.where(column.is_null().to_numpy(zero_copy_only=False), np.nan, whole + rest / per_second)


def to_levels(column: Column, what: str) -> tuple[pa.Array, Array]:
    """The texts of a column's levels, some perhaps unused or repeated, and each row's position among them."""
    if (
        isinstance(column, np.ndarray)
        or not pa.types.is_dictionary(column.type)
        or len(column.dictionary) > len(column)
    ):
        column = to_arrow(column)
        if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
            raise InputError(f"{what} has the type {column.type}, which cannot be a category. Leave it out.")
        column = column.cast(pa.float32()) if column.type in (pa.float16(), pa.null()) else column
        column = column.dictionary_encode()
    try:
        texts = pa.concat_arrays([_level_texts(column.dictionary), pa.nulls(1, pa.string())]).fill_null(MISSING_LEVEL)
    except pa.ArrowInvalid:
        raise InputError(f"{what} has bytes that are not UTF-8 text. Decode them, or leave it out.") from None
    return texts, column.indices.cast(pa.int32()).fill_null(len(texts) - 1).to_numpy()


def to_hashes(column: Column, what: str) -> Array:
    """Each row's category hash."""
    if len(column) <= _FEW_ROWS:
        if isinstance(column, np.ndarray) and column.dtype.kind in "iu":
            return np.array([CityHash64(str(number)) for number in column.tolist()], np.uint64)
        if isinstance(column, pa.StringArray | pa.LargeStringArray) and not column.null_count:
            with suppress(UnicodeDecodeError):
                return np.array([CityHash64(text) for text in column.to_pylist()], np.uint64)
    texts, codes = to_levels(column, what)
    return hash_texts(texts)[codes]


def hash_texts(texts: pa.Array) -> Array:
    """CityHash64 of each text. CatBoost's category hash is its low 32 bits."""
    encoded = texts.cast(pa.binary()).to_numpy(zero_copy_only=False)
    return np.fromiter(map(CityHash64, encoded), np.uint64, len(encoded))


def _level_texts(values: pa.Array) -> pa.Array:
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.int8())
    if is_text(values.type) or pa.types.is_integer(values.type):
        return values.cast(pa.string())
    if pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):  # as text has them, in UTC
        texts = values.cast(pa.timestamp("us"), safe=False).cast(pa.string())
        return pc.replace_substring_regex(texts, r"( 00:00:00)?\.000000$", "")
    numbers = to_numbers(values, "A category")
    whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
    with np.errstate(over="ignore"):
        texts = pa.array(numbers.astype(np.float32), from_pandas=True).cast(pa.string())
    return pc.if_else(whole, pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string()), texts)


def _object_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list | set | tuple | np.ndarray):
        raise TypeError(f"Each value or argument must be a string or a number, not {type(value).__name__}.")
    try:
        return _level_texts(pa.array([value], from_pandas=True).cast(pa.array([value]).type))[0].as_py()
    except (pa.ArrowException, OverflowError):
        import pandas as pd

        return None if pd.isna(value) else str(value)
