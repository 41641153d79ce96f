"""What every kind of table is reduced to: pieces, which can be read apart and yield batches of rows."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import pyarrow as pa
from dask.delayed import Delayed

from zarrboost.documents import Document
from zarrboost.errors import InputError
from zarrboost.readers.batch import Batch
from zarrboost.readers.grid import Grid
from zarrboost.readers.names import respelled
from zarrboost.store.layout import Header
from zarrboost.store.location import Location

PIECE_BYTES = 32 << 20
BATCH_BYTES = 8 << 20  # as float32
MAX_PIECE_ROWS = 1 << 18
MAX_COLUMNS = 100_000
TOO_WIDE = f"The limit is {MAX_COLUMNS:,}. Select fewer, or check that rows and columns are not swapped."


def require_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(f"The table has {n_columns:,} columns. {TOO_WIDE}")


@dataclass(frozen=True)
class Wanted:
    """The columns to read, and which of them serve as categories, since a text format must keep their spelling."""

    names: Sequence[str]
    categories: Mapping[str, str] = field(default_factory=dict)  # with the spelling of each
    read_bytes: int = 0  # the memory that reading may take
    slack: int = 0  # see `Budget.slack`
    also_values: frozenset[str] = frozenset()  # categories that are filtered or kept too

    @property
    def batch_rows(self) -> int:
        fitting = BATCH_BYTES // 4 // max(len(self.names), 1)
        return min(max(fitting, min(2 * fitting, 256), 1), 1 << 16)


@dataclass(frozen=True, eq=False)
class Piece(ABC):
    """Rows `start` to `stop` of something that can be read by itself. `stop` is None while its length is unknown."""

    start: int
    stop: int | None
    slow_to_enter: ClassVar[bool] = False  # whether the rows before `start` have to be decoded too

    @abstractmethod
    def batches(self, wanted: Wanted) -> Iterator[Batch]: ...

    def cut(self, start: int, stop: int) -> Piece:
        return replace(self, start=self.start + start, stop=self.start + stop)

    def lazy_inputs(self, wanted: Wanted) -> list[Delayed]:
        """List what Dask must compute before the columns can be read."""
        return []

    def with_inputs(self, wanted: Wanted, values: Iterator[object]) -> Piece:
        """Give the piece with the next of `values` in place of each lazy input."""
        return self


@dataclass(frozen=True)
class Table:
    types: Mapping[str, pa.DataType]  # of the columns, in order
    pieces: Sequence[Piece]
    named: bool = True  # False when the names are only positions
    numbered: bool = False  # whether it is a DataFrame whose columns have the labels 0, 1 and so on
    features: Sequence[str] | None = None  # the columns that are features by default, if not all
    roles: Mapping[str, list[str]] = field(default_factory=dict)  # columns that are known to be the label, and so on
    lazy: bool = True  # whether results are lazy; if not, the rows are in the caller's memory
    held: bool = False  # whether only the calling process can read it
    held_bytes: int = 0
    read_bytes: int = PIECE_BYTES  # the memory it takes to read a piece
    fast_read_bytes: int = 0  # more memory, with which it is read faster
    locations: Sequence[Location] = ()
    header: Header | None = None  # of a stored pool
    grid: Grid | None = None
    loose_names: bool = False  # whether names match whatever their case and padding
    dialects: Mapping[str, Document] = field(default_factory=dict)  # how each CSV file is read, for display
    texts: Collection[str] = ()  # columns that the user said are text
    spelled_out: Collection[str] = ()  # columns whose values come from text, as in CSV or a folder's name
    padded: Mapping[str, int] = field(default_factory=dict)  # the digits of folders' values such as month=03
    masked_zeros: Collection[str] = ()  # columns whose zeros xarray has turned into missing values

    def spelled(self, names: Iterable[Any], known: Collection[str] | None = None) -> list[Any]:
        """Spell names as the table, or the `known` part of it, does. Positions stay as they are."""
        names = list(names)
        if not self.loose_names:
            return names
        known = self.types if known is None else known
        texts = iter(respelled([name for name in names if isinstance(name, str)], known))
        return [next(texts) if isinstance(name, str) else name for name in names]

    @property
    def measured(self) -> bool:
        return all(piece.stop is not None for piece in self.pieces)

    @cached_property
    def offsets(self) -> list[int]:
        """The first row of each piece, and then the number of rows. Every length must be known."""
        return [0, *itertools.accumulate((piece.stop or 0) - piece.start for piece in self.pieces)]

    def rows(self, start: int, stop: int) -> list[Piece]:
        return [self.pieces[index].cut(first, last) for index, first, last in overlaps(self.offsets, start, stop)]


def overlaps(offsets: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Yield the runs between `offsets` that hold rows `start` to `stop`: each one's index, and the range in it."""
    for index in range(bisect_right(offsets, start) - 1, len(offsets) - 1):
        if offsets[index] >= stop:
            return
        first, last = max(start, offsets[index]), min(stop, offsets[index + 1])
        if first < last:
            yield index, first - offsets[index], last - offsets[index]


def piece_rows(row_bytes: int) -> int:
    return min(max(PIECE_BYTES // max(row_bytes, 1), 1), MAX_PIECE_ROWS)


def ranges(n_rows: int, step: int) -> list[tuple[int, int]]:
    return [(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
