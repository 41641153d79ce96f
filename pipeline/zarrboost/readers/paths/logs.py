"""Folders with a log, which alone tells the files that count. Delta Lake's and Databricks' are read, others refused."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

from zarrboost.errors import InputError
from zarrboost.readers.paths import delta
from zarrboost.store.location import Location

Names = frozenset[str]  # of what is in a folder

_HUDI, _STREAM, _UNFINISHED = ".hoodie", "_spark_metadata", "_temporary"
LOG_FOLDERS = {delta.LOG, _HUDI, _STREAM, _UNFINISHED}
_KINDS_BY_NAME = {
    r"\.hoodie(_partition_metadata.*)?": "a Hudi table",
    _STREAM: "the output of a Spark stream",
    r"ducklake-.*\.parquet": "a DuckLake table",
    r"(delete_)?delta_\d{7}_\d{7}(_.*)?": "a transactional Hive table",
}
_TELLING_NAME = re.compile("|".join(_KINDS_BY_NAME))
_KINDS_BY_FOLDER = {  # with the names that such a folder holds
    "metadata": (r"v?\d.*\.metadata\.json(\.gz)?|snap-.*\.avro", "an Iceberg table"),
    "snapshot": (r"snapshot-\d+", "a Paimon table"),
}
_JOB = re.compile(r"-tid-(\d+)-")  # in the names of the files that Databricks writes


class Logs:
    """This looks for logs in the folders of files, and above them, since a source may be any part of a table."""

    def __init__(self) -> None:
        self.entries: dict[Location, delta.Entry] = {}  # the current files of all Delta Lake tables so far
        self._tables: dict[Location, list[Location]] = {}  # those files by table
        self._listed: dict[Location, Names] = {}
        self._probed: dict[Location, bool] = {}
        self._plain: set[tuple[Location, Names]] = set()  # folders, and names in them that are no logs
        self._in_delta: dict[tuple[Location, str | None], bool] = {}
        self._withdrawn: dict[Location, set[str]] = {}

    def enter(self, folder: Location, names: Names) -> list[Location] | None:
        """Take note of a folder's listing, and give its current files if it is a Delta Lake table."""
        self._listed[folder] = names
        return self._delta_files(folder) if delta.LOG in names else None

    def is_current(self, file: Location, root: str | None) -> bool:
        """Tell whether no log has a file as removed or unfinished.

        `root` is the path under which a search found it. With None the user named it, and answers for it wherever we
        cannot read the log.
        """
        if file in self.entries:
            return True
        folder = file.parent
        if (folder, root) not in self._in_delta:
            self._in_delta[folder, root] = self._find_log(folder, root)
        if self._in_delta[folder, root]:
            return file in self.entries
        if root is None and not _JOB.search(file.name):
            return True
        if folder not in self._withdrawn:
            self._withdrawn[folder] = _withdrawn_by_databricks(folder, self._names(folder))
        return file.name not in self._withdrawn[folder]

    def _find_log(self, folder: Location, root: str | None) -> bool:
        """Tell whether a folder is part of a Delta Lake table, and refuse one that a search found under another log."""
        upwards = list(self._upwards(folder, root))
        for above, names in upwards:  # first, since a Delta Lake table may keep other logs beside its own
            if delta.LOG in names and (root is not None or delta.is_readable()):
                self._delta_files(above)
                return True
        for above, names in upwards if root is not None else ():
            if (above, names) not in self._plain:
                _refuse_other_logs(above, names)
                self._plain.add((above, names))
        return False

    def _upwards(self, folder: Location, root: str | None) -> Iterator[tuple[Location, Names]]:
        """Yield a folder and those above it, each with the names in it that may be a log of that folder's files."""
        if root is None:
            yield folder, self._present(folder, [delta.LOG])
        else:
            yield folder, self._names(folder)
            while len(folder.path) > len(root) and folder.parent != folder:
                folder = folder.parent
                yield folder, self._names(folder)
        # Hudi's and Iceberg's files may lie in folders of any name. The others' lie only in partitions.
        in_partitions = True
        while (above := folder.parent).path not in ("", folder.path):
            in_partitions &= bool(re.search(r"=|^bucket-\d+$", folder.name))
            if not in_partitions and (root is None or not folder.can_be_listed):
                return
            names = [*LOG_FOLDERS, "snapshot"] if in_partitions else [_HUDI]
            names += ["metadata"] if folder.name == "data" else []
            yield above, self._present(above, [delta.LOG] if root is None else names)
            folder = above

    def _names(self, folder: Location) -> Names:
        if folder not in self._listed:
            paths = []
            with suppress(PermissionError, FileNotFoundError):
                paths = folder.fs.ls(folder.path, detail=False)
            self._listed[folder] = frozenset(posixpath.basename(path.rstrip("/")) for path in paths)
        return self._listed[folder]

    def _present(self, folder: Location, names: list[str]) -> Names:
        """Find which of these names a folder has. Each is asked for, since the folder may be too large to list."""
        for location in (folder / name for name in names):
            if location not in self._probed:
                self._probed[location] = False
                with suppress(PermissionError):  # one may be allowed to read the files, and nothing beside them
                    self._probed[location] = location.exists()
        return frozenset(name for name in names if self._probed[folder / name])

    def _delta_files(self, table: Location) -> list[Location]:
        if table not in self._tables:
            entries = delta.current_files(table)
            self.entries |= entries
            self._tables[table] = list(entries)
        return self._tables[table]


def _refuse_other_logs(folder: Location, names: Names) -> None:
    kinds = [
        kind
        for name in filter(_TELLING_NAME.fullmatch, names)
        for pattern, kind in _KINDS_BY_NAME.items()
        if re.fullmatch(pattern, name)
    ]
    for name, (pattern, kind) in _KINDS_BY_FOLDER.items():
        with suppress(PermissionError):
            if name in names and any(re.fullmatch(pattern, part.name) for part in (folder / name).children()):
                kinds.append(kind)
    if kinds:
        raise InputError(
            f"{folder} holds {min(kinds)}, whose log is not read, so its files may have rows that are removed, "
            "replaced or unfinished. Write the table out as plain Parquet, or pass a list of its current files."
        )
    # A job that has finished may leave the folder behind, but empty.
    if _UNFINISHED in names and (folder.fs.find((folder / _UNFINISHED).path) or not (folder / "_SUCCESS").exists()):
        raise InputError(
            f"{folder} is the output of a job that has not finished, as {_UNFINISHED} shows, so some rows may be "
            "missing. Wait for the job or run it again, or pass a list of the files to read."
        )


def _withdrawn_by_databricks(folder: Location, names: Names) -> set[str]:
    """Find the files that a commit has removed, and those that a job wrote but has not committed."""
    added: set[str] = set()
    removed: set[str] = set()
    jobs = set()
    for name in names:
        if marker := re.fullmatch(r"_(started|committed)_(\w+)", name):
            jobs.add(marker[2])
        if marker and marker[1] == "committed":
            try:
                with (folder / name).open() as file:
                    commit = json.load(file)
                added.update(commit.get("added", ()))
                removed.update(commit.get("removed", ()))
            except (ValueError, TypeError, AttributeError):
                raise InputError(
                    f"Cannot read {folder / name}, in which Databricks lists the files that count. Wait for the job "
                    "that writes it, or write the table again."
                ) from None
    of_jobs = {name for name in names if (job := _JOB.search(name)) and job[1] in jobs} if jobs else set()
    return removed | (of_jobs - added)
