"""`csv_options`, each of which takes the place of a guess about how CSV files are written."""

from __future__ import annotations

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

from zarrboost.errors import ParameterError, suggest
from zarrboost.model.inputs.grammar import MISSING_CELLS
from zarrboost.param_rules import SWITCH, Rule, choice, require, whole
from zarrboost.params import clean


def _encoding(value: Any) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError from None
    return codecs.lookup(value).name.removesuffix("-sig")


def _character(value: Any) -> str:
    if value in ("\\t", "tab"):
        return "\t"
    return require(bool(re.fullmatch(r"[\x01-\x7f]", value)) and value not in "\r\n", value)


_ENCODING = Rule("the name of a text encoding, such as 'cp1251'", _encoding)
_QUOTE = Rule("one ASCII character, or '' for none", lambda value: "" if value == "" else _character(value))
_TEXTS = Rule("a list of texts", lambda value: tuple(map(str, [value] if isinstance(value, str) else value)))


@dataclass(frozen=True)
class CsvOptions:
    """The settings for reading CSV, which docs/inputs.md lists. None, or an empty delimiter, leaves one to a guess."""

    encoding: Annotated[str | None, _ENCODING] = None
    delimiter: Annotated[str, Rule("one ASCII character", _character)] = ""
    quote: Annotated[str, _QUOTE] = '"'
    escaped_quotes: Annotated[bool | None, SWITCH] = None
    skip_rows: Annotated[int | None, whole(0)] = None
    skip_totals: Annotated[bool | None, SWITCH] = None
    header: Annotated[bool | None, SWITCH] = None
    column_names: Annotated[Sequence[str] | None, _TEXTS] = None
    trim: Annotated[bool | None, SWITCH] = None
    decimal: Annotated[str | None, choice(".", ",")] = None
    date_format: Annotated[str | None, Rule("a format such as '%d/%m/%Y'", str.strip)] = None
    missing_values: Annotated[Sequence[str], _TEXTS] = MISSING_CELLS
    unquoted_na: Annotated[bool | None, SWITCH] = None
    text_columns: Annotated[Sequence[str], _TEXTS] = ()
    number_columns: Annotated[Sequence[str], _TEXTS] = ()

    @classmethod
    def parse(cls, given: Mapping[str, Any] | None) -> CsvOptions:
        if given is None:
            return GUESSED
        if not isinstance(given, Mapping):
            raise ParameterError(f"csv_options must be a dict, such as {{'delimiter': ';'}}, not {given!r}.")
        if unknown := [str(name) for name in given if name not in _RULES]:
            raise ParameterError(f"csv_options has no option {unknown[0]!r}. {suggest(unknown[0], _RULES)}")
        options = cls(**{name: clean(name, value, _RULES[name]) for name, value in given.items() if value is not None})
        if options.delimiter and options.delimiter == options.quote:
            raise ParameterError("delimiter and quote must be different characters.")
        return options


GUESSED = CsvOptions()
_RULES = {name: hint.__metadata__[0] for name, hint in get_type_hints(CsvOptions, include_extras=True).items()}


def way_out(option: str, example: object) -> str:
    """Write how to set an option, in Python and on the command line, for a message."""
    return f"csv_options={{{option!r}: {example!r}}} (--{option.replace('_', '-')})"
