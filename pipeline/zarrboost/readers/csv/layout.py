"""Working out from the start of a CSV file what separates its cells, where its table starts, and its column names."""

from __future__ import annotations

import codecs
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from zarrboost.errors import shorten
from zarrboost.readers.csv.options import GUESSED, CsvOptions, way_out
from zarrboost.readers.csv.records import Record, has_escaped_quotes, is_decoration, split_records, with_doubled_quotes
from zarrboost.readers.table import MAX_COLUMNS, TOO_WIDE
from zarrboost.readers.types.spellings import EMPTY, NUMBER, TEXT, WHOLE, guess_type, spellings

_DELIMITERS = "\t;|,\x01"  # in a tie, the one that is least likely to stand within a value
_FIRST_RECORDS = 100
_MOST_UNIT_ROWS = 3
_NO_UNIT = re.compile(r"(?i)#.+|[<>].*|[a-z]+-?\d\d+|\d\d+[a-z]|.*(unknown|missing|error|invalid|pending|not |no ).*")
_UNIT_WORDS = """
    [kmcdn]?[mgls] km2 m2 m3 mi mile met(er|re) ft feet in inch lb oz t tonne? (kilo)?gram lit(er|re)
    h hr hour min minute sec second d day week month y yr year date time
    [kmg]?(wh?|v|a|j|pa|hz|b) hp bar psi mph kmh rpm mmhg bpm ppm [cfk] deg degree celsius
    usd eur euro gbp chf jpy dollar pound pct percent pc piece stk count number unit item point person people
    score ratio avg mean sum std max int(32|64)? integer float(32|64)? double numeric
"""
_UNIT = re.compile(rf"(?i)(in )?({'|'.join(_UNIT_WORDS.split())})s?\.?|[(\[].*[)\]]|(?![a-z]/[ad]$).*[%‰°$€£¥µ²³^/].*")
_MOST_ODD_WORDS = 2  # different ones that a row of values may have in place of all its numbers
_QUOTED_NAMES = re.compile(rb'"[^"\r\n]*"( "[^"\r\n]*")+[\r\n]')  # as R's write.table begins
_LINE_BREAK = re.compile(rb"\r\n?|\n")
_DECLARED_DELIMITER = re.compile(rb'"?sep=([\t -!#-~])"?[,;\t]*(\r\n?|\n)', re.IGNORECASE)  # a line that Excel obeys
_SET_THE_LAYOUT = f"Set {way_out('delimiter', ';')} or {way_out('skip_rows', 1)}."


class Layout(NamedTuple):
    options: CsvOptions  # with all that splits it into cells settled
    names: list[str]  # positions if the file has none; a name is empty if the header gives none
    first_byte: int  # of the rows
    codes: list[int]  # the columns whose digits are in quotes, while other numbers are not


def find_layout(sample: bytes, options: CsvOptions) -> Layout | None:
    """Find the delimiter, the header and the first row in a file's start, or give None if the file is empty."""
    start = len(codecs.BOM_UTF8) if sample.startswith(codecs.BOM_UTF8) else 0
    if declared := _DECLARED_DELIMITER.match(sample, start):
        start = declared.end()
        options = replace(options, delimiter=options.delimiter or declared[1].decode())
    if options.skip_rows:
        ends = [match.end() for match in itertools.islice(_LINE_BREAK.finditer(sample), options.skip_rows)]
        if len(ends) < options.skip_rows:
            raise OSError(f"skip_rows is {options.skip_rows}, but only {len(ends)} lines are in its first megabyte.")
        start = ends[-1]
    options, records = _delimited(sample, start, options)
    if not records:
        return None
    n_columns = _usual_width(records)
    if n_columns > MAX_COLUMNS:
        raise OSError(f"it has {n_columns:,} columns. {TOO_WIDE}")
    n_titles = _count_titles(records, n_columns, options) if options.skip_rows is None else 0
    first, *rows = records[n_titles:]
    if options.header is not False and _lacks_name_of_row_names(first, rows, n_columns, options):
        first = first._replace(cells=["", *first.cells], quoted=[True, *first.quoted])
    if not _fits(first, rows, n_columns):
        raise OSError(
            f"its first row has {len(first.cells)} cell(s), {shorten(first.cells, 4)}, but most rows have {n_columns} "
            f"when split at {options.delimiter!r}. Correct it, or say how it is written. {_SET_THE_LAYOUT}"
        )
    header = _is_header(first, rows, assumed=options.column_names is None) if options.header is None else options.header
    trim = any(cell != cell.strip() for cell in first.cells) if options.trim is None else options.trim
    skip_rows = len(_LINE_BREAK.findall(sample, 0, first.start))
    options = replace(options, skip_rows=skip_rows, header=header, trim=trim)
    first_byte = first.end if header else first.start
    for _ in range(_MOST_UNIT_ROWS) if header else ():
        if rows and _is_units(rows[0], rows[1:]):
            first_byte, rows = rows[0].end, rows[1:]
    quotes_text = header and _quotes_all_text(first, rows)
    if options.unquoted_na is None and quotes_text and options.missing_values == GUESSED.missing_values:
        options = replace(options, unquoted_na=True)
    codes = _quoted_digits(rows, n_columns) if quotes_text else []
    return Layout(options, _names(first, n_columns, options), first_byte, codes)


def _usual_width(records: Sequence[Record]) -> int:
    widths = Counter(len(record.cells) for record in records)
    # Rows of one cell are titles, unless nothing else comes after them.
    if len(records[-1].cells) > 1 and widths[1] < _FIRST_RECORDS // 2:
        del widths[1]
    return max(widths, key=lambda width: (widths[width], width))


def _delimited(sample: bytes, start: int, options: CsvOptions) -> tuple[CsvOptions, list[Record]]:
    """Settle on the delimiter that splits the most records into as many cells, and give the first filled ones."""

    def split(delimiter: str) -> tuple[CsvOptions, list[Record]]:
        tried = replace(options, delimiter=delimiter)
        if options.escaped_quotes is None:
            tried = replace(tried, escaped_quotes=has_escaped_quotes(sample, tried))
        text = with_doubled_quotes(sample, tried)
        records = (record for record in split_records(text, start, tried) if record.filled)
        first = list(itertools.islice(records, _FIRST_RECORDS))
        return tried, [record for record in first if len(record.cells) > 1 or not is_decoration(record.cells[0])]

    def regularity(records: list[Record]) -> float:
        width = _usual_width(records) if records else 1
        return 0 if width == 1 else sum(len(record.cells) == width for record in records) / len(records)

    if options.delimiter or _QUOTED_NAMES.match(sample, start):
        return split(options.delimiter or " ")
    splits = (split(mark) for mark in _DELIMITERS if mark.encode() in sample and mark != options.quote)
    best = max(splits, key=lambda candidate: regularity(candidate[1]), default=None)
    if best and regularity(best[1]):
        return best
    spaced, records = split(" ")
    rows = records[1:] if records and len(records[0].cells) > 1 else records  # the header may lack a name
    return (spaced, records) if regularity(rows or records) == 1 and _values(records[-1]) else split(",")


def _types(columns: Sequence[Sequence[str]]) -> list[pa.DataType]:
    return [guess_type(counts) for counts in spellings([pa.array(cells, TEXT) for cells in columns])]


def _values(record: Record) -> list[str]:
    """List a record's cells that are numbers, dates and the like, rather than words."""
    types = _types([[cell] for cell in record.cells])
    return [cell.strip() for cell, type_ in zip(record.cells, types) if type_ not in (TEXT, EMPTY)]


def _used_width(records: Sequence[Record]) -> int:
    return max((record.filled[-1] + 1 for record in records), default=0)


def _fits(header: Record, rows: Sequence[Record], n_columns: int) -> bool:
    """Tell whether the header is as wide as the rows, but for a delimiter at the end of the line."""
    width = len(header.cells)
    return width == n_columns or (abs(width - n_columns) == 1 and _used_width([header, *rows]) <= min(width, n_columns))


def _lacks_name_of_row_names(header: Record, rows: Sequence[Record], n_columns: int, options: CsvOptions) -> bool:
    """Tell whether each row starts with a name of its own, for which R's write.table puts nothing in the header."""
    if len(header.cells) != n_columns - 1 or _fits(header, rows, n_columns):
        return False
    # Otherwise a comma too many is more likely to be a decimal one.
    is_like_r = options.delimiter in " \t" or all(row.quoted[0] for row in rows)
    are_distinct = len({row.cells[0] for row in rows}) == len(rows)
    return is_like_r and are_distinct and (all(header.quoted) or not _values(header))


def _count_titles(records: Sequence[Record], n_columns: int, options: CsvOptions) -> int:
    """Count the lines of titles to skip, which is none unless a header follows them.

    Titles have fewer cells than the rows, or few that are filled.
    """
    used = _used_width([record for record in records if len(record.cells) == n_columns])
    for count, record in enumerate(records):
        rows = records[count + 1 :]
        if all(record.quoted) and len(record.cells) > 1 and _lacks_name_of_row_names(record, rows, n_columns, options):
            return count
        sparse = record.filled[-1] < used / 2 and used > 1
        if not sparse and _fits(record, rows, n_columns):
            may_be_header = count and options.header is not False
            return count if may_be_header and (not _values(record) or _names_values(record, rows)) else 0
    return 0


def _columns(rows: Sequence[Record], n_columns: int) -> list[list[str]]:
    return [[row.cells[position] for row in rows if position < len(row.cells)] for position in range(n_columns)]


def _names_values(first: Record, rows: Sequence[Record]) -> bool:
    """Tell whether the first record has words above a column of numbers or dates."""
    above, below = _types([[cell] for cell in first.cells]), _types(_columns(rows, len(first.cells)))
    return any(
        cell_type == TEXT and not cell.strip().isdigit() and column_type not in (TEXT, EMPTY)
        for cell, cell_type, column_type in zip(first.cells, above, below)
    )


def _is_units(row: Record, rows: Sequence[Record]) -> bool:
    """Tell whether a row below the header has units or dashes, and so is not one of the table's."""
    if is_decoration("".join(row.cells)) and all("--" in row.cells[at] or "==" in row.cells[at] for at in row.filled):
        return any(is_decoration(cell) for cell in row.cells)
    if len(row.cells) == 1 or _values(row) or not _names_values(row, rows):
        return False
    columns = _columns(rows, len(row.cells))
    words: set[str] = set()
    for cell, column, type_ in zip(row.cells, columns, _types(columns)):
        if _NO_UNIT.fullmatch(cell) or (cell.strip(" -") and cell in column):
            return False
        if type_ not in (TEXT, EMPTY) and cell.strip(" -"):
            words.add(cell.strip())
    return len(words) > _MOST_ODD_WORDS or any(map(_UNIT.fullmatch, words))


def _quotes_all_text(header: Record, rows: Sequence[Record]) -> bool:
    """Tell whether names and text are in quotes even where they need none, as R writes them."""
    if not all(header.quoted[at] for at in header.filled):
        return False
    bare = [cell for row in rows for cell, quoted in zip(row.cells, row.quoted) if not quoted]
    return not spellings([pa.array(bare, TEXT)])[0].keys() & {"text", "lettered code"}


def _quoted_digits(rows: Sequence[Record], n_columns: int) -> list[int]:
    rows = [row for row in rows if len(row.cells) == n_columns]
    quoted = [any(row.quoted[at] and row.cells[at] for row in rows) for at in range(n_columns)]
    types = _types(_columns(rows, n_columns))
    if all(is_quoted for is_quoted, type_ in zip(quoted, types) if type_ in (WHOLE, NUMBER)):
        return []
    return [at for at in range(n_columns) if quoted[at] and types[at] == WHOLE]


def _is_header(first: Record, rows: Sequence[Record], assumed: bool) -> bool:
    """Tell whether the first record is a header, or refuse to guess. Words above words are one if it is `assumed`."""
    if _names_values(first, rows):
        return True
    if not assumed:
        return False
    cells, values = [first.cells[position].strip() for position in first.filled], _values(first)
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


def _names(first: Record, n_columns: int, options: CsvOptions) -> list[str]:
    if options.column_names:
        if (n_names := len(options.column_names)) != n_columns:
            raise OSError(f"it has {n_columns} column(s), but column_names has {n_names}. Give a name for each.")
        return list(options.column_names)
    if not options.header:
        return list(map(str, range(n_columns)))
    cells = [cell.strip() for cell in [*first.cells, ""][:n_columns]]  # the rows may end in a delimiter
    return [cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] == options.quote else cell for cell in cells]
