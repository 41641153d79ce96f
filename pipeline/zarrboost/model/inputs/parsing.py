"""The value that one text stands for, by the rules of `grammar`. `readers/types/parsing.py` reads a column."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Iterable
from contextlib import suppress

from zarrboost.model.inputs import grammar

Value = float | bool | dt.datetime | dt.timedelta

_EPOCH = dt.datetime(1970, 1, 1)
_DATES = grammar.date_patterns(None)


def matches(text: str, pattern: str) -> bool:
    return re.fullmatch(pattern, text, re.ASCII) is not None


def parse_value(text: str) -> Value | None:
    """Read a number, truth value, date or length of time. None is a missing one, and other text is a ValueError."""
    text = text.strip().lower()
    if text in grammar.MISSING_NUMBERS:
        return None
    if matches(text, grammar.NUMBER):
        return float(text)
    if text in grammar.TRUTHS:
        return grammar.TRUTHS[text]
    for parse in parse_date, parse_duration:
        if (time := parse(text)) is not None:
            return time
    raise ValueError(text)


def plain_whole(text: str, unpadded: bool = False) -> str:
    """Turn +7 and 7.0, and 007 if `unpadded`, into the text 7."""
    for pattern, rewritten in grammar.whole_rewrites(unpadded):
        text = re.sub(pattern.replace("$", r"\Z"), rewritten, text, flags=re.ASCII)
    return text


def plain_value(text: str) -> Value | str:
    """Read a level that is a value in a plain spelling. Other text stays text, and so does a whole number."""
    if matches(text := plain_whole(text), grammar.PLAIN_WHOLE):
        return text
    if matches(text, grammar.PLAIN_VALUE):
        with suppress(ValueError):
            return text if (value := parse_value(text)) is None else value
    return text


def parse_date(text: str) -> dt.datetime | None:
    """Read a date, or give None. It has a zone if it is written with one."""
    if parts := _parts(text, _DATES):
        microseconds, is_sound = grammar.date_microseconds(parts)
        with suppress(OverflowError):
            offset = dt.timedelta(minutes=grammar.offset_minutes(parts))
            moment = _EPOCH + (dt.timedelta(microseconds=microseconds) + offset)
            return moment.replace(tzinfo=dt.timezone(offset) if parts["zone"] else None) if is_sound else None
    return None


def parse_duration(text: str) -> dt.timedelta | None:
    """Read a length of time or a time of day, or give None."""
    if parts := _parts(text, grammar.LENGTHS):
        microseconds, is_sound = grammar.length_microseconds(parts)
        return dt.timedelta(microseconds=microseconds) if is_sound else None
    return None


def _parts(text: str, patterns: Iterable[str]) -> grammar.Parts | None:
    """Split the text by the first pattern that fits it."""
    text = re.sub(grammar.BLANKS, " ", text.strip().lower())
    for pattern in patterns:
        if found := re.fullmatch(pattern, text, re.ASCII):
            given = {name: _part(name, group) for name, group in found.groupdict().items() if group}
            return grammar.PART_DEFAULTS | given
    return None


def _part(name: str, text: str) -> int:
    if name == "zone":
        return 1
    if name == "fraction":
        return int(text[: grammar.FRACTION_DIGITS].ljust(grammar.FRACTION_DIGITS, "0"))
    words = grammar.PART_WORDS.get(name, {})
    return words[text] if text in words else int(text)
