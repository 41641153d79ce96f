"""Writing a stream of Arrow tables to one Parquet file, CSV file or Zarr group, or of a grid's blocks to Zarr."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from zarrboost.errors import InputError, raise_if_storage
from zarrboost.store.location import Location
from zarrboost.store.outputs import Output

_ZARR_MARK = "zarrboost_results"
_ZARR_CHUNK_ROWS = 1 << 18
_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_NUMBER = r"^[-+]?[0-9]*\.?[0-9]*([eE][-+]?[0-9]+)?$"  # or a sign alone, which computes nothing


def table_output(location: Location, overwrite: bool) -> Output:
    """Make the output for a table, in the format that its name ends in."""
    suffix = location.name.lower().rpartition(".")[2]
    if suffix not in _FORMATS:
        raise InputError(f"Cannot tell a format from the name {location.name!r}. End it in .parquet, .csv or .zarr.")
    kind, is_kind, _ = _FORMATS[suffix]
    return Output(location, kind, is_kind, overwrite)


def write_tables(output: Output, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    write = next(write for kind, _, write in _FORMATS.values() if kind == output.kind)
    with output.staged() as staging:
        write(staging, schema, tables)


def holds_grids(output: Output) -> bool:
    return output.kind == _FORMATS["zarr"][0]


def write_grid(output: Output, template: Any, regions: Iterable[tuple[tuple[slice, ...], Any]]) -> None:
    """Write the lazy variables of an xarray `template` by region. The values' last axis is over the variables."""
    import zarr

    _require_array_names(template.data_vars)
    with output.staged() as staging:
        store = staging.zarr_store(read_only=False)
        template.assign_attrs({_ZARR_MARK: 1}).to_zarr(store, compute=False, zarr_format=3, consolidated=False)
        arrays = [zarr.open_array(store, path=name, mode="r+", zarr_format=3) for name in template.data_vars]
        for region, values in regions:
            for position, array in enumerate(arrays):
                array[region] = values[..., position]


def _require_array_names(names: Iterable[str]) -> None:
    if unfit := [name for name in names if "/" in name or not name.strip(".") or name == "zarr.json"]:
        raise InputError(f"Zarr cannot hold an array named {unfit[0]!r}. Write Parquet or CSV instead.")


def _is_parquet(location: Location) -> bool:
    return not location.is_folder() and location.head(4) == b"PAR1"


def _is_csv(location: Location) -> bool:
    return not location.is_folder() and b"\0" not in location.head(4096)


def _is_zarr_results(location: Location) -> bool:
    try:
        with (location / "zarr.json").open() as file:
            return _ZARR_MARK in json.load(file)["attributes"]
    except (OSError, ValueError, KeyError) as error:
        raise_if_storage(error)
        return False


def _write_parquet(location: Location, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    repetitive = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with location.open("wb") as file, pq.ParquetWriter(file, schema, use_dictionary=repetitive) as writer:
        for table in tables:
            writer.write_table(table)
            pa.default_memory_pool().release_unused()


def _write_csv(location: Location, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with location.open("wb") as file, arrow_csv.CSVWriter(file, _inert(schema.empty_table()).schema) as writer:
        for batch in (batch for table in tables for batch in _inert(table).to_batches()):
            if len(batch):  # after an empty one, pyarrow before 24 writes the header again
                writer.write_batch(batch)


def _inert(table: pa.Table) -> pa.Table:
    """Put an apostrophe before each name and text that a spreadsheet would run as a formula."""

    def inert(texts: Any) -> Any:
        if texts.type not in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
            return texts
        texts = texts.cast(pa.string())
        formulas = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER))
        return pc.if_else(formulas, pc.binary_join_element_wise("'", texts, ""), texts)

    return pa.table(list(map(inert, table.columns)), inert(pa.array(table.column_names, pa.string())).to_pylist())


def _write_zarr(location: Location, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    import zarr

    _require_array_names(schema.names)
    group = zarr.create_group(location.zarr_store(read_only=False), attributes={_ZARR_MARK: 1}, zarr_format=3)
    create = partial(group.create_array, shape=(0,), chunks=(_ZARR_CHUNK_ROWS,), dimension_names=["row"])
    dtypes = [column.to_numpy().dtype for column in schema.empty_table().columns]
    arrays: list[Any] = [create(name, dtype=str if own == object else own) for name, own in zip(schema.names, dtypes)]
    for table in tables:
        for name, array, column in zip(schema.names, arrays, table.columns):
            if array.dtype.kind == "T":
                column = column.cast(pa.string()).fill_null("")
            elif column.null_count and array.dtype.kind in "biu":
                raise InputError(f"Zarr cannot hold the missing values in {name!r}. Write Parquet or CSV instead.")
            array.append(column.to_numpy())


_FORMATS = {
    "parquet": ("Parquet file", _is_parquet, _write_parquet),
    "csv": ("CSV file", _is_csv, _write_csv),
    "zarr": ("Zarr group of zarrboost's results", _is_zarr_results, _write_zarr),
}
