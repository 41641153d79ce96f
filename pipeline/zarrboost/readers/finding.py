"""From paths, globs and folders to the files that they name, in natural order, with a word on any left out."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow as pa

from zarrboost import doubts
from zarrboost.errors import SourceNotFoundError, shorten
from zarrboost.readers import delta
from zarrboost.readers.files import File, natural_key
from zarrboost.readers.folders import Folder, folder_texts, typed
from zarrboost.readers.types.arrow import plain_type
from zarrboost.store.location import Location, StorageOptions

_ZARR_FILES = {"zarr.json", ".zarray", ".zgroup"}
_PACKED = r"(\.(gz|gzip|bz2|xz|zst|zstd|zip|snappy))?$"
_TABLE_FILE = re.compile(rf"(?i)\.(parquet|parq|pq|pqt|csv|tsv|tab|psv|txt){_PACKED}")
_NO_DATA = re.compile(
    r"(?i)\.(md|rst|pdf|html?|png|jpe?g|svg|py|pyc|ipynb|r|sql|sh|ya?ml|toml|ini|cfg|log|lock|crc|md5|sha\d*|dvc|zbm|cbm"
    r"|zbc|done|success|manifest)$|(metadata|schema|manifest|info|config|package|stats)\w*\.json$|^thumbs\.db$|\$folder\$$"
)
_OTHER_LOGS = {
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark stream",
    "_temporary": "the output of a job that has not finished",
}
_LOGGED_PARTS = {
    r"/metadata/[^/]*\.metadata\.json$|/metadata/snap-[^/]*\.avro$": "an Iceberg table",
    r"/snapshot/snapshot-\d+$": "a Paimon table",
    r"/ducklake-[^/]*\.parquet$": "a DuckLake table",
    r"/(delete_)?delta_\d+_\d+[^/]*/": "a transactional Hive table",
}


def find_files(sources: Sequence[str | os.PathLike[str]], options: StorageOptions) -> tuple[list[File], list[Location]]:
    """The files, and the places that must not be written to. Each glob or folder is sorted; a list keeps its order."""
    search, found, places = _Search(), [], []
    for source in sources:
        location = Location.of(source, options)
        matches, root = [location], location.path if location.is_folder() else location.parent.path
        if glob.has_magic(location.path) and not location.exists():
            matches = location.matches()
            root = re.split(r"[*?\[]", location.path)[0].rpartition("/")[0]
            matches = [match for match in matches if not search.is_hidden(match, root)]
        elif not location.exists():
            raise SourceNotFoundError(f"There is no file or folder {location}. Check the path.")
        files = {file for match in matches for file in search.within(match)}
        if files != {location}:
            files = {file for file in files if search.is_current(file)}
        elif len(sources) > 1 and not search.is_current(location):
            search.stale.append(location)
        if not files:
            others = f", only {shorten([file.name for file in search.passed], 3)}" if search.passed else ""
            raise SourceNotFoundError(f"No Parquet, CSV or Zarr data matches {location}{others}. Check the path.")
        found += [(file, root) for file in sorted(files, key=lambda file: natural_key(file.path))]
        places += matches
    search.warn()
    of_files = typed([folder_texts(file.path[len(root) :]) for file, root in found])
    return [search.file(file, folders) for (file, _), folders in zip(found, of_files)], places


class _Search:
    def __init__(self) -> None:
        self.passed: list[Location] = []
        self.stale: list[Location] = []  # named by the user, though a log has removed them
        self._logs: dict[Location, dict[Location, delta.Entry] | None] = {}  # by folder; None where all files count
        self._probed: set[Location] = set()
        self._entries: dict[Location, delta.Entry] = {}

    def is_hidden(self, location: Location, root: str) -> bool:
        """Names that start with a dot or an underscore are a writer's own, and so is what a glob finds in a log."""
        parts = location.path[len(root) :].strip("/").split("/")
        if delta.LOG in parts[:-1] or _OTHER_LOGS.keys() & parts[:-1]:
            return True
        if (name := location.name).startswith("_") and ("=" in name or _TABLE_FILE.search(name)):
            self.passed.append(location)
        return name.startswith((".", "_"))

    def within(self, location: Location) -> Iterator[Location]:
        entries = location.fs.ls(location.path, detail=True) if location.is_folder() else None
        children = {location.at(entry["name"].rstrip("/")): entry for entry in entries or ()}
        names = {child.name for child in children}
        # A pool that has lost its own metadata is still known by its checksums.
        is_zarr = names & _ZARR_FILES or ("checksums" in names and (location / "checksums/zarr.json").exists())
        if entries is None or is_zarr:
            yield location
        elif (current := self._log(location, names)) is not None:
            yield from current
        else:
            for child, entry in children.items():
                if child.path == location.path or self.is_hidden(child, location.path):
                    continue
                _warn_of_logged_part(child)
                if entry["type"] == "directory" or (entry["type"] != "file" and child.is_folder()):
                    yield from self.within(child)
                elif _TABLE_FILE.search(child.name) or "." not in child.name:
                    yield child
                elif entry.get("size") and not _NO_DATA.search(child.name):
                    self.passed.append(child)

    def is_current(self, file: Location) -> bool:
        """A glob or a partition's folder may lead into a table without passing its log."""
        folder = file.parent
        while "=" in folder.name and self._logs.get(folder) is None:
            folder = folder.parent
        if file not in self._entries and folder not in self._probed:
            self._probed.add(folder)
            with suppress(PermissionError):  # one may be allowed to read the files, and nothing beside them
                if folder not in self._logs:
                    self._log(folder, {name for name in (delta.LOG, *_OTHER_LOGS) if (folder / name).exists()})
                if folder.name == "data" and (folder.parent / "metadata").is_folder():
                    for path in folder.fs.ls((folder.parent / "metadata").path, detail=False):
                        _warn_of_logged_part(folder.at(path))
        return file in self._entries or self._logs.get(folder) is None

    def file(self, location: Location, folders: dict[str, Folder]) -> File:
        if (entry := self._entries.get(location)) is None:
            return File(location, location.stamp(fresh=False), folders)
        for name, value in entry.partition.items():
            text = value.cast(pa.string())
            folders[name] = folders.get(name, Folder(text, text, pa.string()))._replace(value=value)
        columns = {name: plain_type(type_) for name, type_ in entry.columns.items()}
        return File(location, location.stamp(fresh=False), folders, columns, entry.deleted_rows)

    def warn(self) -> None:
        if self.passed:
            doubts.warn(
                f"{len(self.passed)} file(s) or folder(s) that may hold data are passed over: "
                f"{shorten(sorted(map(str, self.passed)), 3)}. Only Parquet, CSV and Zarr are read, and no name that "
                "starts with an underscore. Convert or rename them, or list the files to read."
            )
        if self.stale:
            doubts.warn(
                f"{shorten(map(str, self.stale), 3)} are read as named, but their Delta Lake table has removed them. "
                "Pass the table's folder."
            )

    def _log(self, folder: Location, names: set[str]) -> dict[Location, delta.Entry] | None:
        for name in names & _OTHER_LOGS.keys():
            _warn_of_log(str(folder), _OTHER_LOGS[name])
        if self._logs.get(folder) is None:
            self._logs[folder] = delta.current_files(folder) if delta.LOG in names else None
            self._entries |= self._logs[folder] or {}
        return self._logs[folder]


def _warn_of_logged_part(part: Location) -> None:
    for pattern, kind in _LOGGED_PARTS.items():
        if found := re.search(pattern, part.path):
            _warn_of_log(str(part.at(part.path[: found.start()])), kind)


def _warn_of_log(folder: str, kind: str) -> None:
    doubts.warn(
        f"{folder} is {kind}, whose log is not read. Its files may hold rows that are removed, replaced or unfinished. "
        "Write the table out as plain Parquet, or list its current files."
    )
