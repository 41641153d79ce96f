"""How people and programs write values as text, and what a column of such text is taken for."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.model.inputs.grammar import PLAIN_DATE, PLAIN_LENGTH, TRUTHS
from zarrboost.readers.types import dates
from zarrboost.readers.types.parsing import DATE, DURATION, matches, normalized, without_missing_numbers

TEXT, WHOLE, NUMBER, BOOLEAN, EMPTY = pa.string(), pa.int64(), pa.float64(), pa.bool_(), pa.null()

MINUSES, SPACES = "\u2212\u2013", " '\u00a0\u2009\u2019\u202f"
_SIGN, _EXPONENT = f"[-+{MINUSES}]?", r"([eE][-+]?\d+)?"
# Such as C536379, 85123A or 7B300, but neither 150K nor the slip 1O5
LETTERED_CODE = r"[A-Za-z]+[-_/]?\d[\w.-]*|\d{3,}[A-JLNP-Z][A-Z\d]*|\d+[A-DF-NP-Z]+\d+"
_STRAY_SHARE = 0.02  # up to which codes among fractions are slips
_CURRENCIES = (
    "USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|HKD|SGD|INR|KRW|BRL|MXN|ARS|CLP|COP|ZAR|NGN|KES|EGP|AED|SAR|ILS|TRY|RUB|UAH|"
    r"SEK|NOK|DKK|ISK|PLN|CZK|HUF|RON|BGN|THB|IDR|MYR|PHP|VND|TWD|PKR|kr\.?|zł|Kč|Ft|Fr\.|Rs\.?"
)
_UNIT = rf"%|[A-Z]{{0,2}}\p{{Sc}}|{_CURRENCIES}"
_FIGURES = rf"[.,]?\d([\d.,{SPACES}]*\d)?"


def number(decimal: str) -> str:
    """Give the pattern of a number with this decimal mark, whose digits may be grouped in threes or as in India."""
    group = f"[{SPACES}{'.,'.replace(decimal, '')}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    return rf"{_SIGN}(({whole}([{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}|(?i:inf|infinity))"


def grouped_or_decimal(marks: str) -> str:
    return rf"{_SIGN}[1-9]\d{{0,2}}[{marks}]\d{{3}}"


# A cell has the first spelling that fits it.
_SPELLINGS = {
    "whole": r"[-+]?(0|[1-9]\d{0,17}|[1-8]\d{18}|9[01]\d{17}|92[01]\d{16}|922[0-2]\d{15})",
    "code": r"[-+]?\d+",  # 007, or more than an integer type holds
    "1.234": grouped_or_decimal("."),
    "unmarked": rf"{_SIGN}(\d+{_EXPONENT}|[1-9]\d{{0,2}}([{SPACES}]\d{{3}})+|(?i:inf|infinity))",
    "1,234": grouped_or_decimal(","),
    ".": number("."),
    ",": number(","),
    "amount": rf"[-+({MINUSES}]?(({_UNIT})\p{{Zs}}*([-(]?{_FIGURES}|-)|{_FIGURES}\)?\p{{Zs}}?({_UNIT}))\)?"
    rf"|\({_FIGURES}\)",
    "boolean": f"(?i:{'|'.join(word for word in TRUTHS if len(word) > 1)})",  # F may be a sex or a grade
    "iso": f"(?i:{PLAIN_DATE})",
    "date": dates.CERTAIN,
    "like a date": dates.POSSIBLE,
    "duration": PLAIN_LENGTH,
    "lettered code": LETTERED_CODE,
    "text": "(?s).*",
}
NUMBERS = ("whole", "code", "1.234", "unmarked", "1,234", ".", ",", "amount")
DATES = ("iso", "date", "like a date")


def with_leading_minus(cells: pa.Array) -> pa.Array:
    """Turn 12,5- into -12,5. SAP and mainframes write the minus last."""
    if not pc.any(pc.ends_with(cells, "-")).as_py():
        return cells
    return pc.replace_substring_regex(cells, rf"^({_FIGURES}) ?-$", r"-\1")


def units_of(cells: pa.Array) -> list[str]:
    """List the percent signs, currency signs and currency codes of the cells that are amounts."""
    amounts = cells.filter(matches(cells, _SPELLINGS["amount"]))
    return pc.struct_field(pc.extract_regex(amounts, f"(?P<unit>{_UNIT})"), 0).drop_null().unique().to_pylist()


def without_unit(cells: pa.Array, unit: str) -> pa.Array:
    """Turn amounts into bare numbers. In accounts, brackets mean a loss, and a dash after the currency means zero."""
    if unit:
        cells = pc.replace_substring_regex(cells, rf"^{re.escape(unit)}\p{{Zs}}*-$", "0")
        cells = pc.replace_substring_regex(cells, rf"\p{{Zs}}*{re.escape(unit)}\p{{Zs}}*", "", max_replacements=1)
    return pc.replace_substring_regex(cells, r"^\((.*)\)$", r"-\1")


def spellings(columns: Sequence[pa.Array]) -> list[Counter[str]]:
    """Count how often each column has each spelling. All columns are matched at once, as there may be very many."""
    cells = without_missing_numbers(pa.concat_arrays([pa.array([], TEXT), *columns]))
    positions = np.repeat(np.arange(len(columns)), [len(column) for column in columns])
    positions = positions[cells.is_valid().to_numpy(zero_copy_only=False)]
    cells = with_leading_minus(cells.drop_null())
    counts: list[Counter[str]] = [Counter() for _ in columns]
    for name, pattern in _SPELLINGS.items():
        if len(cells):
            fits = matches(normalized(cells) if name in DATES else cells, pattern).to_numpy(zero_copy_only=False)
            for position, count in zip(*np.unique(positions[fits], return_counts=True)):
                counts[position][name] = int(count)
            cells, positions = cells.filter(~fits), positions[~fits]
    return counts


def guess_type(counts: Counter[str]) -> pa.DataType:
    """Guess a column's type from its spellings. A stray word among numbers does not make them categories."""

    def mostly(*names: str, share: float = 0.9) -> bool:
        return sum(counts[name] for name in names) > share * counts.total()

    if not counts:
        return EMPTY
    if counts.keys() <= {"whole", "code", "lettered code", "text"} and counts["code"] + counts["lettered code"]:
        return TEXT
    if counts["lettered code"] > max(_STRAY_SHARE * counts.total(), 1):
        return TEXT
    if mostly(*NUMBERS) or (mostly(*NUMBERS, share=0.5) and counts["."] + counts[","]):
        return WHOLE if counts.keys() <= {"whole", "text"} else NUMBER
    if counts.keys() == {"boolean"}:
        return BOOLEAN
    return DATE if mostly(*DATES) else DURATION if mostly("duration") else TEXT
