"""The Arrow type that stands for each container's own, and what it makes of a column."""

from __future__ import annotations

import base64
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.model.inputs import value_types

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_OF_OBJECTS = {
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "floating": pa.float64(),
    "mixed-integer-float": pa.float64(),
    "decimal": pa.float64(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "period": pa.timestamp("us"),
    "time": pa.time64("us"),
    "timedelta": pa.duration("us"),
}
_WHOLES = (pa.int64(), (-(2**63), 2**63)), (pa.uint64(), (0, 2**64)), (pa.decimal128(38, 0), (1 - 10**38, 10**38))

# pandas registers its Arrow types on first use. Until then, Parquet's periods are read as bare numbers.
pa.array(pd.array([], "period[D]"))


def is_text(type_: pa.DataType) -> bool:
    return type_ in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def is_categorical(type_: pa.DataType) -> bool:
    return is_text(type_) or pa.types.is_dictionary(type_)


def is_moment(type_: pa.DataType) -> bool:
    return pa.types.is_date(type_) or pa.types.is_timestamp(type_)


def value_type(type_: pa.DataType) -> pa.DataType:
    return type_.value_type if pa.types.is_dictionary(type_) else type_


def type_of_values(type_: pa.DataType) -> str | None:
    """Give the one of `model/inputs/value_types.py` that an Arrow type's values have, or None if there is none."""
    type_ = value_type(type_)
    if pa.types.is_floating(type_) or pa.types.is_integer(type_):
        return value_types.NUMBERS
    if pa.types.is_boolean(type_) or pa.types.is_decimal(type_):
        return value_types.NUMBERS
    if is_moment(type_):
        return value_types.of_zone(getattr(type_, "tz", None))
    if pa.types.is_duration(type_) or pa.types.is_time(type_):
        return value_types.DURATIONS
    return value_types.TEXT if is_text(type_) else None


def plain_type(type_: pa.DataType) -> pa.DataType:
    """Give a type that holds the same values, and that Arrow's functions take. UUIDs and intervals become text.

    Periods become the moments at which they start.
    """
    if extension := getattr(type_, "extension_name", None):
        texts = dict.fromkeys(["arrow.uuid", "pandas.interval", "arrow.json"], pa.string())
        return (texts | {"arrow.bool8": pa.bool_(), "pandas.period": _OF_OBJECTS["period"]}).get(extension, type_)
    if pa.types.is_dictionary(type_):
        return pa.dictionary(type_.index_type, plain_type(type_.value_type), type_.ordered)
    if pa.types.is_run_end_encoded(type_):
        return plain_type(type_.value_type)
    if pa.types.is_decimal(type_) and type_.bit_width < 128:
        return pa.decimal128(type_.precision, type_.scale)
    if pa.types.is_fixed_size_binary(type_):
        return pa.binary()
    return pa.large_string() if pa.types.is_string_view(type_) or pa.types.is_binary_view(type_) else type_


def native(dtype: np.dtype) -> np.dtype:
    """Give the nearest NumPy type that Arrow takes."""
    if dtype.kind in "Mm" and (unit := np.datetime_data(dtype))[0] not in TICKS_PER_SECOND:
        return np.dtype(f"{dtype.kind}8[{'ns' if unit[0] in ('ps', 'fs', 'as') else 's'}]")
    return np.dtype(object) if dtype.kind == "T" else dtype.newbyteorder("=")


def arrow_type(dtype: np.dtype) -> pa.DataType:
    if dtype.kind == "c":
        raise InputError("Complex data not supported. Pass the real and imaginary parts as columns of their own.")
    if dtype.kind in "OSTU":
        return pa.string()
    return pa.from_numpy_dtype(np.float64 if dtype.kind == "f" and dtype.itemsize > 8 else native(dtype))


def type_of_objects(objects: Array) -> pa.DataType:
    kind = pd.api.types.infer_dtype(objects)
    if kind == "decimal" and all(value.is_finite() for value in objects[pd.notna(objects)]):
        return pa.array(objects, from_pandas=True).type
    if kind == "integer":
        wholes = objects[pd.notna(objects)]
        lowest, highest = wholes.min(), wholes.max()
        return next((type_ for type_, ends in _WHOLES if ends[0] <= lowest and highest < ends[1]), pa.string())
    return _OF_OBJECTS.get(kind, pa.string())


def types_before_writing(metadata: Mapping[bytes, bytes], of_pandas: Mapping[str, list]) -> dict[str, str]:
    """Tell which of a Parquet file's columns were "categorical" or "text". pandas also lists those of folders."""
    names = {"categorical": "categorical", "unicode": "text"}
    kinds = {
        str(column.get("field_name")): "text"
        if column.get("numpy_type") in ("str", "string")
        else names.get(column.get("pandas_type"), "")
        for column in of_pandas.get("columns", ())
    }
    if saved := metadata.get(b"ARROW:schema"):  # which may be later than pandas' notes, and then holds
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(saved)))
        kinds |= {field.name: "categorical" if pa.types.is_dictionary(field.type) else "" for field in schema}
    return kinds


def common_type(first: pa.DataType, later: pa.DataType) -> pa.DataType | None:
    """Give the common type of a column in two files, or None if the two cannot mean the same."""
    pair = first, later
    held = [type_of_values(type_) for type_ in pair]
    if value_types.VALUE_TYPES.issuperset(held) and not value_types.takes(*held):
        return None
    if pa.null() in pair:
        return later if first == pa.null() else first
    if is_categorical(first) != is_categorical(later):
        return first if is_categorical(first) else later
    try:
        schemas = [pa.schema([("", type_)]) for type_ in pair]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return first
