"""How each of a table's CSV files is written, as far as its start and the options tell."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

from zarrboost.errors import InputError, suggest
from zarrboost.readers.csv.layout import Layout, find_layout
from zarrboost.readers.csv.options import CsvOptions
from zarrboost.readers.csv.records import LINE_TOO_LONG, MAX_LINE_BYTES
from zarrboost.readers.csv.text import find_compression, marked_encoding, open_text, plain_encoding, to_utf8
from zarrboost.readers.csv.totals import split_totals
from zarrboost.readers.csv.values import EMPTY, NUMBER, TEXT, Form, agreed, guess_forms, shared_forms
from zarrboost.readers.files import File
from zarrboost.readers.names import respelled

SAMPLE_BYTES = 1 << 20
_LEAST_LINES = 3


@dataclass(frozen=True)
class Dialect:
    compression: str | None
    encoding: str | None  # None if there is no mark, and the start is ASCII or Windows-1252
    layout: Layout
    missing_values: Sequence[str]
    skip_totals: bool | None
    forms: dict[str, Form]  # of the columns, in order
    unnamed: list[str]  # columns that are no features: an index that pandas or R wrote, or empty ones

    def describe(self) -> dict[str, Any]:
        """In the terms of `csv_options`."""
        forms, layout = self.forms.values(), self.layout
        order = agreed(form.date_format for form in forms) or ""
        return {
            "compression": self.compression,
            "encoding": self.encoding or "utf-8, or else cp1252",
            "delimiter": layout.syntax.delimiter,
            "quote": layout.syntax.quote,
            "skip_rows": layout.skip_rows,
            "skip_totals": self.skip_totals,
            "header": layout.header,
            "trim": layout.trim,
            "decimal": " and ".join(sorted({form.decimal for form in forms if form.decimal})) or None,
            "date_format": {"dmy": "day first", "mdy": "month first"}.get(order, order) or None,
            "missing_values": list(self.missing_values),
        }


def sniff(files: Sequence[File], options: CsvOptions) -> list[Dialect | None]:
    """None for an empty file. A column gets one spelling of its name, and one meaning, in all files."""
    dialects, known = [], dict[str, None]()
    by_name = defaultdict(list)
    for file in files:
        with file.reading("CSV"):
            dialect = _sniff(file, options)
        if dialect:
            names = respelled(dialect.forms, known)
            dialect = replace(dialect, forms=dict(zip(names, dialect.forms.values())))
            known.update(dict.fromkeys(names))
            for name, form in dialect.forms.items():
                by_name[name].append(form)
        dialects.append(dialect)
    for option, type_ in ("number_columns", NUMBER), ("text_columns", TEXT):
        for name in respelled(getattr(options, option), known) if known else ():
            if name not in known:
                raise InputError(f"{option} names {name!r}, which is no column. {suggest(name, known)}")
            by_name[name] = [replace(form, type=type_) for form in by_name[name]]
    shared = {name: iter(shared_forms(forms)) for name, forms in by_name.items()}
    return [own and replace(own, forms={name: next(shared[name]) for name in own.forms}) for own in dialects]


def _sniff(file: File, options: CsvOptions) -> Dialect | None:
    compression = find_compression(file.location.head(16))
    with open_text(file.location, compression, None) as stream:
        encoding = options.encoding or marked_encoding(stream.read(16))
    with open_text(file.location, compression, encoding) as stream:
        sample = _sample(stream)
        if b"\0" in sample:
            raise OSError("it is not a Parquet, CSV or Zarr table, or is damaged.")
        if encoding is None and plain_encoding(sample) == "utf-8":
            encoding = "utf-8"
        if (layout := find_layout(sample, options)) is None:
            return None
        rows = sample[layout.first_byte :] + b"\n"
        rows = to_utf8(rows[: layout.syntax.last_record_end(rows)], encoding)
        if options.skip_totals is not False:
            rows, _ = split_totals(rows, layout.syntax)
        positions = range(layout.n_columns)
        columns = layout.syntax.cells(rows, layout.n_columns, positions, options.missing_values, layout.trim)
    forms = guess_forms(columns, layout.syntax.delimiter, options)
    given = layout.names or list(map(str, positions))
    names = [name or f"<column {position}>" for position, name in enumerate(given)]
    if len(set(names)) < len(names):
        raise OSError("a column without a name cannot be told from another. Name them all.")
    unnamed = [names[at] for at in positions if not given[at] and (at == 0 or forms[at].type == EMPTY)]
    by_name = dict(zip(names, forms))
    return Dialect(compression, encoding, layout, options.missing_values, options.skip_totals, by_name, unnamed)


def _sample(stream: IO[bytes]) -> bytes:
    """The whole lines of the first megabyte, or of as many more as the first few lines take."""
    sample = b""
    while data := stream.read(SAMPLE_BYTES):
        sample += data
        end = max(sample.rfind(b"\n"), sample.rfind(b"\r")) + 1
        if len(sample) - end > MAX_LINE_BYTES:
            raise OSError(f"{LINE_TOO_LONG}. Check that it is a table.")
        lines = re.split(rb"[\r\n]+", sample, maxsplit=_LEAST_LINES)
        if b"\0" in data or (len(sample) >= SAMPLE_BYTES and len(lines) > _LEAST_LINES):
            return sample if b"\0" in data else sample[:end]
    return sample
