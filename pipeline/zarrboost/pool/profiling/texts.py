"""What the profile learns from the levels of categories: which are really numbers, and how the others are spelled."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.model.inputs import gaps
from zarrboost.model.inputs.grammar import PLAIN_DATE, PLAIN_LENGTH, PLAIN_NUMBER, PLAIN_WHOLE
from zarrboost.model.schema import MISSING_LEVEL, NUMBER, TIME, VALUES, WORDS, WRITTEN
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.profiling.lookalikes import TIMES, find_lookalike
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.readers.csv.options import way_out
from zarrboost.readers.types.arrow import is_moment, is_text, value_type
from zarrboost.readers.types.columns import to_arrow, to_numbers
from zarrboost.readers.types.levels import by_value, to_levels
from zarrboost.readers.types.parsing import all_match, matches, parse_dates, parse_durations, without_missing_numbers
from zarrboost.readers.types.spellings import TEXT, spellings

Levels = Sequence[Mapping[int, str] | None]

_SAMPLED_ROWS, _SAMPLED_BYTES = 300, 64
_GAPS = pa.array(list(gaps.SPELLINGS))
_FIRST_ROWS = 16  # in which words show at once
_WHOLE, _FRACTION, _TIME, _LENGTH, _OTHER = "whole", "fraction", "time", "length", "other"
# Text that is no value in any spelling. Telling so here spares a short fit Arrow's patterns, which are slow to compile.
_PLAIN_WORD = re.compile(r"(?!true|false|inf|n[aou.]|.*[ $]\W?\d|.{,3}\d+[.,]\d)[a-z].*", re.IGNORECASE | re.ASCII)
_TYPED = "whole, and no text"
_KINDS = {_WHOLE: rf"{PLAIN_WHOLE}(\.0*)?", _FRACTION: PLAIN_NUMBER, _TIME: PLAIN_DATE, _LENGTH: PLAIN_LENGTH}
# These are values too, but their levels are known by their texts. 59:30 beside 1:02:03 would be minutes, not hours.
_WRITTEN_TIME, _CLOCK = "written time", "clock"
_WRITTEN_KINDS = {_CLOCK: r"\d+:\d\d|(?i:\d+:[\d:.]+\s?[ap]m)", _WRITTEN_TIME: r".*\d.*[^\d:].*\d\d.*|.* \d{4}"}
_NOT_PLAIN = "amount", "date", "like a date", "1,234", ",", "unmarked", "boolean"  # spellings of values in CSV
_PARSERS = {_TIME: parse_dates, _WRITTEN_TIME: parse_dates, _CLOCK: parse_durations}


@dataclass(frozen=True)
class Texts:
    """What the profile has seen of one category's values."""

    kinds: frozenset[str] = frozenset()  # of all its values, until one is _OTHER
    plain: bool = True  # whether each is a value, under that value's own text
    sample: tuple[str, ...] = ()
    gap_levels: frozenset[str] = frozenset()  # the spellings of a gap among them

    def __add__(self, other: Texts) -> Texts:
        return Texts(
            kinds=self.kinds | other.kinds,
            plain=self.plain and other.plain,
            sample=self.sample + other.sample,
            gap_levels=self.gap_levels | other.gap_levels,
        )

    def among(self, batch: PoolBatch, name: str, rank: Array, is_open: bool) -> Texts:
        """Describe a category in one more batch, with no work on what earlier batches have settled."""
        column = batch.data.category(name)
        if not is_text(value_type(getattr(column, "type", pa.null()))):  # as with objects, or in one file of several
            kinds = _kinds(to_levels(column, batch.data.describe(name))[0][:-1]) if is_open else frozenset()
            kinds = frozenset(_TYPED if kind == _WHOLE else kind for kind in kinds)
            has_gaps = np.isnan(column).any() if isinstance(column, np.ndarray) else column.null_count
            return Texts(kinds, gap_levels=frozenset([MISSING_LEVEL] if has_gaps else []))
        sample = to_arrow(column.take(np.flatnonzero(rank <= _SAMPLED_ROWS))).drop_null().cast(pa.binary())
        texts = tuple(text[:_SAMPLED_BYTES].decode(errors="ignore") for text in sample.to_pylist())
        kinds, plain = self._kinds_of_text(column, texts)
        return Texts(kinds, plain, texts, _gap_levels(column))

    def _kinds_of_text(self, column: pa.Array, sample: Sequence[str]) -> tuple[frozenset[str], bool]:
        """Find the kinds of a column of text, and whether it is plain."""
        if _OTHER in self.kinds or any(map(_PLAIN_WORD.fullmatch, sample)):
            return frozenset([_OTHER]), False
        try:
            column = distinct_if_coded(column).cast(pa.string())
        except pa.ArrowInvalid:  # bytes that are no text, which hashing refuses by name
            return frozenset([_OTHER]), False
        kinds = _kinds(column[:_FIRST_ROWS])
        kinds = kinds if _OTHER in kinds else _kinds(column)
        if kinds == {_WHOLE}:
            return kinds, _are_plain_wholes(column)
        return kinds, self.plain and kinds <= _KINDS.keys() and _are_values(column.unique())


def _gap_levels(column: pa.Array) -> frozenset[str]:
    """Find the spellings of a gap that a column of text has."""
    found = {MISSING_LEVEL} if column.null_count else set()
    if pa.types.is_dictionary(column.type):
        may_have_any = pc.is_in(column.dictionary, _GAPS).true_count or column.dictionary.null_count
        column = distinct_if_coded(column) if may_have_any else column.dictionary[:0]
        found |= {MISSING_LEVEL} if column.null_count else set()
    return frozenset(found.union(column.filter(pc.is_in(column, _GAPS)).unique().cast(TEXT).to_pylist()))


def distinct_if_coded(column: pa.Array) -> pa.Array:
    """Give the values that a column has: each once if it has a dictionary, and otherwise as they are."""
    return column.dictionary.take(column.indices.unique()) if pa.types.is_dictionary(column.type) else column


def _are_plain_wholes(texts: pa.Array) -> bool:
    if pc.all(pc.ascii_is_decimal(texts), min_count=0).as_py():
        return not pc.any(pc.and_(pc.starts_with(texts, "0"), pc.not_equal(texts, "0")), min_count=0).as_py()
    return all_match(texts, PLAIN_WHOLE)


def _are_values(texts: pa.Array) -> bool:
    return without_missing_numbers(texts).equals(texts) and by_value(texts, unpadded=True).equals(texts)


def _kinds(texts: pa.Array) -> frozenset[str]:
    if _are_plain_wholes(texts):
        return frozenset([_WHOLE] if texts.null_count < len(texts) else [])
    kinds, rest = set(), without_missing_numbers(texts).drop_null()
    for kind, pattern in (_KINDS | _WRITTEN_KINDS).items():
        if len(rest) and _OTHER not in kinds and (fits := matches(rest, pattern)).true_count:
            unread = kind in _PARSERS and _PARSERS[kind](rest.filter(fits)).null_count
            kinds.add(_OTHER if unread else kind)
            rest = rest.filter(pc.invert(fits))
    return frozenset(kinds | {_OTHER} if len(rest) else kinds)


def make_numbers(dataset: Dataset, texts: Mapping[str, Texts], levels: Levels) -> bool:
    """Turn text of fractions, dates or times into numeric features, and say whether there was any."""
    kinds, spelled = list(dataset.schema.kinds), dict(dataset.schema.spellings)
    for feature, listed in zip(dataset.schema.categories, levels):
        found = texts[dataset.columns[feature]].kinds
        is_time = bool(found) and found <= {_TIME, _WRITTEN_TIME}
        is_measure = found in ({_TYPED}, {_LENGTH}, {_CLOCK}) or found - {_WHOLE, _TYPED} == {_FRACTION}
        if dataset.is_open(feature) and (is_time or is_measure):
            kinds[feature] = kinds[feature] if _are_codes(listed) else NUMBER
            spelled |= {feature: TIME} if is_time else {}
    changed = tuple(kinds) != dataset.schema.kinds
    if changed:
        dataset.retype(replace(dataset.schema, kinds=tuple(kinds), spellings=spelled))
    return changed


def _are_codes(listed: Mapping[int, str] | None) -> bool:
    """Tell whether some levels, such as 1.1 and 1.10, would be one as numbers."""
    levels = pa.array((listed or {}).values(), TEXT)
    fractions = levels.filter(matches(levels, r"\d+\.\d*[1-9]0*"))
    return len(set(to_numbers(fractions, "").tolist())) < len(fractions)


def settle_spellings(dataset: Dataset, texts: Mapping[str, Texts], levels: Levels) -> None:
    """Note in the schema how new features are spelled, and refuse text that is mostly unread numbers or times."""
    schema, types = dataset.schema, dataset.table.types
    if dataset.table.header:
        return
    new = {
        feature: texts[dataset.columns[feature]].sample if listed is None else listed.values()
        for feature, listed in zip(schema.categories, levels)
        if feature >= dataset.n_settled
    }
    for feature, listed in zip(schema.categories, levels):
        if dataset.is_open(feature) and (found := texts[dataset.columns[feature]]).kinds - {_WHOLE, _FRACTION, _TYPED}:
            _refuse_lookalike(dataset, dataset.columns[feature], found.sample, listed)
    settled = {feature: VALUES if texts[dataset.columns[feature]].plain else WORDS for feature in new}
    worded = {
        feature: pa.array(sorted(set(new[feature]) - {MISSING_LEVEL}), TEXT)
        for feature in new
        if settled[feature] == WORDS
        and not all(_PLAIN_WORD.fullmatch(text) or text == MISSING_LEVEL for text in new[feature])
    }
    for (feature, cells), counts in zip(worded.items(), spellings(list(worded.values())) if worded else ()):
        name = dataset.columns[feature]
        # A few odd cells among a file's numbers do not make it text.
        if _count_changed(cells, counts, texts[name]) > (0 if is_text(value_type(types[name])) else len(cells) / 2):
            settled[feature] = WRITTEN
    settled |= {at: TIME for at in schema.numbers if at >= dataset.n_settled and is_moment(types[dataset.columns[at]])}
    dataset.retype(replace(schema, spellings={**schema.spellings, **settled}))


def _count_changed(levels: pa.Array, counts: Counter[str], found: Texts) -> int:
    """Count about how many levels a CSV file's reader would change, if it took their column for values."""
    if counts.keys() <= {"text", "lettered code"}:
        return 0
    as_values = by_value(pc.utf8_trim_whitespace(levels), unpadded=True)
    n_merged_gaps = max(len(found.gap_levels) - 1, 0)
    return pc.not_equal(as_values, levels).true_count + sum(counts[spelling] for spelling in _NOT_PLAIN) + n_merged_gaps


def _refuse_lookalike(dataset: Dataset, name: str, sample: Sequence[str], listed: Mapping[int, str] | None) -> None:
    """Refuse numbers or times that were not read as such. As levels they would lose their order, and seldom recur."""
    levels = set(sample if listed is None else listed.values()) - {MISSING_LEVEL}
    rarely_repeat = listed is None or len(set(sample)) > len(sample) / 2
    in_csv = bool(dataset.table.dialects) and name in dataset.table.spelled_out
    # Elsewhere whole numbers are text on purpose, unless nearly every row has its own, of any length.
    digits = [text for text in sample if text.isdigit()]
    are_amounts = len(set(digits)) > 0.9 * len(digits) and len(set(map(len, digits))) > 1
    if not (found := find_lookalike(levels, rarely_repeat, in_csv or are_amounts)):
        return
    kind, example = found
    if in_csv and kind == TIMES:
        advice = f"Correct it, or give the format, as in {way_out('date_format', '%d/%m/%Y %H:%M')}."
    elif in_csv:
        advice = f"Correct it, or list what stands for a missing value in {way_out('missing_values', ['...'])}."
    else:
        advice = f"Convert the column, as with pandas.{'to_datetime' if kind == TIMES else 'to_numeric'}."
    raise InputError(
        f"The column {name!r} looks like {kind}, but has text such as {example!r} that cannot be read as one beyond "
        f"doubt. {advice} If it is a category, list it in cat_features."
    )
