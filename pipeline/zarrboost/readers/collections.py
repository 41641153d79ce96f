"""Dask collections, whose partitions are in memory when a task reads them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import pandas as pd
from dask.delayed import Delayed, delayed

from zarrboost.engine.current import computed
from zarrboost.errors import InputError, shorten
from zarrboost.readers.batch import Batch
from zarrboost.readers.memory import (
    MemoryPiece,
    column_names,
    has_names,
    pandas_types,
    position_names,
    positions_of,
    require_matrix,
)
from zarrboost.readers.table import PIECE_BYTES, Piece, Table, Wanted, piece_rows
from zarrboost.readers.types.arrow import arrow_type
from zarrboost.readers.zarr_arrays.guards import Watch, metadata_watches, require_unchanged

_SHUFFLE_TASK = re.compile("zpartd|shuffle-transfer|hash-join-transfer|taskshuffle|simpleshuffle")
_SHUFFLE_STEP = re.compile("Shuffle|HashJoin")


@dataclass(frozen=True, eq=False)
class DaskPiece(MemoryPiece):
    """A partition of a Dask collection, whose `data` is a Delayed until its task runs."""

    part: int | None = None  # its position in the tuple that the Delayed gives, if that has other collections' rows too
    watches: Sequence[Watch] = ()  # on the Zarr stores that it comes from

    def cut(self, start: int, stop: int) -> Piece:
        return Piece.cut(self, start, stop)

    def standing_for(self, lengths: Sequence[int], partition: Delayed) -> Piece:
        """Give the piece another source of the same rows. A promised length stays, and is checked on reading."""
        return replace(self, stop=lengths[self.part or 0] if self.stop is None else self.stop, data=partition)

    def lazy_inputs(self, wanted: Wanted) -> list[Delayed]:
        return [self.data]

    def with_inputs(self, wanted: Wanted, values: Iterator[object]) -> Piece:
        value = next(values)
        return replace(self, data=value[self.part or 0] if isinstance(value, tuple) else value)

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        require_unchanged(self.watches)
        if isinstance(self.data, pd.DataFrame) and column_names(self.data.columns) != list(self.positions):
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


def dask_table(data: Any, single_column: bool) -> Table:
    is_frame = hasattr(data, "npartitions") and not hasattr(data, "chunks")
    require_matrix([0] * data.ndim if is_frame else data.shape, single_column)
    if hasattr(data, "chunks"):
        return _dask_array_table(data[:, None] if data.ndim == 1 else data)
    frame = data.to_frame() if data.ndim == 1 else data
    types = pandas_types(frame._meta, frame._meta.dtypes)
    positions = positions_of(types)
    pieces = [DaskPiece(0, None, partition, positions) for partition in frame.to_delayed()]
    named = has_names(frame._meta)
    return Table(types, pieces, named=named, numbered=not named)


def _dask_array_table(array: Any) -> Table:
    watches = metadata_watches([array])
    if math.isnan(array.shape[1]):
        array = _with_known_chunks(array)
    row_bytes = array.shape[1] * array.dtype.itemsize
    if array.numblocks[1] > 1:
        too_tall = not math.isnan(array.shape[0]) and max(array.chunks[0]) * row_bytes > 2 * PIECE_BYTES
        array = array.rechunk({0: piece_rows(row_bytes), 1: -1} if too_tall else {1: -1})
    types = dict.fromkeys(position_names(array.shape[1]), arrow_type(array.dtype))
    positions = positions_of(types)
    lengths = [None if math.isnan(length) else int(length) for length in array.chunks[0]]
    pieces = [
        DaskPiece(0, length, block, positions, watches=watches)
        for length, block in zip(lengths, array.to_delayed().ravel())
    ]
    largest = max(length or 0 for length in lengths) * row_bytes
    return Table(types, pieces, named=False, read_bytes=max(2 * largest, PIECE_BYTES // 2))


def _with_known_chunks(array: Any) -> Any:
    """Return the matrix with its chunks measured. Nothing would watch the workers during `compute_chunk_sizes`."""
    import dask.array as da

    blocks = array.to_delayed()
    heights, widths = tuple(block.shape[0] for block in blocks[:, 0]), tuple(block.shape[1] for block in blocks[0])
    return da.Array(array.dask, array.name, computed(delayed((heights, widths))), meta=array)


def is_dask_frame(data: object) -> bool:
    return hasattr(data, "divisions") and hasattr(data, "map_partitions")


def computed_together(frames: Sequence[Any], tables: Sequence[Table]) -> list[Table]:
    """Have the partitions of these Dask DataFrames or Series, which have as many each, come from common tasks.

    Each would otherwise have its own copy of a shuffle that they share, and the copies leave rows in different orders.
    """
    import dask.dataframe as dd

    frames = [(frame.to_frame() if frame.ndim == 1 else frame).clear_divisions() for frame in frames]
    plain = dict.fromkeys(["enforce_metadata", "align_dataframes", "transform_divisions"], False)
    tuples = dd.map_partitions(_side_by_side, *frames, meta=frames[0]._meta, **plain).to_delayed()
    return [
        replace(table, pieces=[DaskPiece(0, None, task, positions_of(table.types), part) for task in tuples])
        for part, table in enumerate(tables)
    ]


def _side_by_side(*partitions: pd.DataFrame) -> tuple[pd.DataFrame, ...]:
    return partitions


def is_shuffled(data: Any) -> bool:
    """Tell whether Dask moves a collection's rows between partitions, so that their order may differ between runs."""
    if is_dask_frame(data) and shuffles(data):
        return True
    graph = data.__dask_graph__() if dask.is_dask_collection(data) else ()
    return any(_SHUFFLE_TASK.search(name) for name in {str(key[0] if type(key) is tuple else key) for key in graph})


def shuffles(frame: Any) -> set[str]:
    """Name the shuffles that a Dask DataFrame or Series has been through. Columns of one frame have the same."""
    return {step._name for step in frame.expr.lower_completely().walk() if _SHUFFLE_STEP.search(type(step).__name__)}
