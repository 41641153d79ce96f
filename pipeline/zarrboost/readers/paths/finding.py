"""Finding the files that paths, globs and folders name, in natural order. No data is left out or comes twice."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from zarrboost.errors import InputError, SourceNotFoundError, shorten
from zarrboost.readers.paths import delta
from zarrboost.readers.paths.files import TABLE_SUFFIX, File, natural_key
from zarrboost.readers.paths.folders import Folder, folder_texts, typed
from zarrboost.readers.paths.logs import LOG_FOLDERS, Logs
from zarrboost.readers.paths.repeats import refuse_other_formats, refuse_same_files
from zarrboost.readers.types.arrow import plain_type
from zarrboost.store.location import Location, StorageOptions

_ZARR_FILES = {"zarr.json", ".zarray", ".zgroup"}
_NO_DATA_SUFFIXES = """
    md rst pdf htm html doc docx odt rtf tex ppt pptx names png jpg jpeg gif svg py pyc ipynb r rmd sql sh bat js css
    yaml yml toml ini cfg conf properties log lock crc md5 sha sha1 sha256 sha512 sig dvc done success manifest avsc bak
    orig swp zbm cbm zbc onnx joblib
"""
_NO_DATA_NAMES = [
    rf".*\.({'|'.join(_NO_DATA_SUFFIXES.split())})",
    r".*(metadata|schema|manifest|info|config|package|stats)\w*\.json",
    r"(model|params|parameters|settings|report|summary|metrics|state)\.json",  # a job's own, saved beside its table
    r"_?(readme|licen[cs]e|changelog|makefile)(\.txt)?",
    r"_(success|metadata|common_metadata|schema|manifest).*",
    r"thumbs\.db|.*\$folder\$|~\$.*|.*~",  # left by file browsers and editors
]
_NO_DATA = re.compile("|".join(_NO_DATA_NAMES), re.IGNORECASE)


def find_files(sources: Sequence[str | os.PathLike[str]], options: StorageOptions) -> tuple[list[File], list[Location]]:
    """Find the files, and the locations not to be written to. A glob or folder is sorted; a list keeps its order."""
    logs = Logs()
    found, matched = [], []
    paths: list[str] = []
    for source in sources:
        search = _Search(Location.of(source, options), logs)
        files = search.files(alone=len(sources) == 1)
        found += files
        paths += map(search.path_for_folders, files)
        matched += search.matches
    refuse_same_files(found)
    of_files = typed(list(map(folder_texts, paths)))
    examples = {part.partition("=")[0]: part for path in paths for part in path.split("/")[:-1] if "=" in part}
    return [_file(file, folders, logs.entries.get(file), examples) for file, folders in zip(found, of_files)], matched


class _Search:
    """The search for one source's files. They lie under the path `root`."""

    def __init__(self, source: Location, logs: Logs) -> None:
        self._source, self._logs = source, logs
        self._passed: list[Location] = []  # which are not read, though they may hold data
        self._stores: set[Location] = set()
        if source.exists():
            self._root = source.path if source.is_folder() else source.parent.path
            self.matches = [source]
        elif glob.has_magic(source.path):
            self._root = re.split(r"[*?\[]", source.path)[0].rpartition("/")[0]
            self.matches = list(filter(self._is_meant, source.matches()))
        else:
            raise SourceNotFoundError(f"There is no file or folder {source}. Check the path.")

    def files(self, alone: bool) -> list[Location]:
        """Give the files and stores in order. One that is named, and `alone`, is read whatever any log says."""
        source = self._source
        found = {file for match in self.matches for file in self._within(match)}
        if found == {source}:
            if not (alone or self._logs.is_current(source, None)):
                raise InputError(
                    f"{source} is no part of its table, whose Delta Lake log or _committed files have it as removed or "
                    "unfinished. Pass the table's folder, or for an earlier version copy the files elsewhere."
                )
            return [source]
        files = [file for file in found if self._logs.is_current(file, self._root)]
        passed = sorted(str(file) for file in self._passed if self._logs.is_current(file, self._root))
        if not files:
            others = f", only {shorten(passed, 3)}" if passed else ", only files that its log lacks" if found else ""
            raise SourceNotFoundError(f"No Parquet, CSV or Zarr data matches {source}{others}. Check the path.")
        if passed:
            raise InputError(
                f"{len(passed)} file(s) that may hold data would be passed over: {shorten(passed, 3)}. Only Parquet, "
                "CSV and Zarr are read, and no name that starts with an underscore. Convert, rename or move them, or "
                "choose the files to read with a list or a glob."
            )
        files.sort(key=lambda file: natural_key(file.path))
        refuse_other_formats([file for file in files if file not in self._logs.entries], self._root)
        return files

    def path_for_folders(self, file: Location) -> str:
        """Give the part of a path whose folders may be columns. A Zarr store is a folder itself."""
        path = file.path[len(self._root) :]
        return path.removesuffix(".zarr") + "/" if file in self._stores else path

    def _is_meant(self, match: Location) -> bool:
        """Tell whether a glob means a match: never within a log, and a hidden name only if it spells out its start."""
        spelled = {part[:1] for part in self._source.path[len(self._root) :].split("/")} & {".", "_"}
        *folders, name = match.path[len(self._root) :].strip("/").split("/")
        if LOG_FOLDERS.intersection(folders) or ("." not in spelled and any(own[:1] == "." for own in folders)):
            return False
        return name[:1] in spelled or not self._is_hidden(match)

    def _is_hidden(self, location: Location) -> bool:
        """Tell whether a name is a writer's own: it starts with a dot or an underscore, and is no partition's."""
        name = location.name
        if not name.startswith("_") or "=" in name:
            return name.startswith(".") or name in _ZARR_FILES
        if TABLE_SUFFIX.search(name) and not _NO_DATA.fullmatch(name):
            self._passed.append(location)
        return True

    def _within(self, location: Location) -> Iterator[Location]:
        if not location.is_folder():
            yield location
            return
        children = {
            location.at(entry["name"].rstrip("/")): entry for entry in location.fs.ls(location.path, detail=True)
        }
        names = frozenset(child.name for child in children)
        # A pool that has lost its own metadata is still known by its checksums.
        if names & _ZARR_FILES or ("checksums" in names and (location / "checksums/zarr.json").exists()):
            self._stores.add(location)
            yield location
        elif (current := self._logs.enter(location, names)) is not None:
            yield from current
        else:
            for child, entry in children.items():
                if child.path == location.path or self._is_hidden(child):
                    continue
                if entry["type"] == "directory" or (entry["type"] != "file" and child.is_folder()):
                    yield from self._within(child)
                elif _NO_DATA.fullmatch(child.name):
                    continue
                elif TABLE_SUFFIX.search(child.name) or "." not in child.name:
                    yield child
                elif entry.get("size"):
                    self._passed.append(child)


def _file(
    location: Location, folders: dict[str, Folder], entry: delta.Entry | None, examples: Mapping[str, str]
) -> File:
    stamp = location.stamp(fresh=False)
    if entry is None:
        return File(location, stamp, folders, example_folders=examples)
    for name, value in entry.partition.items():
        text = value.cast(pa.string())
        # The log has an empty text as missing, whatever the folder is called.
        folder = folders[name] if name in folders and value.is_valid else Folder(text, text, pa.string())
        folders[name] = folder._replace(value=value)
    columns = {name: plain_type(type_) for name, type_ in entry.columns.items()}
    return File(location, stamp, folders, columns, entry.deleted_rows)
