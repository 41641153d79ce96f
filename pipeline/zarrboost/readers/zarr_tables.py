"""Tables in Zarr: a 2-D array, a group of 1-D columns with perhaps a 2-D `X` beside them, or a grid."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import zarr
from zarr.storage import MemoryStore

from zarrboost import input_warnings
from zarrboost.errors import InputError, shorten
from zarrboost.readers.batch import Batch
from zarrboost.readers.grids.tables import grid_table
from zarrboost.readers.grids.variables import group_dataset, holds_variables
from zarrboost.readers.memory import position_names, positions_of, require_matrix
from zarrboost.readers.paths.files import natural_key
from zarrboost.readers.request import Request
from zarrboost.readers.table import Piece, Table, Wanted, piece_rows, ranges
from zarrboost.readers.types.arrow import arrow_type
from zarrboost.readers.types.columns import text_bytes, to_column
from zarrboost.readers.zarr_arrays.chunks import allowing_uneven_chunks, largest_chunk, read_rows
from zarrboost.readers.zarr_arrays.guards import Watch, Watcher, reading_chunks, zarr_requests
from zarrboost.readers.zarr_arrays.stores import anchor, innermost, location_of
from zarrboost.store.location import Location


@dataclass(frozen=True, eq=False)
class ZarrPiece(Piece):
    matrix: Any  # or None
    positions: dict[str, int]
    columns: dict[str, Any]
    origin: Location | None
    watches: dict[str | None, list[Watch]]  # by column, and for the matrix under None

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        assert self.stop is not None
        rows = slice(self.start, self.stop)
        read = {name if name in self.columns else None for name in wanted.names}
        with reading_chunks(self.origin, [watch for name in read for watch in self.watches[name]]):
            columns = {
                name: to_column(read_rows(self.columns[name], rows)) for name in wanted.names if name in self.columns
            }
            matrix = read_rows(self.matrix, rows) if len(columns) < len(set(wanted.names)) else None
        yield Batch(self.stop - self.start, columns, matrix, self.positions, str(self.origin or ""))


def open_zarr(location: Location) -> Any:
    with zarr_requests(location), allowing_uneven_chunks():
        try:
            node = zarr.open(store := location.zarr_store(read_only=True), mode="r")
            # Consolidated metadata lacks the arrays and rows that were added after it.
            if isinstance(node, zarr.Group) and node.metadata.consolidated_metadata and location.can_be_listed:
                return zarr.open_group(store, mode="r", zarr_format=node.metadata.zarr_format, use_consolidated=False)
            return node
        except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
            raise InputError(f"{location} is not a readable Zarr array or group ({error}).") from error


def zarr_table(node: Any, request: Request) -> Table:
    anchor(node)
    origin = location_of(node)
    if isinstance(node, zarr.Array):
        require_matrix(node.shape, request.single_column)
        table = _table(node, {}, origin) if node.ndim == 2 else _table(None, {"0": node}, origin)
        table = replace(table, named=False)
    else:
        with allowing_uneven_chunks():
            table = _group_table(node, request, origin)
    held = isinstance(innermost(node.store), MemoryStore) or bool(origin and origin.in_this_process)
    return replace(table, held=held, locations=[origin] if origin else [])


def _group_table(group: Any, request: Request, origin: Location | None) -> Table:
    with zarr_requests(origin):
        members = dict(sorted(group.members(), key=lambda item: natural_key(item[0])))
    arrays = {name: member for name, member in members.items() if isinstance(member, zarr.Array)}
    for name in members if arrays else ():
        if name not in arrays:
            _refuse_more_of_the_table(members[name], arrays, request, origin)
    if members and not arrays:
        raise InputError(
            f"The Zarr group {origin or 'that is given'} has no arrays, only the groups {shorten(members)}. Pass "
            f"one of them, or to read them as one table a glob such as {origin or 'PATH'}/*."
        )
    matrix = arrays["X"] if "X" in arrays and arrays["X"].ndim == 2 else None
    columns = {name: array for name, array in arrays.items() if array is not matrix}
    shapes = {array.shape for array in columns.values()} | ({matrix.shape[:1]} if matrix is not None else set())
    is_plain = len(shapes) == 1 and len(min(shapes)) == 1
    if is_plain and (matrix is not None or not holds_variables(arrays)):
        return _table(matrix, columns, origin)
    if not holds_variables(arrays):
        raise InputError(
            "A Zarr group must hold 1-D arrays of one length, with perhaps a 2-D X of as many rows, or a grid with "
            f"named dimensions, but {origin or 'this one'} has "
            f"{shorten(f'{name} {array.shape}' for name, array in arrays.items()) or 'no arrays'}."
        )
    with zarr_requests(origin):
        table = grid_table(group_dataset(group, arrays), request, origin, arrays)
    return replace(table, grid=None if is_plain else table.grid)


def _refuse_more_of_the_table(inner: Any, arrays: dict[str, Any], request: Request, origin: Location | None) -> None:
    """Refuse an inner group whose arrays may be more rows, by their names, or more features, by their length."""
    with zarr_requests(origin):
        within = [member for _, member in inner.members(max_depth=None) if isinstance(member, zarr.Array)]
    lengths = set() if request.features else {array.shape[0] for array in arrays.values() if array.ndim}
    if any(array.basename in arrays or lengths.intersection(array.shape[:1]) for array in within):
        raise InputError(
            f"The group {inner.basename!r} within {origin or 'the table'} may hold more of its rows or columns, and "
            "would be passed over. Give each part a group of its own and pass a list of them, or pass only the outer "
            "arrays, as xarray.open_zarr or dask.array.from_zarr gives them."
        )
    if within:
        input_warnings.warn(
            f"The group {inner.basename!r} within {origin or 'the table'} is passed over. Pass it by itself."
        )


def _table(matrix: Any, columns: dict[str, Any], origin: Location | None) -> Table:
    names = position_names(matrix.shape[1]) if matrix is not None else []
    types = dict.fromkeys(names, arrow_type(matrix.dtype)) if names else {}
    types.update({name: arrow_type(array.dtype) for name, array in columns.items()})
    arrays = [*columns.values()] if matrix is None else [matrix, *columns.values()]

    # Pieces are whole rows of chunks where that is affordable, since a chunk is decoded whole for any part of it.
    sizes = list(map(_value_bytes, arrays))
    row_bytes = sum(size * (array.shape[1] if array.ndim == 2 else 1) for array, size in zip(arrays, sizes))
    chunk_rows, wanted = max(largest_chunk(arrays[0])[0], 1), piece_rows(row_bytes)
    chunk_bytes = max(
        size * min(chunk[0], array.shape[0]) * math.prod(chunk[1:])
        for array, chunk, size in zip(arrays, map(largest_chunk, arrays), sizes)
    )
    affordable = max(2 * wanted, chunk_bytes // row_bytes)
    step = max(wanted // chunk_rows, 1) * chunk_rows if chunk_rows <= affordable else affordable
    at_once = 1 if matrix is None else min(-(-step // chunk_rows) * matrix.cdata_shape[1], 10)

    positions = positions_of(names)
    watchers = {name: Watcher(array) for name, array in (columns | ({} if matrix is None else {None: matrix})).items()}
    pieces = []
    for start, stop in ranges(arrays[0].shape[0], step):
        watches = {name: watcher.of([slice(start, stop)]) for name, watcher in watchers.items()}
        pieces.append(ZarrPiece(start, stop, matrix, positions, columns, origin, watches))
    return Table(
        types,
        pieces,
        named=matrix is None,
        features=names or None,
        read_bytes=min(step, arrays[0].shape[0]) * row_bytes + 2 * at_once * chunk_bytes,
    )


def _value_bytes(array: Any) -> int:
    """Estimate a value's bytes. Text is sized by its first values, of which NumPy, Python and Arrow each get a copy."""
    if array.dtype.kind not in "OT" or not array.size:
        return max(array.dtype.itemsize, 1)
    with reading_chunks(location_of(array), ()):
        return array.dtype.itemsize + 3 * text_bytes(read_rows(array, slice(0, 1000)).ravel())
