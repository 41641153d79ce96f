"""From paths, globs and folders to the files that they name, in natural order."""

from __future__ import annotations

import glob
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from zarrboost.errors import InputError, SourceNotFoundError
from zarrboost.readers.columns import Column
from zarrboost.store.location import Location, StorageOptions

_TABLE_FILE = re.compile(r"\.(parquet|parq|pq|(csv|tsv|tab|psv|txt)(\.(gz|bz2|xz|zst|zip))?)$|^[^.]*$", re.IGNORECASE)
_ZARR_FILES = {"zarr.json", ".zarray", ".zgroup"}
_PARTITION_TYPES = [(r"-?[0-9]{1,18}", pa.int64()), (r"-?[0-9]+\.[0-9]+", pa.float64()), (r"(?s).*", pa.string())]
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class File:
    """A file or Zarr store, with the columns that its `name=value` folders give it."""

    location: Location
    partition: dict[str, pa.Scalar]

    def with_partition_types(self, types: dict[str, pa.DataType]) -> dict[str, pa.DataType]:
        return types | {name: value.type for name, value in self.partition.items() if name not in types}

    def own_columns(self, wanted: Sequence[str], present: Container[str]) -> list[str]:
        """The wanted columns that must be read from the file itself."""
        if missing := [name for name in wanted if name not in present and name not in self.partition]:
            raise InputError(f"{self.location} lacks the column {missing[0]!r}. Add it, or leave the file out.")
        return [name for name in wanted if name in present]

    def partition_columns(self, names: Sequence[str], n_rows: int) -> dict[str, Column]:
        return {name: pa.repeat(value, n_rows) for name, value in self.partition.items() if name in names}

    @contextmanager
    def reading(self, kind: str) -> Iterator[None]:
        """Name the file in what goes wrong while it is parsed."""
        try:
            yield
        except InputError:
            raise
        except FileNotFoundError:
            raise self.location.unseen() from None
        except (ConnectionError, PermissionError, TimeoutError, MemoryError):
            raise
        except (pa.ArrowException, OSError, EOFError, UnicodeError) as error:
            raise InputError(f"Cannot read {self.location} as {kind}: {error}") from error


@contextmanager
def reading_chunks(origin: Location | None) -> Iterator[None]:
    """Name the Zarr store in what goes wrong while its chunks are read."""
    if origin is not None and origin.is_local and not origin.exists():
        raise origin.unseen()  # Zarr would read every chunk as the fill value
    try:
        yield
    except InputError:
        raise
    except (RuntimeError, ValueError) as error:
        raise InputError(f"Cannot read the chunks of {origin or 'the table'} ({error}). Write it again.") from error


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sorts part-2 before part-10."""
    return [int(run) if index % 2 else run for index, run in enumerate(re.split(r"([0-9]+)", text))], text


def find_files(sources: Sequence[Any], storage_options: StorageOptions) -> tuple[list[File], list[Location]]:
    """The files, and the places that must not be written to. Each glob or folder is sorted; a list keeps its order."""
    found: list[tuple[Location, str]] = []
    places = []
    for source in sources:
        location = Location.of(source, storage_options)
        matches, root = [location], location.path if location.is_folder() else location.parent.path
        if glob.has_magic(location.path) and not location.exists():
            matches = [location.at(path) for path in location.fs.glob(location.path)]
            matches = [match for match in matches if not match.name.startswith((".", "_"))]
            root = re.split(r"[*?\[]", location.path)[0].rpartition("/")[0]
        elif not location.exists():
            raise SourceNotFoundError(f"There is no file or folder {location}. Check the path.")
        files = [file for match in matches for file in _files_within(match)]
        if not files:
            raise SourceNotFoundError(f"No Parquet, CSV or Zarr data matches {location}. Check the path.")
        found += [(file, root) for file in sorted(set(files), key=lambda file: natural_key(file.path))]
        places += matches
    partitions = _typed([_partition(file.path[len(root) :]) for file, root in found])
    return [File(file, partition) for (file, _), partition in zip(found, partitions)], places


def _files_within(location: Location) -> Iterator[Location]:
    entries = location.fs.ls(location.path, detail=True) if location.is_folder() else None
    children = {location.at(entry["name"].rstrip("/")): entry["type"] for entry in entries or ()}
    names = {child.name for child in children}
    # A pool that has lost its own metadata is still known by its checksums.
    is_zarr = names & _ZARR_FILES or ("checksums" in names and (location / "checksums/zarr.json").exists())
    if entries is None or is_zarr:
        yield location
        return
    for child, kind in children.items():
        if child.name.startswith((".", "_")) or child.path == location.path:
            continue
        if kind == "directory":
            yield from _files_within(child)
        elif _TABLE_FILE.search(child.name):
            yield child


def _partition(relative_path: str) -> dict[str, str | None]:
    pairs = [folder.split("=", 1) for folder in relative_path.split("/")[:-1] if "=" in folder]
    return {unquote(name): None if value == _HIVE_NULL else unquote(value) for name, value in pairs}


def _typed(partitions: list[dict[str, str | None]]) -> list[dict[str, pa.Scalar]]:
    """Arrow scalars: numbers for a column whose every value is written as one, and otherwise text."""
    ranks: dict[str, int] = {}
    for name, value in {pair for partition in partitions for pair in partition.items()}:
        rank = next(at for at, (form, _) in enumerate(_PARTITION_TYPES) if value is None or re.fullmatch(form, value))
        ranks[name] = max(ranks.get(name, 0), rank)
    return [
        {name: pa.scalar(value, pa.string()).cast(_PARTITION_TYPES[ranks[name]][1]) for name, value in texts.items()}
        for texts in partitions
    ]
