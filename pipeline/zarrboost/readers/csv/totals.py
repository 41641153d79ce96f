"""The rows of totals that a spreadsheet has in or below a table. Read as data, their labels would swamp the rest."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from zarrboost.readers.csv.options import CsvOptions, way_out
from zarrboost.readers.csv.records import (
    Record,
    is_decoration,
    last_line_end,
    last_record_end,
    split_records,
    up_to_last_value,
)

_WORD = re.compile(
    r"(?ai)(grand |sub-?)?totals?|sum(me)?|gesamt(summe)?|(gesamt)?ergebnis|totale|totaal|total g.{1,2}n.{1,2}ral"
    r"|totale complessivo|total geral|eindtotaal|suma|razem|(genel )?toplam|\*+"
)
_SUBTOTAL = re.compile(r"(?ai)sub-?total|zwischensumme|(.+) (?:total|ergebnis)")
_SUBTOTAL_HINT = re.compile(rb"(?:otal|OTAL|rgebnis|summe)[^\r\n]*")
_NUMBER = re.compile(r"(?ai)[^a-z\d]*+\d[^a-z]*+(e[-+]?\d+)?")


def split_totals(run: bytes, options: CsvOptions) -> tuple[bytes, bytes]:
    """Cut a run of whole records before its last row, if that is a word such as "Total" and then only numbers."""
    start = last_line_end(rows := up_to_last_value(run, options))
    while start and is_decoration(rows[start:].decode(errors="replace")):
        start = last_line_end(rows := up_to_last_value(rows[:start], options))
    word = _word_before_numbers(next(split_records(run, start, options)), options)
    if _WORD.fullmatch(word) and last_record_end(run[:start], options) == start:
        return run[:start], run[start:]
    return run, b""


def without_totals(runs: Iterable[bytes], options: CsvOptions) -> Iterator[bytes]:
    """Yield runs that reach a file's end. Totals there are left out if `skip_totals` says so, and otherwise refused."""
    held = b""
    for run in runs:
        if held and not up_to_last_value(run, options):
            continue
        rows, held = split_totals(held + run, options)
        yield rows
    if held and not options.skip_totals:
        raise OSError(_doubt("its last row", held))


def has_subtotals(run: bytes, options: CsvOptions) -> bool:
    """Tell whether some row is "Subtotal", or "North Total" below a row of "North", and then only numbers."""
    for record, group in _subtotals(run, options):
        above = next(split_records(run, last_line_end(run[: record.start].rstrip()), options))
        if not group or group in map(str.strip, above.cells):
            return True
    return False


def without_subtotals(run: bytes, options: CsvOptions) -> bytes:
    """Leave out the rows of subtotals if `skip_totals` says so, and otherwise refuse them."""
    kept, start = [], 0
    for record, _ in _subtotals(run, options):
        if not options.skip_totals:
            raise OSError(_doubt("its row", run[record.start : record.end]))
        kept.append(run[start : record.start])
        start = record.end
    return b"".join([*kept, run[start:]])


def _subtotals(run: bytes, options: CsvOptions) -> Iterator[tuple[Record, str]]:
    """Find the rows that may be subtotals, each with the name of its group, if it has one."""
    for found in _SUBTOTAL_HINT.finditer(run):
        record = next(split_records(run, last_line_end(run, found.start()), options))
        if word := _SUBTOTAL.fullmatch(_word_before_numbers(record, options)):
            yield record, word[1] or ""


def _word_before_numbers(record: Record, options: CsvOptions) -> str:
    """Give the first cell that is filled, if all others are numbers."""
    filled = [text for cell in record.cells if (text := cell.strip(" \t:" + options.quote))]
    return filled[0] if len(filled) > 1 and all(map(_NUMBER.fullmatch, filled[1:])) else ""


def _doubt(which: str, row: bytes) -> str:
    return (
        f"{which}, {row.strip()[:60].decode(errors='replace')!r}, may be a row of totals. Pass "
        f"{way_out('skip_totals', True)} to leave it out, or False to read it like the others."
    )
