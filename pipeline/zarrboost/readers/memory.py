"""Tables in memory, and Dask collections, whose partitions are in memory when a task reads them."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed

from zarrboost.arrays import is_on_gpu
from zarrboost.errors import InputError, shorten
from zarrboost.readers.batch import Batch
from zarrboost.readers.columns import arrow_type, plain_type, to_column
from zarrboost.readers.gpu_batches import GpuBatch
from zarrboost.readers.table import PIECE_BYTES, Piece, Table, Wanted, piece_rows, ranges, require_width

_INFERRED_TYPES = {
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "floating": pa.float64(),
    "mixed-integer-float": pa.float64(),
    "decimal": pa.float64(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "time": pa.time64("us"),
    "timedelta": pa.duration("us"),
}


@dataclass(frozen=True, eq=False)
class MemoryPiece(Piece):
    """`data` is a 2-D array, a DataFrame or an Arrow table, with columns at `positions`."""

    data: Any
    positions: dict[str, int]

    def cut(self, start: int, stop: int) -> Piece:
        # Only the rows themselves travel when the piece is sent to a worker.
        return replace(self, start=0, stop=stop - start, data=_rows(self.data, self.start + start, self.start + stop))

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        data = _rows(self.data, self.start, self.stop)
        n_rows = data.shape[0]
        if isinstance(data, pd.DataFrame):
            series = dict(zip(self.positions, (values for _, values in data.items())))
            yield Batch(n_rows, {name: to_column(series[name]) for name in wanted.names})
        elif isinstance(data, pa.Table):
            yield Batch(n_rows, {name: to_column(data.column(self.positions[name])) for name in wanted.names})
        elif is_on_gpu(data):
            yield GpuBatch(n_rows, {}, data, self.positions)
        else:
            yield Batch(n_rows, {}, data.toarray() if hasattr(data, "toarray") else data, self.positions)


@dataclass(frozen=True, eq=False)
class DaskPiece(MemoryPiece):
    """`data` is a Delayed until its task runs."""

    def cut(self, start: int, stop: int) -> Piece:
        return Piece.cut(self, start, stop)

    def standing_for(self, n_rows: int, partition: Delayed) -> Piece:
        """With another way to the same rows. A length that was promised stays, and is checked when they are read."""
        return replace(self, stop=n_rows if self.stop is None else self.stop, data=partition)

    def lazy_inputs(self, wanted: Wanted) -> list[Delayed]:
        return [self.data]

    def with_inputs(self, wanted: Wanted, values: Iterator[object]) -> Piece:
        return replace(self, data=next(values))

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        if isinstance(self.data, pd.DataFrame) and _names(self.data.columns) != list(self.positions):
            raise InputError(
                f"A Dask partition has the columns {shorten(self.data.columns)}, but the collection promises "
                f"{shorten(self.positions)}. Correct its meta."
            )
        if self.stop is not None and self.data.shape[0] < self.stop:
            raise InputError(
                "A Dask partition has fewer rows than before, or than its chunks say. Persist the collection, so "
                "that it gives the same rows each time it is computed."
            )
        return super().batches(wanted)


def _rows(data: Any, start: int, stop: int | None) -> Any:
    if start == 0 and stop in (None, data.shape[0]):
        return data
    return data.iloc[start:stop] if isinstance(data, pd.DataFrame) else data[start:stop]


def _names(labels: Iterable[Any]) -> list[str]:
    names = [str(label) for label in labels]
    require_width(len(names))
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"The table has several columns named {shorten(repeated)}. Rename or drop them.")
    return names


def position_names(n_columns: int) -> list[str]:
    require_width(n_columns)
    return [str(position) for position in range(n_columns)]


def _positions(names: Iterable[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(names)}


def _inferred_type(objects: Any) -> pa.DataType:
    return _INFERRED_TYPES.get(pd.api.types.infer_dtype(objects), pa.string())


def _pandas_types(frame: pd.DataFrame, dtypes: Iterable[Any]) -> dict[str, pa.DataType]:
    names, types = _names(frame.columns.tolist()), []
    for position, dtype in enumerate(dtypes):
        if getattr(dtype, "subtype", dtype) == object:
            types.append(_inferred_type(frame.iloc[:, position].to_numpy()))
        elif isinstance(dtype, np.dtype):
            types.append(arrow_type(dtype))
        elif isinstance(dtype, pd.StringDtype):
            types.append(pa.string())
        else:
            column = to_column(frame.iloc[:0, position])
            types.append(arrow_type(column.dtype) if isinstance(column, np.ndarray) else column.type)
    return dict(zip(names, types))


def _has_names(frame: pd.DataFrame) -> bool:
    return frame.columns.tolist() != list(range(frame.shape[1]))


def require_matrix(shape: Sequence[int], single_column: bool) -> None:
    if len(shape) != 2 and not (single_column and len(shape) == 1):
        raise InputError(
            f"A table must have two dimensions, rows and columns, but this one has the shape {tuple(shape)}. "
            "Reshape your data, for example with reshape(1, -1) for one row or reshape(-1, 1) for one feature."
        )


def memory_table(data: Any, single_column: bool) -> Table:
    """A table from a DataFrame, an Arrow table, or anything that NumPy takes for an array."""
    data = _as_two_dimensional(data, single_column)
    if isinstance(data, pd.DataFrame):
        dtypes = data.dtypes.tolist()
        types, named = _pandas_types(data, dtypes), _has_names(data)
        size = data.shape[0] * sum(getattr(dtype, "itemsize", 8) for dtype in dtypes)
    elif isinstance(data, pa.Table):
        types, named, size = dict(zip(_names(data.column_names), map(plain_type, data.schema.types))), True, data.nbytes
    else:
        types, named = dict.fromkeys(position_names(data.shape[1]), arrow_type(data.dtype)), False
        if data.dtype == object:
            data = np.where(data.mask, np.array(None), data.data) if np.ma.isMaskedArray(data) else data
            types = dict(zip(types, map(_inferred_type, np.asarray(data).T)))
        size = 0 if isinstance(data, np.memmap) or is_on_gpu(data) else getattr(data, "nbytes", 0)
        data = np.asarray(data) if isinstance(data, np.memmap | np.matrix) else data
    positions = _positions(types)
    pieces = [
        MemoryPiece(start, stop, data, positions) for start, stop in ranges(data.shape[0], piece_rows(4 * len(types)))
    ]
    return Table(types, pieces, named=named, lazy=False, held=True, held_bytes=size, read_bytes=PIECE_BYTES // 2)


def _as_two_dimensional(data: Any, single_column: bool) -> Any:
    if isinstance(data, pd.DataFrame | pa.Table):
        return data
    if isinstance(data, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        require_matrix(data.shape, single_column)
        return pd.Series(data, copy=False).to_frame()
    if isinstance(data, pa.Array | pa.ChunkedArray):
        require_matrix([len(data)], single_column)
        return pa.table({"0": data})
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data):
        require_matrix(data.shape, False)
        return data.tocsr()
    if isinstance(data, dict):
        return pd.DataFrame(data)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        return pa.table(data)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "dtype"):  # a Polars Series
        return _as_two_dimensional(pa.chunked_array(data), single_column)
    if hasattr(data, "collect"):
        raise InputError(f"A {type(data).__name__} is not read lazily. Pass its collect(), or the files that it scans.")
    array = data if isinstance(data, np.ndarray) or is_on_gpu(data) else _as_array(data)
    if array.dtype == object and not array.ndim:
        raise InputError(f"A {type(data).__name__} is no table. Pass an array, a DataFrame, an Arrow table or a path.")
    if array.dtype.names:
        return pd.DataFrame(array.astype(array.dtype.newbyteorder("="), copy=False))
    require_matrix(array.shape, single_column)
    return array.reshape(len(array), 1) if array.ndim == 1 else array


def _as_array(data: Any) -> Any:
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InputError(f"The rows are not all of one length ({error}).") from None
    # NumPy would turn the numbers in a list of mixed rows into text.
    return np.array(data, dtype=object) if array.dtype.kind == "U" and isinstance(data, list | tuple) else array


def dask_table(data: Any, single_column: bool) -> Table:
    require_matrix(
        [0] * data.ndim if hasattr(data, "npartitions") and not hasattr(data, "chunks") else data.shape, single_column
    )
    if hasattr(data, "chunks"):
        return _dask_array_table(data[:, None] if data.ndim == 1 else data)
    frame = data.to_frame() if data.ndim == 1 else data
    types = _pandas_types(frame._meta, frame._meta.dtypes)
    positions = _positions(types)
    pieces = [DaskPiece(0, None, partition, positions) for partition in frame.to_delayed()]
    return Table(types, pieces, named=_has_names(frame._meta))


def _dask_array_table(array: Any) -> Table:
    if math.isnan(array.shape[1]):
        array = array.copy().compute_chunk_sizes()
    row_bytes = array.shape[1] * array.dtype.itemsize
    if array.numblocks[1] > 1:
        too_tall = not math.isnan(array.shape[0]) and max(array.chunks[0]) * row_bytes > 2 * PIECE_BYTES
        array = array.rechunk({0: piece_rows(row_bytes), 1: -1} if too_tall else {1: -1})
    types = dict.fromkeys(position_names(array.shape[1]), arrow_type(array.dtype))
    positions = _positions(types)
    lengths = [None if math.isnan(length) else int(length) for length in array.chunks[0]]
    pieces = [DaskPiece(0, length, block, positions) for length, block in zip(lengths, array.to_delayed().ravel())]
    largest = max(length or 0 for length in lengths) * row_bytes
    return Table(types, pieces, named=False, read_bytes=max(2 * largest, PIECE_BYTES // 2))
