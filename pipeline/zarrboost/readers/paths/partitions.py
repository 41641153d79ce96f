"""The columns of `name=value` folders, for a store whose own reader knows nothing of them."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

from dask.delayed import Delayed

from zarrboost.readers.batch import Batch
from zarrboost.readers.paths.files import File
from zarrboost.readers.table import Piece, Table, Wanted


@dataclass(frozen=True, eq=False)
class PartitionPiece(Piece):
    inner: Piece
    file: File
    present: Container[str]  # the store's own columns

    def cut(self, start: int, stop: int) -> Piece:
        return replace(self, start=self.start + start, stop=self.start + stop, inner=self.inner.cut(start, stop))

    def lazy_inputs(self, wanted: Wanted) -> list[Delayed]:
        return self.inner.lazy_inputs(wanted)

    def with_inputs(self, wanted: Wanted, values: Iterator[object]) -> Piece:
        return replace(self, inner=self.inner.with_inputs(wanted, values))

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        own = self.file.own_columns(wanted.names, self.present)
        for batch in self.inner.batches(replace(wanted, names=own)):
            columns, written = self.file.outer_columns(wanted, batch.n_rows, own)
            yield replace(batch, columns={**columns, **batch.columns}, written=written)


def with_folders(table: Table, file: File) -> Table:
    """Add the columns of a store's folders to its table, and have it name any that only other stores have."""
    present = frozenset(table.types)
    added = [name for name in file.folders if name not in present]
    return replace(
        table,
        types=file.with_outer_types(dict(table.types)),
        pieces=[PartitionPiece(piece.start, piece.stop, piece, file, present) for piece in table.pieces],
        features=None if table.features is None else [*table.features, *added],
        spelled_out=added,
    )
