"""CSV files. Arrow splits them into text cells, and each column is converted as its use requires."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
from fsspec.utils import infer_compression

from zarrboost.errors import InputError
from zarrboost.sources.columns import Column, parse_numbers, without_missing_numbers
from zarrboost.sources.csv_dialect import SAMPLE_BYTES, Dialect, sniff
from zarrboost.sources.files import File
from zarrboost.sources.table import PIECE_BYTES, Frame, Piece, Table, Wanted, window

_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True, eq=False)
class CsvPiece(Piece):
    """The rows in a range of bytes, or in the whole file if it cannot be entered midway."""

    file: File
    dialect: Dialect
    first_byte: int
    last_byte: int | None

    def frames(self, wanted: Wanted) -> Iterator[Frame]:
        return window(self._all_frames(wanted), self.start, self.stop)

    def _all_frames(self, wanted: Wanted) -> Iterator[Frame]:
        types, origin = self.dialect.types, str(self.file.location)
        names = self.file.own_columns(wanted.names, types)
        read = names or list(types)[:1]
        parse = arrow_csv.ParseOptions(delimiter=self.dialect.delimiter, newlines_in_values=True)
        convert = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(read, pa.string()),
            include_columns=read,
            null_values=[""],
            strings_can_be_null=True,
        )
        header_rows = int(self.first_byte == 0)
        with self.file.reading("CSV"), _open(self.file) as stream:
            for block in self._blocks(stream):
                options = arrow_csv.ReadOptions(use_threads=False, column_names=list(types), block_size=len(block) + 1)
                cells = arrow_csv.read_csv(pa.py_buffer(block), options, parse, convert)
                cells, header_rows = cells[header_rows:], 0
                columns = self.file.partition_columns(wanted.names, len(cells))
                for name in names:
                    what = f"The column {name!r} of {origin}"
                    columns[name] = _convert(cells[name].combine_chunks(), types[name], name in wanted.categories, what)
                yield Frame(len(cells), columns, origin=origin)

    def _blocks(self, stream: IO[bytes]) -> Iterator[bytes]:
        if self.first_byte:
            stream.seek(self.first_byte)
        if self.dialect.encoding != "utf-8":
            stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), self.dialect.encoding, "utf-8")
        size = None if self.last_byte is None else self.last_byte - self.first_byte
        return (block for block in _whole_records(stream, size) if block.strip())


def _open(file: File) -> IO[bytes]:
    return file.location.fs.open(file.location.path, "rb", compression=infer_compression(file.location.path))


def _whole_records(stream: IO[bytes], size: int | None = None) -> Iterator[bytes]:
    """The next `size` bytes, or all, in blocks that end at a line break outside quotes."""
    rest = b""
    while data := stream.read(_BLOCK_BYTES if size is None else min(size, _BLOCK_BYTES)):
        size = None if size is None else size - len(data)
        data = rest + data
        end = _last_record_end(data)
        if len(data) - end > PIECE_BYTES:
            raise OSError("a line or a quoted value is longer than 32 MB, so a quote is probably left open")
        if end:
            yield data[:end]
        rest = data[end:]
    if rest:
        yield rest


def _last_record_end(data: bytes) -> int:
    newline = b"\n" if b"\n" in data else b"\r"
    last = end = data.rfind(newline) + 1
    quotes = data.count(b'"', 0, end)
    while end and quotes % 2:
        previous = data.rfind(newline, 0, end - 1) + 1
        quotes -= data.count(b'"', previous, end)
        end = previous
        if last - end > SAMPLE_BYTES:  # no value is that long: the odd quote stands within one, as in 5" disk
            return last
    return end


def _convert(cells: pa.Array, type_: pa.DataType, is_category: bool, what: str) -> Column:
    if type_ == pa.string() or (is_category and type_ == pa.null()):
        return cells
    if type_ == pa.bool_():
        lowered = pc.utf8_lower(without_missing_numbers(cells))
        return lowered.cast(pa.bool_())
    if type_ == pa.timestamp("us"):
        try:
            return pa.array(pd.to_datetime(without_missing_numbers(cells).to_pandas(), format="ISO8601", utc=True))
        except ValueError as error:
            raise InputError(f"{what} should hold ISO dates throughout ({error}).") from None
    if is_category:  # 7.0 is the level 7, and late text is welcome
        return pc.replace_substring_regex(without_missing_numbers(cells), r"^(-?[0-9]+)\.0*$", r"\1")
    if type_ == pa.int64():
        try:
            return cells.cast(pa.int64())
        except pa.ArrowInvalid:
            pass
    return parse_numbers(cells, what)


def csv_tables(files: Sequence[File]) -> list[Table]:
    """A table for each file. Files are read alike, so that a column is not text in one and numbers in another."""
    dialects = []
    for file in files:
        with file.reading("CSV"), _open(file) as stream:
            dialects.append(sniff(stream.read(SAMPLE_BYTES), str(file.location)))
    shared = _shared_types([dialect.types for dialect in dialects])
    return [
        _csv_table(file, replace(dialect, types={name: shared[name] for name in dialect.types}))
        for file, dialect in zip(files, dialects)
    ]


def _shared_types(all_types: Sequence[Mapping[str, pa.DataType]]) -> dict[str, pa.DataType]:
    shared: dict[str, pa.DataType] = {}
    for types in all_types:
        for name, type_ in types.items():
            seen = {shared.get(name, type_), type_} - {pa.null()} or {pa.null()}
            numeric = seen == {pa.int64(), pa.float64()}
            shared[name] = seen.pop() if len(seen) == 1 else pa.float64() if numeric else pa.string()
    return shared


def _csv_table(file: File, dialect: Dialect) -> Table:
    if not dialect.types:
        return Table({}, [])
    starts, location = [0], file.location
    size = location.fs.size(location.path)
    if dialect.encoding == "utf-8" and not infer_compression(location.path) and (size or 0) > PIECE_BYTES:
        with file.reading("CSV"), _open(file) as stream:
            at = 0
            for block in _whole_records(stream):
                at += len(block)
                if at - starts[-1] >= PIECE_BYTES and at < size:
                    starts.append(at)
    pieces = [CsvPiece(0, None, file, dialect, start, stop) for start, stop in zip(starts, [*starts[1:], None])]
    types = file.with_partition_types(dialect.types)
    # A first column without a name is the index that pandas or R wrote.
    return Table(types, pieces, features=[name for name in types if name], read_bytes=8 * _BLOCK_BYTES)
