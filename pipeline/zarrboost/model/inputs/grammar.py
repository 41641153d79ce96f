"""How numbers, truth values, dates and lengths of time are written as text.

`parsing.py` applies these rules to one text, and `readers/types/parsing.py` to an Arrow column. So each pattern
means the same to Python's `re` and to RE2, and the arithmetic takes integers and arrays of them alike.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Parts = Mapping[str, Any]  # a pattern's named groups, as integers or as arrays of them

# The cells of a CSV file that are missing in any column, beside empty ones
MISSING_CELLS = ("\\N", "NULL", "#N/A", "#NV", "#N/D", "<NA>")
# In lower case, the texts that stand for a missing number
MISSING_NUMBERS = (
    *("", "-", "--", ".", "?", "\\n", "none", "null", "(null)"),
    *("#n/a", "#na", "<na>", "n.a.", "n/a", "na", "nan", "-nan", "nat"),
)
NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"
TRUTH = "(?i:true|false)"
# In lower case, truth values as PostgreSQL writes them, and Excel in several languages
TRUTHS = {
    **dict.fromkeys(["true", "t", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "prawda"], True),
    **dict.fromkeys(["false", "f", "falsch", "faux", "falso", "onwaar", "fałsz"], False),
}

# Programs write these plain spellings. A level in one of them is known by its value, so saved models depend on them.
PLAIN_WHOLE = r"-?(0|[1-9]\d*)"
PRINTED_WHOLE = rf"{PLAIN_WHOLE}\.0"  # as a float
PLAIN_NUMBER = r"[-+]?(((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"
PLAIN_DATE = r"\d{4}[-/]\d\d?[-/]\d\d?([T ]\d\d?:\d\d.*)?"
PLAIN_LENGTH = r"-?\d+ days?|(-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?"
PLAIN_VALUE = "|".join([PLAIN_NUMBER, TRUTH, PLAIN_DATE, PLAIN_LENGTH])

# Excel keeps six digits of a number from 1E+11 on, and a float has all of them only up to about 1e+16.
ROUNDED_ID = r"-?\d[.,](\d{3,5}[eE]\+(1[1-9]|[2-9]\d)|\d{6,}[eE]\+(1[6-9]|[2-9]\d))"

DAY_FIRST, MONTH_FIRST = "dmy", "mdy"
DOUBTFUL_YEARS = range(40, 69)  # of two digits: as likely to be past as to come


def whole_rewrites(unpadded: bool) -> list[tuple[str, str]]:
    """List the substitutions that turn +7 and 7.0, and 007 if `unpadded`, into 7. Floats would merge long numbers."""
    padding = [(r"^(-?)0+(\d[\d.]*)$", r"\1\2")] if unpadded else []
    return [(r"^\+(\d)", r"\1"), *padding, (r"^(?:-(0)|(-?(?:0|[1-9]\d*)))\.0*$", r"\1\2")]


# In English, German, French, Spanish, Italian, Portuguese and Dutch
_MONTH_NAMES = (
    "jan january januar janv janvier ene enero gen gennaio janeiro januari",
    "feb february februar févr février febrero febbraio fev fevereiro februari",
    "mar march mär märz mrz mars marzo março mrt maart",
    "apr april avr avril abr abril aprile",
    "may mai mayo mag maggio maio mei",
    "jun june juni juin junio giu giugno junho",
    "jul july juli juil juillet julio lug luglio julho",
    "aug august août ago agosto augustus",
    "sep sept september septembre septiembre set settembre setembro",
    "oct october okt oktober octobre octubre ott ottobre out outubro",
    "nov november novembre noviembre novembro",
    "dec december dez dezember déc décembre dic diciembre dicembre dezembro",
)
MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}

# The patterns of dates and lengths are for trimmed text in lower case, in which each run of BLANKS is one space.
BLANKS = "[ \u00a0\u2009\u202f]+"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY, _MONTH = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)"
_ORDINAL, _NAME = rf"{_DAY}(?:st|nd|rd|th|\.)?", rf"(?P<month>{'|'.join(MONTHS)})\.?"
_YEAR = r"(?P<year>\d{4})"
_ANY_YEAR = rf"(?:{_YEAR}|(?P<short_year>\d\d))"
_SECONDS = r"(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?"
_HALF = r"(?: ?(?P<half>[ap])\.? ?m\.?)?"
_OFFSET = r"(?P<sign>[-+])(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?"
_ZONE = rf"(?P<zone>(?: ?(?:z|utc|gmt))?(?: ?{_OFFSET}(?: utc)?)?)"
_CLOCK = rf"(?:(?:[-t:]|,? )(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d)(?:[:.]{_SECONDS})?)?{_HALF}{_ZONE})?"
_GAP = r"(?:[-/]|\. ?)"
_DATES = (
    rf"{_YEAR}{_GAP}{_MONTH}{_GAP}{_DAY}\.?{_CLOCK}",
    rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}{_CLOCK}",
    rf"{_YEAR}[-/ ]{_NAME}[-/ ]{_DAY}{_CLOCK}",
    rf"{_ORDINAL}(?: de |[-/ ])?{_NAME},?(?: de |[-/ ])?{_ANY_YEAR}{_CLOCK}",
    rf"{_NAME}[-/ ]{_ORDINAL}(?:, ?|[-/ ]){_ANY_YEAR}{_CLOCK}",
    rf"{_NAME},?[- ]{_YEAR}",
)
_ORDERED_DATES = {
    DAY_FIRST: rf"{_DAY}{_GAP}{_MONTH}{_GAP}{_ANY_YEAR}{_CLOCK}",
    MONTH_FIRST: rf"{_MONTH}{_GAP}{_DAY}{_GAP}{_ANY_YEAR}{_CLOCK}",
}
_DAYS = r"(?P<days>-?\d{1,7}) days?"
LENGTHS = (
    rf"(?:{_DAYS},? \+?|(?P<sign>-))?(?P<hour>\d{{1,7}}):(?P<minute>\d\d)(?::{_SECONDS})?{_HALF}",
    _DAYS,
)

# A word is read by this table, a fraction by its first six digits, and a zone as 1. An absent part has its default.
PART_WORDS = {"month": MONTHS, "half": {"a": 0, "p": 12}, "sign": {"+": 1, "-": -1}}
FRACTION_DIGITS = 6
PART_DEFAULTS = {
    **dict.fromkeys(["year", "days", "hour", "minute", "second", "fraction"], 0),
    **dict.fromkeys(["zone", "zone_hour", "zone_minute"], 0),
    **dict.fromkeys(["month", "day", "sign"], 1),
    **dict.fromkeys(["short_year", "half"], -1),
}
_SECOND = 10**FRACTION_DIGITS
_DAY_LENGTH = 86_400 * _SECOND


def date_patterns(order: str | None) -> list[str]:
    """List the spellings of a date, with those such as 03/05/2026 only if the order of day and month is known."""
    return [_WEEKDAY + pattern for pattern in (*([_ORDERED_DATES[order]] if order else []), *_DATES)]


def date_microseconds(parts: Parts) -> tuple[Any, Any]:
    """Count a date's microseconds since 1970 in UTC, and tell whether there is such a date beyond doubt."""
    short_year, month, day = parts["short_year"], parts["month"], parts["day"]
    has_century = (short_year < DOUBTFUL_YEARS.start) | (short_year >= DOUBTFUL_YEARS.stop)
    year = parts["year"] + (short_year >= 0) * (short_year + 1900 + 100 * (short_year < DOUBTFUL_YEARS.stop))
    days = _days_before(year, month) + day - 1
    is_day = (month >= 1) & (month <= 12) & (day >= 1) & (days < _days_before(year, month + 1))
    clock, is_clock = _clock_microseconds(parts)
    is_clock &= (parts["hour"] < 24) & (parts["zone_hour"] < 24) & (parts["zone_minute"] < 60)
    return days * _DAY_LENGTH + clock - 60 * _SECOND * offset_minutes(parts), has_century & is_day & is_clock


def offset_minutes(parts: Parts) -> Any:
    """Count the minutes by which a date's zone is ahead of UTC."""
    return parts["sign"] * (60 * parts["zone_hour"] + parts["zone_minute"])


def length_microseconds(parts: Parts) -> tuple[Any, Any]:
    """Count the microseconds of a length of time, or of a time of day, and tell whether it is a sound one."""
    clock, is_clock = _clock_microseconds(parts)
    return parts["days"] * _DAY_LENGTH + parts["sign"] * clock, is_clock


def _clock_microseconds(parts: Parts) -> tuple[Any, Any]:
    hour, minute, second, half = parts["hour"], parts["minute"], parts["second"], parts["half"]
    is_clock = (minute < 60) & (second < 60) & ((half != 0) | (hour <= 12)) & ((half < 0) | (hour < 24))
    hour = hour + (half >= 0) * (hour % 12 + half - hour)
    return ((60 * hour + minute) * 60 + second) * _SECOND + parts["fraction"], is_clock


def _days_before(year: Any, month: Any) -> Any:
    """Count the days from 1970 to the first of a month. Years are taken from March on, so that leap days come last."""
    year, month = divmod(12 * year + month - 3, 12)
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719_468
