"""Tables in memory."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from zarrboost.arrays import is_on_gpu
from zarrboost.errors import InputError, shorten
from zarrboost.kernels.devices import when_written
from zarrboost.readers.batch import Batch
from zarrboost.readers.gpu_batches import GpuBatch
from zarrboost.readers.table import PIECE_BYTES, Piece, Table, Wanted, piece_rows, ranges, require_width
from zarrboost.readers.types.arrow import arrow_type, plain_type, type_of_objects
from zarrboost.readers.types.columns import text_bytes, to_column

_MANY_ROWS = 100
_WIDE_INTEGERS = "Int128", "UInt128"


@dataclass(frozen=True, eq=False)
class MemoryPiece(Piece):
    """Rows of `data`, which is a 2-D array, a DataFrame or an Arrow table with its columns at `positions`."""

    data: Any
    positions: dict[str, int]

    def cut(self, start: int, stop: int) -> Piece:
        # Only the rows themselves travel when the piece is sent to a worker.
        return replace(self, start=0, stop=stop - start, data=_rows(self.data, self.start + start, self.start + stop))

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        data = _rows(when_written(self.data), self.start, self.stop)
        step = max(PIECE_BYTES // max(self._copied_bytes(data, wanted), 1), 1)
        for start, stop in ranges(data.shape[0], step):
            yield self._batch(_rows(data, start, stop), wanted)

    def _copied_bytes(self, data: Any, wanted: Wanted) -> int:
        """Estimate the bytes that reading adds for a row, where that may be far more than its numbers take."""
        if hasattr(data, "toarray"):
            return 2 * data.shape[1] * (data.dtype.itemsize + 4)
        if data.shape[0] < _MANY_ROWS or isinstance(data, pa.Table) or is_on_gpu(data):
            return 0
        if isinstance(data, np.ndarray):
            return 2 * text_bytes(data[0]) * data.shape[1] if data.dtype.kind in "OT" else 0
        dtypes = data.dtypes.tolist()
        of_python = [at for at in map(self.positions.__getitem__, wanted.names) if _holds_objects(dtypes[at])]
        return sum(2 * text_bytes(np.asarray(data.iloc[:, at].array)) for at in of_python)

    def _batch(self, data: Any, wanted: Wanted) -> Batch:
        n_rows = data.shape[0]
        if isinstance(data, pd.DataFrame):
            series = dict(zip(self.positions, (values for _, values in data.items())))
            return Batch(n_rows, {name: to_column(series[name]) for name in wanted.names})
        if isinstance(data, pa.Table):
            return Batch(n_rows, {name: to_column(data.column(self.positions[name])) for name in wanted.names})
        if is_on_gpu(data):
            return GpuBatch(n_rows, {}, data, self.positions)
        return Batch(n_rows, {}, data.toarray() if hasattr(data, "toarray") else data, self.positions)


def _holds_objects(dtype: Any) -> bool:
    return dtype == object or getattr(dtype, "storage", None) == "python"


def _rows(data: Any, start: int, stop: int | None) -> Any:
    if start == 0 and stop in (None, data.shape[0]):
        return data
    return data.iloc[start:stop] if isinstance(data, pd.DataFrame) else data[start:stop]


def column_names(labels: Iterable[Any]) -> list[str]:
    names = [str(label) for label in labels]
    require_width(len(names))
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"The table has several columns named {shorten(repeated)}. Rename or drop them.")
    return names


def position_names(n_columns: int) -> list[str]:
    require_width(n_columns)
    return [str(position) for position in range(n_columns)]


def positions_of(names: Iterable[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(names)}


def pandas_types(frame: pd.DataFrame, dtypes: Iterable[Any]) -> dict[str, pa.DataType]:
    names, types = column_names(frame.columns.tolist()), []
    for position, dtype in enumerate(dtypes):
        if getattr(dtype, "subtype", dtype) == object:
            types.append(type_of_objects(frame.iloc[:, position].to_numpy()))
        elif isinstance(dtype, np.dtype):
            types.append(arrow_type(dtype))
        elif isinstance(dtype, pd.StringDtype):
            types.append(pa.string())
        else:
            column = to_column(frame.iloc[:0, position])
            types.append(arrow_type(column.dtype) if isinstance(column, np.ndarray) else column.type)
    return dict(zip(names, types))


def has_names(frame: pd.DataFrame) -> bool:
    return frame.columns.tolist() != list(range(frame.shape[1]))


def require_matrix(shape: Sequence[int], single_column: bool) -> None:
    if len(shape) != 2 and not (single_column and len(shape) == 1):
        raise InputError(
            f"A table must have two dimensions, rows and columns, but this one has the shape {tuple(shape)}. "
            "Reshape your data, for example with reshape(1, -1) for one row or reshape(-1, 1) for one feature."
        )


def memory_table(data: Any, single_column: bool) -> Table:
    """Make a table of a DataFrame, an Arrow table, or anything that NumPy takes for an array."""
    data = _as_two_dimensional(data, single_column)
    if isinstance(data, pd.DataFrame):
        dtypes = data.dtypes.tolist()
        types, named = pandas_types(data, dtypes), has_names(data)
        size = data.shape[0] * sum(getattr(dtype, "itemsize", 8) for dtype in dtypes)
    elif isinstance(data, pa.Table):
        types = dict(zip(column_names(data.column_names), map(plain_type, data.schema.types)))
        named, size = True, data.nbytes
    else:
        types, named = dict.fromkeys(position_names(data.shape[1]), arrow_type(data.dtype)), False
        if data.dtype == object:
            data = np.where(data.mask, np.array(None), data.data) if np.ma.isMaskedArray(data) else data
            types = dict(zip(types, map(type_of_objects, np.asarray(data).T)))
        size = 0 if isinstance(data, np.memmap) or is_on_gpu(data) else getattr(data, "nbytes", 0)
        data = np.asarray(data) if isinstance(data, np.memmap | np.matrix) else data
    positions = positions_of(types)
    bounds = ranges(data.shape[0], piece_rows(4 * len(types)))
    pieces = [MemoryPiece(start, stop, data, positions) for start, stop in bounds]
    numbered = isinstance(data, pd.DataFrame) and not named
    return Table(
        types,
        pieces,
        named=named,
        numbered=numbered,
        lazy=False,
        held=True,
        held_bytes=size,
        read_bytes=PIECE_BYTES // 2,
    )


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
        return pd.DataFrame({name: _exact_column(values) for name, values in data.items()})
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        return pa.table(_without_128_bits(data) if hasattr(data, "with_columns") else data)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "dtype"):  # a Polars Series
        return _as_two_dimensional(pa.chunked_array(_narrowed(data)), single_column)
    if hasattr(data, "collect"):
        raise InputError(f"A {type(data).__name__} is not read lazily. Pass its collect(), or the files that it scans.")
    array = data if isinstance(data, np.ndarray) or is_on_gpu(data) else _as_array(data)
    if array.dtype == object and not array.ndim:
        raise InputError(f"A {type(data).__name__} is no table. Pass an array, a DataFrame, an Arrow table or a path.")
    if array.dtype.names:
        return pd.DataFrame(array.astype(array.dtype.newbyteorder("="), copy=False))
    require_matrix(array.shape, single_column)
    return array.reshape(len(array), 1) if array.ndim == 1 else array


def _without_128_bits(frame: Any) -> Any:
    wide = [_narrowed(frame[name]) for name, dtype in frame.schema.items() if str(dtype) in _WIDE_INTEGERS]
    return frame.with_columns(wide) if wide else frame


def _narrowed(series: Any) -> Any:
    """Turn Polars' integers of 128 bits, which Arrow lacks, into decimals, or into text if they have 39 digits."""
    if str(series.dtype) not in _WIDE_INTEGERS:
        return series
    polars = sys.modules["polars"]
    fits = max(-(series.min() or 0), series.max() or 0) < 10**38
    return series.cast(polars.Decimal(38, 0) if fits else polars.String)


def _exact_column(values: Any) -> Any:
    """Make a column of a list, without the rounding to floats that pandas gives whole numbers with gaps."""
    if not (isinstance(values, list | tuple) and values):
        return values
    inferred = pd.Series(values)
    return np.array(values, object) if _may_be_rounded(inferred) else inferred.array


def _as_array(data: Any) -> Any:
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InputError(f"The rows are not all of one length ({error}).") from None
    # NumPy would turn the numbers in a list of mixed rows into text, or its long ids into floats.
    is_changed = isinstance(data, list | tuple) and (array.dtype.kind == "U" or _may_be_rounded(array))
    return np.array(data, dtype=object) if is_changed else array


def _may_be_rounded(values: Any) -> bool:
    """Tell whether an array or Series has floats too large to hold every whole number."""
    return values.dtype == np.float64 and bool(((abs(values) >= 2**53) & np.isfinite(values)).any())
