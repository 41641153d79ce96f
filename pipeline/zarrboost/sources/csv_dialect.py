"""Working out how a CSV file is written, from its start."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from zarrboost.errors import InputError, shorten
from zarrboost.sources.columns import without_missing_numbers

SAMPLE_BYTES = 1 << 20
_DELIMITERS = ",\t;|"
_LINES_FOR_DELIMITER = 50
_INTEGER = r"^[+-]?([0-9]{1,18}|[1-8][0-9]{18}|9[01][0-9]{17})$"  # within int64
_LONG_INTEGER = r"^[+-]?[0-9]+$"
_NUMBER = r"(?i)^[+-]?([0-9]+\.?[0-9]*(e[+-]?[0-9]+)?|\.[0-9]+(e[+-]?[0-9]+)?|inf|infinity)$"
_ZERO_PADDED = r"^0[0-9]+$"
_BOOLEAN = r"(?i)^(true|false)$"
_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?(Z|[+-][0-9]{2}:?[0-9]{2})?)?$"


@dataclass(frozen=True)
class Dialect:
    encoding: str
    delimiter: str
    types: dict[str, pa.DataType]  # of the columns, in order; null where the sample has no value


def sniff(sample: bytes, name: str) -> Dialect:
    """`sample` is the file's first `SAMPLE_BYTES`, or all of a shorter one."""
    encoding = _encoding(sample)
    text = codecs.getincrementaldecoder(encoding)(errors="replace").decode(sample).removeprefix("\ufeff")
    if "\0" in text:
        raise InputError(f"{name} is not a Parquet, CSV or Zarr table, or is damaged.")
    try:
        delimiter = max(_DELIMITERS, key=lambda candidate: _regularity(text, candidate))
        rows = [row for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) if row]
    except csv.Error as error:
        raise InputError(f"Cannot read {name} as CSV: {error}.") from None
    if not rows:
        return Dialect(encoding, delimiter, {})
    names = [cell.strip() for cell in rows[0]]
    if repeated := [cell for cell, count in Counter(names).items() if count > 1]:
        raise InputError(f"The header of {name} repeats {shorten(repeated)}. Give each column a name of its own.")
    body = [row for row in rows[1 : -1 if len(sample) == SAMPLE_BYTES else None] if len(row) == len(names)]
    columns = zip(*body) if body else [()] * len(names)
    return Dialect(encoding, delimiter, {name: _column_type(cells) for name, cells in zip(names, columns)})


def _encoding(sample: bytes) -> str:
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def _regularity(text: str, delimiter: str) -> tuple[bool, float, int]:
    """Whether the delimiter splits the header, the share of the first lines with as many fields, and how many."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    widths = [len(row) for _, row in zip(range(_LINES_FOR_DELIMITER), reader) if row] or [1]
    return widths[0] > 1, widths.count(widths[0]) / len(widths), widths[0]


def _column_type(cells: tuple[str, ...]) -> pa.DataType:
    values = without_missing_numbers(pa.array(cells, pa.string())).drop_null()

    def share(pattern: str) -> float:
        return pc.sum(pc.match_substring_regex(values, pattern)).as_py() / len(values)

    if not len(values):
        return pa.null()
    if share(_LONG_INTEGER) == 1:  # 007 is a code, and so is a number that no integer type holds
        return pa.int64() if share(_INTEGER) == 1 and not share(_ZERO_PADDED) else pa.string()
    # A stray word among numbers is an error to report when it is read, not a reason to treat them as categories.
    if share(_NUMBER) == 1 or (share(_NUMBER) > 0.95 and any(re.search(r"\.[0-9]", cell) for cell in cells)):
        return pa.float64()
    if share(_BOOLEAN) == 1:
        return pa.bool_()
    return pa.timestamp("us") if share(_TIME) == 1 else pa.string()
