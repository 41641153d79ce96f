"""The columns that folders named `name=value` give to the files in them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from zarrboost.model.inputs.grammar import PLAIN_DATE, PLAIN_LENGTH, PLAIN_NUMBER, PLAIN_WHOLE, TRUTH
from zarrboost.model.schema import FIRST_RULES, VALUES, WRITTEN
from zarrboost.readers.types.levels import by_value
from zarrboost.readers.types.parsing import all_match, parse_dates, parse_durations
from zarrboost.readers.types.spellings import TEXT

Texts = dict[str, str | None]
_NULL = "__HIVE_DEFAULT_PARTITION__"
_TYPES = [
    (PLAIN_WHOLE, pa.int64()),
    (PLAIN_WHOLE, pa.uint64()),
    (PLAIN_WHOLE, TEXT),  # too long for anything else
    (f"{PLAIN_NUMBER}|(?i:nan)", pa.float64()),
    (TRUTH, pa.bool_()),
    (r"\d{4}-\d\d-\d\d", pa.date32()),
]
_FIRST_TYPES = [(r"-?\d{1,18}", pa.int64()), (r"-?(\d{1,18}|\d+\.\d+)", pa.float64())]


class Folder(NamedTuple):
    text: pa.Scalar
    value: pa.Scalar  # in the type that all folders of this name fit
    first_type: pa.DataType  # under FIRST_RULES

    def level(self, spelling: str) -> pa.Scalar:
        if spelling == VALUES:
            return by_value(pa.repeat(self.text, 1), unpadded=True)[0]
        if spelling == FIRST_RULES:
            return self.text.cast(self.first_type)
        return self.text if spelling == WRITTEN else self.value


def folder_texts(relative_path: str) -> Texts:
    pairs = [folder.split("=", 1) for folder in relative_path.split("/")[:-1] if "=" in folder]
    return {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}


def typed(of_files: Sequence[Texts]) -> list[dict[str, Folder]]:
    by_name: dict[str, dict[str | None, None]] = defaultdict(dict)
    for texts in of_files:
        for name, text in texts.items():
            by_name[name][text] = None
    folders = {}
    for name, distinct in by_name.items():
        cells = pa.array(list(distinct), TEXT)
        first_type = next((type_ for pattern, type_ in _FIRST_TYPES if all_match(cells, pattern)), TEXT)
        folders[name] = {
            text: Folder(cell, value, first_type) for text, cell, value in zip(distinct, cells, _values(cells))
        }
    return [{name: folders[name][text] for name, text in texts.items()} for texts in of_files]


def _values(cells: pa.Array) -> pa.Array:
    for pattern, type_ in _TYPES:
        with suppress(pa.ArrowInvalid):
            if all_match(cells, pattern):
                return cells.cast(type_)
    for pattern, parse in (PLAIN_DATE, parse_dates), (PLAIN_LENGTH, parse_durations):
        if all_match(cells, pattern) and (times := parse(cells)).null_count == cells.null_count:
            return times
    return cells


def padded_widths(of_files: Sequence[Mapping[str, Folder]]) -> dict[str, int]:
    """Give the common length of each column's numbers, if it is text only because zeros pad them to that."""
    widths = defaultdict(set)
    for folders in of_files:
        for name, (text, value, _) in folders.items():
            if text.is_valid:
                is_padded = value.type == TEXT and re.fullmatch("[0-9]+", text.as_py())
                widths[name].add(len(text.as_py()) if is_padded else 0)
    return {name: max(found) for name, found in widths.items() if len(found) == 1 and 0 not in found}
