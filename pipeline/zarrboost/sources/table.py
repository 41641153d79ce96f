"""What every kind of table is reduced to: pieces, which can be read apart and yield frames of rows."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from zarrboost.errors import InputError
from zarrboost.kernels.cpu.jit import Array
from zarrboost.model.borders import Borders
from zarrboost.sources.columns import Column, hash_texts, to_column, to_hashes, to_levels, to_numbers
from zarrboost.sources.csv_options import GUESSED, CsvOptions
from zarrboost.sources.grid import Grid
from zarrboost.sources.names import respelled
from zarrboost.store.layout import Header
from zarrboost.store.location import Location

PIECE_BYTES = 32 << 20
MAX_PIECE_ROWS = 1 << 18
MAX_COLUMNS = 100_000
TOO_WIDE = f"The limit is {MAX_COLUMNS:,}. Select fewer, or check that rows and columns are not swapped."


def require_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(f"The table has {n_columns:,} columns. {TOO_WIDE}")


@dataclass(frozen=True)
class Frame:
    """Rows in memory. Columns are held one by one, or at `positions` in a (rows, columns) matrix."""

    n_rows: int
    columns: Mapping[str, Column]
    matrix: Array | None = None
    positions: Mapping[str, int] = field(default_factory=dict)
    origin: str = ""  # the file, for messages

    def column(self, name: str) -> Column:
        if name in self.columns:
            return self.columns[name]
        assert self.matrix is not None
        return to_column(self.matrix[:, self.positions[name]])

    def describe(self, name: str) -> str:
        return f"The column {name!r}" + (f" of {self.origin}" if self.origin else "")

    def select(self, rows: slice | Array) -> Self:
        """The rows in a slice that lies within the frame, or at some positions."""
        n_rows = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        if n_rows == self.n_rows:
            return self
        columns = {
            name: column[rows] if isinstance(rows, slice) else column.take(rows)
            for name, column in self.columns.items()
        }
        return replace(self, n_rows=n_rows, columns=columns, matrix=None if self.matrix is None else self.matrix[rows])

    def numbers(self, name: str) -> Array:
        return to_numbers(self.column(name), self.describe(name))

    def floats(self, names: Sequence[str]) -> tuple[Array, Array]:
        """A float32 (rows, columns) matrix, perhaps the user's own, and where each named column is in it."""
        with np.errstate(over="ignore"):
            if (
                type(self.matrix) is np.ndarray
                and self.matrix.dtype.kind in "biuf"
                and self.columns.keys().isdisjoint(names)
            ):
                at = np.array([self.positions[name] for name in names], np.int64)
                return self.matrix.astype(np.float32, copy=False), at
            floats = np.empty((len(names), self.n_rows), np.float32)
            for row, name in zip(floats, names):
                row[:] = self.numbers(name)
        return floats.T, np.arange(len(names))

    def bin(self, names: Sequence[str], borders: Borders, out: Array, at: int = 0) -> None:
        """Write the bins of the named columns to out[:, at:]."""
        floats, sources = self.floats(names)
        borders.bin(floats, sources, out, at)

    def hashes(self, name: str) -> Array:
        """Each row's category hash, of which CatBoost and our models use the low 32 bits."""
        return to_hashes(self.column(name), self.describe(name))

    def levels(self, name: str, limit: int) -> dict[int, str] | None:
        """The text of each 32-bit hash in the column, or None if there are more than `limit`."""
        texts, codes = to_levels(self.column(name), self.describe(name))
        used = np.flatnonzero(np.bincount(codes))
        if len(used) > 2 * limit:  # some may share a text
            return None
        texts = texts.take(used)
        levels = dict(zip(hash_texts(texts).astype(np.uint32).tolist(), texts.to_pylist()))
        return levels if len(levels) <= limit else None


class Request(NamedTuple):
    """What a table is opened for, as far as that decides how."""

    storage_options: dict[str, Any] | None = None
    csv_options: CsvOptions = GUESSED
    may_match: Callable[[Mapping[str, pa.Scalar]], bool] | None = None  # whether a partition's rows can be wanted
    single_column: bool = False  # as for a label: one dimension is enough, and a list holds values, not paths
    label: Sequence[str] = ()
    dimensions: Sequence[Any] = ()  # of a label that is passed beside a grid
    features: Sequence[str] = ()  # if they are known already


@dataclass(frozen=True)
class Wanted:
    """The columns to read, and which of them serve as categories, since a text format must keep their spelling."""

    names: Sequence[str]
    categories: frozenset[str] = frozenset()
    read_bytes: int = 0  # the memory that reading may take

    @property
    def batch_rows(self) -> int:
        return min(max((2 << 20) // max(len(self.names), 1), 256), 1 << 16)


@dataclass(frozen=True, eq=False)
class Piece(ABC):
    """Rows `start` to `stop` of something that can be read by itself. `stop` is None while its length is unknown."""

    start: int
    stop: int | None

    @abstractmethod
    def frames(self, wanted: Wanted) -> Iterator[Frame]: ...

    def cut(self, start: int, stop: int) -> Piece:
        return replace(self, start=self.start + start, stop=self.start + stop)

    def lazy_inputs(self, wanted: Wanted) -> list[Delayed]:
        """What Dask must compute before the columns can be read."""
        return []

    def with_inputs(self, wanted: Wanted, values: Iterator[Any]) -> Piece:
        """With the next of `values` in place of each lazy input."""
        return self


def window(frames: Iterable[Frame], start: int, stop: int | None) -> Iterator[Frame]:
    """Rows `start` to `stop` of a stream of frames, reading no further than needed."""
    at = 0
    for frame in frames:
        first, last = max(start - at, 0), frame.n_rows if stop is None else min(stop - at, frame.n_rows)
        if first < last:
            yield frame.select(slice(first, last))
        at += frame.n_rows
        if stop is not None and at >= stop:
            return


@dataclass(frozen=True)
class Table:
    types: Mapping[str, pa.DataType]  # of the columns, in order
    pieces: Sequence[Piece]
    named: bool = True  # False when the names are only positions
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
    dialects: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # how each CSV file is read, for display

    def spelled(self, names: Iterable[Any], known: Collection[str] | None = None) -> list[Any]:
        """Names as the table, or the `known` part of it, spells them. Positions stay as they are."""
        names = list(names)
        if not self.loose_names:
            return names
        texts = iter(
            respelled([name for name in names if isinstance(name, str)], self.types if known is None else known)
        )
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
    """The runs between `offsets` that hold rows `start` to `stop`: each one's index, and the range within it."""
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
