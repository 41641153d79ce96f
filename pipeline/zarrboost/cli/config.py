"""`--config`: a TOML file whose keys are a command's flags and arguments, with underscores."""

from __future__ import annotations

import json
import tomllib
from typing import Any

import click

from zarrboost.documents import Document
from zarrboost.errors import InputError, suggest


def _keys(command: click.Command) -> dict[str, click.Parameter]:
    return {
        spelling.removeprefix("--").replace("-", "_"): parameter
        for parameter in command.params
        for spelling in parameter.opts
        if parameter.name != "config"
    }


def use_config(context: click.Context, _: click.Parameter, path: str | None) -> None:
    """Make a config file's values the flags' defaults. A table such as [fit] is for that command alone."""
    if path is None:
        return
    try:
        with open(path, encoding="utf-8-sig") as file:
            given = tomllib.loads(file.read())
    except (OSError, ValueError) as error:
        raise InputError(f"The config {path} cannot be read as TOML in UTF-8 ({error}). Correct it.") from None
    commands = getattr(context.find_root().command, "commands", {})
    tables = {name: given.pop(name) for name in commands if isinstance(given.get(name), dict)}
    for name, table in tables.items():
        _defaults(table, commands[name], path)
    context.default_map = _defaults(given | tables.get(context.info_name, {}), context.command, path)


def _defaults(given: Document, command: click.Command, path: str) -> Document:
    keys = _keys(command)
    defaults = {}
    for key, value in given.items():
        if (parameter := keys.get(key.replace("-", "_"))) is None:
            raise InputError(
                f"{path} has the key {key!r}, which `zarrboost {command.name}` does not take. {suggest(key, keys)} "
                "Another command's keys go in a table under its name, such as [fit]."
            )
        defaults[str(parameter.name)] = _as_typed(parameter, value)
    return defaults


def _as_typed(parameter: Any, value: object) -> object:
    """Put a config's value in the form that it would have had on the command line."""
    if getattr(parameter, "is_flag", False) or not (parameter.multiple or parameter.nargs == -1):
        return value if isinstance(value, bool) and getattr(parameter, "is_flag", False) else _text(value)
    metavar = getattr(parameter, "metavar", None)
    if isinstance(value, dict) and metavar != "JSON":
        return [",".join(f"{name}:{own}" for name, own in value.items())]
    if not isinstance(value, list) or metavar == "JSON":
        return [_text(value)]
    texts = list(map(_text, value))
    return [",".join(texts)] if parameter.name == "label" else texts


def _text(value: object) -> str:
    return json.dumps(value, default=str) if isinstance(value, bool | list | dict) else str(value)
