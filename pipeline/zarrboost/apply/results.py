"""Per-row results in the form that suits the input: in memory for a table in memory, and otherwise lazy."""

from __future__ import annotations

import itertools
import math
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa

from zarrboost.apply.grid_results import GridResults
from zarrboost.apply.row_function import RowFunction
from zarrboost.engine.executor import Executor
from zarrboost.engine.graph import array_of
from zarrboost.engine.memory.budget import MB
from zarrboost.errors import InputError
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.rows.batches import DATA
from zarrboost.pool.rows.spans import Span
from zarrboost.readers.collections import DaskPiece
from zarrboost.readers.table import MAX_PIECE_ROWS, Piece, Wanted
from zarrboost.readers.types.arrow import is_categorical, is_text
from zarrboost.readers.types.columns import to_arrow

_BLOCK_BYTES = 32 << 20


def result_schema(function: RowFunction, dataset: Dataset) -> pa.Schema:
    def plain(type_: pa.DataType) -> pa.DataType:
        return type_.value_type if pa.types.is_dictionary(type_) else pa.string() if type_ == pa.null() else type_

    kept = [(name, plain(dataset.table.types[name])) for name in dataset.reading.keep]
    if clash := [name for name, _ in kept if name in function.columns or dataset.reading.keep.count(name) > 1]:
        raise InputError(f"The kept column {clash[0]!r} has the name of another column of the result. Leave it out.")
    type_ = pa.string() if function.dtype == object else pa.from_numpy_dtype(function.dtype)
    return pa.schema(kept + [(name, type_) for name in function.columns])


def _row_bytes(function: RowFunction, dataset: Dataset) -> int:
    """Estimate the bytes of one row's results. Kept text is sized by its first rows."""
    texts = [name for name in dataset.reading.keep if is_categorical(dataset.table.types[name])]
    n_bytes = 8 * (len(function.columns) + 4 * len(dataset.reading.keep))
    pieces = dataset.table.pieces
    if texts and pieces and not pieces[0].lazy_inputs(Wanted(texts)):
        first = pieces[0] if pieces[0].stop is None else pieces[0].cut(0, min(pieces[0].stop - pieces[0].start, 100))
        for batch in itertools.islice(first.batches(Wanted(texts)), 1):
            sample = batch.select(slice(0, min(batch.n_rows, 100)))
            n_bytes += 2 * sum(to_arrow(sample.column(name)).nbytes for name in texts) // sample.n_rows
    return n_bytes


def _task_size(function: RowFunction, dataset: Dataset) -> tuple[int, int]:
    """Give the most rows that one task gives results for, and the bytes that such a task takes."""
    row_bytes = _row_bytes(function, dataset)
    block_bytes = _BLOCK_BYTES
    if dataset.executor.memory_limit:  # no smaller while kernels compile, since each costs a Parquet writer memory
        block_bytes = min(block_bytes, max(dataset.executor.budget().usual_room // 24, MB))
    result_bytes = min(block_bytes, row_bytes * MAX_PIECE_ROWS)
    return max(block_bytes // row_bytes, 1), dataset.task_bytes + 2 * result_bytes


def plan_tasks(function: RowFunction, dataset: Dataset) -> tuple[Executor, list[Span]]:
    """Give an executor with no more threads than the function's tasks fit side by side, and those tasks' spans."""
    most_rows, task_bytes = _task_size(function, dataset)
    spans = dataset.spans(most_rows)
    return dataset.executor.affording(task_bytes), spans


def on_grid(function: RowFunction, dataset: Dataset) -> GridResults | None:
    """Lay the results out on the table's grid. Give None without one, or if kept columns or folds ask for rows."""
    reading = dataset.reading
    counted = (
        reading.dealing and reading.dealing.needs_row_numbers and reading.selects and not reading.dealing.stratified
    )
    if dataset.table.grid is None or reading.keep or counted:
        return None
    most_rows, task_bytes = _task_size(function, dataset)
    return GridResults(function, dataset, dataset.executor.affording(task_bytes), dataset.table.grid, most_rows)


def results(function: RowFunction, dataset: Dataset, source: Any) -> Any:
    """Apply the function, and give its results in the form that suits `source`, the table as the user passed it."""
    if dataset.reading.keep:
        return frame_results(function, dataset, source)
    if gridded := on_grid(function, dataset):
        return gridded.data_array()
    executor, spans = plan_tasks(function, dataset)
    if not dataset.table.lazy:
        whole = np.empty((dataset.n_rows, *function.shape), function.dtype)
        for span, values in zip(spans, executor.map(function.name, function.of_span, spans)):
            whole[span.first_row : span.first_row + len(values)] = values
        return whole
    if not function.shape and _has_index(source, dataset):
        meta = pd.Series(np.empty(0, function.dtype), source._meta.index, name="prediction")
        return source.map_partitions(_Partitionwise(function, dataset, None), meta=meta)
    tasks = executor.map_lazily(function.name, function.of_span, spans)
    rest = (0,) * len(function.shape)
    lengths = tuple(math.nan if span.n_rows is None else span.n_rows for span in spans)
    chunks = lengths, *((size,) for size in function.shape)
    return array_of(function.name, {(number, *rest): task for number, task in enumerate(tasks)}, chunks, function.dtype)


def tables(function: RowFunction, dataset: Dataset) -> Iterator[pa.Table]:
    """Yield all results in order, with only a few tables in memory at a time."""
    task = partial(function.table_of_span, result_schema(function, dataset))
    executor, spans = plan_tasks(function, dataset)
    return executor.map(function.name, task, spans, streaming=True)


def frame_results(function: RowFunction, dataset: Dataset, source: Any) -> Any:
    schema = result_schema(function, dataset)
    executor, spans = plan_tasks(function, dataset)
    task = partial(function.frame_of_span, schema)
    if not dataset.table.lazy:
        frame = pd.concat(executor.map(function.name, task, spans))
        return frame.set_axis(source.index) if isinstance(source, pd.DataFrame) and len(source) == len(frame) else frame
    meta = schema.empty_table().to_pandas()
    # Dask would turn dates, times and decimals into text, as it does all objects.
    of_objects = any(dtype == object and not is_text(type_) for dtype, type_ in zip(meta.dtypes, schema.types))
    with dask.config.set({"dataframe.convert-string": False} if of_objects else {}):
        if _has_index(source, dataset):
            meta = _with_own_objects(meta, source._meta, dataset.reading.keep)
            return source.map_partitions(_Partitionwise(function, dataset, schema), meta=meta)
        import dask.dataframe as dd

        return dd.from_delayed(executor.map_lazily(function.name, task, spans), meta=meta, verify_meta=False)


def _with_own_objects(frame: pd.DataFrame, source: pd.DataFrame, keep: Sequence[str]) -> pd.DataFrame:
    """Give the frame the source's index and its kept columns of objects, whose type nothing tells beforehand."""
    frame = frame.set_axis(source.index)
    for name, column in source.items():
        if str(name) in keep and column.dtype == object:
            frame[str(name)] = column
    return frame


def _has_index(source: Any, dataset: Dataset) -> bool:
    """Tell whether the source is a Dask DataFrame whose partitions can each be given their results."""
    dealing = dataset.reading.dealing
    return hasattr(source, "divisions") and dataset.row_for_row and not (dealing and dealing.needs_row_numbers)


class _Partitionwise:
    """A function that gives the results for a partition of a Dask DataFrame, on its index."""

    def __init__(self, function: RowFunction, dataset: Dataset, schema: pa.Schema | None) -> None:
        self._function, self._reading, self._schema = function, dataset.reading, schema
        piece = dataset.table.pieces[0]
        assert isinstance(piece, DaskPiece)
        self._piece = replace(piece, data=None, stop=None, part=None)
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    def __call__(self, partition: pd.DataFrame) -> pd.Series | pd.DataFrame:
        pieces: list[Piece] = [replace(self._piece, data=partition)]
        span = Span(self._reading, {DATA: pieces})
        if self._schema is None:
            return pd.Series(self._function.of_span(span), partition.index, name="prediction")
        return _with_own_objects(self._function.frame_of_span(self._schema, span), partition, self._reading.keep)
