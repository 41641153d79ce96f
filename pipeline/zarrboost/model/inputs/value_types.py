"""What a feature's values were in training, and which later values can stand for them.

Tables and `Predictor` both ask here, so they accept and refuse the same values.
"""

from __future__ import annotations

import datetime as dt
import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.model.inputs import grammar
from zarrboost.model.inputs.parsing import matches, parse_value, plain_whole
from zarrboost.model.schema import MISSING_LEVEL, TIME, WRITTEN, Schema

# The types that a value or a column has, and that a feature had
NUMBERS = "numbers"  # or truth values
DATES = "dates"  # with or without a time of day, and without a zone
UTC = "utc"  # which are the same moments with their zone and without it
ZONED = "zoned"
DURATIONS = "durations"  # or times of day
TEXT = "text"

# The types that only a feature has. All are categories of text.
WORDS = "words"  # no level is a number, a date or another value
CODES = "codes"  # some levels are texts such as 007, 1.50 or True, which their values do not spell
INTERVALS = "intervals"  # whose ends are whole numbers, as pandas.cut gives them
DIGITS = "digits:"  # followed by the width that leading zeros give to every level
FLOATS = "floats"  # every level is a whole number as a float is printed, such as 7.0
TRUTHS = "truths:"  # followed by its two levels, as in truths:False/True

# The types of features from earlier releases
COUNTS = "counts"  # numbers or durations
EARLY_CODES = "early codes"  # whose accents are not composed

TIMES = frozenset([DATES, UTC, ZONED, DURATIONS])
VALUE_TYPES = TIMES | {NUMBERS}

# The types of values that a feature of each type takes. One that is not listed takes all.
_TAKES = {
    NUMBERS: {NUMBERS},
    DATES: {DATES, UTC},
    UTC: {DATES, UTC, ZONED},
    ZONED: {UTC, ZONED},
    DURATIONS: {DURATIONS},
    COUNTS: {NUMBERS, DURATIONS},
    WORDS: {TEXT},
    CODES: {TEXT},
    EARLY_CODES: {TEXT},
    INTERVALS: {TEXT},
}
_WIDTHS: dict[str | None, int] = {f"{DIGITS}{width}": width for width in range(1, 100)}
_DESCRIPTIONS = {
    NUMBERS: "numbers",
    DATES: "dates without a time zone",
    UTC: "dates",
    ZONED: "dates with a time zone",
    DURATIONS: "durations or times of day",
    TEXT: "text",
    COUNTS: "numbers",
    WORDS: "text with no number or date among its levels",
    **dict.fromkeys([CODES, EARLY_CODES], "text with levels such as 007, 1.50 or True"),
    INTERVALS: "intervals",
}


def of_feature(schema: Schema, feature: int) -> str | None:
    """Give a feature's type in training, or None if it is unknown. Of an earlier release, spellings tell some."""
    return schema.value_types[feature] or {TIME: UTC, WRITTEN: EARLY_CODES}.get(schema.spellings.get(feature, ""))


def digits_width(value_type: str | None) -> int:
    """Give the width of the levels of a category of DIGITS, and 0 for any other type."""
    return _WIDTHS.get(value_type, 0)


def of_truth_words(levels: Iterable[str]) -> str | None:
    """Give the type of a category whose levels are one word for false and one for true, or None for any other."""
    words = sorted(set(levels), key=lambda word: grammar.TRUTHS.get(word.lower(), False))
    is_pair = [grammar.TRUTHS.get(word.lower()) for word in words] == [False, True]
    return TRUTHS + "/".join(words) if is_pair else None


def spells_values(value_type: str | None) -> bool:
    """Tell whether a category of text has one way to write each number or truth value, so that it takes those too."""
    return value_type is not None and value_type.startswith((DIGITS, FLOATS, TRUTHS))


def of_zone(zone: dt.tzinfo | str | None) -> str:
    """Give the type of dates in a zone, which is an object or a name."""
    if zone is None:
        return DATES
    is_utc = str(zone).removeprefix("Etc/") in ("UTC", "GMT", "Z", "+00:00")
    return UTC if is_utc or (isinstance(zone, dt.tzinfo) and zone.utcoffset(None) == dt.timedelta()) else ZONED


def of_value(value: object) -> str | None:
    """Give the type of one of Python's own values, or None if it is missing."""
    if isinstance(value, str):
        return TEXT
    if isinstance(value, dt.date):
        return of_zone(getattr(value, "tzinfo", None))
    if isinstance(value, dt.time | dt.timedelta):
        return DURATIONS
    return None if value is None else NUMBERS


def of_text(text: str) -> str | None:
    """Give the type of the value that a text stands for, which is TEXT if there is none."""
    with suppress(ValueError):
        return None if text == MISSING_LEVEL else of_value(parse_value(text))
    return TEXT


def takes(trained: str | None, found: str | None) -> bool:
    """Tell whether a feature takes values of some type. None is a feature's unknown type, or a missing value's."""
    return found is None or trained not in _TAKES or found in _TAKES[trained]


def require(what: str, trained: str | None, found: Iterable[str | None]) -> None:
    """Refuse values of which none has a type that the feature takes. Missing ones do not count.

    A category with some fitting values may have others too, which are levels that training never saw.
    """
    misfit = None
    for value_type in filter(None, found):
        if takes(trained, value_type):
            return
        misfit = value_type
    if trained and misfit:
        raise InputError(
            f"{what} has {describe(misfit)}, but in training it had {describe(trained)}. {_way_out(trained, misfit)}"
        )


def describe(value_type: str) -> str:
    return _DESCRIPTIONS[value_type]


def _way_out(trained: str, found: str) -> str:
    if {trained, found} == {DATES, ZONED}:
        if trained == ZONED:
            return "Give them their zone, as with tz_localize, or as an offset such as +01:00 in text."
        return "Convert them to the zone of the training rows and then drop it, as with tz_convert and tz_localize."
    if trained == DURATIONS:
        return "Convert it to durations, as with pandas.to_timedelta and its unit, or to text such as 1:30:00."
    if trained in TIMES:
        return "Convert it to dates, as with pandas.to_datetime, or to ISO text. For CSV, set date_format."
    if trained in (NUMBERS, COUNTS):
        return "Convert it to the numbers of the training rows, or train on it as it is now."
    return "Give the levels as the text that they were. For CSV, list the column in text_columns."


def require_exact(what: str, levels: Array) -> None:
    """Refuse floats as a category's levels where they are too large to tell whole numbers apart."""
    bits = np.finfo(levels.dtype).nmant + 1
    sizes = np.abs(levels)
    if ((sizes >= 2.0**bits) & (sizes < math.inf)).any():
        raise InputError(
            f"{what} is a category, but has {levels.dtype} values from 2**{bits} on, so ids have lost their last "
            "digits. Keep them as integers or text from the start. With gaps, pandas needs the type Int64 for that."
        )


def require_exact_text(what: str, level: str) -> None:
    """Refuse, for a category of numbers, the text of a float that has rounded an id."""
    if "+" in level and matches(level, grammar.ROUNDED_ID):
        raise InputError(
            f"{what} is a category, but has {level!r}, so ids have lost their last digits in a float or a "
            "spreadsheet. Keep them as integers or text from the start."
        )


def require_float64(what: str, values: Array) -> None:
    """Refuse floats of less precision for a feature whose borders lie closer together than float32 tells."""
    if values.dtype.kind == "f" and values.dtype.itemsize < 8 and np.isfinite(values).any():
        raise InputError(
            f"{what} is {values.dtype}, which merges values that the model tells apart. Keep it as float64 or as "
            "integers from the start."
        )


def respelled(text: str, trained: str | None) -> str:
    """Write a level as the levels of training were written. A feature of unknown type has its text as it is."""
    if trained is None or trained == EARLY_CODES:
        return text
    if trained == INTERVALS:  # pandas makes their ends floats in a column with gaps
        return re.sub(r"\.0(?=[,)\]])", "", text)
    if trained not in VALUE_TYPES and not spells_values(trained):
        return unicodedata.normalize("NFC", text)
    if (text := text.strip()).lower() in grammar.MISSING_NUMBERS:
        return MISSING_LEVEL
    text = plain_whole(text, unpadded=True)
    if width := digits_width(trained):
        return text.zfill(width) if text.isdigit() else text
    if trained == FLOATS:
        return f"{text}.0" if matches(text, grammar.PLAIN_WHOLE) else text
    text = _in_plain_spelling(text)
    if trained in VALUE_TYPES:
        return text
    return dict(zip("01", trained.removeprefix(TRUTHS).split("/"))).get(text, text)


def _in_plain_spelling(text: str) -> str:
    """Rewrite a truth value, date or length of time as programs write it. Other text stays as it is."""
    with suppress(ValueError):
        value = parse_value(text)
        if isinstance(value, bool):
            return str(int(value))
        if isinstance(value, dt.datetime | dt.timedelta):
            return str(value)
    return text
