"""One run of a command: its flags, its cluster and its summary."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, Self

import click

from zarrboost.cli.options import CSV_FLAGS, POOL_FLAGS
from zarrboost.documents import Document
from zarrboost.engine.current import current_executor
from zarrboost.engine.executor import Executor
from zarrboost.errors import InputError
from zarrboost.pool.pool import Pool
from zarrboost.store.location import Location

_CONNECT_SECONDS = 10


class Job(ExitStack):
    def __init__(self, flags: dict[str, Any]) -> None:
        super().__init__()
        self.flags = {name: value for name, value in flags.items() if value not in (None, ())}
        self.status = 0
        self.overwrite, self.storage_options = flags["overwrite"], flags["storage_options"]
        if not isinstance(self.storage_options, dict | None):
            raise InputError('--storage-options must be a JSON object, such as {"anon": true}.')

    def __enter__(self) -> Self:
        if "scheduler" in self.flags and "workers" in self.flags:
            raise InputError("--scheduler and --workers exclude each other. Give only one.")
        if "scheduler" in self.flags:
            self._connect(self.flags["scheduler"])
        elif "workers" in self.flags:
            self._start_workers(self.flags["workers"])
        return self

    def _connect(self, address: str) -> None:
        from distributed import Client

        try:
            self.enter_context(Client(address, timeout=_CONNECT_SECONDS))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {address} ({error}). Check the address.") from error

    def _start_workers(self, count: int) -> None:
        from distributed import Client, LocalCluster

        if count > 1 and self.flags.get("task_type") == "GPU":
            raise InputError(
                "--workers would share one GPU. Start a worker on each with dask-cuda, and pass --scheduler."
            )
        cluster = LocalCluster(
            n_workers=count,
            threads_per_worker=max(self.executor.threads // count, 1),
            memory_limit=self.executor.memory_limit or "auto",
            dashboard_address=None,
            silence_logs=logging.ERROR,
        )
        self.enter_context(Client(self.enter_context(cluster)))

    @property
    def executor(self) -> Executor:
        return current_executor(**self.given(["thread_count", "memory_limit", "task_type", "devices"]))

    def given(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: self.flags[name] for name in names if name in self.flags}

    def location(self, flag: str) -> Location:
        return Location.of(self.flags[flag], self.storage_options)

    @property
    def keep(self) -> tuple[str, ...]:
        return tuple(name for names in self.flags.get("keep", ()) for name in names.split(","))

    def pool(self, flag: str = "data") -> Pool:
        options = {"csv_options": self.given(CSV_FLAGS), "storage_options": self.storage_options}
        return Pool(list(self.flags[flag]), **options, **self.given(POOL_FLAGS))

    def report(self, summary: Document) -> None:
        click.echo(json.dumps(_without_nan(summary)) if self.flags["as_json"] else "\n".join(_lines(summary)))


def _without_nan(value: object) -> object:
    """JSON has no NaN, so an undefined metric is null."""
    if isinstance(value, dict):
        return {name: _without_nan(inner) for name, inner in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value


def _lines(summary: Document, indent: str = "") -> Iterable[str]:
    for name, value in summary.items():
        if isinstance(value, dict):
            yield f"{indent}{_visible(name)}:"
            yield from _lines(value, indent + "  ")
        elif name == "warnings" and not indent:
            yield from (f"warning: {_visible(message)}" for message in value)
        elif value is not None:
            yield f"{indent}{_visible(name)}: {', '.join(map(_visible, value if isinstance(value, list) else [value]))}"


def _visible(value: object) -> str:
    """Text from the data must not steer the terminal, and a tab or a space that is a delimiter must show."""
    text = str(value)
    return text if text.isprintable() and text.strip() else repr(text)
