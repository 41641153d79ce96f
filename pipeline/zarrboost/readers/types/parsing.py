"""The values that a column of text stands for, by the rules of `model/inputs/grammar.py`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.arrays import Array
from zarrboost.model.inputs import grammar

DATE, DURATION = pa.timestamp("us"), pa.duration("us")
UTC = "UTC"
_FIRST_TEXTS = 8
_MISSING_NUMBERS = pa.array(grammar.MISSING_NUMBERS)


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def all_match(cells: pa.Array, pattern: str) -> bool:
    return pc.all(matches(cells, pattern), min_count=0).as_py()


def without_missing_numbers(texts: pa.Array) -> pa.Array:
    """Trim the texts, and put null for the usual spellings of a missing number."""
    texts = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.is_in(pc.utf8_lower(texts), _MISSING_NUMBERS), None, texts)


def parse_values(texts: pa.Array) -> pa.Array:
    """Read numbers, truth values, dates or lengths of time. Other text is a ValueError, whose argument is one such."""
    with suppress(pa.ArrowInvalid):
        return _cast(texts, pa.float64())
    texts = without_missing_numbers(texts)
    attempts = []
    for parse in parse_numbers, parse_truths, parse_dates, parse_durations:
        attempts.append(parse(texts))
        if attempts[-1].null_count == texts.null_count:
            return attempts[-1]
    best = min(attempts, key=lambda values: values.null_count)
    raise ValueError(texts.filter(best.is_null()).drop_null()[0].as_py())


def plain_wholes(texts: pa.Array, unpadded: bool = False) -> pa.Array:
    """Turn +7 and 7.0, and 007 if `unpadded`, into the text 7."""
    for pattern, rewritten in grammar.whole_rewrites(unpadded):
        texts = pc.replace_substring_regex(texts, pattern, rewritten)
    return texts


def plain_values(texts: pa.Array) -> Iterator[pa.Array]:
    """Read the levels that are values in a plain spelling, but for whole numbers: an array for each type among them."""
    texts = pc.if_else(matches(texts, grammar.PLAIN_WHOLE), None, texts)
    for pattern, parse in (
        (grammar.PLAIN_NUMBER, parse_numbers),
        (grammar.TRUTH, parse_truths),
        (grammar.PLAIN_DATE, _parse_each_date),
        (grammar.PLAIN_LENGTH, parse_durations),
    ):
        if texts.null_count < len(texts) and (fits := matches(texts, pattern)).true_count:
            yield parse(pc.if_else(fits, texts, None))


def parse_numbers(texts: pa.Array) -> pa.Array:
    """Read numbers, with null for any other text."""
    with suppress(pa.ArrowInvalid):
        return _cast(texts, pa.float64())
    return pc.if_else(matches(texts, grammar.NUMBER), texts, None).cast(pa.float64())


def parse_truths(texts: pa.Array) -> pa.Array:
    """Read truth values, with null for any other text."""
    return pa.array(grammar.TRUTHS.values()).take(pc.index_in(pc.utf8_lower(texts), pa.array(list(grammar.TRUTHS))))


def parse_dates(texts: pa.Array, order: str | None = None) -> pa.Array:
    """Read dates, with null for any other text. Those such as 03/05/2026 need the `order` of day and month.

    If any is written with a zone, the type has the first offset other than zero, or else UTC. Beside such an offset,
    a date that has none is in doubt, and null too.
    """
    with suppress(pa.ArrowInvalid):
        return _cast(texts, DATE)
    with suppress(pa.ArrowInvalid):
        dates = _cast(texts, pa.timestamp("us", UTC))
        shifted = texts.filter(pc.invert(pc.match_substring_regex(texts, "(Z|[-+]00:?(00)?)$"))).drop_null()
        return dates.cast(pa.timestamp("us", _zone(_parts(shifted[:1], grammar.date_patterns(None))[0]) or UTC))
    parts, rows = _parts(texts, grammar.date_patterns(order))
    microseconds, is_sound = grammar.date_microseconds(parts)
    if (zone := _zone(parts)) not in (None, UTC):
        is_sound &= parts["zone"] == 1
    return pa.array(microseconds, pa.timestamp("us", zone), mask=~is_sound).take(rows)


def _parse_each_date(texts: pa.Array) -> pa.Array:
    """Read dates in UTC, each whatever the zones of the others."""
    with suppress(pa.ArrowInvalid):
        return _cast(texts, DATE)
    parts, rows = _parts(texts, grammar.date_patterns(None))
    microseconds, is_sound = grammar.date_microseconds(parts)
    return pa.array(microseconds, DATE, mask=~is_sound).take(rows)


def lack_century(texts: pa.Array, order: str | None) -> pa.Array:
    """Tell for each text whether it would be a date, but that its two digits may be a year past or to come."""
    parts, rows = _parts(texts, grammar.date_patterns(order))
    _, is_sound = grammar.date_microseconds({**parts, "short_year": 0})
    return pa.array(is_sound & np.isin(parts["short_year"], grammar.DOUBTFUL_YEARS)).take(rows).fill_null(False)


def parse_durations(texts: pa.Array) -> pa.Array:
    """Read lengths of time and times of day, with null for any other text."""
    parts, rows = _parts(texts, grammar.LENGTHS)
    microseconds, is_sound = grammar.length_microseconds(parts)
    return pa.array(microseconds, DURATION, mask=~is_sound).take(rows)


def normalized(texts: pa.Array) -> pa.Array:
    """Put texts in the form that the patterns of dates and lengths are for."""
    return pc.replace_substring_regex(pc.utf8_lower(pc.utf8_trim_whitespace(texts)), grammar.BLANKS, " ")


def _cast(texts: pa.Array, type_: pa.DataType) -> pa.Array:
    """Cast the first few texts first, since a cast that fails goes on to the end, and slowly."""
    texts[:_FIRST_TEXTS].cast(type_)
    return texts.cast(type_)


def _zone(parts: grammar.Parts) -> str | None:
    """Name the zone of some dates as Arrow does."""
    offsets = grammar.offset_minutes(parts)
    for minutes in offsets[(offsets != 0) & (abs(offsets) < 24 * 60)][:1].tolist():
        return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"
    return UTC if parts["zone"].any() else None


def _parts(texts: pa.Array, patterns: Iterable[str]) -> tuple[grammar.Parts, pa.Array]:
    """Split each distinct text by the first pattern that fits it, and give each row's position among them, or null."""
    coded = texts.dictionary_encode()
    rest, positions = normalized(coded.dictionary), np.arange(len(coded.dictionary))
    parts = {name: np.full(len(rest), default, np.int64) for name, default in grammar.PART_DEFAULTS.items()}
    for pattern in patterns:
        if len(rest) and (fits := matches(rest, pattern).to_numpy(zero_copy_only=False)).any():
            found = pc.extract_regex(rest.filter(fits), f"^(?:{pattern})$")
            for group, cells in zip(found.type, found.flatten()):
                parts[group.name][positions[fits]] = _part(group.name, cells)
            rest, positions = rest.filter(~fits), positions[~fits]
    every = np.arange(len(coded.dictionary))
    return parts, pa.array(every, mask=np.isin(every, positions)).take(coded.indices)


def _part(name: str, texts: pa.Array) -> Array:
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    if name == "zone":
        return texts.is_valid().cast(pa.int64()).to_numpy()
    if name == "fraction":
        digits = grammar.FRACTION_DIGITS
        texts = pc.ascii_rpad(pc.utf8_slice_codeunits(texts, 0, digits), digits, "0")
    if words := grammar.PART_WORDS.get(name):
        numbers = pa.array(map(str, words.values())).take(pc.index_in(texts, pa.array(list(words))))
        texts = pc.coalesce(numbers, texts)
    return texts.cast(pa.int64()).fill_null(grammar.PART_DEFAULTS[name]).to_numpy()
