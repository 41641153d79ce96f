"""Cutting CSV text between records, and splitting it into cells of text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from zarrboost.readers.csv.options import way_out

BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 16 << 20
LINE_TOO_LONG = f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MB"


@dataclass(frozen=True)
class Syntax:
    delimiter: str
    quote: str  # or empty

    def _pattern(self, template: bytes) -> re.Pattern[bytes]:
        """D stands for the delimiter, Q for the quote, and V for the inside of a quoted value."""
        marks = {b"D": b"\\x%02x" % ord(self.delimiter), b"Q": b"\\x%02x" % ord(self.quote or "\0")}
        return re.compile(re.sub(b"[DQ]", lambda mark: marks[mark[0]], template.replace(b"V", b"(?:[^Q]++|QQ)*+")))

    def records(self, text: bytes, start: int) -> Iterator[tuple[int, int, list[bytes]]]:
        """Where each record starts and ends, and its cells. This is slow, and meant for the first few."""
        cells = []
        for cell in self._pattern(rb"(?:Q(V)Q)?+([^D\r\n]*+)(?:(D)|\r\n?|\n|\Z)").finditer(text, start):
            cells.append((cell[1] or b"").replace(2 * self.quote.encode(), self.quote.encode()) + cell[2])
            if not cell[3]:
                yield start, cell.end(), cells
                start, cells = cell.end(), []

    def last_record_end(self, text: bytes) -> int:
        """`text` starts at a record. A quote within a value, as in 5" disk, is only a character."""
        closed = self._pattern(rb"(?:[^Q]++|(?<=[^D\r\n])Q|QVQ(?= *+[D\r\n])|Q[^Q\r\n]*+Q(?!Q))*+")
        end = len(text)
        while end := max(text.rfind(b"\n", 0, end), text.rfind(b"\r", 0, end)) + 1:
            match = closed.match(text, 0, end) if self.quote and self.quote.encode() in text else None
            if match is None or match.end() == end:
                break
            end = match.end()
        return end

    def up_to_last_value(self, text: bytes) -> bytes:
        """Without the empty cells and rows at its end."""
        return text.rstrip(f" \t\r\n{self.delimiter}{self.quote}".encode())

    def blocks(self, stream: IO[bytes], size: int | None = None) -> Iterator[bytes]:
        """The next `size` bytes, or all, in blocks of whole records."""
        rest = b""
        while data := stream.read(BLOCK_BYTES if size is None else min(size, BLOCK_BYTES)):
            size = None if size is None else size - len(data)
            data = rest + data
            end = self.last_record_end(data)
            if len(data) - end > MAX_LINE_BYTES:
                raise OSError(f"{LINE_TOO_LONG}, or {self._open_quote(data[end:])}")
            if end:
                yield data[:end]
            rest = data[end:]
        if self.last_record_end(rest + b"\n") <= len(rest):
            raise OSError(self._open_quote(rest))
        if rest:
            yield rest

    def _open_quote(self, text: bytes) -> str:
        return (
            f"a quote is left open in the record that starts with {text[:60].decode(errors='replace')!r}. Correct it, "
            f"or if quotes are plain characters, pass {way_out('quote', '')}."
        )

    def cells(
        self, block: bytes, n_columns: int, positions: Sequence[int], missing_values: Sequence[str], trim: bool
    ) -> list[pa.Array]:
        """Some columns of a block of UTF-8, without its empty rows."""
        block = self._without_empty_rows(block)
        if not block.strip(b"\r\n"):
            return [pa.array([], pa.string()) for _ in positions]
        names, missing = [str(position) for position in positions], ["", *missing_values]
        # Arrow would take a byte-order mark at the start of the block for the file's.
        source = pa.py_buffer(b"\n" + block + b"\n")
        try:
            table = arrow_csv.read_csv(
                source,
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=source.size + 1, column_names=list(map(str, range(n_columns)))
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.delimiter, quote_char=self.quote or False, newlines_in_values=True
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=names,
                    null_values=missing,
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid as error:
            if "invalid UTF8" in str(error):
                raise UnicodeError("some of its bytes are not") from None
            raise OSError(
                f"{re.sub('^CSV parse error: (Row #[0-9]+: )?', '', str(error))}. Correct that row, or see with "
                "`zarrboost info` how the file is read, and set csv_options."
            ) from None
        columns = [column.combine_chunks() for column in table.columns]
        return [self._trimmed(column, missing) for column in columns] if trim else columns

    def _without_empty_rows(self, block: bytes) -> bytes:
        """Spreadsheets write an empty row as delimiters alone. Arrow skips only lines with nothing on them."""
        block, empty = b"\n" + block, rb"(?:[D \t]|QQD)++(?:QQ)?+(?![^\r\n])"
        if not self._pattern((rb"\n" if b"\n" in block[1:] else rb"[\r\n]") + empty).search(block):
            return block[1:]
        return self._pattern(rb"(?<=[\r\n])" + empty + rb"|((?<=[D\r\n])QVQ)").sub(rb"\1", block)

    def _trimmed(self, cells: pa.Array, missing: list[str]) -> pa.Array:
        cells = pc.utf8_trim_whitespace(cells)
        if self.quote:  # a quote that follows a space has not been taken off
            cells = pc.replace_substring_regex(cells, "^{0}(.*){0}$".format(f"\\x{ord(self.quote):02x}"), r"\1")
        return pc.if_else(pc.is_in(cells, pa.array(missing)), None, cells)
