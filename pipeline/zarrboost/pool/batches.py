"""What tasks read: a span of a data set's rows, batch by batch, with the label and weights lined up beside them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from zarrboost.arrays import Array
from zarrboost.engine import host
from zarrboost.engine.budget import MB
from zarrboost.errors import InputError
from zarrboost.model.borders import Borders
from zarrboost.pool.filters import Filter
from zarrboost.pool.folds import Fold
from zarrboost.readers.batch import Batch
from zarrboost.readers.columns import Column, is_text, to_arrow
from zarrboost.readers.table import Piece, Wanted, ranges

DATA = "data"


@dataclass(frozen=True)
class Reading:
    """Which columns of the table to read, and for what."""

    columns: Sequence[str] = ()  # of every feature, read or not
    numbers: Sequence[str] = ()
    categories: Sequence[str] = ()
    roles: Mapping[str, list[str]] = field(default_factory=dict)  # the columns of the label, the weight and so on
    keep: Sequence[str] = ()
    filter: Filter | None = None
    drop_missing_labels: bool = False
    fold: Fold | None = None
    batch_rows: int = 1 << 16
    read_bytes: int = 0
    slack: int = 16 * MB

    @property
    def selects(self) -> bool:
        return bool(self.filter or self.drop_missing_labels or self.fold)

    def only(self, roles: Iterable[str], **changes: Any) -> Reading:
        """With no roles but these, and those that decide which rows are kept."""
        wanted = {*roles, *["label"] * self.drop_missing_labels, *["group_id"] * bool(self.fold)}
        return replace(self, roles={role: names for role, names in self.roles.items() if role in wanted}, **changes)


@dataclass(frozen=True)
class PoolBatch:
    """Rows in memory. `by_role` has the table's under DATA, and under its role each array that was passed beside it."""

    reading: Reading
    by_role: Mapping[str, Batch]
    first_row: int = 0

    @property
    def data(self) -> Batch:
        return self.by_role[DATA]

    @property
    def n_rows(self) -> int:
        return self.data.n_rows

    def select(self, rows: slice | Array) -> PoolBatch:
        first_row = self.first_row + (rows.start if isinstance(rows, slice) else 0)
        return PoolBatch(self.reading, {key: batch.select(rows) for key, batch in self.by_role.items()}, first_row)

    def has(self, role: str) -> bool:
        return role in self.reading.roles

    def numbers(self, role: str, dtype: type = np.float64) -> Array:
        """A role's columns as (columns, rows)."""
        batch = self.by_role.get(role, self.data)
        with np.errstate(over="ignore"):
            return np.array([batch.numbers(name) for name in self.reading.roles[role]], dtype)

    def bin(self, features: Sequence[int], borders: Borders, out: Array, at: int = 0) -> None:
        """Write the bins of numeric features to out[:, at:]."""
        self.data.bin([self.reading.columns[feature] for feature in features], borders, out, at)

    def hashes(self, features: Collection[int]) -> Array:
        """Categorical features as uint32 (features, rows)."""
        out = np.empty((len(features), self.n_rows), np.uint32)
        for row, feature in zip(out, features):
            row[:] = self.data.hashes(self.reading.columns[feature])
        return out

    def role_hashes(self, role: str) -> Array:
        return self.by_role.get(role, self.data).hashes(self.reading.roles[role][0])

    def factor(self, role: str) -> Array:
        """The row weights or group weights, checked. They are ones if there are none."""
        if not self.has(role):
            return np.ones(self.n_rows, np.float32)
        weight = self.numbers(role, np.float32)[0]
        self.require(np.isfinite(weight), f"{role} is missing or infinite", "Weights must be finite float32 numbers.")
        self.require(weight >= 0, f"{role} is negative", "Weights must be at least 0.")
        return weight

    @cached_property
    def weight(self) -> Array:
        return (
            self.factor("weight") * self.factor("group_weight") if self.has("group_weight") else self.factor("weight")
        )

    def baseline(self) -> Array:
        baseline = self.numbers("baseline")
        self.require(np.isfinite(baseline.sum(axis=0)), "baseline is missing or infinite", "It must be finite.")
        return baseline

    @cached_property
    def label_column(self) -> Column:
        """The label's first column, without any dictionary."""
        column = self.by_role.get("label", self.data).column(self.reading.roles["label"][0])
        return column if isinstance(column, np.ndarray) else to_arrow(column)

    @property
    def label_type(self) -> str:
        column = self.label_column
        if isinstance(column, np.ndarray):
            return {"b": "bool", "f": "float"}.get(column.dtype.kind, "int")
        if is_text(column.type):
            return "text"
        return "bool" if pa.types.is_boolean(column.type) else "int" if pa.types.is_integer(column.type) else "float"

    def has_label(self) -> Array:
        if self.label_type == "text":
            return self.label_column.is_valid().to_numpy(zero_copy_only=False)
        return ~np.isnan(self.numbers("label").max(axis=0))

    def require(self, sound: Array, fault: str, advice: str) -> None:
        """Refuse the first row that is not sound."""
        if not sound.all():
            origin = f", in {self.data.origin}" if self.data.origin else ""
            raise InputError(f"The {fault} at row {self.first_row + int(np.argmin(sound))}{origin}. {advice}")


@dataclass(frozen=True, eq=False)
class Span:
    """One task's rows: those of `pieces` that the filters keep, less the first `skip`, and `n_rows` if known."""

    reading: Reading
    pieces: Mapping[str, Sequence[Piece]]
    first_row: int = 0
    skip: int = 0
    n_rows: int | None = None
    table_row: int = 0  # the number, before any filter, of the first piece's first row

    def only(self, role: str) -> Span:
        reading = self.reading.only([role], numbers=(), categories=(), keep=())
        return replace(
            self,
            reading=reading,
            pieces={key: pieces_of_key for key, pieces_of_key in self.pieces.items() if key in (DATA, *reading.roles)},
        )

    def lazy_inputs(self) -> list[Delayed]:
        return [
            task
            for key, pieces_of_key in self.pieces.items()
            for piece in pieces_of_key
            for task in piece.lazy_inputs(self._wanted[key])
        ]

    def with_inputs(self, values: Sequence[object]) -> Span:
        rest = iter(values)
        pieces = {
            key: [piece.with_inputs(self._wanted[key], rest) for piece in pieces_of_key]
            for key, pieces_of_key in self.pieces.items()
        }
        return replace(self, pieces=pieces)

    def batches(self, breaks: Sequence[int] = ()) -> Iterator[PoolBatch]:
        """Batches with at least one row. None crosses one of the ascending `breaks`, counted from the span's start."""
        skip, done = self.skip, 0
        for batch in self._aligned():
            batch = batch.select(self._kept(batch)) if self.reading.selects else batch
            start = min(skip, batch.n_rows)
            skip -= start
            while start < batch.n_rows and done != self.n_rows:
                count = batch.n_rows - start
                count = count if self.n_rows is None else min(count, self.n_rows - done)
                if (following := bisect_right(breaks, done)) < len(breaks):
                    count = min(count, breaks[following] - done)
                yield PoolBatch(self.reading, batch.select(slice(start, start + count)).by_role, self.first_row + done)
                start, done = start + count, done + count
            if done == self.n_rows:
                return
        if self.n_rows:
            raise InputError("The table has fewer rows than when it was counted. It must not change while it is used.")

    def placed_batches(self) -> Iterator[tuple[Array, PoolBatch]]:
        """Batches with at least one row, each with the places of its rows among all of the pieces' rows."""
        for batch in self._aligned():
            if len(rows := self._kept(batch)):
                yield batch.first_row - self.table_row + rows, batch.select(rows)

    @cached_property
    def _wanted(self) -> dict[str, Wanted]:
        reading = self.reading
        own_roles = {role: names for role, names in reading.roles.items() if role not in self.pieces}
        names = [*reading.numbers, *reading.categories, *(reading.filter.names if reading.filter else ())]
        names += [name for columns in own_roles.values() for name in columns]
        categories = frozenset([*reading.categories, *own_roles.get("group_id", ())])
        of_table = Wanted(list(dict.fromkeys([*names, *reading.keep])), categories, reading.read_bytes, reading.slack)
        return {
            key: of_table if key == DATA else Wanted(reading.roles[key], slack=reading.slack) for key in self.pieces
        }

    def _stream(self, key: str) -> Iterator[Batch]:
        reading, wanted = self.reading, self._wanted[key]
        for piece in self.pieces[key]:
            for batch in piece.batches(wanted):
                parts = ranges(batch.n_rows, min(wanted.batch_rows, reading.batch_rows))
                # The caller still holds the last rows while the next are decoded. A copy lets the others go.
                decoded = bool(batch.origin) and len(parts) > 1
                for start, stop in parts:
                    yield batch.select(
                        np.arange(start, stop) if decoded and stop == batch.n_rows else slice(start, stop)
                    )
                if batch.origin:
                    del batch
                    host.stay_lean(reading.slack)

    def _aligned(self) -> Iterator[PoolBatch]:
        """Batches in which every stream of batches is at the same row."""
        streams = {key: self._stream(key) for key in self.pieces}
        waiting: dict[str, Batch] = {}
        row = self.table_row
        while True:
            for key, stream in streams.items():
                if key not in waiting:
                    if (batch := next(stream, None)) is None:
                        return
                    waiting[key] = batch
            count = min(batch.n_rows for batch in waiting.values())
            yield PoolBatch(self.reading, {key: batch.select(slice(0, count)) for key, batch in waiting.items()}, row)
            row += count
            waiting = {
                key: rest.select(slice(count, rest.n_rows)) for key, rest in waiting.items() if rest.n_rows > count
            }

    def _kept(self, batch: PoolBatch) -> Array:
        """The rows that pass the fold, the filters and the need for a label."""
        rows = np.arange(batch.n_rows)
        if fold := self.reading.fold:
            groups = batch.role_hashes("group_id") if batch.has("group_id") else None
            rows = rows[fold.mask(batch.first_row, batch.n_rows, groups)]
        if self.reading.filter:
            rows = rows[self.reading.filter.mask(batch.data)[rows]]
        if self.reading.drop_missing_labels:
            rows = rows[batch.has_label()[rows]]
        return rows
