"""Refusing sources that would give the same rows twice."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable

from zarrboost.errors import InputError
from zarrboost.readers.paths.files import TABLE_SUFFIX
from zarrboost.readers.paths.folders import folder_texts
from zarrboost.store.location import Location

_FORMAT_FOLDER = re.compile(r"(?i)parquet|csv|tsv|zarr")


def refuse_same_files(files: Iterable[Location]) -> None:
    """Refuse a file that comes twice, by its name or by a link. Partitions may share one, since they add columns."""
    seen: dict[Hashable, Location] = {}
    real_folders: dict[Location, Location] = {}
    for file in files:
        if (folder := file.parent) not in real_folders:
            real_folders[folder] = folder.resolved()
        real = file.resolved() if file.is_link() else real_folders[folder] / file.name
        key = real, *folder_texts(file.path).items()
        if key in seen:
            cause = "comes twice among the sources" if seen[key] == file else f"is the same file as {seen[key]}"
            raise InputError(
                f"{file} {cause}, so its rows would be read twice. Pass it once, with weights if it should count more."
            )
        seen[key] = file


def refuse_other_formats(files: Iterable[Location], root: str) -> None:
    """Refuse files or folders under `root` whose paths differ only in their format, as sales.csv and sales.parquet."""
    seen: dict[tuple[str, ...], tuple[str, ...]] = {}
    for file in files:
        parts = tuple(file.path[len(root) :].strip("/").split("/"))
        stems: tuple[str, ...] = ()
        for depth, part in enumerate(parts, 1):
            if depth < len(parts) and _FORMAT_FOLDER.fullmatch(part):
                continue
            stems += (part if depth < len(parts) and "=" in part else TABLE_SUFFIX.sub("", part),)
            other, own = seen.setdefault(stems, parts[:depth]), parts[:depth]
            # Folders such as csv/2026 and parquet/2026 may still hold different files.
            if other != own and (depth == len(parts) or other[-1] != part):
                raise InputError(
                    f"{'/'.join(other)} and {'/'.join(own)} in {file.at(root)} look like one table in two formats, "
                    "whose rows would be read twice. Pass one of them, or a list of both if their rows differ."
                )
