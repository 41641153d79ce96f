"""`Span`: one task's rows, which it reads batch by batch."""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from zarrboost.arrays import Array
from zarrboost.engine import host
from zarrboost.errors import InputError
from zarrboost.model.schema import WORDS, WRITTEN
from zarrboost.pool.batches import DATA, PoolBatch, Reading
from zarrboost.readers.batch import Batch
from zarrboost.readers.table import BATCH_BYTES, Piece, Wanted, ranges
from zarrboost.readers.types.levels import to_hashes

_FEW_ROWS = 16


@dataclass(frozen=True, eq=False)
class Span:
    """One task's rows: those of `pieces` that the filters keep, less the first `skip`, and `n_rows` if known."""

    reading: Reading
    pieces: Mapping[str, Sequence[Piece]]
    first_row: int = 0
    skip: int = 0
    n_rows: int | None = None
    table_row: int = 0  # the number, before any filter, of the first piece's first row
    strata_before: Mapping[int, int] = field(
        default_factory=dict
    )  # for a fold that counts rows, those of earlier pieces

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
        skip, done, strata = self.skip, 0, Counter(self.strata_before)
        for batch in self._aligned():
            batch = batch.select(self._kept(batch, strata)) if self.reading.selects else batch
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
        strata = Counter(self.strata_before)
        for batch in self._aligned():
            if len(rows := self._kept(batch, strata)):
                yield batch.first_row - self.table_row + rows, batch.select(rows)

    @cached_property
    def _wanted(self) -> dict[str, Wanted]:
        reading = self.reading
        own_roles = {role: names for role, names in reading.roles.items() if role not in self.pieces}
        values = [*(reading.filter.names if reading.filter else ()), *reading.keep]
        names = [*reading.numbers, *reading.categories, *values, *itertools.chain(*own_roles.values())]
        categories = dict.fromkeys(own_roles.get("group_id", ()), WORDS)
        categories |= dict.fromkeys(own_roles.get("label", ()) if reading.label_as == "text" else (), WRITTEN)
        categories |= {name: reading.spellings.get(name, WORDS) for name in reading.categories}
        of_table = Wanted(list(dict.fromkeys(names)), categories, reading.read_bytes, reading.slack, frozenset(values))
        return {
            key: of_table if key == DATA else Wanted(reading.roles[key], slack=reading.slack) for key in self.pieces
        }

    def _stream(self, key: str) -> Iterator[Batch]:
        reading, wanted = self.reading, self._wanted[key]
        for piece in self.pieces[key]:
            for batch in piece.batches(wanted):
                parts = ranges(batch.n_rows, min(wanted.batch_rows, reading.batch_rows, _text_rows(batch, wanted)))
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

    def count_strata(self) -> Counter[int]:
        """The rows that a fold divides, by stratum."""
        strata = Counter[int]()
        for batch in self._aligned():
            self._kept(batch, strata)
        return strata

    def _kept(self, batch: PoolBatch, strata: Counter[int]) -> Array:
        """The rows that pass the filters, the need for a label and the fold, which counts them on in `strata`."""
        rows = np.arange(batch.n_rows)
        if self.reading.filter:
            rows = rows[self.reading.filter.mask(batch.data)]
        if self.reading.drop_missing_labels:
            rows = rows[batch.has_label()[rows]]
        if not (fold := self.reading.fold):
            return rows
        if fold.counts_rows:
            keys = (
                to_hashes(batch.label_column, "The label") * (batch.weight > 0)
                if fold.stratified
                else np.zeros(batch.n_rows, np.uint64)
            )
            return rows[fold.by_place(keys[rows], strata)]
        keys = (
            batch.role_hashes("group_id")[rows] if batch.has("group_id") else (batch.first_row + rows).astype(np.uint64)
        )
        return rows[fold.by_hash(keys)]


def _text_rows(batch: Batch, wanted: Wanted) -> int:
    """The rows in which no category is too long to hash, which takes several copies of it."""
    columns = [batch.columns.get(name) for name in wanted.categories] if batch.n_rows > _FEW_ROWS else []
    n_bytes = max((column.nbytes for column in columns if isinstance(column, pa.Array)), default=0)
    return max(batch.n_rows * (BATCH_BYTES // 2) // max(n_bytes, 1), _FEW_ROWS)
