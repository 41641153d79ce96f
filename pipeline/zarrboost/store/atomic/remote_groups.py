"""Replacing a Zarr group on object storage, which can neither rename a folder nor lock one.

A job changes the group only by copying its own staged objects. One that overtakes it removes those first, and so
stops it for certain, however late its requests arrive. Removals cannot be stopped in this way. A job announces them,
and one that overtakes it leaves it spares of the objects that they might hit.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from zarrboost.store.atomic.staging import Overtaken, Staging, left_beside
from zarrboost.store.location import REQUESTS_AT_ONCE, Location

_METADATA = "zarr.json"
_UNFINISHED = b"zarrboost is replacing these results, or was stopped while it did.\n"  # which no Zarr can open
_BLANK, _REMOVALS, _SPARES = "blank", "removals", "spares"  # in a staging folder


def is_unfinished(group: Location) -> bool:
    """Tell whether a job has begun to replace this group. A copy that is under way, or has failed, is empty."""
    marker = group / _METADATA
    return not group.is_local and marker.is_file() and marker.head(len(_UNFINISHED)) in (_UNFINISHED, b"")


def replace_group(staging: Staging, target: Location) -> None:
    """Replace a group. Old metadata is blanked first and new metadata comes last, so no mixture can be opened."""
    sizes, blank = _sizes(staging.place), staging.folder / _BLANK
    blank.write(_UNFINISHED)
    rivals = [Staging(folder) for folder in left_beside(target) if folder != staging.folder]
    for rival in rivals:
        rival.revoke()
    if not staging.is_owned():  # of two jobs that see each other, at most one gets past this
        raise Overtaken.at(target)
    for rival in rivals:
        _stop(rival, staging.place, sizes)

    blank.copy_to(target / _METADATA, len(_UNFINISHED))
    old = _sizes(target)
    _each(lambda key: blank.copy_to(target / key, len(_UNFINISHED)), _of_arrays(old))
    if stale := sorted(old.keys() - sizes.keys()):
        _remove(stale, staging, target)
    arrays = _of_arrays(sizes)
    for keys in sorted(sizes.keys() - {*arrays, _METADATA}), arrays, [_METADATA]:
        _copy(staging.place, target, {key: sizes[key] for key in keys})


def _stop(rival: Staging, place: Location, keys: Iterable[str]) -> None:
    """Remove what another job could copy. It may be dead, and then the next job clears any spares."""
    (rival.folder / _BLANK).remove_file()
    _each(lambda key: (rival.folder / key).remove_file(), _sizes(rival.folder).keys() - {_REMOVALS})
    at_risk = set()
    with suppress(FileNotFoundError), (rival.folder / _REMOVALS).open() as file:
        at_risk = set(json.load(file)).intersection(keys)
    rival.folder.remove()
    _each(lambda key: place.fs.cp_file((place / key).path, (rival.folder / _SPARES / key).path), at_risk)


def _remove(keys: list[str], staging: Staging, target: Location) -> None:
    announcement, spares = staging.folder / _REMOVALS, staging.folder / _SPARES
    announcement.write(json.dumps(keys).encode())
    if not (staging.folder / _BLANK).stamp():
        raise Overtaken.at(target)
    try:
        _each(lambda key: (target / key).remove_file(), keys)
    finally:
        _copy(spares, target, _sizes(spares))
    announcement.remove_file()


def _copy(source: Location, target: Location, sizes: dict[str, int]) -> None:
    _each(lambda key: (source / key).copy_to(target / key, sizes[key]), sizes)


def _sizes(folder: Location) -> dict[str, int]:
    """List the objects under a folder, by their paths within it."""
    folder.fs.invalidate_cache()
    found = folder.fs.find(folder.path, detail=True)
    return {path.removeprefix(folder.path + "/"): info["size"] for path, info in found.items()}


def _of_arrays(keys: Iterable[str]) -> list[str]:
    """Pick the keys of arrays' metadata."""
    return [key for key in keys if key.endswith("/" + _METADATA)]


def _each(request: Callable[[str], object], keys: Iterable[str]) -> None:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        list(threads.map(request, keys))
