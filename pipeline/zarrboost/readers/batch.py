"""A batch: some rows of a source, in memory, whose columns can be had as numbers, bins or hashes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from zarrboost.arrays import Array, is_on_gpu
from zarrboost.kernels.cpu.features import binning
from zarrboost.kernels.devices import device_of
from zarrboost.model.borders import Borders, are_narrow, comparable, ordinary
from zarrboost.model.inputs import value_types
from zarrboost.model.schema import WORDS
from zarrboost.readers.types.columns import Column, to_column, to_numbers, to_values, type_of_column
from zarrboost.readers.types.levels import hash_texts, require_levels, to_hashes, to_levels


@dataclass(frozen=True)
class Batch:
    """Rows in memory. Columns are held one by one, or at `positions` in a (rows, columns) matrix."""

    n_rows: int
    columns: Mapping[str, Column]
    matrix: Array | None = None
    positions: Mapping[str, int] = field(default_factory=dict)
    origin: str = ""  # the file, for messages
    written: Mapping[str, Column] = field(default_factory=dict)  # as categories, where `columns` has them as values
    value_types: Mapping[str, str | None] = field(default_factory=dict)  # that the features had in training
    gap_levels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # likewise

    def column(self, name: str) -> Column:
        if name in self.columns:
            return self.columns[name]
        assert self.matrix is not None
        return to_column(self.matrix[:, self.positions[name]])

    def category(self, name: str) -> Column:
        return self.written[name] if name in self.written else self.column(name)

    def describe(self, name: str) -> str:
        return f"The column {name!r}" + (f" of {self.origin}" if self.origin else "")

    def select(self, rows: slice | Array) -> Self:
        """Give the rows in a slice that lies within the batch, or those at some positions."""
        n_rows = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        if n_rows == self.n_rows:
            return self
        columns, written = (
            {name: column[rows] if isinstance(rows, slice) else column.take(rows) for name, column in held.items()}
            for held in (self.columns, self.written)
        )
        matrix = None if self.matrix is None else self.matrix[rows]
        return replace(self, n_rows=n_rows, columns=columns, matrix=matrix, written=written)

    def copied(self) -> Self:
        """Give a copy of the batch, which keeps no other rows alive."""
        columns, written = (
            {name: own.copy() if isinstance(own, np.ndarray) else pa.concat_arrays([own]) for name, own in held.items()}
            for held in (self.columns, self.written)
        )
        matrix = None if self.matrix is None else self.matrix.copy("K")
        return replace(self, columns=columns, matrix=matrix, written=written)

    def values(self, name: str) -> Column:
        """Give a column with any text parsed. A feature's must have the type that it had in training."""
        column = to_values(self.column(name), self.describe(name))
        trained = self.value_types.get(name)
        if trained and not (trained == value_types.NUMBERS and isinstance(column, np.ndarray)):
            value_types.require(self.describe(name), trained, [type_of_column(column)])
        return column

    def numbers(self, name: str) -> Array:
        return to_numbers(self.values(name), self.describe(name))

    def expects_times(self, names: Iterable[str]) -> bool:
        """Tell whether any of these features was dates or durations, for which plain numbers cannot stand."""
        return not value_types.TIMES.isdisjoint(map(self.value_types.get, names))

    def floats(self, names: Sequence[str], precision: type = np.float64) -> tuple[Array, Array]:
        """Give a (rows, columns) matrix, perhaps the user's own, and where each named column is in it.

        It is float32 if that holds the columns' types, and otherwise of the given precision.
        """
        with np.errstate(over="ignore"):
            if (
                type(self.matrix) is np.ndarray
                and self.matrix.dtype.kind in "biuf"
                and self.columns.keys().isdisjoint(names)
                and not self.expects_times(names)
            ):
                at = np.array([self.positions[name] for name in names], np.int64)
                return self.matrix.astype(float_type([self.matrix], precision), copy=False), at
            columns = [self.numbers(name) for name in names]
            floats: Array = np.empty((len(names), self.n_rows), float_type(columns, precision))
            for row, column in zip(floats, columns):
                row[:] = column
        return floats.T, np.arange(len(names))

    def bin(self, names: Sequence[str], borders: Borders, out: Array, at: int = 0) -> None:
        """Write the bins of the named columns to out[:, at:]."""
        floats, sources = self.floats(names, np.float32)
        bin_floats(borders, floats, sources, out, at)
        self._bin_wide(names, borders, out, at)

    def _bin_wide(self, names: Sequence[str], borders: Borders, out: Array, at: int) -> None:
        """Bin the columns with wide borders again, on the host."""
        write = device_of(out).memory.write
        first = np.zeros(1, np.int64)
        for column, edges in zip(borders.wide, borders.wide_padded):
            numbers = self.numbers(name := names[column])
            if name in self.value_types and not are_narrow(ordinary(borders.values[column])).all():
                value_types.require_float64(self.describe(name), numbers)
            values, bins = comparable(numbers), np.empty((1, self.n_rows), np.uint8)
            binning.bin_columns(values, 1, first, edges[None], borders.nan_bins[column:], self.n_rows, bins, 0)
            write(out[column, at : at + self.n_rows], bins[0])

    def hashes(self, name: str, spelling: str = WORDS) -> Array:
        """Give each row's category hash, of which CatBoost and our models use the low 32 bits."""
        trained, gap_levels = self.value_types.get(name), self.gap_levels.get(name, ())
        return to_hashes(self._checked_category(name), self.describe(name), spelling, trained, gap_levels)

    def level_codes(self, name: str, spelling: str = WORDS) -> tuple[pa.Array, Array]:
        """Give the texts of a category's levels, some perhaps unused or repeated, and each row's position there."""
        trained, gap_levels = self.value_types.get(name), self.gap_levels.get(name, ())
        return to_levels(self._checked_category(name), self.describe(name), spelling, trained, gap_levels)

    def _checked_category(self, name: str) -> Column:
        column, trained = self.category(name), self.value_types.get(name)
        require_levels(column, self.describe(name), trained, is_written=name in self.written)
        return column

    def levels(self, name: str, limit: int, spelling: str = WORDS) -> dict[int, str] | None:
        """Give the text of each 32-bit hash in the column, or None if there are more than `limit`."""
        texts, codes = self.level_codes(name, spelling)
        used = np.flatnonzero(np.bincount(codes))
        if len(used) > 2 * limit:  # some may share a text
            return None
        texts = texts.take(used)
        levels = dict(zip(hash_texts(texts).astype(np.uint32).tolist(), texts.to_pylist()))
        return levels if len(levels) <= limit else None


def float_type(arrays: Iterable[Array], precision: type) -> type:
    """Choose float32 if it holds any value of these arrays' types, and otherwise the given precision."""
    return np.float32 if all(np.can_cast(dtype, np.float32) for dtype in {own.dtype for own in arrays}) else precision


def window(batches: Iterable[Batch], start: int, stop: int | None) -> Iterator[Batch]:
    """Yield rows `start` to `stop` of a stream of batches, reading no further than needed."""
    at = 0
    for batch in batches:
        first = max(start - at, 0)
        last = batch.n_rows if stop is None else min(stop - at, batch.n_rows)
        if first < last:
            yield batch.select(slice(first, last))
        at += batch.n_rows
        if stop is not None and at >= stop:
            return


def bin_floats(borders: Borders, floats: Array, sources: Array, out: Array, at: int = 0) -> None:
    """Write the bins of float32 (rows, columns) to out[:, at:], reading column i from `sources[i]`."""
    n_rows, width = floats.shape
    by_column = floats.flags.f_contiguous
    flat = (floats.T if by_column else floats).ravel()
    row_step, starts = (1, sources * n_rows) if by_column else (width, sources)
    if not is_on_gpu(flat):
        flat.flags.writeable = False  # one compiled version then serves writable and read-only input
    device_of(out).binning.bin_columns(flat, row_step, starts, borders.padded, borders.nan_bins, n_rows, out, at)
