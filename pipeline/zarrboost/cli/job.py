"""One run of a command: its flags, its cluster and its summary."""

from __future__ import annotations

import json
import logging
import math
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any, Self, cast

import click

from zarrboost.apply.applier import Applier
from zarrboost.cli.options import CSV_FLAGS, POOL_FLAGS
from zarrboost.cli.report import Extras, report_output, write_report
from zarrboost.documents import Document
from zarrboost.engine.current import current_executor
from zarrboost.engine.executor import Executor
from zarrboost.engine.memory.allocators import peak_memory
from zarrboost.errors import InputError
from zarrboost.model.formats.catboost.writing import LACKING
from zarrboost.param_rules import PROBABILITY
from zarrboost.params import DECLARATIONS, SYMMETRIC, clean
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool
from zarrboost.readers.paths.finding import find_files
from zarrboost.store.location import Location
from zarrboost.store.models import format_of
from zarrboost.store.outputs import Output

_CONNECT_SECONDS = 10
_FILES = "model", "init_model", "compare", "output", "report"
_WITHOUT = {"no_baseline": ["baseline"], "no_weights": ["weight", "group_weight"]}


class Job(ExitStack):
    def __init__(self, flags: dict[str, Any]) -> None:
        super().__init__()
        self.flags = {name: value for name, value in flags.items() if value not in (None, ())}
        self.status = 0
        self._client = cast(Any, None)
        self.overwrite = flags["overwrite"]
        self.storage_options = flags["storage_options"]
        if "threshold" in self.flags:
            self.flags["threshold"] = clean("threshold", self.flags["threshold"], PROBABILITY)
        self.details: Document = {}  # for JSON and the report, beside the summary
        self.appliers: list[Applier] = []
        self.extras = Extras()
        self._started = time.monotonic()
        self._dataset: Dataset | None = None
        self._n_weighted: int | None = None
        self.report = (
            self.checked(report_output(self.location("report"), self.overwrite), "report")
            if "report" in self.flags
            else None
        )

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
            self._client = self.enter_context(Client(address, timeout=_CONNECT_SECONDS))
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
        self._client = self.enter_context(Client(self.enter_context(cluster)))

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
        given = self.given(POOL_FLAGS)
        for switch, roles in _WITHOUT.items():
            for role in roles if self.flags.get(switch) else ():
                if given.setdefault(role, False) is not False:
                    names = (f"--{name.replace('_', '-')}" for name in (switch, role))
                    raise InputError(f"{' and '.join(names)} exclude each other. Give only one.")
        return Pool(list(self.flags[flag]), **options, **given)

    def parameters(self) -> Document:
        """Give the training parameters. For CatBoost's formats, no default or preset chooses what they lack."""
        given = self.given(name for name in DECLARATIONS if name not in POOL_FLAGS)
        if "model" not in self.flags or format_of(self.location("model")) not in ("cbm", "json"):
            return given
        if "preset" in given:
            return {name: value for _, name, value in LACKING.values()} | given
        return {"grow_policy": SYMMETRIC} | given

    def checked(self, output: Output, flag: str) -> Output:
        """Return an output once it is checked that it may be written. Call this before the work, not after."""
        tables = [self.flags[own] for own in ("data", "reference") if own in self.flags]
        tables += [[path] for path in self.flags.get("eval_set", ())]
        others = [self.location(own) for own in _FILES if own in self.flags and own != flag]
        read = [location for paths in tables for location in find_files(paths, self.storage_options)[1]]
        output.check([*read, *others])
        return output

    def has_read(self, dataset: Dataset, n_weighted: int | None = None) -> None:
        self._dataset = dataset
        self._n_weighted = n_weighted

    def finish(self, command: str, summary: Document, warnings: list[str], seconds: dict[str, float]) -> None:
        """Print the summary, and write any report. That and the JSON form have more details than the text."""
        if self.flags["as_json"] or self.report:
            whole = self._of_data(command, summary) | self.details | summary | {"warnings": warnings}
            whole["seconds"] = {
                name: round(own, 3) for name, own in (seconds | {"total": time.monotonic() - self._started}).items()
            }
            whole |= self._of_memory()
        if self.report:
            write_report(self.report, command, whole, self.extras)
        if self.flags["as_json"]:
            click.echo(json.dumps(_without_nan(whole)))
        else:
            click.echo("\n".join(_lines(summary | {"warnings": warnings})))

    def _of_data(self, command: str, summary: Document) -> Document:
        dataset = self._dataset or next((own for applier in self.appliers for own in applier.opened), None)
        if dataset is None and command in ("quantize", "search"):
            dataset = Dataset(self.pool(), self.executor)
            if "rows" in summary and not (dataset.reading.selects or self.report):  # which saves a pass
                return {"dropped_rows": {}}
        if dataset is None:
            return {}
        self.extras.data = {"read": list(map(str, dataset.locations)), **dataset.role_columns}
        self.extras.columns = dict(zip(dataset.schema.names, dataset.schema.uses))
        dropped = dataset.dropped() | {"zero_weight": dataset.n_rows - (self._n_weighted or dataset.n_rows)}
        return {"rows": dataset.n_rows, "dropped_rows": {reason: count for reason, count in dropped.items() if count}}

    def _of_memory(self) -> Document:
        peaks = {"peak_memory_bytes": peak_memory()}
        if self._client is not None:
            from zarrboost.engine.workers.cluster import Cluster

            with suppress(OSError, RuntimeError, ValueError):  # the work is done, whatever has become of the workers
                peaks["workers_peak_memory_bytes"] = max(Cluster(self._client, None).run(peak_memory).values())
        return peaks


def _without_nan(value: object) -> object:
    """Replace each NaN, such as an undefined metric, with None, since JSON has no NaN."""
    if isinstance(value, dict):
        return {name: _without_nan(inner) for name, inner in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value


def _lines(summary: Document, indent: str = "") -> Iterable[str]:
    for name, value in summary.items():
        if isinstance(value, dict):
            if not value:
                continue
            yield f"{indent}{_visible(name)}:"
            yield from _lines(value, indent + "  ")
        elif name == "warnings" and not indent:
            yield from (f"warning: {_visible(message)}" for message in value)
        elif value is not None:
            yield f"{indent}{_visible(name)}: {', '.join(map(_visible, value if isinstance(value, list) else [value]))}"


def _visible(value: object) -> str:
    """Quote text that could steer the terminal or would not show, such as a delimiter that is a tab."""
    text = str(value)
    return text if text.isprintable() and text.strip() else repr(text)
