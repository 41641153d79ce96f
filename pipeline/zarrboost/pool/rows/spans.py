"""`Span`: one task's rows, which it reads batch by batch."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from zarrboost.arrays import Array
from zarrboost.engine.memory import allocators
from zarrboost.errors import InputError
from zarrboost.pool.folds import FOLD, VALUES
from zarrboost.pool.rows.batches import DATA, FOLD_ID, PoolBatch, Reading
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
    strata_before: Mapping[int, int] = field(default_factory=dict)  # the rows of each in earlier pieces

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
        """Yield batches of at least one row. None crosses the ascending `breaks`, counted from the span's start."""
        skip, done = self.skip, 0
        for batch in self._kept_batches(Counter(self.strata_before)):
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
        """Yield batches of at least one row, each with its rows' positions in the table, counted from `first_row`."""
        strata = Counter(self.strata_before)
        for batch in self._aligned():
            if len(rows := self._kept(batch)):
                kept = self._dealt(batch.select(rows), batch.first_row, strata)
                positions = batch.first_row - self.first_row + rows
                if len(own := np.flatnonzero(positions >= 0)):
                    yield positions[own], kept.select(own)

    @cached_property
    def _wanted(self) -> dict[str, Wanted]:
        reading = self.reading
        of_table = reading.wanted_of_table(frozenset(self.pieces))
        return {
            key: of_table if key == DATA else Wanted(reading.roles[key], slack=reading.slack) for key in self.pieces
        }

    def _stream(self, key: str) -> Iterator[Batch]:
        reading, wanted = self.reading, self._wanted[key]
        for piece in self.pieces[key]:
            for batch in piece.batches(wanted):
                if key == DATA:
                    batch = replace(batch, value_types=reading.value_types, gap_levels=reading.gap_levels)
                parts = ranges(batch.n_rows, min(wanted.batch_rows, reading.batch_rows, _text_rows(batch, wanted)))
                # The caller still holds the last rows while the next are decoded. A copy lets the others go.
                decoded = bool(batch.origin) and len(parts) > 1
                for start, stop in parts:
                    rows, is_copied = slice(start, stop), decoded and stop == batch.n_rows
                    yield batch.select(rows).copied() if is_copied else batch.select(rows)
                if batch.origin:
                    del batch
                    allocators.stay_lean(reading.slack)

    def _aligned(self) -> Iterator[PoolBatch]:
        """Yield batches in which the table and each array beside it are at the same row."""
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
            by_role = {key: batch.select(slice(0, count)) for key, batch in waiting.items()}
            aligned = PoolBatch(self.reading, by_role, row)
            aligned.require_no_masked_zeros()
            yield aligned
            del aligned, by_role  # before the next rows are decoded
            row += count
            waiting = {
                key: rest.select(slice(count, rest.n_rows)) for key, rest in waiting.items() if rest.n_rows > count
            }

    def count_strata(self) -> Counter[int]:
        strata = Counter[int]()
        for _ in self._kept_batches(strata):
            pass
        return strata

    def _kept_batches(self, strata: Counter[int]) -> Iterator[PoolBatch]:
        """Yield the kept rows of all the pieces, before `skip` and `n_rows` apply, with any fold ids."""
        number = self.first_row - self.skip
        for batch in self._aligned():
            batch = batch.select(self._kept(batch)) if self.reading.selects else batch
            if batch.n_rows:
                yield self._dealt(batch, number, strata)
                number += batch.n_rows

    def _kept(self, batch: PoolBatch) -> Array:
        """List the batch's rows that pass the filters, and that have a label if those without are dropped."""
        rows = np.arange(batch.n_rows)
        if self.reading.filter:
            rows = rows[self.reading.filter.mask(batch.data)]
        return rows[batch.has_label()[rows]] if self.reading.drop_missing_labels else rows

    def _dealt(self, batch: PoolBatch, first_row: int, strata: Counter[int]) -> PoolBatch:
        if not (dealing := self.reading.dealing):
            return batch
        numbers, keys = np.arange(first_row, first_row + batch.n_rows), None
        if dealing.stratified:
            weighted = (batch.factor("weight") > 0) & (batch.factor("group_weight") > 0)
            keys = to_hashes(batch.label_column, "The label") * weighted
        elif batch.has(FOLD):
            keys = batch.fold_hashes() if dealing.scheme == VALUES else batch.numbers(FOLD, np.int32)[0]
        units = batch.role_hashes("group_id") if batch.has("group_id") else numbers.astype(np.uint64)
        fold_ids = Batch(batch.n_rows, {FOLD_ID: dealing.fold_ids(numbers, units, keys, strata)})
        return replace(batch, by_role={**batch.by_role, FOLD_ID: fold_ids})


def _text_rows(batch: Batch, wanted: Wanted) -> int:
    """Count the rows to take at once so that no category is too long to hash, which takes several copies of it."""
    columns = [batch.columns.get(name) for name in wanted.categories] if batch.n_rows > _FEW_ROWS else []
    n_bytes = max((column.nbytes for column in columns if isinstance(column, pa.Array)), default=0)
    return max(batch.n_rows * (BATCH_BYTES // 2) // max(n_bytes, 1), _FEW_ROWS)
