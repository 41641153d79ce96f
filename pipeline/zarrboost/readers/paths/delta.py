"""Delta Lake tables, whose folders keep files and rows that their log has removed."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.store.location import Location

LOG = "_delta_log"


class Entry(NamedTuple):
    """The facts that the log has about a file that is part of the table."""

    partition: dict[str, pa.Scalar]
    columns: dict[str, pa.DataType]  # the table's others, some of which may be younger than the file
    deleted_rows: Array | None


def is_readable() -> bool:
    """Tell whether the library that reads the log is installed."""
    return find_spec("deltalake") is not None


def current_files(table: Location) -> dict[Location, Entry]:
    if not is_readable():
        raise InputError(
            f"{table} is a Delta Lake table, whose log tells which of its files and rows count. To read it, run `pip "
            "install deltalake`, or `pip install '.[delta]'` in a clone of zarrboost."
        )
    import deltalake

    try:
        with _local_log(table) as folder:
            delta = deltalake.DeltaTable(folder)
            if delta.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
                raise InputError(
                    f"The Delta Lake table {table} maps its columns to other names in its files, which is not "
                    "supported. Write it out as Parquet."
                )
            schema, keys = pa.schema(delta.schema().to_arrow()), delta.metadata().partition_columns
            added = pa.table(delta.get_add_actions(flatten=True))
            deleted = {}
            if "deletionVectors" in (delta.protocol().reader_features or ()):
                for batch in pa.RecordBatchReader.from_stream(delta.deletion_vectors()):
                    for path, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"]):
                        within = os.path.relpath(unquote(urlsplit(path).path), os.path.realpath(folder))
                        deleted[within] = np.flatnonzero(~kept.values.to_numpy(zero_copy_only=False))
    except deltalake.exceptions.DeltaError as error:
        raise InputError(f"Cannot read the log of the Delta Lake table {table} ({error}). Repair the table.") from None
    columns = {field.name: field.type for field in schema if field.name not in keys}
    entries = {}
    for row, path in enumerate(map(unquote, added["path"].to_pylist())):
        file = table.at(table.fs._strip_protocol(path)) if re.match(r"/|\w+:/", path) else table / path
        entries[file] = Entry({key: added[f"partition.{key}"][row] for key in keys}, columns, deleted.pop(path, None))
    if deleted:
        raise InputError(f"The Delta Lake table {table} deletes rows of files outside it. Write it out as Parquet.")
    return entries


@contextmanager
def _local_log(table: Location) -> Iterator[str]:
    """Yield a local folder with the table's log. A remote one is copied, as the library wants options of its own."""
    if table.is_local:
        yield table.path
        return
    with tempfile.TemporaryDirectory(prefix="zarrboost-") as folder:
        paths = [path for path in table.fs.find(table.path) if re.search(f"/{LOG}/|/deletion_vector_", path)]
        table.fs.get(paths, [folder + path.removeprefix(table.path) for path in paths])
        yield folder
