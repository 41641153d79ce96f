"""`Stamp`: what tells that files are still the ones that a job began with."""

from __future__ import annotations

import os
import socket
import time
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from zarrboost.documents import Document
from zarrboost.errors import InputError, SourceNotFoundError

_HOST = socket.gethostname()
_VERSIONS = "ETag", "etag", "generation", "md5Hash", "mtime", "LastModified", "last_modified", "updated", "created"


class Stamp(NamedTuple):
    size: int
    version: str
    host: str = ""  # that saw a local file
    modified: float = 0.0
    taken: float = 0.0

    @classmethod
    def of_status(cls, status: os.stat_result) -> Stamp:
        return cls(status.st_size, f"{status.st_ino} {status.st_mtime_ns}", _HOST, status.st_mtime, time.time())

    @classmethod
    def of_info(cls, info: Document) -> Stamp:
        return cls(info.get("size") or 0, next((str(info[key]) for key in _VERSIONS if info.get(key)), ""))

    @classmethod
    def of_all(cls, stamps: Sequence[Stamp | None]) -> Stamp | None:
        """Make one stamp that changes with any of these, or give None if no file is there."""
        if not (present := [stamp for stamp in stamps if stamp]):
            return None
        sizes, versions = (zlib.crc32(repr([stamp and stamp[part] for stamp in stamps]).encode()) for part in (0, 1))
        return present[0]._replace(size=sizes, version=str(versions), modified=max(one.modified for one in present))

    def still_holds(self, now: Stamp) -> bool:
        """Tell whether the file is unchanged. Another machine's copy counts, unless it was written during the job."""
        is_copy = now.host != self.host and now.modified <= self.taken
        return now.size == self.size and (now.version == self.version or is_copy)


def require_same(place: object, earlier: Stamp | None, now: Stamp | None) -> None:
    if earlier and not now:
        raise unseen(place)
    if now and not (earlier and earlier.still_holds(now)):
        raise InputError(f"{place} has changed since the job opened it. Run it again, when nothing writes there.")


def unseen(place: object) -> SourceNotFoundError:
    """Make the error for a task that does not find what the caller found."""
    return SourceNotFoundError(
        f"{place} is gone, or the workers cannot see it. On a cluster, use storage that all workers share."
    )
