"""`csv_options`, each of which takes the place of a guess about how CSV files are written."""

from __future__ import annotations

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from zarrboost.errors import ParameterError, suggest
from zarrboost.params import Rule, clean, whole


@dataclass(frozen=True)
class CsvOptions:
    """None leaves the choice to a guess. See docs/data.md."""

    encoding: str | None = None
    delimiter: str | None = None
    quote: str = '"'
    skip_rows: int | None = None
    skip_totals: bool | None = None
    header: bool | None = None
    column_names: Sequence[str] | None = None
    trim: bool | None = None
    decimal: str | None = None
    date_format: str | None = None
    missing_values: Sequence[str] = ("\\N", "NULL", "#N/A", "<NA>")
    text_columns: Sequence[str] = ()
    number_columns: Sequence[str] = ()

    @classmethod
    def parse(cls, given: Mapping[str, Any] | None) -> CsvOptions:
        if given is None:
            return GUESSED
        if not isinstance(given, Mapping):
            raise ParameterError(f"csv_options must be a dict, such as {{'delimiter': ';'}}, not {given!r}.")
        known = [item.name for item in fields(cls)]
        if unknown := [str(name) for name in given if name not in known]:
            raise ParameterError(f"csv_options has no option {unknown[0]!r}. {suggest(unknown[0], known)}")
        options = cls(**{name: clean(name, own, _RULES[name]) for name, own in given.items() if own is not None})
        if options.delimiter == options.quote:
            raise ParameterError("delimiter and quote must be different characters.")
        return options


GUESSED = CsvOptions()


def way_out(option: str, example: object) -> str:
    """How to set an option, for a message."""
    return f"csv_options={{{option!r}: {example!r}}} (--{option.replace('_', '-')})"


def _encoding(value: Any) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError from None
    return codecs.lookup(value).name.removesuffix("-sig")


def _character(value: Any) -> str:
    if value in ("\\t", "tab"):
        return "\t"
    if not re.fullmatch(r"[\x01-\x7f]", value) or value in "\r\n":
        raise ValueError
    return value


def _one_of(*choices: Any) -> Any:
    return lambda value: choices[choices.index(value)]


_SWITCH = Rule("True or False", _one_of(True, False))
_TEXTS = Rule("a list of texts", lambda value: tuple(map(str, [value] if isinstance(value, str) else value)))
_RULES = {
    "encoding": Rule("the name of a text encoding, such as 'cp1251'", _encoding),
    "delimiter": Rule("one ASCII character", _character),
    "quote": Rule("one ASCII character, or '' for none", lambda value: "" if value == "" else _character(value)),
    "skip_rows": whole(0),
    "skip_totals": _SWITCH,
    "header": _SWITCH,
    "column_names": _TEXTS,
    "trim": _SWITCH,
    "decimal": Rule("'.' or ','", _one_of(".", ",")),
    "date_format": Rule("a format such as '%d/%m/%Y'", str.strip),
    "missing_values": _TEXTS,
    "text_columns": _TEXTS,
    "number_columns": _TEXTS,
}
