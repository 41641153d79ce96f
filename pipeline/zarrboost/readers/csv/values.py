"""What the cells of a CSV column stand for: guessed from a sample, and then held to in every row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.errors import InputError
from zarrboost.model.schema import FIRST_RULES, VALUES, WRITTEN
from zarrboost.readers.csv.options import CsvOptions, way_out
from zarrboost.readers.types import dates
from zarrboost.readers.types.columns import to_texts
from zarrboost.readers.types.levels import by_value
from zarrboost.readers.types.spellings import (
    BOOLEAN,
    DATE,
    DURATION,
    EMPTY,
    NUMBER,
    SPACES,
    TEXT,
    TRUTH,
    WHOLE,
    grouped_or_decimal,
    guess_type,
    matches,
    number,
    spellings,
    units_of,
    without_missing_numbers,
    without_unit,
)


@dataclass(frozen=True)
class Form:
    """How a column is written. None is a convention that nothing has shown, so a cell that needs it is refused."""

    type: pa.DataType
    decimal: str | None = None
    date_format: str | None = None  # an order of day and month, or a format for strptime
    delimiter: str = ","  # where it is a semicolon, points are likely to group thousands
    unit: str | None = None  # of amounts: a percent sign or currency, or empty if there are only brackets
    verbatim: bool = False  # whether, as a category, it is taken as it is written: amounts, and dates other than ISO

    def read(self, cells: pa.Array, name: str, origin: str) -> pa.Array:
        try:
            if self.type == EMPTY and not _are_small_numbers(
                cells
            ):  # what comes after an empty start speaks for itself
                late = _guess_form(cells, spellings([cells])[0], replace(self, type=TEXT))
                self = late if late.type != EMPTY else self
            if self.type in (TEXT, EMPTY, WHOLE, NUMBER):
                return cells if self.type == TEXT else self._numbers(cells)
            return self._others(without_missing_numbers(cells))
        except _Misfit as misfit:
            raise InputError(
                f"The column {name!r} of {origin} has {misfit} If the column holds categories, list it in "
                f"cat_features, or pass {way_out('text_columns', [name])}."
            ) from None

    def levels(self, cells: pa.Array, spelling: str, name: str, origin: str) -> pa.Array:
        """The column as a category, in which late text is welcome."""
        numeric = self.type in (WHOLE, NUMBER)
        if spelling == VALUES and self.verbatim:
            return to_texts(self.read(cells, name, origin))
        if spelling == WRITTEN or (spelling != VALUES and (self.type in (TEXT, EMPTY) or self.verbatim)):
            return cells
        if spelling == FIRST_RULES and not numeric:
            return cells if self.type == DATE else self.read(cells, name, origin)
        if not pc.all(pc.ascii_is_decimal(cells), min_count=0).as_py():
            cells = self._plain(without_missing_numbers(cells)) if numeric else without_missing_numbers(cells)
        if spelling == FIRST_RULES:
            return pc.replace_substring_regex(cells, r"^(?:-(0)|(-?\d+))\.0*$", r"\1\2")
        return by_value(cells, unpadded=spelling == VALUES or self.type == NUMBER)

    def _numbers(self, cells: pa.Array) -> pa.Array:
        if self.unit is None and (numbers := self._cast(cells)) is not None:
            return numbers
        cells = without_missing_numbers(cells)
        if self.unit is None and (numbers := self._cast(cells)) is not None:
            return numbers
        if self.unit == "%":
            _require(cells, matches(cells, r".*%.*|0"), "which is no percentage like the others. Write them alike.")
        bare = cells if self.unit is None else without_unit(cells, self.unit)
        if not self.decimal:
            _require(
                cells,
                pc.invert(matches(bare, grouped_or_decimal(".," if self.delimiter == ";" else ","))),
                f"whose mark may be a decimal or a thousands mark. Name the decimal mark, as in "
                f"{way_out('decimal', ',')}.",
            )
        _require(
            cells,
            matches(bare, "|".join(map(number, self.decimal or ".,"))),
            f"which is no number{f' with the decimal mark {self.decimal!r}' if self.decimal else ''}"
            f"{f' in {self.unit}' if self.unit else ''}. Correct it, or if it stands for a missing value, list it in "
            f"{way_out('missing_values', ['...'])}.",
        )
        plain = pc.binary_join_element_wise(self._plain(bare), "e-2" * (self.unit == "%"), "")
        return replace(self, decimal=".")._cast(plain)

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
            bare = pc.replace_substring_regex(cells, f"^[+]|[{SPACES}{'.,'.replace(decimal, '')}]", "")
            bare = pc.replace_substring(pc.replace_substring(bare, decimal, "."), "\u2212", "-")
            plain = pc.if_else(matches(cells, number(decimal)), bare, plain)
        return plain

    def _others(self, cells: pa.Array) -> pa.Array:
        if self.type == BOOLEAN:
            _require(cells, matches(cells, f"{TRUTH}|0|1"), "which is neither true nor false. Correct it.")
            return cells.cast(BOOLEAN)
        if self.type == DURATION:
            times, fault = dates.parse_durations(cells), "which is no time such as 12:30:00. Correct it."
        else:
            advice = f"Correct it, or give the format, as in {way_out('date_format', '%d/%m/%Y')}."
            times = dates.parse_dates(cells, self.date_format)
            fault = f"which is no date, or one whose format is in doubt. {advice}"
        _require(cells, times.is_valid(), fault)
        return times


class _Misfit(Exception):
    """A cell that does not fit its column, and why."""


def _require(cells: pa.Array, sound: pa.Array, fault: str) -> None:
    if len(misfits := cells.filter(pc.invert(sound)).drop_null()):
        raise _Misfit(f"{misfits[0].as_py()[:60]!r}, {fault}")


def _are_small_numbers(cells: pa.Array) -> bool:
    return pc.all(matches(cells, r"-?(0|[1-9]\d{0,14})(\.\d+)?"), min_count=0).as_py()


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


def _guess_form(cells: pa.Array, counts: Counter[str], given: Form) -> Form:
    """`given` has the conventions that are settled. What may as well be codes stays text unless all of it is read."""
    form, order = replace(given, type=guess_type(counts)), given.date_format
    if order not in (None, dates.DAY_FIRST, dates.MONTH_FIRST) and form.type in (TEXT, WHOLE, NUMBER):
        filled = without_missing_numbers(cells).drop_null()
        form = form if dates.by_format(filled, order).null_count else replace(form, type=DATE)
    if form.type == DATE:
        cells = without_missing_numbers(cells)
        form = replace(form, date_format=order or dates.find_order(cells), verbatim=not counts["iso"])
        unread = counts["like a date"] and dates.parse_dates(cells, form.date_format).null_count > cells.null_count
        return replace(given, type=TEXT) if unread else form
    if form.type == NUMBER and counts["amount"]:
        units = units_of(cells := without_missing_numbers(cells))
        if any(unit[0].isalpha() for unit in units) and (len(units) > 1 or counts["text"]):
            return replace(given, type=TEXT)
        form = replace(form, unit=units[0] if units else "", verbatim=True)
        [counts] = spellings([without_unit(cells, form.unit or "")])
        counts["."] += (
            form.unit in ("$", "£", "¥", "₹") and given.delimiter != ";" and not counts[","]
        )  # so $1,250 is thousands
    mark = next((mark for mark, count in counts.most_common() if count and mark in (".", ",")), None)
    return replace(form, decimal=given.decimal or mark) if form.type == NUMBER else form


def guess_forms(columns: Sequence[pa.Array], options: CsvOptions) -> list[Form]:
    """The forms of one file's columns."""
    counts, decimal = spellings(columns), options.decimal
    # In a file of commas and decimal points, "1,2" is as likely to be a list as a number.
    if options.delimiter == "," and any(guess_type(one) == NUMBER and one["."] + one["1.234"] for one in counts):
        decimal = decimal or "."
    given = Form(TEXT, decimal, options.date_format, options.delimiter)
    return _completed([_guess_form(cells, of_column, given) for cells, of_column in zip(columns, counts)])


def shared_forms(forms: Sequence[Form]) -> list[Form]:
    """The forms that one column has in several files, made such that it means the same in all."""
    types = {form.type for form in forms} - {EMPTY} or {EMPTY}
    # Digits in one file and words in another are codes. Fractions or dates beside words are a fault in the words.
    type_ = next(type_ for type_ in (NUMBER, DATE, DURATION, TEXT, WHOLE, BOOLEAN, EMPTY) if type_ in types)
    is_number, unit = type_ in (WHOLE, NUMBER), next((form.unit for form in forms if form.unit), None)
    forms = [replace(form, unit=unit) if unit and (form.unit or form.type == EMPTY) else form for form in forms]
    return _completed([form if is_number and form.type == BOOLEAN else replace(form, type=type_) for form in forms])
