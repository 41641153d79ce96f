"""`--report`: one page about a run, which needs no other file and runs no script."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from zarrboost.display import one_line
from zarrboost.documents import Document
from zarrboost.model.ensemble import History
from zarrboost.redacting import without_secrets
from zarrboost.store.location import Location
from zarrboost.store.outputs import Output
from zarrboost.version import __version__

if TYPE_CHECKING:
    import pandas as pd

_START = '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="zarrboost">'
_HEAD = """<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff }
body { max-width: 980px; margin: 2em auto; padding: 0 1em; font-variant-numeric: tabular-nums }
h2 { font-size: 1.15em; margin-top: 1.8em; border-bottom: 1px solid #ddd }
table { border-collapse: collapse; margin: .4em 2em .4em 0; display: inline-table; vertical-align: top }
th, td { text-align: left; vertical-align: top; padding: 2px 14px 2px 0; overflow-wrap: anywhere }
th { color: #555; font-weight: 600 }
td table { margin: -2px 0 }
svg { max-width: 100%; height: auto; vertical-align: top; margin: .4em 1em .4em 0 }
li { color: #8a4b00 }
</style>"""
_MOST_ROWS, _MOST_BARS = 200, 25
_OF_DATA = "rows", "dropped_rows", "unseen_levels", "new_gaps"
_DRAWN = "warnings", "seconds", "peak_memory_bytes", "workers_peak_memory_bytes", "importances", "candidates"


@dataclass
class Extras:
    """What the page shows beyond the summary."""

    data: Document = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    parameters: Document = field(default_factory=dict)
    history: History = field(default_factory=dict)
    importances: Mapping[str, float] = field(default_factory=dict)
    moved: Mapping[str, float] | None = None
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # by heading


def report_output(location: Location, overwrite: bool) -> Output:
    return Output(location, "report", lambda old: old.is_file() and old.head(len(_START)) == _START.encode(), overwrite)


def write_report(output: Output, command: str, summary: Document, extras: Extras) -> None:
    shown_elsewhere = (
        *_OF_DATA,
        *_DRAWN,
        *["features"] * (extras.moved is not None),
        *["parameters"] * bool(extras.parameters),
    )
    repeated = summary.get("metrics", {}) if command == "eval" else ["metrics"]
    warnings = "".join(f"<li>{_cell(message, 2000)}</li>" for message in summary["warnings"])
    memory = {name.replace("_bytes", ""): f"{summary[name] / 1e6:,.0f} MB" for name in _DRAWN[2:4] if name in summary}
    moved = ""
    if extras.moved is not None:
        moved = _bars(extras.moved, "drift", "{:.1%}") if extras.moved else "<p>None beyond chance.</p>"
    sections = {
        "Result": _facts({name: value for name, value in summary.items() if name not in (*shown_elsewhere, *repeated)}),
        "Warnings": f"<ul>{warnings}</ul>" if warnings else "<p>None.</p>",
        "Data": _facts(extras.data | {name: summary.get(name) for name in _OF_DATA})
        + _table(["column", "read as"], extras.columns.items()),
        "Features that moved": moved,
        "Learning curves": _curves(extras.history),
        "Importances": extras.importances and _bars(extras.importances, "importances", "{:.3g}"),
        **{heading: _frame(table) for heading, table in extras.tables.items()},
        "Parameters": _facts({name: _without_secrets(value) for name, value in extras.parameters.items()}),
        "Timings": _bars(summary["seconds"], "seconds", "{:.2f} s") + _facts(memory),
    }
    body = "\n".join(f"<h2>{html.escape(heading)}</h2>\n{content}" for heading, content in sections.items() if content)
    page = f"{_START}{_HEAD}<title>zarrboost {command}</title></head><body>\n<h1>zarrboost {command}</h1>\n{body}\n"
    with output.staged() as staging, staging.open("wb") as file:
        file.write(f"{page}<p>Made by zarrboost {__version__}.</p></body></html>\n".encode())


def _without_secrets(value: object) -> object:
    """Hide the credentials in a parameter that is a URL, as checkpoint_dir may be."""
    return without_secrets(value) if isinstance(value, str) else value


def _cell(value: object, width: int = 300) -> str:
    if isinstance(value, Mapping):
        return _facts(value) or "none"
    if isinstance(value, list):
        return ", ".join(map(_cell, value[:_MOST_ROWS])) + ", …" * (len(value) > _MOST_ROWS)
    return html.escape(
        one_line(f"{value:.6g}" if isinstance(value, float) else f"{value:,}" if type(value) is int else value, width)
    )


def _facts(facts: Mapping[str, object]) -> str:
    known = [(name, value) for name, value in facts.items() if value is not None]
    rows = [f"<tr><th>{_cell(name)}</th><td>{_cell(value)}</td></tr>" for name, value in known[:_MOST_ROWS]]
    return f"<table>{''.join(rows)}{_rest(len(known))}</table>" if rows else ""


def _table(heads: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    listed = list(rows)
    lines = ["".join(f"<td>{_cell(value)}</td>" for value in row) for row in listed[:_MOST_ROWS]]
    head = "".join(f"<th>{_cell(name)}</th>" for name in heads)
    return f"<table><tr>{'</tr><tr>'.join([head, *lines])}</tr>{_rest(len(listed))}</table>" if lines else ""


def _rest(n_rows: int) -> str:
    return f"<tr><td>and {n_rows - _MOST_ROWS:,} more</td></tr>" if n_rows > _MOST_ROWS else ""


def _frame(table: pd.DataFrame) -> str:
    from zarrboost.plots import diagnostics, figures

    has_chart = {"actual", "expected", "weight"} <= set(table)
    chart = figures.as_svg(lambda: diagnostics.actual_vs_expected(table)) if has_chart else ""
    listed = table.reset_index(drop=table.index.name is None)
    return chart + _table(listed.columns.tolist(), listed.itertuples(index=False))


def _bars(values: Mapping[str, float], title: str, style: str) -> str:
    from zarrboost.plots import bars, figures

    return figures.as_svg(lambda: bars.named(values, _MOST_BARS, title, style))


def _curves(history: History) -> str:
    from zarrboost.plots import curves, figures

    return figures.as_svg(lambda: curves.learning_curves(history, None)) if any(history.values()) else ""
