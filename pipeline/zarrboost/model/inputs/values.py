"""One Python value as a number or as a level, by the rules that `readers/types` has for whole columns.

A value that can be neither is a ValueError or a TypeError.
"""

from __future__ import annotations

import datetime as dt
import math
import numbers
from typing import Any

import numpy as np

from zarrboost.model.inputs import value_types
from zarrboost.model.inputs.parsing import parse_value, plain_value
from zarrboost.model.schema import MISSING_LEVEL, VALUES

_EPOCH = dt.datetime(1970, 1, 1)


def to_plain(value: Any) -> Any:
    """Give Python's own type for NumPy's and pandas', and None for any missing value."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    if (kind := type(value).__name__) in ("NAType", "NaTType"):
        return None
    if kind in ("UUID", "Interval"):
        return str(value)
    if kind == "Period":
        return value.start_time
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, numbers.Number) and value != value:
        return None
    return value.decode() if isinstance(value, bytes) else value


def _in_utc(moment: dt.date) -> dt.datetime:
    if not isinstance(moment, dt.datetime):
        return dt.datetime.combine(moment, dt.time())
    return dt.datetime.combine(moment.date(), moment.time()) - (moment.utcoffset() or dt.timedelta())


def to_value(value: Any) -> Any:
    """Give the plain value, or for text the number, truth value, date or time that it stands for."""
    return parse_value(value) if isinstance(value := to_plain(value), str) else value


def to_number(value: Any) -> float:
    """Convert a value to a float. Dates and times count seconds, and a missing value is NaN."""
    if isinstance(value := to_value(value), dt.date):
        value = _in_utc(value) - _EPOCH
    if isinstance(value, dt.time):
        value = dt.datetime.combine(_EPOCH, value.replace(tzinfo=None)) - _EPOCH
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    if not isinstance(value, numbers.Number | None):
        raise ValueError
    return math.nan if value is None else float(value)  # type: ignore[arg-type]


def to_level(value: Any, spelling: str, trained: str | None = None) -> str:
    """Give the text by which a value is known. `trained` is the type of the feature's values, if it has one."""
    if isinstance(value := to_plain(value), str) or value_types.spells_values(trained):
        value = value_types.respelled(_text(value), trained)
        value = plain_value(value) if spelling == VALUES else value
    return _text(value)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return MISSING_LEVEL
    if isinstance(value, int) or (type(value).__name__ == "Decimal" and value.as_tuple().exponent == 0):
        return str(int(value))
    if isinstance(value, dt.date):
        return _in_utc(value).isoformat(" ").removesuffix(" 00:00:00")
    return _number_text(to_number(value))


def _number_text(number: float) -> str:
    """Write a number as a level. A fraction has the fewest digits that tell its float32 apart."""
    if abs(number) < 2.0**63 and number == math.floor(number):
        return str(int(number))
    with np.errstate(over="ignore"):
        short = np.float32(number)
    scientific = np.format_float_scientific(short, trim="-", exp_digits=1)
    plain = not short or not np.isfinite(short) or -6 <= int(scientific.partition("e")[2]) < 10
    return np.format_float_positional(short, trim="-") if plain else scientific
