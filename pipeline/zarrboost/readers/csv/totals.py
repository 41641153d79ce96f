"""The row of totals that a spreadsheet may have below a table. Read as data, its label would swamp all the others."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from zarrboost.readers.csv.options import CsvOptions, way_out
from zarrboost.readers.csv.records import last_line_end, last_record_end, split_records, up_to_last_value

_WORD = re.compile(
    r"(?ai)(grand |sub-?)?totals?|sum(me)?|gesamt(summe)?|(gesamt)?ergebnis|totale|totaal|total g.{1,2}n.{1,2}ral"
)
_NUMBER = re.compile(r"(?ai)[^a-z\d]*+\d[^a-z]*+(e[-+]?\d+)?")


def split_totals(run: bytes, options: CsvOptions) -> tuple[bytes, bytes]:
    """A run of whole records, cut before its last row if that is a word such as "Total" and then only numbers."""
    start = last_line_end(up_to_last_value(run, options))
    cells = next(split_records(run, start, options)).cells
    filled = [text for cell in cells if (text := cell.strip(" \t:" + options.quote))]
    is_totals = len(filled) > 1 and _WORD.fullmatch(filled[0]) and all(map(_NUMBER.fullmatch, filled[1:]))
    if is_totals and last_record_end(run[:start], options) == start:
        return run[:start], run[start:]
    return run, b""


def without_totals(runs: Iterable[bytes], options: CsvOptions) -> Iterator[bytes]:
    """`runs` reach the end of a file. Totals there are left out if `skip_totals` says so, and otherwise refused."""
    held = b""
    for run in runs:
        if held and not up_to_last_value(run, options):
            continue
        rows, held = split_totals(held + run, options)
        yield rows
    if held and not options.skip_totals:
        raise OSError(
            f"its last row, {held.strip()[:60].decode(errors='replace')!r}, may be a row of totals. Pass "
            f"{way_out('skip_totals', True)} to leave it out, or False to read it like the others."
        )
