"""CSV files as tables. Arrow splits them into text cells, and each column is converted as its use requires."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from zarrboost.readers.batch import Batch, window
from zarrboost.readers.csv.dialect import Dialect, sniff
from zarrboost.readers.csv.options import CsvOptions
from zarrboost.readers.csv.records import BLOCK_BYTES
from zarrboost.readers.csv.text import is_transcoded, open_text, to_utf8
from zarrboost.readers.csv.totals import without_totals
from zarrboost.readers.files import File
from zarrboost.readers.table import PIECE_BYTES, Piece, Table, Wanted


@dataclass(frozen=True, eq=False)
class CsvPiece(Piece):
    """The rows in a range of bytes, or in the whole file if it cannot be entered midway."""

    file: File
    dialect: Dialect
    first_byte: int
    last_byte: int | None

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        return window(self._all_batches(wanted), self.start, self.stop)

    def _all_batches(self, wanted: Wanted) -> Iterator[Batch]:
        dialect, layout, origin = self.dialect, self.dialect.layout, str(self.file.location)
        names = self.file.own_columns(wanted.names, dialect.forms)
        places = {name: position for position, name in enumerate(dialect.forms)}
        positions = [places[name] for name in names] or [0]
        size = None if self.last_byte is None else self.last_byte - self.first_byte
        with self.file.reading("CSV"), open_text(self.file.location, dialect.compression, dialect.encoding) as stream:
            (stream.seek if _can_seek(dialect) else stream.read)(self.first_byte)
            blocks = layout.syntax.blocks(stream, size)
            if self.last_byte is None and dialect.skip_totals is not False:
                blocks = without_totals(blocks, layout.syntax, dialect.skip_totals)
            for block in blocks:
                text = to_utf8(block, dialect.encoding)
                cells = layout.syntax.cells(text, layout.n_columns, positions, dialect.missing_values, layout.trim)
                columns = self.file.partition_columns(wanted.names, len(cells[0]))
                for name, own in zip(names, cells):
                    columns[name] = dialect.forms[name].read(own, name, origin, name in wanted.categories)
                yield Batch(len(cells[0]), columns, origin=origin)


def csv_tables(files: Sequence[File], options: CsvOptions) -> list[Table]:
    return [
        _csv_table(file, dialect) if dialect else Table({}, []) for file, dialect in zip(files, sniff(files, options))
    ]


def _can_seek(dialect: Dialect) -> bool:
    return not (dialect.compression or is_transcoded(dialect.encoding))


def _csv_table(file: File, dialect: Dialect) -> Table:
    starts, syntax, location = [dialect.layout.first_byte], dialect.layout.syntax, file.location
    if _can_seek(dialect) and (location.fs.size(location.path) or 0) > PIECE_BYTES:
        with file.reading("CSV"), location.open() as stream:
            stream.seek(at := starts[0])
            for block in syntax.blocks(stream):
                # No piece starts with empty rows alone, so the last piece has the last row, which may be totals.
                if at - starts[-1] >= PIECE_BYTES and syntax.up_to_last_value(block):
                    starts.append(at)
                at += len(block)
    types = file.with_partition_types({name: form.type for name, form in dialect.forms.items()})
    return Table(
        types,
        [CsvPiece(0, None, file, dialect, start, stop) for start, stop in zip(starts, [*starts[1:], None])],
        named=dialect.layout.names is not None,
        features=[name for name in types if name not in dialect.unnamed],
        read_bytes=8 * BLOCK_BYTES,
        loose_names=True,
        dialects={str(location): dialect.describe()},
    )
