"""Working out from the start of a CSV file what separates its cells, where its table starts, and its column names."""

from __future__ import annotations

import codecs
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from zarrboost.errors import shorten
from zarrboost.readers.csv.options import CsvOptions, way_out
from zarrboost.readers.csv.records import Syntax
from zarrboost.readers.csv.values import EMPTY, TEXT, guess_type, spellings
from zarrboost.readers.table import MAX_COLUMNS, TOO_WIDE

_DELIMITERS = "\t;|,\x01"  # in a tie, the one that is least likely to stand within a value
_FIRST_RECORDS = 100
_LINE_BREAK = re.compile(rb"\r\n?|\n")
_DECLARED_DELIMITER = re.compile(rb'"?sep=([\t -!#-~])"?[,;\t]*(\r\n?|\n)', re.IGNORECASE)  # a line that Excel obeys
_SET_THE_LAYOUT = f"Set {way_out('delimiter', ';')} or {way_out('skip_rows', 1)}."


@dataclass(frozen=True)
class Layout:
    syntax: Syntax
    skip_rows: int  # the lines before the header
    header: bool
    names: list[str] | None  # None if there are only positions; a name is empty if the header gives none
    n_columns: int
    first_byte: int  # of the rows
    trim: bool


class _Record(NamedTuple):
    start: int
    end: int
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        return [position for position, cell in enumerate(self.cells) if cell.strip()]


def find_layout(sample: bytes, options: CsvOptions) -> Layout | None:
    """None if the file is empty. Text that is not UTF-8 is taken for Windows-1252."""
    start = len(codecs.BOM_UTF8) if sample.startswith(codecs.BOM_UTF8) else 0
    delimiter = options.delimiter
    if declared := _DECLARED_DELIMITER.match(sample, start):
        delimiter = delimiter or declared[1].decode()
    if options.skip_rows:
        ends = [match.end() for match in itertools.islice(_LINE_BREAK.finditer(sample), options.skip_rows)]
        if len(ends) < options.skip_rows:
            raise OSError(f"skip_rows is {options.skip_rows}, but only {len(ends)} lines are in its first megabyte.")
        start = ends[-1]
    elif declared:
        start = declared.end()
    syntax, records = _syntax(sample, start, delimiter, options.quote)
    if not records:
        return None
    n_columns = _usual_width(records)
    if n_columns > MAX_COLUMNS:
        raise OSError(f"it has {n_columns:,} columns. {TOO_WIDE}")
    if options.skip_rows is None:
        records = records[_count_titles(records, n_columns, options) :]
    first = records[0]
    if len(first.cells) != n_columns and not _fits(first, records[1:], n_columns):
        raise OSError(
            f"its first row has {len(first.cells)} cell(s), {shorten(first.cells, 4)}, but most rows have {n_columns} "
            f"when split at {syntax.delimiter!r}. Correct it, or say how it is written. {_SET_THE_LAYOUT}"
        )
    header = options.header
    if header is None:
        header = _is_header(first, records[1:], assumed=options.column_names is None)
    trim = any(cell != cell.strip() for cell in first.cells) if options.trim is None else options.trim
    names = [_unquoted(cell.strip(), options.quote) for cell in [*first.cells, *[""] * n_columns][:n_columns]]
    return Layout(
        syntax,
        skip_rows=len(_LINE_BREAK.findall(sample, 0, first.start)),
        header=header,
        names=_checked_names(options.column_names or (names if header else None), n_columns),
        n_columns=n_columns,
        first_byte=first.end if header else first.start,
        trim=trim,
    )


def _text(cell: bytes) -> str:
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return cell.decode("cp1252", errors="replace")


def _unquoted(cell: str, quote: str) -> str:
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] == quote else cell


def _first_records(sample: bytes, start: int, syntax: Syntax) -> list[_Record]:
    records = (_Record(first, last, list(map(_text, cells))) for first, last, cells in syntax.records(sample, start))
    return list(itertools.islice((record for record in records if record.filled), _FIRST_RECORDS))


def _usual_width(records: Sequence[_Record]) -> int:
    widths = Counter(len(record.cells) for record in records)
    # Rows of one cell are titles, unless nothing else comes after them.
    if len(records[-1].cells) > 1 and widths[1] < _FIRST_RECORDS // 2:
        del widths[1]
    return max(widths, key=lambda width: (widths[width], width))


def _syntax(sample: bytes, start: int, delimiter: str | None, quote: str) -> tuple[Syntax, list[_Record]]:
    """The delimiter that splits the most records into as many cells."""

    def split(candidate: str) -> tuple[Syntax, list[_Record]]:
        return Syntax(candidate, quote), _first_records(sample, start, Syntax(candidate, quote))

    def regularity(records: list[_Record]) -> float:
        width = _usual_width(records) if records else 1
        return 0 if width == 1 else sum(len(record.cells) == width for record in records) / len(records)

    if delimiter:
        return split(delimiter)
    found = (split(candidate) for candidate in _DELIMITERS if candidate.encode() in sample and candidate != quote)
    best = max(found, key=lambda own: regularity(own[1]), default=None)
    if best and regularity(best[1]):
        return best
    spaced = split(" ")
    has_numbers = spaced[1] and set(_types([[cell] for cell in spaced[1][-1].cells])) - {TEXT, EMPTY}
    return spaced if has_numbers and regularity(spaced[1]) == 1 else split(",")


def _types(columns: Sequence[Sequence[str]]) -> list[pa.DataType]:
    return [guess_type(counts) for counts in spellings([pa.array(cells, TEXT) for cells in columns])]


def _used_width(records: Sequence[_Record]) -> int:
    return max((record.filled[-1] + 1 for record in records), default=0)


def _fits(header: _Record, rows: Sequence[_Record], n_columns: int) -> bool:
    """Whether the header differs from the rows only in a delimiter at the end of the line."""
    return abs(len(header.cells) - n_columns) == 1 and _used_width([header, *rows]) <= min(len(header.cells), n_columns)


def _count_titles(records: Sequence[_Record], n_columns: int, options: CsvOptions) -> int:
    """Titles have fewer cells than the rows, or few that are filled. They are skipped only if a header follows."""
    used = _used_width([record for record in records if len(record.cells) == n_columns])
    for count, record in enumerate(records):
        rows = records[count + 1 :]
        sparse = record.filled[-1] < used / 2 and used > 1
        if not sparse and (len(record.cells) == n_columns or _fits(record, rows, n_columns)):
            is_text = set(_types([[cell] for cell in record.cells])) <= {TEXT, EMPTY}
            return count if count and options.header is not False and (is_text or _names_values(record, rows)) else 0
    return 0


def _columns(rows: Sequence[_Record], n_columns: int) -> list[list[str]]:
    return [[row.cells[position] for row in rows if position < len(row.cells)] for position in range(n_columns)]


def _names_values(first: _Record, rows: Sequence[_Record]) -> bool:
    """Whether words stand above a column of numbers or dates."""
    above, below = _types([[cell] for cell in first.cells]), _types(_columns(rows, len(first.cells)))
    return any(
        own == TEXT and not cell.strip().isdigit() and other not in (TEXT, EMPTY)
        for cell, own, other in zip(first.cells, above, below)
    )


def _is_header(first: _Record, rows: Sequence[_Record], assumed: bool) -> bool:
    """Words above words are a header if one is `assumed`. Whole numbers may be names, such as years."""
    cells = [first.cells[position].strip() for position in first.filled]
    values = [cell for cell, own in zip(cells, _types([[cell] for cell in cells])) if own not in (TEXT, EMPTY)]
    if _names_values(first, rows):
        return True
    if not assumed:
        return False
    columns = _columns(rows, len(first.cells))
    n_recurring = sum(first.cells[position] in columns[position] for position in first.filled)
    if not values and n_recurring <= len(cells) / 2:
        return True
    if len(values) > 1 and values == list(map(str, range(len(values)))):  # as pandas names columns
        return True
    has_fraction = any(re.fullmatch(r"[-+]?\d*[.,]\d+([eE].*)?", value) for value in values)
    if values and (n_recurring or has_fraction or len(set(cells)) < len(cells)):
        return False
    raise OSError(
        f"its first row, {shorten(cells, 4)}, may be a header or a row of values. Say which, as in "
        f"{way_out('header', False)}."
    )


def _checked_names(names: Sequence[str] | None, n_columns: int) -> list[str] | None:
    if names is None:
        return None
    if len(names) != n_columns:
        raise OSError(f"it has {n_columns} column(s), but column_names has {len(names)}. Give a name for each.")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise OSError(
            f"its header repeats {shorten(repeated)}. Give each column a name of its own, in the file or with "
            f"{way_out('column_names', ['...'])}."
        )
    return list(names)
