"""Parquet files.

Arrow holds a page and a dictionary of every column that it streams, which adds up in a wide table. So where that is
more than the rows themselves, or than the budget allows, a window of rows is filled a few columns at a time.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from zarrboost.arrays import Array
from zarrboost.engine.memory import allocators
from zarrboost.errors import InputError
from zarrboost.readers.batch import Batch, window
from zarrboost.readers.paths.fetching import FetchedFile
from zarrboost.readers.paths.files import File
from zarrboost.readers.table import BATCH_BYTES, PIECE_BYTES, Piece, Table, Wanted, piece_rows, ranges
from zarrboost.readers.types.arrow import is_text, plain_type, types_before_writing
from zarrboost.readers.types.columns import to_column
from zarrboost.readers.unpacked import Unpacked
from zarrboost.store.remote import Remote

_INT96_UNIT = "us"  # in nanoseconds, years past 2262 would wrap round
_BUFFER_BYTES = 1 << 16
_COLUMN_BYTES = 5 << 20  # what streaming one column takes at most
_COLUMNS_AT_ONCE = 4
_OBJECT_BYTES = 4 << 10  # for each column in a window, however few its rows
_WINDOW_BYTES, _MOST_WINDOWS = 40 << 20, 3
_TEXT_COPIES = 6  # while Arrow grows its buffers, and a window is joined
_DICTIONARY_BYTES = 4 << 20
_WINDOWED_READ_BYTES = _WINDOW_BYTES + _COLUMNS_AT_ONCE * _COLUMN_BYTES


Stream = Callable[[int, int], Iterator[Batch]]  # of some columns, between two rows


@dataclass(frozen=True, eq=False)
class ParquetPiece(Piece):
    file: File
    row_groups: list[int]
    slow_to_enter = True

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        file = self.file
        with file.reading("Parquet"), _open(file) as source:
            reader = _reader(source)
            if not isinstance(source, FetchedFile):
                file.require_unchanged()
            types = dict(zip(reader.schema_arrow.names, reader.schema_arrow.types))
            names = file.own_columns(wanted.names, types)
            sizes = {name: _value_bytes(types[name]) for name in names}
            texts = [name for name in names if is_text(types[name])]
            groups = list(map(reader.metadata.row_group, self.row_groups))
            if isinstance(source, FetchedFile):
                is_part = (self.start, self.stop) != (0, sum(group.num_rows for group in groups))
                source.fetch(_byte_ranges(groups, _leaves(reader, names)), share=is_part)
            if texts:
                # Their few distinct texts may be long, so that the rows' own copies would be many times their size.
                stored = _text_bytes(groups, _leaves(reader, texts))
                few = [name for name, (most, _) in stored.items() if most <= _DICTIONARY_BYTES]
                sizes |= {name: sizes[name] + _TEXT_COPIES * per_row for name, (_, per_row) in stored.items()}
                reader = _reader(source, reader.metadata, few)
            for batch in self._read(reader, sizes, wanted):
                if not isinstance(source, FetchedFile):
                    file.require_unchanged()
                columns, written = file.outer_columns(wanted, batch.n_rows, names)
                columns |= batch.columns
                yield Batch(batch.n_rows, columns, origin=str(file.location), written=written)
                del batch, columns  # before the next window is filled

    def _read(self, reader: pq.ParquetFile, sizes: dict[str, int], wanted: Wanted) -> Iterator[Batch]:
        """Read the piece's rows, as a stream or in windows. `sizes` are the bytes of a value in each column."""
        assert self.stop is not None
        names, row_bytes = list(sizes), max(sum(sizes.values()), 1)
        n_rows = self.stop - self.start
        window_rows = max(_WINDOW_BYTES // row_bytes, 1)
        if window_rows < n_rows and len(names) * _COLUMN_BYTES <= wanted.read_bytes:
            batch_rows = min(wanted.batch_rows, max(2 * BATCH_BYTES // row_bytes, 1))
            yield from self._stream(reader, names, batch_rows, 0, n_rows)
            return
        if n_rows * row_bytes + _COLUMNS_AT_ONCE * _COLUMN_BYTES <= wanted.read_bytes:
            window_rows = max(n_rows, 1)  # since each later window would decode the earlier ones again
        windows = ranges(n_rows, window_rows)
        streams: list[Stream] = []
        # A lone window is read as one batch, which needs no joining.
        batch_rows = n_rows if len(windows) == 1 and not self.start else min(window_rows, n_rows, 1 << 15)
        for first, last in ranges(len(names), _COLUMNS_AT_ONCE) if windows else ():
            stream = partial(self._stream, reader, names[first:last], batch_rows)
            # Each window would decode all rows before it again.
            unpacked = Unpacked.if_room(stream(0, n_rows), wanted.slack) if len(windows) > _MOST_WINDOWS else None
            streams.append(unpacked.rows if unpacked else stream)
        for start, stop in windows:
            yield self._fill(streams, start, stop, wanted.slack)

    def _stream(
        self, reader: pq.ParquetFile, names: list[str], batch_rows: int, start: int, stop: int
    ) -> Iterator[Batch]:
        records = reader.iter_batches(batch_rows, self.row_groups, names, use_threads=False)
        batches = (Batch(len(read), dict(zip(read.schema.names, map(to_column, read.columns)))) for read in records)
        return window(batches, self.start + start, self.start + stop)

    def _fill(self, streams: list[Stream], start: int, stop: int, slack: int) -> Batch:
        columns = {}
        for stream in streams:
            batches = list(stream(start, stop))
            if sum(batch.n_rows for batch in batches) != stop - start:
                raise InputError(f"{self.file.location} has fewer rows than its metadata says. Write it again.")
            for name in batches[0].columns:
                columns[name] = to_column(pa.chunked_array([batch.columns[name] for batch in batches]))
            allocators.stay_lean(slack)
        return Batch(stop - start, columns)


def _open(file: File) -> IO[bytes] | FetchedFile:
    if file.location.is_local:  # which Arrow then reads without Python's lock and copies
        return pa.OSFile(os.fsencode(file.location.path))
    return FetchedFile(file) if isinstance(file.location.fs, Remote) else file.location.open()


def _reader(source: object, metadata: pq.FileMetaData = None, dictionaries: list[str] | None = None) -> pq.ParquetFile:
    return pq.ParquetFile(
        source,
        metadata=metadata,
        read_dictionary=dictionaries,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=_INT96_UNIT,
    )


def _leaves(reader: pq.ParquetFile, names: Iterable[str]) -> dict[int, str]:
    """Give by position the file's leaf columns that have these names. A nested column has several."""
    wanted = set(names)
    return {number: path[0] for number, path in enumerate(reader.reader.column_paths) if path[0] in wanted}


def _byte_ranges(groups: list[pq.RowGroupMetaData], leaves: Iterable[int]) -> Iterator[tuple[int, int]]:
    for chunk in (group.column(leaf) for group in groups for leaf in leaves):
        start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
        yield start, start + chunk.total_compressed_size


def _text_bytes(groups: list[pq.RowGroupMetaData], leaves: dict[int, str]) -> dict[str, tuple[int, int]]:
    """Give each text column's uncompressed bytes: the most in a row group, and the most in a group's mean row."""
    found = {}
    for leaf, name in leaves.items():
        sizes = [(group.column(leaf).total_uncompressed_size, group.num_rows) for group in groups if group.num_rows]
        found[name] = (
            max((size for size, _ in sizes), default=0),
            max((size // rows for size, rows in sizes), default=0),
        )
    return found


@dataclass(frozen=True, eq=False)
class ThinnedPiece(Piece):
    """The rows of a piece that are left once some are deleted."""

    whole: Piece
    deleted_rows: Array
    slow_to_enter = True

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
    with file.reading("Parquet"), _open(file) as source:
        reader = _reader(source)
        schema, metadata = reader.schema_arrow, reader.metadata
        before = types_before_writing(metadata.metadata or {}, schema.pandas_metadata or {})
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise InputError(f"{file.location} has several columns named {repeated[0]!r}. Rename or drop them.")
    # pandas stores a frame's index as columns, which were never features.
    index = {name for name in (schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)}
    texts = {
        name: folder._replace(value=folder.text) for name, folder in file.folders.items() if before.get(name) == "text"
    }
    deleted_rows = file.deleted_rows
    file = replace(file, folders={**file.folders, **texts}, deleted_rows=None)
    types = file.with_outer_types(dict(zip(schema.names, map(plain_type, schema.types))))
    for name, type_ in types.items():  # Parquet gives a dictionary back only for text
        if before.get(name) == "categorical" and not pa.types.is_dictionary(type_):
            types[name] = pa.dictionary(pa.int32(), type_)
    of_text = _leaves(reader, [field.name for field in schema if is_text(field.type) and field.name in types])
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    row_bytes = sum(map(_value_bytes, types.values())) + sum(size for _, size in _text_bytes(groups, of_text).values())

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
    fast_bytes = min(len(types) * _COLUMN_BYTES, largest + _COLUMNS_AT_ONCE * _COLUMN_BYTES)  # a stream, or one window
    return Table(
        types,
        pieces if deleted_rows is None else list(_thinned(pieces, deleted_rows)),
        spelled_out=file.folders.keys() - set(schema.names),
        features=[name for name in types if name not in index],
        read_bytes=min(_WINDOWED_READ_BYTES, 3 * largest) + len(types) * _OBJECT_BYTES + 4 * metadata.serialized_size,
        fast_read_bytes=fast_bytes + PIECE_BYTES if largest > _WINDOW_BYTES else 0,
    )
