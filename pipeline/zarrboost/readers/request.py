"""`Request`: what a reader is told when it opens a source."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from zarrboost.readers.csv.options import GUESSED, CsvOptions
from zarrboost.readers.paths.folders import Folder
from zarrboost.store.location import StorageOptions


class Request(NamedTuple):
    """The purpose that a table is opened for, as far as it decides how the table is read."""

    storage_options: StorageOptions = None
    csv_options: CsvOptions = GUESSED
    may_match: Callable[[Mapping[str, Folder], Mapping[str, int]], bool] | None = None  # as `Filter.may_match`
    single_column: bool = False  # as for a label: one dimension is enough, and a list holds values, not paths
    label: Sequence[str] = ()
    dimensions: Sequence[Hashable] = ()  # of a label that is passed beside a grid
    features: Sequence[str] = ()  # if they are known already
