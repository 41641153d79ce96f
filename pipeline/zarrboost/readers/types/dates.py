"""Dates and lengths of time that are written as text."""

from __future__ import annotations

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.errors import InputError

DATE, DURATION = pa.timestamp("us"), pa.duration("us")
DAY_FIRST, MONTH_FIRST = "dmy", "mdy"
CENTURY_RULE = "69 to 99 are read as 1969 to 1999, and 00 to 68 as 2000 to 2068"  # as by strptime

_MONTHS = (
    *("jan(?:uary?)?", "feb(?:ruary?)?", "mar(?:ch)?|märz?|mrz", "apr(?:il)?", "ma[yi]", "jun[ei]?", "jul[yi]?"),
    *("aug(?:ust)?", "sep(?:t|tember)?", "o[ck]t(?:ober)?", "nov(?:ember)?", "de[cz](?:ember)?"),
)
_MONTH, _DAY, _YEAR = rf"({'|'.join(_MONTHS)})\.?", r"(\d\d?)(?:st|nd|rd|th|\.)?", r"(\d{4}|\d\d)\b"
_WEEKDAY, _CLOCK = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", r"(,? \d\d?:\d\d.*)?"
_NUMERIC = rf"(\d\d?)[-./](\d\d?)[-./]{_YEAR}"
# Each with its parts in the order of ISO, after a mark for a year that may lack its century.
_NAMED = {
    rf"(\d{{4}})[-/ ]{_MONTH}[-/ ](\d\d?)": r"Y\1-\2-\3",
    rf"{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}": r"Y\3-\2-\1",
    rf"{_MONTH}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}": r"Y\3-\1-\2",
    rf"{_MONTH},?[- ](\d{{4}})$": r"Y\2-\1-1",
}

ISO = r"\d{4}[-/]\d\d?[-/]\d\d?([T ]\d\d?:\d\d.*)?"
CERTAIN = rf"(\d\d?[-./]\d\d?[-./]\d{{4}}|\d\d?/\d\d?/\d\d){_CLOCK}"
POSSIBLE = rf"(?i:({_WEEKDAY})?({_NUMERIC}|\d{{4}}\.\d\d\.\d\d|{'|'.join(_NAMED)})){_CLOCK}"  # or codes, or versions
LENGTH = r"-?\d+ days?|(-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?"


def _has(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern, ignore_case=True)).as_py())


def find_order(cells: pa.Array) -> str | None:
    """Whether the day or the month comes first, if the cells show it."""
    day_first = _has(cells, r"^(1[3-9]|[23]\d)[-./]\d\d?[-./]\d")
    if _has(cells, r"^\d\d?[-./](1[3-9]|[23]\d)[-./]\d"):
        return None if day_first else MONTH_FIRST
    if _has(cells, r"^(\d\d?\.\d\d?\.\d{4}|0\d\.\d\d\.\d\d|\d\d\.0\d\.\d\d)"):  # 1.2.10 may be a version
        return DAY_FIRST
    # In 26/05/03 the year may come first. Then the last part takes more values than years usually do.
    parts = pc.extract_regex(cells, r"^(?P<first>\d\d)[-/]\d\d[-/](?P<last>\d\d)\b").drop_null()
    firsts, lasts = (part.unique().to_pylist() for part in parts.flatten())
    year_first = len(lasts) > max(len(firsts), 4) and "01" <= min(lasts) <= max(lasts) <= "31"
    return DAY_FIRST if day_first and not year_first else None


def has_doubtful_century(cells: pa.Array) -> bool:
    """Whether a year of two digits is as likely to be past as to come."""
    return _has(cells, rf"^(\d\d?[-./]\d\d?[-./]|.*{_MONTH}(?: \d\d?,)?[-/ ]?)([45]\d|6[0-8])( |$)")


def parse_dates(cells: pa.Array, date_format: str | None = None) -> pa.Array:
    """Null where a cell is no date. `date_format` is an order, or one for strptime, beside which ISO is read too."""
    if date_format not in (None, DAY_FIRST, MONTH_FIRST):
        return pc.coalesce(by_format(cells, date_format), parse_dates(cells))
    if pc.all(pc.match_substring_regex(cells, rf"^{ISO}$")).as_py() and not _has(cells, "[mc]$"):
        return by_format(cells, "ISO8601")
    coded = cells.dictionary_encode()
    texts = _in_iso_order(coded.dictionary, date_format)
    afternoon = pc.match_substring_regex(texts, r"(?i)\b(0?\d|1[0-2]):\d\d(:[\d.]+)?\p{Zs}?pm$")
    texts = pc.replace_substring_regex(texts, r"(?i) 12(:[\d:.]+\p{Zs}?[ap]m)$", r" 0\1")
    texts = pc.replace_substring_regex(texts, r"(?i)\p{Zs}?([ap]m|utc)$|,", "")
    days = by_format(pc.if_else(pc.match_substring_regex(texts, f"^{ISO}$"), texts, None), "ISO8601")
    return pc.if_else(afternoon, pc.add(days, pa.scalar(12 * 3600, pa.duration("s"))), days).take(coded.indices)


def _in_iso_order(texts: pa.Array, order: str | None) -> pa.Array:
    rewrites = {r"^(\d{4})\.(\d\d)\.": r"\1-\2-"}
    if order:
        rewrites[f"^{_NUMERIC}"] = r"Y\3-\2-\1" if order == DAY_FIRST else r"Y\3-\1-\2"
    if _has(texts, "[a-zä]{3}"):
        rewrites = {f"^{_WEEKDAY}": ""} | rewrites | {f"^{pattern}": iso for pattern, iso in _NAMED.items()}
        rewrites |= {f"-(?:{name})-": f"-{number}-" for number, name in enumerate(_MONTHS, 1)}
    for pattern, rewritten in (rewrites | {r"^Y(69|[7-9]\d)-": r"19\1-", r"^Y(\d\d)-": r"20\1-", "^Y": ""}).items():
        texts = pc.replace_substring_regex(texts, f"(?i){pattern}", rewritten)
    return texts


def by_format(cells: pa.Array, format: str) -> pa.Array:
    try:
        dates = pd.to_datetime(cells.to_pandas(), format=format, utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise InputError(f"date_format={format!r} is no format for strptime ({error}).") from None
    return pa.array(dates).cast(DATE, safe=False)


def parse_durations(cells: pa.Array) -> pa.Array:
    """Null where a cell is neither a time of day nor a length of time."""
    fitting = pc.if_else(pc.match_substring_regex(cells, f"^(?:{LENGTH})$"), cells, None)
    return pa.array(pd.to_timedelta(fitting.to_pandas(), errors="coerce")).cast(DURATION, safe=False)
