"""Parquet files.

Arrow holds a page and a dictionary of every column that it streams, which adds up in a wide table. So where that is
more than the rows themselves, or than the budget allows, a window of rows is filled a few columns at a time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from zarrboost.arrays import Array
from zarrboost.engine import host
from zarrboost.errors import InputError
from zarrboost.readers.batch import Batch, window
from zarrboost.readers.files import File
from zarrboost.readers.table import PIECE_BYTES, Piece, Table, Wanted, piece_rows, ranges
from zarrboost.readers.types.arrow import plain_type, types_before_writing
from zarrboost.readers.types.columns import to_column

_INT96_UNIT = "us"  # in nanoseconds, years past 2262 would wrap round
_BUFFER_BYTES = 1 << 16
_COLUMN_BYTES = 5 << 20  # what streaming one column takes at most
_COLUMNS_AT_ONCE = 4
_WINDOW_BYTES = 40 << 20
_WINDOWED_READ_BYTES = _WINDOW_BYTES + _COLUMNS_AT_ONCE * _COLUMN_BYTES


@dataclass(frozen=True, eq=False)
class ParquetPiece(Piece):
    file: File
    row_groups: list[int]

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        assert self.stop is not None
        location = self.file.location
        with self.file.reading("Parquet"), location.open() as stream:
            reader = pq.ParquetFile(
                stream,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=_INT96_UNIT,
            )
            types = dict(zip(reader.schema_arrow.names, reader.schema_arrow.types))
            names = self.file.own_columns(wanted.names, types)
            window_rows = max(_WINDOW_BYTES // max(sum(_value_bytes(types[name]) for name in names), 1), 1)
            if self.stop - self.start > window_rows and len(names) * _COLUMN_BYTES <= wanted.read_bytes:
                batches = self._stream(reader, names, wanted.batch_rows, self.start, self.stop)
            else:
                windows = ranges(self.stop - self.start, window_rows)
                batches = (
                    self._fill(reader, names, self.start + start, self.start + stop, wanted.slack)
                    for start, stop in windows
                )
            for batch in batches:
                columns, written = self.file.outer_columns(wanted, batch.n_rows, names)
                columns |= batch.columns
                yield Batch(batch.n_rows, columns, origin=str(location), written=written)
                del batch, columns  # before the next window is filled

    def _stream(
        self, reader: pq.ParquetFile, names: list[str], batch_rows: int, start: int, stop: int
    ) -> Iterator[Batch]:
        records = reader.iter_batches(batch_rows, self.row_groups, names, use_threads=False)
        return window(
            (Batch(len(read), dict(zip(read.schema.names, map(to_column, read.columns)))) for read in records),
            start,
            stop,
        )

    def _fill(self, reader: pq.ParquetFile, names: list[str], start: int, stop: int, slack: int) -> Batch:
        columns = {}
        for first, last in ranges(len(names), _COLUMNS_AT_ONCE):
            batches = list(self._stream(reader, names[first:last], min(stop - start, 1 << 15), start, stop))
            if sum(batch.n_rows for batch in batches) != stop - start:
                raise InputError(f"{self.file.location} has fewer rows than its metadata said. It may have changed.")
            for name in names[first:last]:
                columns[name] = to_column(pa.chunked_array([batch.columns[name] for batch in batches]))
            host.stay_lean(slack)
        return Batch(stop - start, columns)


@dataclass(frozen=True, eq=False)
class ThinnedPiece(Piece):
    """What is left of a piece without some rows."""

    whole: Piece
    deleted_rows: Array

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        return window(self._remaining(wanted), self.start, self.stop)

    def _remaining(self, wanted: Wanted) -> Iterator[Batch]:
        first = 0
        for batch in self.whole.batches(wanted):
            yield batch.select(np.setdiff1d(np.arange(batch.n_rows), self.deleted_rows - first, assume_unique=True))
            first += batch.n_rows


def _thinned(pieces: list[Piece], deleted_rows: Array) -> Iterator[Piece]:
    first = 0
    for piece in pieces:
        n_rows = piece.stop or 0
        deleted = deleted_rows[(deleted_rows >= first) & (deleted_rows < first + n_rows)] - first
        yield ThinnedPiece(0, n_rows - len(deleted), piece, deleted)
        first += n_rows


def _value_bytes(type_: pa.DataType) -> int:
    return max(type_.bit_width // 8, 1) if pa.types.is_primitive(type_) and type_ != pa.null() else 24


def parquet_table(file: File) -> Table:
    with file.reading("Parquet"), file.location.open() as stream:
        reader = pq.ParquetFile(stream, coerce_int96_timestamp_unit=_INT96_UNIT)
        schema, metadata = reader.schema_arrow, reader.metadata
        before = types_before_writing(metadata.metadata or {}, schema.pandas_metadata or {})
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise InputError(f"{file.location} has several columns named {repeated[0]!r}. Rename or drop them.")
    # pandas stores a frame's index as columns, which were never features.
    index = {name for name in (schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)}
    texts = {
        name: folder._replace(value=folder.text) for name, folder in file.folders.items() if before.get(name) == "text"
    }
    deleted_rows, file = file.deleted_rows, replace(file, folders={**file.folders, **texts}, deleted_rows=None)
    types = file.with_outer_types(dict(zip(schema.names, map(plain_type, schema.types))))
    for name, type_ in types.items():  # Parquet gives a dictionary back only for text
        if before.get(name) == "categorical" and not pa.types.is_dictionary(type_):
            types[name] = pa.dictionary(pa.int32(), type_)
    row_bytes = sum(map(_value_bytes, types.values()))

    pieces: list[Piece] = []
    run: list[int] = []
    n_rows = 0
    for number in range(metadata.num_row_groups):
        run.append(number)
        n_rows += metadata.row_group(number).num_rows
        if n_rows >= piece_rows(row_bytes) // 2 or number == metadata.num_row_groups - 1:
            pieces += [ParquetPiece(0, n_rows, file, run)] if n_rows else []
            run, n_rows = [], 0
    largest = max((piece.stop or 0 for piece in pieces), default=0) * row_bytes
    return Table(
        types,
        pieces if deleted_rows is None else list(_thinned(pieces, deleted_rows)),
        spelled_out=file.folders.keys() - set(schema.names),
        features=[name for name in types if name not in index],
        read_bytes=min(_WINDOWED_READ_BYTES, 3 * largest),
        fast_read_bytes=len(types) * _COLUMN_BYTES + PIECE_BYTES if largest > _WINDOW_BYTES else 0,
    )
