"""CSV files as tables. Arrow splits them and converts plain numbers. Others are converted as their use requires."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from zarrboost.errors import InputError
from zarrboost.readers.batch import Batch, window
from zarrboost.readers.csv.dialect import Dialect, sniff
from zarrboost.readers.csv.options import CsvOptions
from zarrboost.readers.csv.records import BLOCK_BYTES, read_runs, split_columns, up_to_last_value
from zarrboost.readers.csv.text import is_read_in_place, open_text
from zarrboost.readers.csv.totals import without_subtotals, without_totals
from zarrboost.readers.names import respelled
from zarrboost.readers.paths.files import File
from zarrboost.readers.table import PIECE_BYTES, Piece, Table, Wanted
from zarrboost.readers.types.spellings import TEXT


@dataclass(frozen=True, eq=False)
class CsvPiece(Piece):
    """The rows in a range of bytes, or in the whole file if it cannot be entered midway."""

    file: File
    dialect: Dialect
    first_byte: int
    last_byte: int | None
    slow_to_enter = True

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        return window(self._all_batches(wanted), self.start, self.stop)

    def _all_batches(self, wanted: Wanted) -> Iterator[Batch]:
        dialect, options, origin = self.dialect, self.dialect.options, str(self.file.location)
        names = self.file.own_columns(wanted.names, dialect.forms)
        position_of = {name: position for position, name in enumerate(dialect.forms)}
        positions = [position_of[name] for name in names] or [0]
        quick = {
            position_of[name]: type_
            for name in names
            if name not in wanted.categories
            and position_of[name] in dialect.plain_numbers
            and (type_ := dialect.forms[name].quick_type)
        }
        size = None if self.last_byte is None else self.last_byte - self.first_byte
        with self.file.reading("CSV"), open_text(self.file.location, dialect.compression, options.encoding) as stream:
            (stream.seek if _can_seek(dialect) else stream.read)(self.first_byte)
            runs = read_runs(stream, size, options)
            if self.last_byte is None and options.skip_totals is not False:
                runs = without_totals(runs, options)
            for run in runs:
                self.file.require_unchanged()
                run = without_subtotals(run, options) if dialect.has_subtotals else run
                cells = split_columns(run, len(dialect.forms), positions, options, quick)
                columns, written = self.file.outer_columns(wanted, len(cells[0]), names)
                for name, texts in zip(names, cells):
                    form = dialect.forms[name]
                    if name not in wanted.categories:
                        columns[name] = form.read(texts, name, origin) if texts.type == TEXT else texts
                        continue
                    columns[name] = written[name] = form.levels(texts, wanted.categories[name], name, origin)
                    if name in wanted.also_values:
                        with suppress(InputError):  # late text, which a category may have
                            columns[name] = form.read(texts, name, origin)
                yield Batch(len(cells[0]), columns, origin=origin, written=written)
            self.file.require_unchanged()


def csv_tables(files: Sequence[File], options: CsvOptions) -> list[Table]:
    dialects = sniff(files, options)
    return [_csv_table(file, dialect) if dialect else Table({}, []) for file, dialect in zip(files, dialects)]


def _can_seek(dialect: Dialect) -> bool:
    return not dialect.compression and is_read_in_place(dialect.options.encoding)


def _csv_table(file: File, dialect: Dialect) -> Table:
    starts, options, location = [dialect.first_byte], dialect.options, file.location
    if _can_seek(dialect) and (location.fs.size(location.path) or 0) > PIECE_BYTES:
        with file.reading("CSV"), location.open() as stream:
            stream.seek(at := starts[0])
            for run in read_runs(stream, None, options):
                # No piece starts with empty rows alone, so the last piece has the last row, which may be totals.
                if at - starts[-1] >= PIECE_BYTES and up_to_last_value(run, options):
                    starts.append(at)
                at += len(run)
    types = file.with_outer_types({name: form.arrow_type for name, form in dialect.forms.items()})
    return Table(
        types,
        [CsvPiece(0, None, file, dialect, start, stop) for start, stop in zip(starts, [*starts[1:], None])],
        named=bool(options.header or options.column_names),
        features=[name for name in types if name not in dialect.unnamed],
        read_bytes=8 * BLOCK_BYTES,
        loose_names=True,
        dialects={str(location): dialect.describe()},
        spelled_out=types,
        texts=respelled(options.text_columns, types),
    )
