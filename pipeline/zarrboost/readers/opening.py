"""Recognizing what a user passes as a table. Nothing is read but metadata and the start of CSV files."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from dask.base import is_dask_collection

from zarrboost import input_warnings
from zarrboost.errors import InputError, shorten
from zarrboost.readers.collections import dask_table, is_dask_frame
from zarrboost.readers.csv.options import way_out
from zarrboost.readers.csv.tables import csv_tables
from zarrboost.readers.grids.tables import grid_table
from zarrboost.readers.grids.variables import is_data_array, is_dataset, masks_zeros
from zarrboost.readers.memory import memory_table
from zarrboost.readers.parquet import parquet_table
from zarrboost.readers.paths.files import File
from zarrboost.readers.paths.finding import find_files
from zarrboost.readers.paths.folders import padded_widths
from zarrboost.readers.paths.partitions import with_folders
from zarrboost.readers.paths.repeats import refuse_same_files
from zarrboost.readers.request import Request
from zarrboost.readers.stored import as_one_pool, stored_table
from zarrboost.readers.table import Table, require_width
from zarrboost.readers.types.arrow import common_type
from zarrboost.store.pool import StoredPool, is_pool

_PATHS = (str, os.PathLike, StoredPool)


def open_table(data: Any, request: Request) -> Table:
    single_column = request.single_column
    if data is None:
        raise InputError("The table is None. Pass an array, a DataFrame, a path or a pool.")
    if type(data._meta if is_dask_frame(data) else data).__module__.startswith("cudf.core."):
        way = "to_backend('pandas')" if is_dask_frame(data) else "to_arrow(), or to_cupy() if it has only numbers"
        raise InputError(f"cuDF's tables are not read. Pass this one's {way}.")
    if isinstance(data, _PATHS):
        return _open_paths([data], request)
    if isinstance(data, list | tuple) and data and not single_column and all(isinstance(item, _PATHS) for item in data):
        return _open_paths(data, request)
    if "zarr" in sys.modules and isinstance(data, sys.modules["zarr"].Array | sys.modules["zarr"].Group):
        from zarrboost.readers.zarr_tables import zarr_table

        return zarr_table(data, request)
    if is_data_array(data) and single_column:
        table = open_table(data.data, request)
        return replace(table, masked_zeros=list(table.types) if masks_zeros(data) else ())
    if is_data_array(data) or is_dataset(data):
        return grid_table(data, request)
    return dask_table(data, single_column) if is_dask_collection(data) else memory_table(data, single_column)


def _open_paths(sources: Sequence[Any], request: Request) -> Table:
    pools = [stored_table(source) for source in sources if isinstance(source, StoredPool)]
    paths = [source for source in sources if not isinstance(source, StoredPool)]
    if pools:
        pools = [_open_paths([source], request) for source in sources] if paths else pools
        refuse_same_files(location for pool in pools for location in pool.locations)
        return _concatenate(pools)
    files, locations = find_files(paths, request.storage_options)
    padded = padded_widths([file.folders for file in files])
    if request.may_match:  # one file is kept in any case, to tell the columns
        files = [file for file in files if request.may_match(file.folders, padded)] or files[:1]
    tables = [_open_binary(file, request) for file in files]
    texts = iter(csv_tables([file for file, table in zip(files, tables) if table is None], request.csv_options))
    parts = [replace(table or next(texts), locations=[file.location]) for file, table in zip(files, tables)]
    table = _concatenate(parts)
    require_width(len(table.header.schema.names if table.header else table.types))
    return replace(table, locations=locations, padded=padded, held=any(own.in_this_process for own in locations))


def _open_binary(file: File, request: Request) -> Table | None:
    """Open the table in a pool, a Zarr store or a Parquet file, or give None for a text file."""
    location = file.location
    if location.is_folder():
        from zarrboost.readers.zarr_tables import open_zarr, zarr_table

        if not is_pool(location):
            return with_folders(zarr_table(open_zarr(location), request), file)
        table = stored_table(StoredPool(location))
        if absent := [name for name in file.folders if name not in table.types]:
            input_warnings.warn(
                f"A stored pool has only the features that it was quantized with, so not its folders' "
                f"{shorten(absent)}. To use them, quantize a table that has them."
            )
        return table
    start = location.head(4)
    if start == b"PAR1" or (start and location.name.lower().endswith((".parquet", ".parq", ".pq"))):
        return parquet_table(file)
    return None


def _concatenate(tables: Sequence[Table]) -> Table:
    tables = [table for table in tables if table.pieces] or tables[:1]
    if len(tables) == 1:
        return tables[0]
    if any(table.header for table in tables):
        tables = as_one_pool(tables)
    types: dict[str, pa.DataType] = {}
    features: dict[str, None] = {}
    for table in tables:
        for name, type_ in table.types.items():
            known = types.get(name, type_)
            if (common := known if known == type_ else common_type(known, type_)) is None:
                raise InputError(
                    f"The column {name!r} has the type {type_} in {table.locations[0]}, but {known} in an earlier "
                    "file, and nothing tells how the two compare. Give it one type."
                )
            types[name] = common
        if table.named != tables[0].named:
            raise InputError(
                f"Of {table.locations[0]} and {tables[0].locations[0]}, only one has names for its columns. Give both "
                f"a header, or name the columns with {way_out('column_names', ['...'])}."
            )
        if not table.named and len(table.types) != len(tables[0].types):
            raise InputError(f"{table.locations[0]} and {tables[0].locations[0]} differ in their number of columns.")
        features.update(dict.fromkeys(table.types if table.features is None else table.features))
    return replace(
        tables[0],
        types=types,
        grid=None,
        loose_names=all(table.loose_names for table in tables),
        dialects={file: dialect for table in tables for file, dialect in table.dialects.items()},
        features=list(features),
        pieces=[piece for table in tables for piece in table.pieces],
        held=any(table.held for table in tables),
        read_bytes=max(table.read_bytes for table in tables),
        fast_read_bytes=max(table.fast_read_bytes for table in tables),
        locations=[location for table in tables for location in table.locations],
    )
