"""`RowFunction`: anything that has a result for each row."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from zarrboost.arrays import Array
from zarrboost.engine.memory import allocators
from zarrboost.errors import InputError
from zarrboost.model.ensemble import ClassLabel
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.spans import Span
from zarrboost.readers.csv.options import way_out
from zarrboost.readers.types.columns import to_arrow


class RowFunction(ABC):
    """A function from a batch to (rows, *shape). `columns` names a row's values in frames and files.

    On a grid the result is called `title`, and `axes` has the name and the labels of each axis of `shape`.
    """

    name: str
    title: str
    axes: dict[str, Sequence[ClassLabel]]
    dtype: np.dtype
    columns: list[str]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @property
    def fixed_dtype(self) -> np.dtype:
        """A dtype that holds the results' values without Python objects."""
        return self.dtype

    @abstractmethod
    def __call__(self, batch: PoolBatch) -> Array: ...

    def of_span(self, span: Span) -> Array:
        if span.n_rows is None:
            return np.concatenate([np.empty((0, *self.shape), self.dtype), *map(self, span.batches())])
        results = allocators.zeros((span.n_rows, *self.shape), self.dtype)
        for batch in span.batches():
            start = batch.first_row - span.first_row
            results[start : start + batch.n_rows] = self(batch)
        return results

    def table_of_span(
        self, schema: pa.Schema, span: Span, watch: Callable[[PoolBatch], None] | None = None
    ) -> pa.Table:
        """Make a table of a span's kept columns and then its results. `watch` is shown each batch."""
        tables = [schema.empty_table()]
        for batch in span.batches():
            if watch:
                watch(batch)
            kept = [_kept(batch, name, schema.field(name).type) for name in batch.reading.keep]
            values = self(batch).reshape(batch.n_rows, -1).T
            tables.append(pa.table([*kept, *values], names=schema.names).cast(schema))
        return pa.concat_tables(tables)

    def frame_of_span(self, schema: pa.Schema, span: Span) -> pd.DataFrame:
        table = self.table_of_span(schema, span)
        frame = table.to_pandas()
        for name, column in zip(table.column_names, table.columns):
            if column.null_count and pa.types.is_integer(column.type):  # which as floats would lose digits
                frame[name] = pd.arrays.IntegerArray(column.fill_null(0).to_numpy().copy(), column.is_null().to_numpy())
        return frame.set_axis(pd.RangeIndex(span.first_row, span.first_row + len(frame)))


def _kept(batch: PoolBatch, name: str, type_: pa.DataType) -> pa.Array:
    try:
        return to_arrow(batch.data.column(name)).cast(type_)
    except pa.ArrowException as error:
        raise InputError(
            f"{batch.data.describe(name)} is kept as {type_}, the type that it starts with, which a later value does "
            f"not fit ({error}). Give it one type. For CSV, pass {way_out('text_columns', [name])}."
        ) from None
