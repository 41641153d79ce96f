"""The values that a column of text stands for, by the rules of `model/grammar.py`. `model/parsing.py` reads one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.arrays import Array
from zarrboost.model import grammar

DATE, DURATION = pa.timestamp("us"), pa.duration("us")
_ZONED_DATE = pa.timestamp("us", "UTC")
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
        return texts.cast(pa.float64())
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
        (grammar.PLAIN_DATE, parse_dates),
        (grammar.PLAIN_LENGTH, parse_durations),
    ):
        if texts.null_count < len(texts) and (fits := matches(texts, pattern)).true_count:
            yield parse(pc.if_else(fits, texts, None))


def parse_numbers(texts: pa.Array) -> pa.Array:
    """Read numbers, with null for any other text."""
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.float64())
    return pc.if_else(matches(texts, grammar.NUMBER), texts, None).cast(pa.float64())


def parse_truths(texts: pa.Array) -> pa.Array:
    """Read truth values, with null for any other text."""
    return pc.if_else(matches(texts, grammar.TRUTH), pc.starts_with(texts, "t", ignore_case=True), None)


def parse_dates(texts: pa.Array, order: str | None = None) -> pa.Array:
    """Read dates in UTC, with null for any other text. Those such as 03/05/2026 need the `order` of day and month."""
    for type_ in DATE, _ZONED_DATE:
        with suppress(pa.ArrowInvalid):
            texts[:8].cast(type_)  # a cast that fails is slow, as it goes on to the end
            return texts.cast(type_).cast(DATE)
    return _counted(texts, grammar.date_patterns(order), grammar.date_microseconds).cast(DATE)


def parse_durations(texts: pa.Array) -> pa.Array:
    """Read lengths of time and times of day, with null for any other text."""
    return _counted(texts, grammar.LENGTHS, grammar.length_microseconds).cast(DURATION)


def have_zones(texts: pa.Array) -> pa.Array:
    """Tell for each text whether it is written with a zone, with null where it is no date."""
    return _counted(texts, grammar.date_patterns(None), lambda parts: (parts["zone"], True)).cast(pa.bool_())


def normalized(texts: pa.Array) -> pa.Array:
    """Put texts in the form that the patterns of dates and lengths are for."""
    return pc.replace_substring_regex(pc.utf8_lower(pc.utf8_trim_whitespace(texts)), grammar.BLANKS, " ")


def _counted(texts: pa.Array, patterns: Iterable[str], count: Callable[[grammar.Parts], tuple[Any, Any]]) -> pa.Array:
    """Split each text by the first pattern that fits it. `count` gives the parts' integer, and whether it is valid."""
    coded = texts.dictionary_encode()
    rest, positions = normalized(coded.dictionary), np.arange(len(coded.dictionary))
    counts, is_sound = np.zeros(len(rest), np.int64), np.zeros(len(rest), bool)
    for pattern in patterns:
        if not len(rest):
            break
        found = pc.extract_regex(rest, f"^(?:{pattern})$")
        fits = found.is_valid().to_numpy(zero_copy_only=False)
        if fits.any():
            groups = zip(found.type.names, found.filter(fits).flatten())
            parts = {name: _part(name, group) for name, group in groups}
            counts[positions[fits]], is_sound[positions[fits]] = count(grammar.PART_DEFAULTS | parts)
            rest, positions = rest.filter(~fits), positions[~fits]
    return pa.array(counts, mask=~is_sound).take(coded.indices)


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
