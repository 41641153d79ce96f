"""Cutting CSV text between records, and splitting it into cells of text. The options must name the delimiter."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from zarrboost.readers.csv.options import CsvOptions, way_out
from zarrboost.readers.csv.text import is_read_in_place, to_utf8

BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 16 << 20
_LOST_BYTES = 256  # NULs in a row that stand for lost data. Fewer are padding.
LINE_TOO_LONG = f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MB"
_RULE_OR_COUNT = re.compile(r"[-=+|:,;\s]*(---|===)[-=+|:,;\s]*|\s*\([\d,.]+ (rows?|row\(s\))( affected)?\)\s*")


class Record(NamedTuple):
    start: int
    end: int
    cells: list[str]
    quoted: list[bool]  # for each cell

    @property
    def filled(self) -> list[int]:
        return [position for position, cell in enumerate(self.cells) if cell.strip()]


def is_decoration(line: str) -> bool:
    """Tell whether a line is a rule of dashes or a count of rows, which SAP and database clients print."""
    return bool(_RULE_OR_COUNT.fullmatch(line))


def _pattern(template: bytes, options: CsvOptions) -> re.Pattern[bytes]:
    """Compile a pattern in which D stands for the delimiter, Q for the quote, and V for a quoted value's inside."""
    marks = {b"D": b"\\x%02x" % ord(options.delimiter), b"Q": b"\\x%02x" % ord(options.quote or "\0")}
    return re.compile(re.sub(b"[DQ]", lambda mark: marks[mark[0]], template.replace(b"V", b"(?:[^Q]++|QQ)*+")))


def split_records(text: bytes, start: int, options: CsvOptions) -> Iterator[Record]:
    """Split text into records of any width. This is slow, and meant for a few.

    Arrow takes only records of one width, and `csv` has a global limit on a cell.
    """
    cells, quoted, quote = [], [], options.quote.encode()
    encoding = options.encoding if options.encoding and is_read_in_place(options.encoding) else "utf-8"
    for cell in _pattern(rb"(?:Q(V)Q)?+([^D\r\n]*+)(?:(D)|\r\n?|\n|\Z)", options).finditer(text, start):
        content = (cell[1] or b"").replace(2 * quote, quote) + cell[2]
        cells.append(content.decode(encoding, "replace").replace("\0", ""))
        quoted.append(cell[1] is not None)
        if not cell[3]:
            yield Record(start, cell.end(), cells, quoted)
            start, cells, quoted = cell.end(), [], []


def has_escaped_quotes(text: bytes, options: CsvOptions) -> bool:
    """Tell whether a quoted value goes on after a backslash and a quote, which doubled quotes do not allow."""
    if not options.quote or b"\\" + options.quote.encode() not in text:
        return False
    found = _pattern(rb"(?<![^D\r\n])QV(?:(?<=\\)Q([^D\r\n])|Q)", options).finditer(text)
    return any(match[1] for match in found)


def with_doubled_quotes(text: bytes, options: CsvOptions) -> bytes:
    """Double the quotes that a backslash escapes, if the file has such. No byte moves."""
    quote = options.quote.encode()
    return text.replace(b"\\" + quote, 2 * quote) if options.escaped_quotes and quote else text


def last_line_end(text: bytes, stop: int | None = None) -> int:
    return max(text.rfind(b"\n", 0, stop), text.rfind(b"\r", 0, stop)) + 1


def last_record_end(text: bytes, options: CsvOptions) -> int:
    """Find the end of the last whole record in text that starts at one. A quote as in 5" disk is only a character."""
    closed = _pattern(rb"(?:[^Q]++|(?<=[^D\r\n])Q|QVQ(?= *[D\r\n])|Q[^Q\r\n]*+Q(?!Q))*+", options)
    end = len(text)
    while end := last_line_end(text, end):
        match = closed.match(text, 0, end) if options.quote and options.quote.encode() in text else None
        if match is None or match.end() == end:
            break
        end = match.end()
    return end


def up_to_last_value(text: bytes, options: CsvOptions) -> bytes:
    """Cut the empty cells and rows from the end of the text."""
    return text.rstrip(f" \0\t\r\n{options.delimiter}{options.quote}".encode())


def read_runs(stream: IO[bytes], size: int | None, options: CsvOptions) -> Iterator[bytes]:
    """Yield the next `size` bytes, or all, in runs of whole records."""
    rest = b""
    while data := stream.read(BLOCK_BYTES if size is None else min(size, BLOCK_BYTES)):
        size = None if size is None else size - len(data)
        data = with_doubled_quotes(rest + data, options)
        end = last_record_end(data, options)
        if len(data) - end > MAX_LINE_BYTES:
            raise OSError(f"{LINE_TOO_LONG}, or {_open_quote(data[end:])}")
        if end:
            yield data[:end]
        rest = data[end:]
    if last_record_end(rest + b"\n", options) <= len(rest):
        raise OSError(_open_quote(rest))
    if rest:
        yield rest


def _open_quote(text: bytes) -> str:
    return (
        f"a quote is left open in the record that starts with {text[:60].decode(errors='replace')!r}. Correct it, "
        f"or if quotes are plain characters, pass {way_out('quote', '')}."
    )


def split_columns(
    run: bytes,
    n_columns: int,
    positions: Sequence[int],
    options: CsvOptions,
    types: Mapping[int, pa.DataType] | None = None,
) -> list[pa.Array]:
    """Give some columns of a run, without its empty rows. They are text, unless Arrow can convert all `types`."""
    if 0 in run:
        if b"\0" * _LOST_BYTES in run.rstrip(b"\0\r\n"):
            raise OSError("a stretch of it is NUL bytes, as after a failed write. Fetch or write it again.")
        run = run.replace(b"\0", b"")
    # Arrow would take a byte-order mark at the start of the run for the file's.
    run = b"\n" + _without_empty_rows(to_utf8(run, options.encoding), options) + b"\n"
    texts = dict.fromkeys(positions, pa.string())
    if types:
        with suppress(pa.ArrowInvalid):
            return _read_columns(run, n_columns, {**texts, **types}, options)
    try:
        return _read_columns(run, n_columns, texts, options)
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise UnicodeError("some of its bytes are not") from None
        raise OSError(
            f"{re.sub('^CSV parse error: (Row #[0-9]+: )?', '', str(error))}. Correct that row, or see with "
            "`zarrboost info` how the file is read, and set csv_options."
        ) from None


def _read_columns(run: bytes, n_columns: int, types: Mapping[int, pa.DataType], options: CsvOptions) -> list[pa.Array]:
    names, missing = list(map(str, range(n_columns))), ["", *options.missing_values]
    table = arrow_csv.read_csv(
        pa.py_buffer(run),
        arrow_csv.ReadOptions(use_threads=False, block_size=len(run) + 1, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=options.delimiter,
            quote_char=options.quote or False,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "skip" if is_decoration(row.text) else "error",
        ),
        arrow_csv.ConvertOptions(
            column_types={str(position): type_ for position, type_ in types.items()},
            include_columns=list(map(str, types)),
            null_values=[*missing, "NA"] if options.unquoted_na else missing,
            strings_can_be_null=True,
            quoted_strings_can_be_null=not options.unquoted_na,
        ),
    )
    columns = [column.combine_chunks() for column in table.columns]
    if not (options.trim or options.unquoted_na):
        return columns
    return [_cleaned(column, missing, options) if column.type == pa.string() else column for column in columns]


def _without_empty_rows(run: bytes, options: CsvOptions) -> bytes:
    """Remove the rows of delimiters alone that spreadsheets write. Arrow skips only lines with nothing on them."""
    run = b"\n" + run
    empty = rb"(?:[D \t]|QQD)++(?:QQ)?+(?![^\r\n])"
    ends_in_lf = b"\r" not in run or b"\r\n" in run  # then the search is far quicker
    if not _pattern((rb"\n" if ends_in_lf else rb"[\r\n]") + empty, options).search(run):
        return run[1:]
    return _pattern(rb"(?<=[\r\n])" + empty + rb"|((?<=[D\r\n])QVQ)", options).sub(rb"\1", run)


def _cleaned(cells: pa.Array, missing: list[str], options: CsvOptions) -> pa.Array:
    """Trim the cells if they are padded, and put null for the missing values that padding or quotes hid."""
    if options.trim:
        cells = pc.utf8_trim_whitespace(cells)
    if options.trim and options.quote:  # a quote that follows a space has not been taken off
        cells = pc.replace_substring_regex(cells, "^{0}(.*){0}$".format(f"\\x{ord(options.quote):02x}"), r"\1")
    return pc.if_else(pc.is_in(cells, pa.array(missing)), None, cells)
