"""Showing things to people, as text or in a notebook. Whatever comes from the data stays plain text."""

from __future__ import annotations

import html
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_MOST_ROWS = 20
_FACT_WIDTH = 200


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def one_line(value: object, width: int = 48) -> str:
    """Write a value on one line, with control characters spelled out and, if it is too long, its middle left out."""
    text = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(value))
    return text if len(text) <= width else f"{text[: width // 2]}…{text[width // 2 - width + 1 :]}"


@dataclass(frozen=True, repr=False)
class Summary:
    """A title, some facts and a table. It prints as text, and a notebook shows it as HTML."""

    title: str
    facts: Mapping[str, object]  # None leaves one out
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    def __repr__(self) -> str:
        lines = [self.title, *_aligned(self._facts())]
        if self.rows:
            lines += ["", *_aligned([self.columns, *self._rows()])]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        facts = "".join(f"<tr>{_cells('th', [name])}{_cells('td', [value])}</tr>" for name, value in self._facts())
        rows = "".join(f"<tr>{_cells('td', row)}</tr>" for row in self._rows())
        table = f"<table><thead><tr>{_cells('th', self.columns)}</tr></thead><tbody>{rows}</tbody></table>"
        # The classes keep MathJax from reading a name with two dollar signs as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><strong>{html.escape(self.title)}</strong>'
            f"<table><tbody>{facts}</tbody></table>{table if rows else ''}</div>"
        )

    def _facts(self) -> list[list[str]]:
        return [[one_line(name), one_line(fact, _FACT_WIDTH)] for name, fact in self.facts.items() if fact is not None]

    def _rows(self) -> list[list[str]]:
        rows = [[one_line(cell) for cell in row] for row in self.rows[:_MOST_ROWS]]
        if len(self.rows) > _MOST_ROWS:
            rows.append([f"and {len(self.rows) - _MOST_ROWS:,} more", *[""] * (len(self.columns) - 1)])
        return rows


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]


def _cells(tag: str, texts: Sequence[str]) -> str:
    return "".join(f'<{tag} style="text-align: left">{html.escape(text)}</{tag}>' for text in texts)
