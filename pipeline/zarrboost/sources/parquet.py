"""Parquet files, streamed by row group."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow.parquet as pq

from zarrboost.errors import InputError
from zarrboost.sources.files import File
from zarrboost.sources.table import PIECE_BYTES, Frame, Piece, Table, Wanted, piece_rows, window

_BUFFER_BYTES = 1 << 16
_COLUMN_BYTES = 2 << 20  # a page and a dictionary, at most, for each column being read


@dataclass(frozen=True, eq=False)
class ParquetPiece(Piece):
    file: File
    row_groups: list[int]

    def frames(self, wanted: Wanted) -> Iterator[Frame]:
        return window(self._all_frames(wanted), self.start, self.stop)

    def _all_frames(self, wanted: Wanted) -> Iterator[Frame]:
        location = self.file.location
        with self.file.reading("Parquet"), location.open() as stream:
            reader = pq.ParquetFile(
                stream, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            present = set(reader.schema_arrow.names)
            names = [name for name in wanted.names if name in present or name not in self.file.partition]
            if missing := [name for name in names if name not in present]:
                raise InputError(f"{location} lacks the column {missing[0]!r}. Add it, or leave the file out.")
            for batch in reader.iter_batches(wanted.batch_rows, self.row_groups, names, use_threads=False):
                columns = self.file.partition_columns(wanted.names, batch.num_rows)
                columns.update(zip(batch.schema.names, batch.columns))
                yield Frame(batch.num_rows, columns, origin=str(location))


def parquet_table(file: File) -> Table:
    with file.reading("Parquet"), file.location.open() as stream:
        reader = pq.ParquetFile(stream)
        schema, metadata = reader.schema_arrow, reader.metadata
    # pandas stores a frame's index as columns, which were never features.
    index = {name for name in (schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)}
    types = {name: value.type for name, value in file.partition.items() if name not in schema.names}
    types = dict(zip(schema.names, schema.types)) | types

    pieces: list[Piece] = []
    run: list[int] = []
    n_rows = largest = 0
    for number in range(metadata.num_row_groups):
        row_group = metadata.row_group(number)
        run.append(number)
        n_rows += row_group.num_rows
        largest = max(largest, row_group.total_byte_size)
        if n_rows >= piece_rows(8 * len(types)) or number == metadata.num_row_groups - 1:
            pieces.append(ParquetPiece(0, n_rows, file, run))
            run, n_rows = [], 0
    read_bytes = min(largest, len(types) * _COLUMN_BYTES) + min(2 * largest, PIECE_BYTES)
    return Table(types, pieces, features=[name for name in types if name not in index], read_bytes=read_bytes)
