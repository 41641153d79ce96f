"""Replacing a pool where a folder cannot be swapped: the new rows lie inside it, and one small write points to them.

A writer drafts the pointer in its own folder, sees that it still owns that, revokes all others, and puts its draft in
place. A revoked folder loses its draft, so none that the writer saw can become the pool, and it may remove them.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress

from zarrboost.errors import StorageError
from zarrboost.store import layout
from zarrboost.store.atomic.access import keep_access
from zarrboost.store.atomic.replacing import flush
from zarrboost.store.atomic.staging import ID, Overtaken, Staging
from zarrboost.store.location import Location
from zarrboost.store.stamps import Stamp

POINTER = "generation"  # in the pool's attribute
_DRAFT = "pointer"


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
    """Make the staged generation the pool's current one, unless `check` refuses to replace what is there now."""
    marker = pool / "zarr.json"
    before = marker.stamp()
    check()
    pointer = {layout.ATTRIBUTE: {"version": layout.VERSION, POINTER: staging.folder.name}}
    content = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": pointer}).encode()
    (staging.folder / _DRAFT).write(content)
    if not staging.is_owned():
        raise Overtaken.at(pool)
    others = [child for child in pool.children() if child not in (marker, staging.folder)]
    for other in others:
        if is_generation(other.name):
            _revoke(Staging(other))
    try:
        _write_unless_changed(marker, before, content, staging)
    except OSError:
        if marker.stamp() == before and staging.is_owned():
            raise
        if not is_current(pool, staging):  # as it is if only the answer was lost
            raise Overtaken.at(pool) from None
    with suppress(OSError):  # the pool is whole, and the next job clears what stays
        _revoke(staging)
        for other in others:
            other.remove()


def _revoke(staging: Staging) -> None:
    staging.revoke()
    (staging.folder / _DRAFT).remove_file()


def _write_unless_changed(marker: Location, before: Stamp | None, content: bytes, staging: Staging) -> None:
    """Put the draft in place unless the marker has changed. S3 checks that; elsewhere a rival takes the draft away."""
    draft, now = staging.folder / _DRAFT, marker.stamp()
    if (now and now.version) != (before and before.version) or not staging.is_owned():
        raise Overtaken.at(marker.parent)
    if marker.is_local:
        flush(draft)
        keep_access(staging.folder, marker.parent)
        return os.replace(draft.path, marker.path)
    if "s3" in marker.fs.protocol:
        try:
            return marker.fs.pipe_file(
                marker.path, content, **{"IfMatch": now.version} if now else {"IfNoneMatch": "*"}
            )
        except StorageError as error:
            if not re.search("NotImplemented|Unknown parameter", str(error)):  # from a server or a boto that is too old
                raise
    draft.copy_to(marker, len(content))
