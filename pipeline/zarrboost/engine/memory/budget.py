"""Dividing a process's memory between the interpreter, running tasks and the cache."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil
from dask.utils import format_bytes

from zarrboost.errors import InputError
from zarrboost.kernels.cpu import jit

MB = 10**6

INTERPRETER = 300 * MB  # Python with NumPy, numba, Arrow, Dask and Zarr loaded
_LOADING = 60 * MB  # what loading the remaining kernels adds after the cache is filled
_COMPILING = 180 * MB  # what compiling them adds to that, and never gives back
_WORKER_SHARE = 0.78  # Dask pauses a worker at 80% of its limit
_MOST_GROWTH = 200 * MB  # of that, with all of our kernels and libraries loaded
_NO_LIMIT = 1 << 60  # version 1 writes a huge number for none
_OWN_SHARE = 0.95


@dataclass(frozen=True)
class Budget:
    """A process's memory. `limit` is what the user or the cluster allows it, and `ceiling` what we let it grow to."""

    limit: int
    ceiling: int
    threads: int  # that may run at once in one process

    @classmethod
    def of_process(cls, memory_limit: int | None, threads: int) -> Budget:
        limit = memory_limit or _machine_limit()
        return cls(limit, int(limit * _OWN_SHARE), threads)

    @classmethod
    def of_workers(cls, memory_limit: int | None, worker_limits: Iterable[int | None], threads: int) -> Budget:
        """Make the budget that suits the smallest worker."""
        asked = cls.of_process(memory_limit, threads)
        smallest = min(limit or asked.limit for limit in worker_limits)
        allowed = cls(smallest, int(smallest * _WORKER_SHARE), threads)
        return asked if memory_limit and asked.ceiling < allowed.ceiling else allowed

    @property
    def room(self) -> int:
        """Bytes for data, in tasks and in the cache."""
        return self.usual_room - self._for_compiling

    @property
    def usual_room(self) -> int:
        """The bytes for data in a process that finds its kernels compiled."""
        return self.ceiling - INTERPRETER

    @property
    def _for_compiling(self) -> int:
        """The bytes set aside for compiling, which shrink work but refuse none. Workers count as equally new."""
        return min(_COMPILING, max(self.usual_room * 2 // 3, 0)) if jit.is_compiling() else 0

    @property
    def slack(self) -> int:
        """The free memory that a process may hold while it reads."""
        return min(max(self.room // 16, 16 * MB), 256 * MB)

    def affords(self, task_bytes: int) -> bool:
        """Tell whether every thread may take this much, with as much again left over."""
        return 2 * self.threads * task_bytes <= self.room

    def require(self, needed: int, purpose: str, advice: str = "") -> None:
        """Refuse a job that needs more than all the room."""
        if needed > self.usual_room:
            least = (INTERPRETER + needed) * self.limit // self.ceiling + MB
            raise InputError(
                f"A process may use {format_bytes(self.limit)}, but needs about {format_bytes(least)}: "
                f"{format_bytes(INTERPRETER)} for Python and its libraries, {format_bytes(needed)} {purpose}, and a "
                f"margin. Raise memory_limit (on a cluster, also the workers' own limit){advice}."
            )

    def cache_ceiling(self, working_bytes: int) -> int:
        """Give the size of the process beyond which new cache entries go to disk."""
        return self.ceiling - _LOADING - self._for_compiling - working_bytes

    def tasks_at_once(self, task_bytes: int) -> int:
        """Count the tasks that fit, less for what earlier calls have grown. Further growth is taken for the user's."""
        grown = psutil.Process().memory_info().rss - INTERPRETER - self._for_compiling
        grown = min(max(grown, _LOADING), _MOST_GROWTH)
        return max((self.room - grown) // max(task_bytes, 1), 1)


def free_memory() -> int:
    """Give the bytes that the system could cache files in, within any limit set on this container or job."""
    available, limit = psutil.virtual_memory().available, cgroup_limit()
    return min(available, limit - psutil.Process().memory_info().rss) if limit else available


def _machine_limit() -> int:
    """Give what this process holds now and most of what is free, within any limit set on its container or job."""
    memory, held = psutil.virtual_memory(), psutil.Process().memory_info().rss
    return min(
        max(1000 * MB, held + int(0.7 * memory.available)), int(0.85 * min(memory.total, cgroup_limit() or math.inf))
    )


def cgroup_limit(root: Path = Path("/")) -> int | None:
    """Find the least of the limits on this process's cgroup and those above it, in version 1 or 2."""
    limits, groups = [], {"": "/", "memory": "/"}  # a container may see its own group at the top
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            groups |= {controller: group for controller in controllers.split(",") if controller in groups}
    for controller, names in ("", ["memory.max", "memory.high"]), ("memory", ["memory.limit_in_bytes"]):
        own = PurePosixPath(groups[controller].lstrip("/"))
        for folder, name in itertools.product([own, *own.parents], names):
            with suppress(OSError, ValueError):
                limits.append(int((root / "sys/fs/cgroup" / controller / folder / name).read_text()))
    return min((limit for limit in limits if limit < _NO_LIMIT), default=None)
