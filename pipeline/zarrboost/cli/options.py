"""Flags that commands share. Nothing heavy is imported here, so that --help is quick."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import click

from zarrboost.cli.config import use_config
from zarrboost.params import DECLARATIONS

Decorator = Callable[[Any], Any]
_CONDITION = re.compile(r"\s*(.+?)\s*(==|!=|<=|>=|<|>|=|\snot in\s|\sin\s)\s*(.*?)\s*")
_EVERYWHERE = ("thread_count", "memory_limit")


def _number(text: str) -> int | float | bool:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return int(text) if re.fullmatch(r"[+-]?[0-9]+", text) else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number.") from None


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _one_or_several(text: str) -> str | list[str]:
    return _names(text) if "," in text else text


def _names_or_json(text: str) -> Any:
    return _json(text) if text.lstrip().startswith("[") else _names(text)


def _json(text: str) -> Any:
    """Read JSON, or the inside of a JSON list, such as 1,5."""
    try:
        return json.loads(text if text.lstrip().startswith(("[", "{")) else f"[{text}]")
    except ValueError:
        raise ValueError(f"{text!r} is neither JSON nor a list of numbers such as 1,5.") from None


def _storage_options(text: str) -> dict[str, Any]:
    """Read a JSON object. No message quotes the text, which may have credentials."""
    try:
        options, fault = json.loads(text), ""
    except json.JSONDecodeError as error:
        options, fault = None, f" {error.msg} at character {error.pos + 1}."
    if not isinstance(options, dict):
        raise ValueError(f"""It must be a JSON object, such as '{{"anon": true}}'.{fault}""")
    return options


def _condition(text: str) -> tuple[str, str, Any]:
    if not (match := _CONDITION.fullmatch(text)):
        raise ValueError(f"{text!r} is not a condition such as 'year>=2020' or 'origin in JFK,LGA'.")
    name, operator, value = match[1], match[2].strip(), match[3]
    return name, operator, _names(value) if operator.endswith("in") else value.strip("'\"")


def _one_list(lists: Sequence[list[str]]) -> list[str]:
    return [name for names in lists for name in names]


def _of_all_features(texts: Sequence[str]) -> str:
    return ",".join(text.strip("()[]{} ") for text in texts)


_TYPES: dict[str, dict[str, Any]] = {
    "text": {"metavar": "TEXT"},
    "number": {"type": _number, "metavar": "N"},
    "switch": {"type": click.BOOL, "is_flag": False, "flag_value": True, "metavar": "[true|false]"},
    "names": {"type": _names, "metavar": "A,B", "join": _one_list},
    "metrics": {"metavar": "A,B", "join": ",".join},
    "by feature": {"metavar": "TEXT", "join": _of_all_features},
    "names or json": {"type": _names_or_json, "metavar": "A,B|JSON"},
    "json": {"type": _json, "metavar": "JSON"},
}


def flag(*spellings: str, join: Callable[[Sequence[Any]], object] | None = None, **settings: Any) -> Decorator:
    """Make an option of one value. If it is repeated, its values are joined, or without a `join` must agree."""

    def settle(_context: click.Context, _: click.Parameter, values: Sequence[object]) -> object:
        if not values or join:
            return join(values) if values and join else None
        if any(value != values[-1] for value in values):  # which may be secrets, and are not shown
            raise click.UsageError(f"{spellings[0]} is given {len(values)} times, with different values. Give it once.")
        return values[-1]

    return click.option(*spellings, multiple=True, callback=settle, **settings)


def _flag(name: str, help: str, kind: str = "text", **more: Any) -> Decorator:
    return flag(f"--{name.replace('_', '-')}", name, help=help, **(_TYPES[kind] | more))


def _together(decorators: Iterable[Decorator]) -> Decorator:
    decorators = list(decorators)

    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _parameter_flag(name: str) -> Decorator:
    declared = DECLARATIONS[name]
    default = f"  [default: {declared.default_text}]" if declared.default_text else ""
    choices = {"metavar": f"[{'|'.join(declared.rule.choices)}]"} if declared.rule.choices else {}
    return _flag(name, declared.help + default, declared.rule.flag, **choices)


def parameter_flags(*names: str) -> Decorator:
    """Add the flags of these parameters to a command, or of all that no other group of flags has."""
    names = names or tuple(name for name in DECLARATIONS if name not in (*_EVERYWHERE, *POOL_FLAGS))
    return _together(_parameter_flag(name) for name in DECLARATIONS if name in names)


POOL_FLAGS = {
    "label": _flag("label", "The label's column, or several separated by commas.", type=_one_or_several),
    "weight": _flag("weight", "The column of row weights."),
    "group_id": _flag("group_id", "The column that says which group a row is in."),
    "group_weight": _flag("group_weight", "The column of group weights."),
    "baseline": _flag("baseline", "The columns of a raw score to start from.", "names"),
    "features": _flag("features", "The only columns to use as features.", "names"),
    "feature_names": _flag("feature_names", "Names for the features of a table that has none.", "names"),
    "cat_features": _parameter_flag("cat_features"),
    "ignored_features": _parameter_flag("ignored_features"),
    "missing_label": _flag("missing_label", "Refuse rows without a label, or drop them.", metavar="[raise|drop]"),
    "filters": click.option(
        "--filter",
        "--filters",
        "filters",
        type=_condition,
        multiple=True,
        metavar="CONDITION",
        help="Use only rows that meet it, such as 'year>=2020'. Repeat it for several.",
    ),
}


CSV_FLAGS = {
    name: _flag(name, f"CSV: {help}", kind)
    for name, kind, help in [
        ("encoding", "text", "the encoding, such as cp1251."),
        ("delimiter", "text", "the character between cells, or tab."),
        ("quote", "text", "the character around cells, or '' for none."),
        ("escaped_quotes", "switch", "whether a backslash stands before a quote within a cell."),
        ("skip_rows", "number", "the lines before the header."),
        ("header", "switch", "whether the first row has the columns' names."),
        ("column_names", "names", "names for all columns."),
        ("skip_totals", "switch", "whether to leave out rows that look like totals or subtotals."),
        ("trim", "switch", "whether to take spaces off the ends of text."),
        ("decimal", "text", "the decimal mark, a point or a comma."),
        ("date_format", "text", "how dates are written, such as %d/%m/%Y."),
        ("missing_values", "names", "what stands for a missing value in any column."),
        ("unquoted_na", "switch", "whether NA without quotes is missing among text too."),
        ("text_columns", "names", "columns to read as text."),
        ("number_columns", "names", "columns to read as numbers."),
    ]
}


def pool_flags(*names: str) -> Decorator:
    """Add flags to a command for these of `Pool`'s keywords, or for all, and for each of its `csv_options`."""
    return _together([*(POOL_FLAGS[name] for name in names or POOL_FLAGS), *CSV_FLAGS.values()])


class Margin(NamedTuple):
    amount: float
    relative: bool

    @classmethod
    def parse(cls, text: str) -> Margin:
        if not 0 <= (amount := _number(text.removesuffix("%").strip())) < math.inf:
            raise ValueError("It must be at least 0.")
        return cls(amount / 100 if text.endswith("%") else amount, text.endswith("%"))

    def of(self, score: float) -> float:
        return self.amount * (abs(score) if self.relative else 1)


no_baseline_flag = click.option("--no-baseline", is_flag=True, help="Do without the baseline that the model had.")
no_weights_flag = click.option("--no-weights", is_flag=True, help="Do without the weights that the model had.")
threshold_flag = _flag("threshold", "The probability above which the second of two classes is predicted.", "number")
grid_flag = _flag("grid", 'Values to try, such as {"depth": [4, 6]}.', "json", required=True)
fold_flags = _together(
    [
        _flag("folds", "A column with a fold for each value. It is no feature.", metavar="COLUMN"),
        _flag("fold_count", "The number of folds. 3 unless given.", "number"),
        _flag("type", "Classical, Inverted or TimeSeries. The first unless given, or with --has-time the last."),
        _flag("shuffle", "Deal rows by a hash, or with false in blocks.", "switch"),
        _flag("stratified", "Give each fold its share of each class. On for classes.", "switch"),
        _flag("partition_random_seed", "The seed of the folds.", "number"),
    ]
)

job_flags = _together(
    [
        click.option(
            "--config",
            metavar="JOB.toml",
            is_eager=True,
            expose_value=False,
            callback=use_config,
            help="Read flags from this file, with underscores in their names. One that is given here beats it.",
        ),
        _flag("report", "Write a page about the run.", metavar="RUN.html"),
        _flag("scheduler", "Run on the Dask cluster at this address.", metavar="ADDRESS"),
        _flag("workers", "Run on this many local worker processes.", type=click.IntRange(1), metavar="N"),
        parameter_flags(*_EVERYWHERE),
        _flag("storage_options", "Settings for remote storage, passed to fsspec.", "json", type=_storage_options),
        click.option("--overwrite", is_flag=True, help="Replace an earlier output of the same kind."),
        click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON."),
    ]
)
