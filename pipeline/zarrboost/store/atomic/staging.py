"""Where a job writes an output before that takes its place, and how what dead jobs left there is cleared.

A staging folder has the file `owner`. Whoever clears the folder removes that first, and a job that finds it gone has
lost. On a local disk it is also locked, so that a job which is alive is left alone.
"""

from __future__ import annotations

import os
import re
import sys
import uuid
from collections.abc import Callable
from typing import IO

from zarrboost.store.location import Location

ID = "[0-9a-f]{12}-[0-9a-f]{8}"  # of the job, and of this run


class Overtaken(OSError):
    @classmethod
    def at(cls, target: Location) -> Overtaken:
        return cls(f"Another job wrote {target} at the same time, so this one's result is dropped. Run it again.")


class Staging:
    def __init__(self, folder: Location) -> None:
        self.folder, self.place, self.owner = folder, folder / "new", folder / "owner"
        self._lock: IO[bytes] | None = None

    @classmethod
    def begin(cls, named: Callable[[str], Location], job: str | None, left: list[Location]) -> Staging:
        """Make the staging folder that `named` gives for a new id, or take over one that the same `job` has `left`."""
        staging = cls(named(f"{(job or uuid.uuid4().hex)[:12]}-{uuid.uuid4().hex[:8]}"))
        for earlier in (cls(folder) for folder in left if job and f"{job[:12]}-" in folder.name):
            if earlier.is_owned() and not earlier.folder.is_local:  # if it is alive, both write the same bytes
                return earlier
            if earlier.is_owned() and earlier._move_if_dead(staging.folder):
                break
        if staging.folder.is_local:
            os.makedirs(staging.folder.path, exist_ok=True)
        staging.owner.write(b"")
        staging._take_lock()
        return staging

    def is_owned(self) -> bool:
        return self.owner.stamp() is not None

    def revoke(self) -> None:
        self.owner.remove_file()

    def clear(self) -> None:
        """Remove another job's folder, unless that job is known to be alive."""
        if self.folder.is_local:  # renamed first, or its job could still move a part of it into place
            doomed = self.folder.parent / re.sub(r"[0-9a-f]{8}(?=\.partial$)", uuid.uuid4().hex[:8], self.folder.name)
            if self._move_if_dead(doomed):
                doomed.remove()
        else:
            self.revoke()
            self.folder.remove()

    def release(self) -> None:
        if self._lock:
            self._lock.close()

    def _move_if_dead(self, to: Location) -> bool:
        try:
            if not self._take_lock():
                return False
            os.rename(self.folder.path, to.path)
        except FileNotFoundError:
            return False
        finally:
            self.release()
        return True

    def _take_lock(self) -> bool:
        """Lock the folder, and give False if another job has its lock. Where there are no locks, none does."""
        if self.folder.is_local and sys.platform != "win32":
            import fcntl

            try:
                self._lock = open(self.owner.path, "rb+")  # noqa: SIM115
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                return not isinstance(error, BlockingIOError)
        return True


def beside(target: Location, id_: str) -> Location:
    return target.parent / f".{target.name[:100]}.{id_}.partial"


def left_beside(target: Location) -> list[Location]:
    """List the staging folders that any job has beside the target."""
    pattern = re.escape(f".{target.name[:100]}.") + rf"{ID}\.partial"
    if target.is_local:  # without a look at each file, of which there may be very many
        return [target.parent / name for name in sorted(os.listdir(target.parent.path)) if re.fullmatch(pattern, name)]
    return [child for child in target.parent.children() if re.fullmatch(pattern, child.name)]
