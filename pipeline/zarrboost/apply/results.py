"""Per-row results in the form that suits the input: in memory for a table in memory, and otherwise lazy."""

from __future__ import annotations

import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from zarrboost.apply.grid_results import GridResults
from zarrboost.arrays import Array
from zarrboost.engine import passes
from zarrboost.errors import InputError
from zarrboost.pool.batches import DATA, PoolBatch, Span
from zarrboost.pool.dataset import Dataset
from zarrboost.readers.columns import to_arrow
from zarrboost.readers.csv.options import way_out
from zarrboost.readers.memory import DaskPiece
from zarrboost.readers.table import Piece

_BLOCK_BYTES = 32 << 20


class RowFunction(ABC):
    """Gives an array of (rows, *shape) for a batch. `columns` names a row's values in frames and files.

    On a grid the result is called `title`, and `axes` has the name and the labels of each axis of `shape`.
    """

    name: str
    title: str
    axes: dict[str, list[Any]]
    dtype: np.dtype[Any]
    columns: list[str]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @property
    def fixed_dtype(self) -> np.dtype[Any]:
        """One that holds the same values, but no objects."""
        return self.dtype

    @abstractmethod
    def __call__(self, batch: PoolBatch) -> Array: ...

    def of_span(self, span: Span) -> Array:
        return np.concatenate([np.empty((0, *self.shape), self.dtype), *map(self, span.batches())])

    def table_of_span(self, schema: pa.Schema, span: Span) -> pa.Table:
        """The kept columns and then the results."""
        tables = [schema.empty_table()]
        for batch in span.batches():
            kept = [_kept(batch, name, schema.field(name).type) for name in batch.reading.keep]
            values = self(batch).reshape(batch.n_rows, -1).T
            tables.append(pa.table([*kept, *values], names=schema.names).cast(schema))
        return pa.concat_tables(tables)

    def frame_of_span(self, schema: pa.Schema, span: Span) -> pd.DataFrame:
        frame = self.table_of_span(schema, span).to_pandas()
        return frame.set_axis(pd.RangeIndex(span.first_row, span.first_row + len(frame)))


def _kept(batch: PoolBatch, name: str, type_: pa.DataType) -> pa.Array:
    try:
        return to_arrow(batch.data.column(name)).cast(type_)
    except pa.ArrowException as error:
        raise InputError(
            f"{batch.data.describe(name)} is kept as {type_}, the type that it starts with, which a later value does "
            f"not fit ({error}). Give it one type. For CSV, pass {way_out('text_columns', [name])}."
        ) from None


def result_schema(function: RowFunction, dataset: Dataset) -> pa.Schema:
    def plain(type_: pa.DataType) -> pa.DataType:
        return type_.value_type if pa.types.is_dictionary(type_) else pa.string() if type_ == pa.null() else type_

    kept = [(name, plain(dataset.table.types[name])) for name in dataset.reading.keep]
    if clash := [name for name, _ in kept if name in function.columns or dataset.reading.keep.count(name) > 1]:
        raise InputError(f"The kept column {clash[0]!r} has the name of another column of the result. Leave it out.")
    own = pa.string() if function.dtype == object else pa.from_numpy_dtype(function.dtype)
    return pa.schema(kept + [(name, own) for name in function.columns])


def _most_rows(function: RowFunction, dataset: Dataset) -> int:
    return max(_BLOCK_BYTES // (8 * (len(function.columns) + 4 * len(dataset.reading.keep))), 1)


def _spans(function: RowFunction, dataset: Dataset) -> list[Span]:
    return dataset.spans(_most_rows(function, dataset))


def on_grid(function: RowFunction, dataset: Dataset) -> GridResults | None:
    """None if the table is no grid, or kept columns ask for rows."""
    if dataset.table.grid is None or dataset.reading.keep:
        return None
    return GridResults(function, dataset, dataset.table.grid, _most_rows(function, dataset))


def results(function: RowFunction, dataset: Dataset, source: Any) -> Any:
    """`source` is the table as the user passed it."""
    if dataset.reading.keep:
        return frame_results(function, dataset, source)
    if gridded := on_grid(function, dataset):
        return gridded.data_array()
    spans = _spans(function, dataset)
    if not dataset.table.lazy:
        return np.concatenate(passes.map_all(dataset.runtime, function.name, function.of_span, spans))
    if not function.shape and _has_index(source, dataset):
        meta = pd.Series(np.empty(0, function.dtype), source._meta.index, name="prediction")
        return source.map_partitions(_Partitionwise(function, dataset, None), meta=meta)
    import dask.array as da

    blocks = [
        da.from_delayed(
            passes.delay(function.name, function.of_span, span),
            (math.nan if span.n_rows is None else span.n_rows, *function.shape),
            function.dtype,
        )
        for span in spans
    ]
    return da.concatenate(blocks, allow_unknown_chunksizes=True)


def tables(function: RowFunction, dataset: Dataset) -> Iterator[pa.Table]:
    """All results in order, with only a few tables in memory at a time."""
    task = partial(function.table_of_span, result_schema(function, dataset))
    return passes.map_in_order(dataset.runtime, function.name, task, _spans(function, dataset))


def frame_results(function: RowFunction, dataset: Dataset, source: Any) -> Any:
    schema, spans = result_schema(function, dataset), _spans(function, dataset)
    task = partial(function.frame_of_span, schema)
    if not dataset.table.lazy:
        frame = pd.concat(passes.map_all(dataset.runtime, function.name, task, spans))
        return frame.set_axis(source.index) if isinstance(source, pd.DataFrame) and len(source) == len(frame) else frame
    meta = schema.empty_table().to_pandas()
    if _has_index(source, dataset):
        return source.map_partitions(_Partitionwise(function, dataset, schema), meta=meta.set_axis(source._meta.index))
    import dask.dataframe as dd

    return dd.from_delayed([passes.delay(function.name, task, span) for span in spans], meta=meta, verify_meta=False)


def _has_index(source: Any, dataset: Dataset) -> bool:
    """Whether the source is a Dask DataFrame whose rows each get a result."""
    return hasattr(source, "divisions") and dataset.row_for_row


class _Partitionwise:
    """The results for a partition of a Dask DataFrame, on its index."""

    def __init__(self, function: RowFunction, dataset: Dataset, schema: pa.Schema | None) -> None:
        self._function, self._reading, self._schema = function, dataset.reading, schema
        piece = dataset.table.pieces[0]
        assert isinstance(piece, DaskPiece)
        self._piece = replace(piece, data=None, stop=None)
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    def __call__(self, partition: pd.DataFrame) -> pd.Series | pd.DataFrame:
        pieces: list[Piece] = [replace(self._piece, data=partition)]
        span = Span(self._reading, {DATA: pieces})
        if self._schema is None:
            return pd.Series(self._function.of_span(span), partition.index, name="prediction")
        return self._function.frame_of_span(self._schema, span).set_axis(partition.index)
