"""Replacing a pool where a folder cannot be swapped: the new rows lie inside it, and one small write points to them.

A writer notes the pointer, sees that it still owns its folder, revokes all others, and writes the pointer if that is
unchanged. So none of the folders that it saw can become the pool after that, and it may remove them.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress

from zarrboost.errors import StorageError
from zarrboost.store import layout
from zarrboost.store.location import Location
from zarrboost.store.staging import ID, Overtaken, Staging
from zarrboost.store.stamps import Stamp

POINTER = "generation"  # in the pool's attribute


def within(pool: Location, id_: str) -> Location:
    return pool / f"_{id_}"


def is_generation(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(f"_{ID}", name))


def is_current(pool: Location, staging: Staging) -> bool:
    try:
        return staging.folder.name.encode() in (pool / "zarr.json").head(1000)
    except FileNotFoundError:
        return False


def switch(pool: Location, staging: Staging, check: Callable[[], None]) -> None:
    """`check` refuses to replace what is there now."""
    marker = pool / "zarr.json"
    before = marker.stamp()
    check()
    if not staging.is_owned():
        raise Overtaken.at(pool)
    others = [child for child in pool.children() if child not in (marker, staging.folder)]
    for other in others:
        if is_generation(other.name):
            Staging(other).revoke()
    pointer = {layout.ATTRIBUTE: {"version": layout.VERSION, POINTER: staging.folder.name}}
    try:
        _write_unless_changed(marker, before, {"zarr_format": 3, "node_type": "group", "attributes": pointer}, staging)
    except OSError:
        if marker.stamp() == before:
            raise
        if not is_current(pool, staging):  # as it is if only the answer was lost
            raise Overtaken.at(pool) from None
    with suppress(OSError):  # the pool is whole, and the next job clears what stays
        staging.revoke()
        for other in others:
            other.remove()


def _write_unless_changed(marker: Location, before: Stamp | None, document: object, staging: Staging) -> None:
    """In one step on S3. Elsewhere another writer could come between the look and the write."""
    content, now = json.dumps(document).encode(), marker.stamp()
    if (now and now.version) != (before and before.version) or not staging.is_owned():
        raise Overtaken.at(marker.parent)
    if marker.is_local:
        with open(draft := (staging.folder / "pointer").path, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        return os.replace(draft, marker.path)
    if "s3" in marker.fs.protocol:
        try:
            return marker.fs.pipe_file(
                marker.path, content, **{"IfMatch": now.version} if now else {"IfNoneMatch": "*"}
            )
        except StorageError as error:
            if not re.search("NotImplemented|Unknown parameter", str(error)):  # from a server or a boto that is too old
                raise
    marker.fs.pipe_file(marker.path, content)
