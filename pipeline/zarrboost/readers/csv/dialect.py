"""How each of a table's CSV files is written, as far as its start and the options tell."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.errors import InputError, suggest
from zarrboost.readers.csv.layout import find_layout
from zarrboost.readers.csv.options import GUESSED, CsvOptions
from zarrboost.readers.csv.other_formats import refuse_other_formats
from zarrboost.readers.csv.records import (
    LINE_TOO_LONG,
    MAX_LINE_BYTES,
    last_line_end,
    last_record_end,
    split_columns,
    with_doubled_quotes,
)
from zarrboost.readers.csv.text import find_compression, find_encoding, open_text
from zarrboost.readers.csv.totals import has_subtotals, split_totals, without_subtotals
from zarrboost.readers.csv.values import Form, agreed, guess_forms, shared_forms
from zarrboost.readers.names import numbered, respelled
from zarrboost.readers.paths.files import File
from zarrboost.readers.types.spellings import EMPTY, NUMBER, TEXT

SAMPLE_BYTES = 1 << 20
_LEAST_LINES = 3


@dataclass(frozen=True)
class Dialect:
    compression: str | None
    options: CsvOptions  # with the layout settled; no encoding means a start in ASCII
    first_byte: int  # of the rows
    forms: dict[str, Form]  # of the columns, in order
    unnamed: list[str]  # columns that are no features: an index that pandas or R wrote, or empty ones
    has_subtotals: bool
    plain_numbers: frozenset[int]  # the positions of columns that Arrow converts as it splits the rows

    def describe(self) -> dict[str, object]:
        """Describe the dialect in the terms of `csv_options`, without the options that list columns."""
        order = agreed(form.date_format for form in self.forms.values()) or ""
        return {
            "compression": self.compression,
            **{option: value for option, value in vars(self.options).items() if "column" not in option},
            "encoding": self.options.encoding or "ascii",
            "decimal": " and ".join(sorted({form.decimal for form in self.forms.values() if form.decimal})) or None,
            "date_format": {"dmy": "day first", "mdy": "month first"}.get(order, order) or None,
            "missing_values": list(self.options.missing_values),
        }


def sniff(files: Sequence[File], options: CsvOptions) -> list[Dialect | None]:
    """Find each file's dialect, or None if it is empty. A column gets one spelling and one meaning in all files."""
    dialects, by_name = [], defaultdict[str, list[Form]](list)
    for file in files:
        with file.reading("CSV"):
            dialect = _sniff(file, options)
        if dialect:
            dialect = replace(dialect, forms=dict(zip(respelled(dialect.forms, by_name), dialect.forms.values())))
            for name, form in dialect.forms.items():
                by_name[name].append(form)
        dialects.append(dialect)
    for option, type_ in ("number_columns", NUMBER), ("text_columns", TEXT):
        for name in respelled(getattr(options, option), by_name) if by_name else ():
            if name not in by_name:
                raise InputError(f"{option} names {name!r}, which is no column. {suggest(name, by_name)}")
            by_name[name] = [replace(form, type=type_) for form in by_name[name]]
    shared = {name: iter(shared_forms(forms)) for name, forms in by_name.items()}
    return [found and replace(found, forms={name: next(shared[name]) for name in found.forms}) for found in dialects]


def _sniff(file: File, options: CsvOptions) -> Dialect | None:
    compression = find_compression(file.location.head(16))
    if not options.encoding:
        with open_text(file.location, compression, None) as stream:
            start = stream.read(SAMPLE_BYTES)
        if end := last_line_end(start):  # a sample must not end within a character
            is_whole = len(start) < SAMPLE_BYTES or 0 in start
            options = replace(options, encoding=find_encoding(start if is_whole else start[:end]))
    with open_text(file.location, compression, options.encoding) as stream:
        sample = _sample(stream)
        if not options.delimiter:
            refuse_other_formats(sample)
        if (layout := find_layout(sample, options)) is None:
            return None
        options, given, first_byte, codes = layout
        names = numbered([name or f"<column {position}>" for position, name in enumerate(given)])
        rows = with_doubled_quotes(sample[first_byte:], options) + b"\n"
        rows = rows[: last_record_end(rows, options)]
        subtotals = options.skip_totals is not False and has_subtotals(rows, options)
        if options.skip_totals is not False:
            rows, _ = split_totals(rows, options)
        rows = without_subtotals(rows, options) if subtotals else rows
        columns = split_columns(rows, len(names), range(len(names)), options)
        forms = guess_forms(columns, options)
        if _shows_na_for_missing(columns, forms, options):
            options = replace(options, unquoted_na=True)
            columns = split_columns(rows, len(names), range(len(names)), options)
    forms = [replace(form, type=TEXT) if at in codes else form for at, form in enumerate(forms)]
    unnamed = [name for at, name in enumerate(names) if not given[at] and (at == 0 or forms[at].type == EMPTY)]
    plain = frozenset(at for at, form in enumerate(forms) if form.is_plain(columns[at]))
    return Dialect(compression, options, first_byte, dict(zip(names, forms)), unnamed, subtotals, plain)


def _shows_na_for_missing(columns: Sequence[pa.Array], forms: Sequence[Form], options: CsvOptions) -> bool:
    """Tell whether the gaps among numbers are NA, and no cell is empty, as in what R's readr writes."""
    if options.unquoted_na is not None or options.missing_values != GUESSED.missing_values:
        return False
    values = [cells for cells, form in zip(columns, forms) if form.type not in (TEXT, EMPTY)]
    has_na = bool(values) and pc.any(pc.equal(pa.concat_arrays(values), "NA")).as_py()
    return bool(has_na) and not any(cells.null_count for cells in columns)


def _sample(stream: IO[bytes]) -> bytes:
    """Read the whole lines of the first megabyte, or of as many more as the first few lines take."""
    sample = b""
    while data := stream.read(SAMPLE_BYTES):
        n_nul = data.rstrip(b"\0").count(0)
        if n_nul and (10 * n_nul >= len(data) or re.search(rb"[\x02-\x06\x0e-\x19]", data)):
            raise OSError("it has many NUL bytes, so it is not a Parquet, CSV or Zarr table, or is damaged.")
        sample += data
        end = last_line_end(sample)
        if len(sample) - end > MAX_LINE_BYTES:
            raise OSError(f"{LINE_TOO_LONG}. Check that it is a table.")
        lines = re.split(rb"[\r\n]+", sample, maxsplit=_LEAST_LINES)
        if len(sample) >= SAMPLE_BYTES and len(lines) > _LEAST_LINES:
            return sample[:end]
    return sample
