"""Checking that the processes of a cluster can run our tasks."""

from __future__ import annotations

import sys
from collections.abc import Callable

from zarrboost.errors import InputError
from zarrboost.version import __version__

# A worker's version of zarrboost, the cores that it may use, those of its machine, and its cgroup's limit in bytes.
Description = tuple[str | None, int, int, int | None]


def require_python(process: str, version: str) -> None:
    """Refuse a process with another minor version. Dask sends some functions as bytecode, which would crash it."""
    theirs = ".".join(version.split(".")[:2])
    ours = f"{sys.version_info.major}.{sys.version_info.minor}"
    if theirs != ours:
        raise InputError(
            f"The {process} has Python {theirs}, but this process has Python {ours}. Use the same Python here, on the "
            "scheduler and on every worker."
        )


def require_zarrboost(worker: str, version: str | None) -> None:
    if version != __version__:
        installed = f"zarrboost {version}" if version else "no zarrboost"
        raise InputError(
            f"The worker {worker} has {installed}, but this process has version {__version__}. Install the same "
            "version on the scheduler and on every worker."
        )


def describing() -> Callable[[], Description]:
    """Return a function that describes the worker on which it runs.

    It is nested, so that it is sent as bytecode and runs where zarrboost is missing.
    """

    def describe() -> Description:
        import os
        from contextlib import suppress

        from dask.system import CPU_COUNT

        version = limit = None
        with suppress(ImportError):
            version = __import__("zarrboost").__version__
            from zarrboost.engine.memory.budget import cgroup_limit

            limit = cgroup_limit()
        return version, CPU_COUNT, os.cpu_count() or CPU_COUNT, limit

    return describe
