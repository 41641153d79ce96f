"""Tables in Zarr: a 2-D array, or a group of 1-D columns with perhaps a 2-D `X` beside them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import zarr
from zarr.storage import FsspecStore, LocalStore, MemoryStore

from zarrboost.errors import InputError, shorten
from zarrboost.sources.columns import arrow_type, to_column
from zarrboost.sources.files import natural_key
from zarrboost.sources.memory import position_names, require_matrix
from zarrboost.sources.table import Frame, Piece, Table, Wanted, piece_rows, ranges
from zarrboost.store.location import Location


@dataclass(frozen=True, eq=False)
class ZarrPiece(Piece):
    matrix: Any  # or None
    positions: dict[str, int]
    columns: dict[str, Any]
    origin: Location | None

    def frames(self, wanted: Wanted) -> Iterator[Frame]:
        assert self.stop is not None
        if self.origin is not None and self.origin.is_local and not self.origin.exists():
            raise self.origin.unseen()  # Zarr would read every chunk as the fill value
        rows = slice(self.start, self.stop)
        try:
            columns = {name: to_column(self.columns[name][rows]) for name in wanted.names if name in self.columns}
            matrix = self.matrix[rows] if len(columns) < len(set(wanted.names)) else None
        except (RuntimeError, ValueError) as error:
            raise InputError(f"Cannot read the Zarr data {self.origin or ''} ({error}). Write it again.") from error
        yield Frame(self.stop - self.start, columns, matrix, self.positions, str(self.origin or ""))


def open_zarr(location: Location) -> Any:
    try:
        return zarr.open(location.zarr_store(read_only=True), mode="r")
    except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
        raise InputError(f"{location} is not a readable Zarr array or group ({error}).") from error


def zarr_table(node: Any, single_column: bool) -> Table:
    matrix: Any
    if isinstance(node, zarr.Array):
        require_matrix(node.shape, single_column)
        matrix, columns = (node, {}) if node.ndim == 2 else (None, {"0": node})
    else:
        matrix, columns = _group_arrays(node)
    names = position_names(matrix.shape[1]) if matrix is not None else []
    types = dict.fromkeys(names, arrow_type(matrix.dtype)) if names else {}
    types.update({name: arrow_type(array.dtype) for name, array in columns.items()})
    arrays = [*columns.values()] if matrix is None else [matrix, *columns.values()]

    # Pieces are whole rows of chunks where that is affordable, since a chunk is decoded whole for any part of it.
    row_bytes = sum(max(array.dtype.itemsize, 1) * (array.shape[1] if array.ndim == 2 else 1) for array in arrays)
    chunk_rows, wanted = max(arrays[0].chunks[0], 1), piece_rows(row_bytes)
    chunk_bytes = max(
        array.dtype.itemsize * min(array.chunks[0], array.shape[0]) * (array.chunks[1:] or [1])[0] for array in arrays
    )
    affordable = max(2 * wanted, chunk_bytes // row_bytes)
    step = max(wanted // chunk_rows, 1) * chunk_rows if chunk_rows <= affordable else affordable
    at_once = 1 if matrix is None else min(-(-step // chunk_rows) * matrix.cdata_shape[1], 10)

    origin = _location(node)
    positions = {name: position for position, name in enumerate(names)}
    return Table(
        types,
        [
            ZarrPiece(start, stop, matrix, positions, columns, origin)
            for start, stop in ranges(arrays[0].shape[0], step)
        ],
        named=matrix is None and not isinstance(node, zarr.Array),
        features=names or None,
        held=isinstance(node.store, MemoryStore) or bool(origin and origin.in_this_process),
        read_bytes=min(step, arrays[0].shape[0]) * row_bytes + 2 * at_once * chunk_bytes,
        locations=[origin] if origin else [],
    )


def _group_arrays(group: Any) -> tuple[Any, dict[str, Any]]:
    arrays = dict(sorted(group.arrays(), key=lambda item: natural_key(item[0])))
    matrix = arrays.pop("X") if "X" in arrays and arrays["X"].ndim == 2 else None
    lengths = {array.shape for array in arrays.values()} | ({matrix.shape[:1]} if matrix is not None else set())
    if len(lengths) != 1 or len(min(lengths)) != 1:
        shapes = [f"{name} {array.shape}" for name, array in group.arrays()]
        raise InputError(
            "A Zarr group must hold 1-D arrays of one length, with perhaps a 2-D X of as many rows, but "
            f"{group.store} has {shorten(shapes) or 'no arrays'}."
        )
    return matrix, arrays


def _location(node: Any) -> Location | None:
    if isinstance(node.store, LocalStore):
        return Location.of(node.store.root / node.path)
    if isinstance(node.store, FsspecStore):
        return Location(getattr(node.store.fs, "sync_fs", node.store.fs), f"{node.store.path}/{node.path}".rstrip("/"))
    return None
