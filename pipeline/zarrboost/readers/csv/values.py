"""What the cells of a CSV column stand for: guessed from a sample, and then held to in every row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.errors import InputError
from zarrboost.model.inputs.grammar import DOUBTFUL_YEARS, ROUNDED_ID, TRUTH
from zarrboost.model.schema import FIRST_RULES, VALUES, WRITTEN
from zarrboost.readers.csv.options import CsvOptions, way_out
from zarrboost.readers.types import dates
from zarrboost.readers.types.columns import to_texts
from zarrboost.readers.types.levels import by_value
from zarrboost.readers.types.parsing import (
    DATE,
    DURATION,
    UTC,
    all_match,
    lack_century,
    matches,
    parse_durations,
    parse_truths,
    without_missing_numbers,
)
from zarrboost.readers.types.spellings import (
    BOOLEAN,
    EMPTY,
    LETTERED_CODE,
    MINUSES,
    NUMBER,
    SPACES,
    TEXT,
    WHOLE,
    grouped_or_decimal,
    guess_type,
    number,
    spellings,
    units_of,
    with_leading_minus,
    without_unit,
)

_MANY_CELLS = 20


@dataclass(frozen=True)
class Form:
    """The way that a column is written. None is a convention not yet shown, so a cell that needs it is refused."""

    type: pa.DataType
    decimal: str | None = None
    date_format: str | None = None  # an order of day and month, or a format for strptime
    delimiter: str = ","  # where it is a semicolon, points are likely to group thousands
    unit: str | None = None  # of amounts: a percent sign or currency, or empty if there are only brackets
    verbatim: bool = False  # whether, as a category, it is taken as it is written, since its spelling is no plain one
    zone: str | None = None  # of dates

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.timestamp("us", self.zone) if self.type == DATE else self.type

    def is_plain(self, cells: pa.Array) -> bool:
        """Tell whether these cells are numbers as programs write them, so that the others are likely to be too."""
        return self.type in (WHOLE, NUMBER) and self._cast(cells) is not None

    @property
    def quick_type(self) -> pa.DataType | None:
        """The type to which Arrow's reader may convert the cells, if that cannot give other values than `read`."""
        if self.unit is not None or self.type not in (WHOLE, NUMBER):
            return None
        return self.type if self.type == WHOLE or not self._doubts_points else None

    @property
    def _doubts_points(self) -> bool:
        return self.decimal == "," or (self.delimiter == ";" and not self.decimal)

    def read(self, cells: pa.Array, name: str, origin: str) -> pa.Array:
        """Convert the cells. They stay text if they turn out to be codes, which is for the caller to accept or not."""
        try:
            # What comes after an empty start speaks for itself.
            if self.type == EMPTY and not _are_small_numbers(cells):
                late = _guess_form(cells, spellings([cells])[0], replace(self, type=TEXT))
                self = late if late.type != EMPTY else self
            if self.type in (TEXT, EMPTY, WHOLE, NUMBER):
                return cells if self.type == TEXT else self._numbers(cells)
            cells = without_missing_numbers(cells)
            return self._dates(cells) if self.type == DATE else self._others(cells)
        except _Misfit as misfit:
            raise InputError(
                f"The column {name!r} of {origin} has {misfit} If the column holds categories, list it in "
                f"cat_features, or pass {way_out('text_columns', [name])}."
            ) from None

    def levels(self, cells: pa.Array, spelling: str, name: str, origin: str) -> pa.Array:
        """Read the cells as the levels of a category, in which text may follow a start of numbers."""
        numeric = self.type in (WHOLE, NUMBER)
        are_digits = numeric and pc.all(pc.ascii_is_decimal(cells), min_count=0).as_py()
        if numeric and not are_digits and spelling != FIRST_RULES:
            self._require_exact_levels(cells, spelling, name, origin)
        if spelling == VALUES and self.verbatim:
            return to_texts(self.read(cells, name, origin))
        if spelling == WRITTEN or (spelling != VALUES and (self.type in (TEXT, EMPTY) or self.verbatim)):
            return cells
        if spelling == FIRST_RULES and not numeric:
            return cells if self.type == DATE else self.read(cells, name, origin)
        if not are_digits:
            cells = self._plain(without_missing_numbers(cells)) if numeric else without_missing_numbers(cells)
        if spelling == FIRST_RULES:
            return pc.replace_substring_regex(cells, r"^(?:-(0)|(-?\d+))\.0*$", r"\1\2")
        return by_value(cells, unpadded=spelling == VALUES or self.type == NUMBER)

    def _require_exact_levels(self, cells: pa.Array, spelling: str, name: str, origin: str) -> None:
        """Refuse numbers whose cells do not tell which level they are."""
        with_exponents = cells.filter(pc.match_substring(cells, "+"))
        try:
            _require(
                with_exponents,
                pc.invert(matches(with_exponents, ROUNDED_ID)),
                "an id that has lost its last digits in a float or a spreadsheet. Write the ids in full.",
            )
            if self.delimiter == ";" and not self.decimal and spelling != WRITTEN:
                _require_clear_marks(cells, cells, ".,")
        except _Misfit as misfit:
            raise InputError(
                f"The category {name!r} of {origin} has {misfit} To take its cells for text, pass "
                f"{way_out('text_columns', [name])}."
            ) from None

    def _numbers(self, cells: pa.Array) -> pa.Array:
        if self.unit is None and (numbers := self._cast(cells)) is not None:
            return numbers
        written, cells = cells, with_leading_minus(without_missing_numbers(cells))
        if self.unit is None and (numbers := self._cast(cells)) is not None:
            return numbers
        if self.type == WHOLE and matches(cells, LETTERED_CODE).true_count:
            return written
        if self.unit == "%":
            _require(cells, matches(cells, r".*%.*|0"), "which is no percentage like the others. Write them alike.")
        bare = cells if self.unit is None else without_unit(cells, self.unit)
        if not self.decimal:
            _require_clear_marks(cells, bare, ".," if self.delimiter == ";" else ",")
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
        """Convert numbers quickly if they have no mark but a certain decimal one, and otherwise give None."""
        if self.type == WHOLE:
            with suppress(pa.ArrowInvalid):
                return cells.cast(WHOLE)
        if not (self._doubts_points and pc.any(pc.match_substring(cells, ".")).as_py()):
            with suppress(pa.ArrowInvalid):
                return (pc.replace_substring(cells, ",", ".") if self.decimal == "," else cells).cast(NUMBER)
        return None

    def _plain(self, cells: pa.Array) -> pa.Array:
        """Rewrite numbers with a decimal point and no other marks. Other cells stay as they are."""
        plain = cells
        for decimal in self.decimal or ",.":  # a cell that fits both has a decimal point
            bare = pc.replace_substring_regex(cells, f"^[+]|[{SPACES}{'.,'.replace(decimal, '')}]", "")
            bare = pc.replace_substring_regex(pc.replace_substring(bare, decimal, "."), f"^[{MINUSES}]", "-")
            plain = pc.if_else(matches(cells, number(decimal)), bare, plain)
        return plain

    def _dates(self, cells: pa.Array) -> pa.Array:
        times = dates.read_dates(cells, self.date_format)
        if times.null_count > cells.null_count:
            unread = _without_zero_dates(cells.filter(times.is_null())).drop_null()
            _require(
                unread,
                pc.invert(lack_century(unread, dates.order_of(self.date_format))),
                "whose year has two digits, and may be of this century or the last. Write the years in full. If "
                f"{DOUBTFUL_YEARS[0]} to {DOUBTFUL_YEARS[-1]} are of this century, give the format, as in "
                f"{way_out('date_format', '%m/%d/%y')}.",
            )
            _require(
                unread,
                unread.is_null(),
                "which is no date, or one whose format or zone is in doubt. Correct it, or give the format, as in "
                f"{way_out('date_format', '%d/%m/%Y')}.",
            )
        zones = {times.type.tz, self.zone}
        if None in zones and zones - {None, UTC}:
            _require(cells, times.is_null(), "but only some of its times have a zone. Write them alike.")
        return times.cast(self.arrow_type)

    def _others(self, cells: pa.Array) -> pa.Array:
        if self.type == BOOLEAN:
            values = pc.coalesce(parse_truths(cells), pc.if_else(matches(cells, "0|1"), pc.equal(cells, "1"), None))
            fault = "which is neither true nor false. Correct it."
        else:
            values, fault = parse_durations(cells), "which is no time such as 12:30:00. Correct it."
        _require(cells, values.is_valid(), fault)
        return values


def _without_zero_dates(cells: pa.Array) -> pa.Array:
    return pc.if_else(matches(cells, dates.NO_DATE), None, cells)


class _Misfit(Exception):
    """A cell that does not fit its column, and why."""


def _require(cells: pa.Array, sound: pa.Array, fault: str) -> None:
    if len(misfits := cells.filter(pc.invert(sound)).drop_null()):
        raise _Misfit(f"{misfits[0].as_py()[:60]!r}, {fault}")


def _require_clear_marks(cells: pa.Array, numbers: pa.Array, marks: str) -> None:
    """Refuse a cell whose number, such as 1,250, has one of these marks in a place that fits both of its uses."""
    _require(
        cells,
        pc.invert(matches(numbers, grouped_or_decimal(marks))),
        f"whose mark may be a decimal or a thousands mark. Name the decimal mark, as in {way_out('decimal', ',')}.",
    )


def _are_small_numbers(cells: pa.Array) -> bool:
    return all_match(cells, r"-?(0|[1-9]\d{0,14})(\.\d+)?")


def agreed(choices: Iterable[str | None]) -> str | None:
    """Give the one choice that was made, or None if there is not just one."""
    made = set(choices) - {None}
    return made.pop() if len(made) == 1 else None


def _completed(forms: Sequence[Form]) -> list[Form]:
    """Have each form take the conventions that it does not show from the others, if they agree."""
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
    """Guess a column's form under the `given` conventions. What may be codes stays text unless all of it is read."""
    form = replace(given, type=guess_type(counts))
    if given.date_format and not dates.order_of(given.date_format) and form.type in (TEXT, WHOLE, NUMBER):
        filled = without_missing_numbers(cells).drop_null()
        form = form if dates.by_format(filled, given.date_format).null_count else replace(form, type=DATE)
    if form.type == DATE:
        filled = _without_zero_dates(without_missing_numbers(cells))
        return _date_form(filled, counts, form) or replace(given, type=TEXT)
    if form.type in (WHOLE, NUMBER):
        return _number_form(cells, counts, form) or replace(given, type=TEXT)
    if form.type == BOOLEAN:
        return replace(form, verbatim=not all_match(without_missing_numbers(cells), TRUTH))
    return form


def _date_form(cells: pa.Array, counts: Counter[str], form: Form) -> Form | None:
    date_format = form.date_format or dates.find_order(cells)
    times = dates.read_dates(cells, date_format)
    unread = cells.filter(times.is_null()).drop_null()
    if counts["like a date"] and len(unread) and lack_century(unread, dates.order_of(date_format)).false_count:
        return None
    return replace(form, date_format=date_format, verbatim=not counts["iso"], zone=times.type.tz)


def _number_form(cells: pa.Array, counts: Counter[str], form: Form) -> Form | None:
    if counts["amount"]:
        units = units_of(cells := without_missing_numbers(cells))
        if any(unit[0].isalpha() for unit in units) and (len(units) > 1 or counts["text"] + counts["lettered code"]):
            return None
        form = replace(form, unit=units[0] if units else "", verbatim=True)
        [counts] = spellings([cells := without_unit(cells, form.unit or "")])
        if form.unit in ("$", "£", "¥", "₹") and form.delimiter != ";" and not counts[","]:
            counts["."] += 1  # so $1,250 is thousands
    elif not with_leading_minus(cells).equals(cells):
        form = replace(form, verbatim=True)
    mark = next((mark for mark, count in counts.most_common() if count and mark in (".", ",")), None)
    return replace(form, decimal=form.decimal or mark or _mark_beside_thousands(cells, counts, form.delimiter))


def _mark_beside_thousands(cells: pa.Array, counts: Counter[str], delimiter: str) -> str | None:
    """Give the decimal mark, if the other one shows that it groups thousands.

    A program that wrote the fraction 1,250 with its last zero would not write 7 without any.
    """
    for group, decimal in (",", "."), (".", ","):
        is_many = counts[f"1{group}234"] >= _MANY_CELLS and counts["whole"] and delimiter != decimal
        if is_many and all_match(cells := without_missing_numbers(cells), rf".*[{group}].*|-?\d{{1,3}}-?"):
            return decimal if matches(cells, rf".*[{group}]\d\d0").true_count else None
    return None


def guess_forms(columns: Sequence[pa.Array], options: CsvOptions) -> list[Form]:
    """Guess the forms of one file's columns."""
    counts, decimal = spellings(columns), options.decimal
    # In a file of commas and decimal points, "1,2" is as likely to be a list as a number.
    if options.delimiter == "," and any(guess_type(one) == NUMBER and one["."] + one["1.234"] for one in counts):
        decimal = decimal or "."
    given = Form(TEXT, decimal, options.date_format, options.delimiter)
    return _completed([_guess_form(cells, of_column, given) for cells, of_column in zip(columns, counts)])


def shared_forms(forms: Sequence[Form]) -> list[Form]:
    """Adjust the forms that one column has in several files, so that it means the same in all."""
    types = {form.type for form in forms} - {EMPTY} or {EMPTY}
    # Digits in one file and words in another are codes. Fractions or dates beside words are a fault in the words.
    type_ = next(type_ for type_ in (NUMBER, DATE, DURATION, TEXT, WHOLE, BOOLEAN, EMPTY) if type_ in types)
    is_number = type_ in (WHOLE, NUMBER)
    unit = next((form.unit for form in forms if form.unit), None)
    forms = [replace(form, unit=unit) if unit and (form.unit or form.type == EMPTY) else form for form in forms]
    zone = next((form.zone for form in forms if form.zone), None)
    forms = [replace(form, zone=zone) if zone and form.type == EMPTY else form for form in forms]
    return _completed([form if is_number and form.type == BOOLEAN else replace(form, type=type_) for form in forms])
