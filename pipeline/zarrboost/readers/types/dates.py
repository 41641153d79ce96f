"""What a column of dates shows of how it is written, and dates in a format that the user gives."""

from __future__ import annotations

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.errors import InputError
from zarrboost.model.inputs.grammar import DAY_FIRST, MONTH_FIRST, date_patterns
from zarrboost.readers.types.parsing import DATE, UTC, parse_dates

# As in the grammar, these are for normalized text.
CERTAIN = r"(\d\d?[-./]\d\d?[-./]\d{4}|\d\d?/\d\d?/\d\d)(,? \d\d?:\d\d.*)?"
POSSIBLE = re.sub(r"\?P<\w+>", "?:", "|".join(date_patterns(DAY_FIRST)))  # or codes, or versions
NO_DATE = r"0000-00-00( 00:00:00)?|00[./]00[./]0000"  # as MySQL and SAP write a missing one


def _has(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def find_order(cells: pa.Array) -> str | None:
    """Tell whether the day or the month comes first, or give None if the cells do not show it."""
    day_first = _has(cells, r"^(1[3-9]|[23]\d)[-./]\d\d?[-./]\d")
    if _has(cells, r"^\d\d?[-./](1[3-9]|[23]\d)[-./]\d"):
        return None if day_first else MONTH_FIRST
    if _has(cells, r"^(\d\d?\.\d\d?\.\d{4}|0\d\.\d\d\.\d\d|\d\d\.0\d\.\d\d)"):  # 1.2.10 may be a version
        return None if _may_start_with_year(cells, ".", least_last="30") else DAY_FIRST
    return DAY_FIRST if day_first and not _may_start_with_year(cells, "-/", least_last="01") else None


def _may_start_with_year(cells: pa.Array, marks: str, least_last: str) -> bool:
    """Tell whether the last parts of dates such as 26/05/03 vary as days do, and reach at least `least_last`."""
    parts = pc.extract_regex(cells, rf"^(?P<first>\d\d)[{marks}]\d\d[{marks}](?P<last>\d\d)\b").drop_null()
    firsts, lasts = (part.unique().to_pylist() for part in parts.flatten())
    return len(lasts) > max(len(firsts), 4) and min(lasts) >= "01" and least_last <= max(lasts) <= "31"


def order_of(date_format: str | None) -> str | None:
    """Give a date format back if it is an order of day and month, and None if it is one for strptime."""
    return date_format if date_format in (DAY_FIRST, MONTH_FIRST) else None


def read_dates(cells: pa.Array, date_format: str | None) -> pa.Array:
    """Read dates, with null for other cells. Beside a format for strptime, what needs no format is read too."""
    if date_format is None or order_of(date_format):
        return parse_dates(cells, date_format)
    dates = by_format(cells, date_format)
    if dates.null_count == cells.null_count:
        return dates
    others = parse_dates(pc.if_else(dates.is_null(), cells, None))
    type_ = others.type if others.type.tz else dates.type
    return pc.coalesce(dates.cast(type_), others.cast(type_))


def by_format(cells: pa.Array, format: str) -> pa.Array:
    try:
        dates = pd.to_datetime(cells.to_pandas(), format=format, utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise InputError(f"date_format={format!r} is no format for strptime ({error}).") from None
    has_zone = "%z" in format.lower() and dates.notna().any()
    return pa.array(dates).cast(pa.timestamp("us", UTC) if has_zone else DATE, safe=False)
