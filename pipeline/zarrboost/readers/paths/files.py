"""A file of a table, and naming it in what goes wrong while it is read."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import pyarrow as pa

from zarrboost.arrays import Array
from zarrboost.errors import InputError, StorageError, raise_if_storage
from zarrboost.readers.paths.folders import Folder
from zarrboost.readers.table import Wanted
from zarrboost.readers.types.columns import Column
from zarrboost.store.location import Location
from zarrboost.store.stamps import Stamp, require_same, unseen

_PACKED = r"\.(gz|gzip|bz2|xz|zst|zstd|zip|snappy)"
# Parquet's writers put their codec before the suffix, and text files have it after.
TABLE_SUFFIX = re.compile(rf"(?i)({_PACKED})?\.(parquet|parq|pq|pqt|csv|tsv|tab|psv|txt|zarr)({_PACKED})?$")


@dataclass(frozen=True, eq=False)
class File:
    """A file or Zarr store, with the columns that its `name=value` folders give it."""

    location: Location
    stamp: Stamp | None
    folders: Mapping[str, Folder]
    logged: Mapping[str, pa.DataType] = field(default_factory=dict)  # its table's other columns, if a log lists them
    deleted_rows: Array | None = None
    example_folders: Mapping[str, str] = field(default_factory=dict)  # one of any file for each column, for messages

    def with_outer_types(self, types: dict[str, pa.DataType]) -> dict[str, pa.DataType]:
        """Give the columns of a file that has these. Any that a log lacks are its writer's own, such as row ids."""
        outer = {**self.logged, **{name: folder.value.type for name, folder in self.folders.items()}}
        if self.logged:
            types = {name: type_ for name, type_ in types.items() if name in outer}
        return types | {name: type_ for name, type_ in outer.items() if name not in types}

    def own_columns(self, wanted: Sequence[str], present: Container[str]) -> list[str]:
        """List the wanted columns that must be read from the file itself, or refuse a file that lacks one."""
        for name in wanted:
            if name not in present and name not in self.folders and name not in self.logged:
                example = self.example_folders.get(name)
                others = f", which other files have from folders such as {example}" if example else ""
                raise InputError(f"{self.location} lacks the column {name!r}{others}. Add it, or leave the file out.")
        return [name for name in wanted if name in present]

    def outer_columns(
        self, wanted: Wanted, n_rows: int, own: Sequence[str]
    ) -> tuple[dict[str, Column], dict[str, Column]]:
        """Make a batch's wanted columns that are not the file's `own`: all as values, and some as categories."""
        columns, written = {}, {}
        for name in set(wanted.names).difference(own) if len(own) < len(wanted.names) else ():
            folder = self.folders.get(name)
            columns[name] = pa.repeat(folder.value, n_rows) if folder else pa.nulls(n_rows, self.logged[name])
            if folder and name in wanted.categories:
                written[name] = pa.repeat(folder.level(wanted.categories[name]), n_rows)
        return columns, written

    def require_unchanged(self) -> None:
        """Refuse a file that has changed since the job opened it. Called after a read, this vouches for that read."""
        require_same(self.location, self.stamp, self.location.stamp())

    @contextmanager
    def reading(self, kind: str) -> Iterator[None]:
        """Name the file in what goes wrong while it is parsed."""
        try:
            yield
        except (InputError, pa.ArrowException, OSError, EOFError, UnicodeError, IndexError) as error:
            with suppress(StorageError):
                self.require_unchanged()
            raise_if_storage(error)
            if isinstance(error, InputError | IndexError):
                raise
            if isinstance(error, FileNotFoundError):
                raise unseen(self.location) from None
            raise InputError(f"Cannot read {self.location} as {kind}: {error}") from error


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Give the key that sorts part-2 before part-10."""
    return [int(run) if index % 2 else run for index, run in enumerate(re.split(r"([0-9]+)", text))], text
