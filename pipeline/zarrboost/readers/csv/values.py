"""What the cells of a CSV column stand for: guessed from a sample, and then held to in every row."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.errors import InputError
from zarrboost.readers.columns import without_missing_numbers
from zarrboost.readers.csv.options import CsvOptions, way_out

TEXT, WHOLE, NUMBER, BOOLEAN, EMPTY = pa.string(), pa.int64(), pa.float64(), pa.bool_(), pa.null()
DATE, DURATION = pa.timestamp("us"), pa.duration("us")

_SIGN, _EXPONENT, _SPACES = "[-+\u2212]?", r"([eE][-+]?\d+)?", " '\u00a0\u2009\u2019\u202f"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY_MONTH = r"^(\d\d?)[-./](\d\d?)[-./](\d{4})"


def _number(decimal: str) -> str:
    group = f"[{_SPACES}{'.,'.replace(decimal, '')}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return rf"{_SIGN}(({whole}([{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}|(?i:inf|infinity))"


def _grouped_or_decimal(marks: str) -> str:
    return rf"{_SIGN}[1-9]\d{{0,2}}[{marks}]\d{{3}}"


# A cell has the first spelling that fits it.
_SPELLINGS = {
    "whole": r"[-+]?(0|[1-9]\d{0,17}|[1-8]\d{18}|9[01]\d{17})",
    "code": r"[-+]?\d+",  # 007, or more than an integer type holds
    "1.234": _grouped_or_decimal("."),
    "unmarked": rf"{_SIGN}(\d+{_EXPONENT}|[1-9]\d{{0,2}}([{_SPACES}]\d{{3}})+|(?i:inf|infinity))",
    "1,234": _grouped_or_decimal(","),
    ".": _number("."),
    ",": _number(","),
    "amount": r"[-+(]?\p{Sc} ?-?\d[\d., ]*\)?|[-+(]?\d[\d., ]*\p{Zs}?[%\p{Sc}]\)?|\(\d[\d.,]*\)",
    "boolean": "(?i)true|false",
    "iso": r"\d{4}[-/]\d\d?[-/]\d\d?([T ]\d\d?:\d\d.*)?",
    "dmy": r"(\d\d?\.\d\d?\.|(1[3-9]|[23]\d)[-/]\d\d?[-/])\d{4}( \d\d?:\d\d.*)?",
    "mdy": r"\d\d?[-/](1[3-9]|[23]\d)[-/]\d{4}( \d\d?:\d\d.*)?",
    "date": r"(\d\d?[-/]\d\d?[-/]\d{4}|\d\d?/\d\d?/\d\d)( \d\d?:\d\d.*)?",
    "named": rf"(?i)(\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?, )(\d\d)?\d\d( \d\d?:\d\d.*)?",
    "duration": r"-?\d+ days?|(-?\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?",
    "text": "(?s).*",
}
_NUMBERS = ("whole", "code", "1.234", "unmarked", "1,234", ".", ",", "amount")


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def spellings(columns: Sequence[pa.Array]) -> list[Counter[str]]:
    """How often each column has each spelling. All columns are matched at once, as there may be very many."""
    cells = without_missing_numbers(pa.concat_arrays([pa.array([], TEXT), *columns]))
    positions = np.repeat(np.arange(len(columns)), [len(column) for column in columns])
    positions, cells = positions[cells.is_valid().to_numpy(zero_copy_only=False)], cells.drop_null()
    counts: list[Counter[str]] = [Counter() for _ in columns]
    for name, pattern in _SPELLINGS.items():
        if len(cells):
            fits = _matches(cells, pattern).to_numpy(zero_copy_only=False)
            for position, count in zip(*np.unique(positions[fits], return_counts=True)):
                counts[position][name] = int(count)
            cells, positions = cells.filter(~fits), positions[~fits]
    return counts


def guess_type(counts: Counter[str]) -> pa.DataType:
    """A stray word among numbers is a fault to report, not a reason to make them categories. Fractions are no codes."""

    def mostly(*names: str, share: float = 0.9) -> bool:
        return sum(counts[name] for name in names) > share * counts.total()

    if not counts:
        return EMPTY
    if counts.keys() <= {"whole", "code", "text"} and counts["code"]:
        return TEXT
    if mostly(*_NUMBERS) or (mostly(*_NUMBERS, share=0.5) and counts["."] + counts[","]):
        return WHOLE if counts.keys() <= {"whole", "text"} else NUMBER
    if counts.keys() == {"boolean"}:
        return BOOLEAN
    return DATE if mostly("iso", "dmy", "mdy", "date", "named") else DURATION if mostly("duration") else TEXT


@dataclass(frozen=True)
class Form:
    """How a column is written. None is a convention that nothing has shown, so a cell that needs it is refused."""

    type: pa.DataType
    decimal: str | None = None
    date_format: str | None = None  # "dmy", "mdy", or one for strptime
    delimiter: str = ","  # where it is a semicolon, points are likely to group thousands

    def read(self, cells: pa.Array, name: str, origin: str, as_category: bool) -> pa.Array:
        if self.type == TEXT or (as_category and self.type in (EMPTY, DATE)):
            return cells
        if as_category and self.type in (WHOLE, NUMBER):  # 7.0 is the level 7, and late text is welcome
            return pc.replace_substring_regex(
                self._plain(without_missing_numbers(cells)), r"^(?:-(0)|(-?\d+))\.0*$", r"\1\2"
            )
        try:
            if self.type in (EMPTY, WHOLE, NUMBER):
                return self._numbers(cells)
            cells = without_missing_numbers(cells)
            if self.type == DATE:
                return self._dates(cells)
            return _booleans(cells) if self.type == BOOLEAN else _durations(cells)
        except _Misfit as misfit:
            raise InputError(
                f"The column {name!r} of {origin} has {misfit} If the column holds categories, list it in "
                f"cat_features, or pass {way_out('text_columns', [name])}."
            ) from None

    def _numbers(self, cells: pa.Array) -> pa.Array:
        if (numbers := self._cast(cells)) is not None:
            return numbers
        if (numbers := self._cast(cells := without_missing_numbers(cells))) is not None:
            return numbers
        if not self.decimal:
            _require(
                cells,
                pc.invert(_matches(cells, _grouped_or_decimal(".," if self.delimiter == ";" else ","))),
                f"whose mark may be a decimal or a thousands mark. Name the decimal mark, as in "
                f"{way_out('decimal', ',')}.",
            )
        _require(
            cells,
            _matches(cells, "|".join(map(_number, self.decimal or ".,"))),
            f"which is no number{f' with the decimal mark {self.decimal!r}' if self.decimal else ''}. Correct it, or "
            f"if it stands for a missing value, list it in {way_out('missing_values', ['...'])}.",
        )
        return replace(self, decimal=".")._cast(self._plain(cells))

    def _cast(self, cells: pa.Array) -> pa.Array | None:
        """The quick way, for numbers with no mark but a decimal one that is beyond doubt."""
        if self.type == WHOLE:
            with suppress(pa.ArrowInvalid):
                return cells.cast(WHOLE)
        points_in_doubt = self.decimal == "," or (self.delimiter == ";" and not self.decimal)
        if not (points_in_doubt and pc.any(pc.match_substring(cells, ".")).as_py()):
            with suppress(pa.ArrowInvalid):
                return (pc.replace_substring(cells, ",", ".") if self.decimal == "," else cells).cast(NUMBER)
        return None

    def _plain(self, cells: pa.Array) -> pa.Array:
        """Numbers with a decimal point and no other marks. Other cells stay as they are."""
        plain = cells
        for decimal in self.decimal or ",.":  # a cell that fits both has a decimal point
            bare = pc.replace_substring_regex(cells, f"^[+]|[{_SPACES}{'.,'.replace(decimal, '')}]", "")
            bare = pc.replace_substring(pc.replace_substring(bare, decimal, "."), "\u2212", "-")
            plain = pc.if_else(_matches(cells, _number(decimal)), bare, plain)
        return plain

    def _dates(self, cells: pa.Array) -> pa.Array:
        """ISO dates are read whatever the format."""
        order = {"dmy": r"\3-\2-\1", "mdy": r"\3-\1-\2"}.get(self.date_format or "")
        iso = pc.replace_substring_regex(cells, _DAY_MONTH, order) if order else cells
        dates = _parse_dates(pc.if_else(_matches(iso, _SPELLINGS["iso"]), iso, None), "ISO8601")
        if self.date_format and not order:
            dates = pc.coalesce(_parse_dates(cells, self.date_format), dates)
        advice = f"Correct it, or give the format, as in {way_out('date_format', '%d/%m/%Y')}."
        _require(cells, dates.is_valid(), f"which is no date, or one whose format is in doubt. {advice}")
        return dates


def _parse_dates(cells: pa.Array, format: str) -> pa.Array:
    try:
        dates = pd.to_datetime(cells.to_pandas(), format=format, utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise InputError(f"date_format={format!r} is no format for strptime ({error}).") from None
    return pa.array(dates).cast(DATE, safe=False)


def _durations(cells: pa.Array) -> pa.Array:
    fitting = pc.if_else(_matches(cells, _SPELLINGS["duration"]), cells, None)
    durations = pa.array(pd.to_timedelta(fitting.to_pandas(), errors="coerce")).cast(DURATION, safe=False)
    _require(cells, durations.is_valid(), "which is no time such as 12:30:00. Correct it.")
    return durations


class _Misfit(Exception):
    """A cell that does not fit its column, and why."""


def _require(cells: pa.Array, sound: pa.Array, fault: str) -> None:
    if len(misfits := cells.filter(pc.invert(sound)).drop_null()):
        raise _Misfit(f"{misfits[0].as_py()[:60]!r}, {fault}")


def _booleans(cells: pa.Array) -> pa.Array:
    _require(cells, _matches(cells, "(?i)true|false|0|1"), "which is neither true nor false. Correct it.")
    return cells.cast(BOOLEAN)


def agreed(choices: Iterable[str | None]) -> str | None:
    """The one choice that was made, if there is just one."""
    made = set(choices) - {None}
    return made.pop() if len(made) == 1 else None


def _completed(forms: Sequence[Form]) -> list[Form]:
    """Each form takes the conventions that it does not show from the others, if they agree."""
    # Files with different delimiters come from different programs, so one says nothing about the other's conventions.
    decimals, orders = {}, {}
    for delimiter in {form.delimiter for form in forms}:
        decimals[delimiter] = agreed(form.decimal for form in forms if form.delimiter == delimiter)
        orders[delimiter] = agreed(form.date_format for form in forms if form.delimiter == delimiter)
    return [
        replace(
            form,
            decimal=form.decimal or decimals[form.delimiter],
            date_format=form.date_format or orders[form.delimiter],
        )
        for form in forms
    ]


def guess_forms(columns: Sequence[pa.Array], options: CsvOptions) -> list[Form]:
    """The forms of one file's columns."""
    forms, decimal = [], options.decimal
    for cells, counts in zip(columns, spellings(columns)):
        type_ = guess_type(counts)
        if type_ in (TEXT, WHOLE, NUMBER) and _has_format(cells, options.date_format):
            type_ = DATE
        # In a file of commas and decimal points, "1,2" is as likely to be a list as a number.
        if options.delimiter == "," and type_ == NUMBER and (counts["."] or counts["1.234"]):
            decimal = decimal or "."
        mark = next((mark for mark, _ in counts.most_common() if mark in (".", ",") and type_ == NUMBER), None)
        order = agreed(order for order in ("dmy", "mdy") if counts[order] and type_ == DATE)
        forms.append(Form(type_, mark, options.date_format or order, options.delimiter))
    return _completed([replace(form, decimal=decimal or form.decimal) for form in forms])


def _has_format(cells: pa.Array, date_format: str | None) -> bool:
    if date_format is None or not len(cells := without_missing_numbers(cells).drop_null()):
        return False
    return not _parse_dates(cells, date_format).null_count


def shared_forms(forms: Sequence[Form]) -> list[Form]:
    """The forms that one column has in several files, made such that it means the same in all."""
    types = {form.type for form in forms} - {EMPTY} or {EMPTY}
    # Digits in one file and words in another are codes. Fractions or dates beside words are a fault in the words.
    type_ = next(type_ for type_ in (NUMBER, DATE, DURATION, TEXT, WHOLE, BOOLEAN, EMPTY) if type_ in types)
    is_number = type_ in (WHOLE, NUMBER)
    return _completed([form if is_number and form.type == BOOLEAN else replace(form, type=type_) for form in forms])
