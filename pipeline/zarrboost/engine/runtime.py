"""Where a job runs, and with how many threads and how much memory."""

from __future__ import annotations

import sys
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from dask.system import CPU_COUNT

from zarrboost.errors import InputError
from zarrboost.version import __version__

if TYPE_CHECKING:
    from distributed import Client

_WAIT_FOR_WORKERS = 600  # seconds
_this_thread = threading.local()


@dataclass(frozen=True)
class Runtime:
    """A cluster's `client`, or None for `threads` in this process. `memory_limit` is in bytes per process."""

    client: Client | None
    threads: int
    memory_limit: int | None = None
    work_dir: str | None = None
    _checked: set[str] = field(default_factory=set)  # the workers whose version is known to be ours

    @classmethod
    def current(
        cls, thread_count: int | None = None, memory_limit: int | None = None, work_dir: str | None = None
    ) -> Runtime:
        return cls(_current_client(), thread_count or CPU_COUNT, memory_limit, work_dir)

    def in_process(self) -> Runtime:
        return replace(self, client=None)

    def live_workers(self) -> dict[str, dict[str, Any]]:
        """The cluster's workers by address, without those that are leaving."""
        assert self.client is not None
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        return {address: own for address, own in sorted(workers.items()) if own["status"] in ("running", "paused")}

    def workers(self) -> dict[str, dict[str, Any]]:
        """Like `live_workers`, but waits for one if there is none, and refuses any with another version."""
        assert self.client is not None
        deadline, demand = time.monotonic() + _WAIT_FOR_WORKERS, None
        while not (workers := self.live_workers()):
            if time.monotonic() > deadline or self.client.status != "running":
                raise RuntimeError(
                    "The Dask cluster has no workers, and none has come. Start some, or close the client to run in "
                    "this process."
                )
            if demand is None or demand.done():  # an adaptive cluster starts workers only for waiting tasks
                demand = self.client.submit(int, key=f"zarrboost-wait-for-workers-{uuid.uuid4().hex}")
            time.sleep(0.2)
        self._require_version(workers.keys() - self._checked)
        return workers

    def total_threads(self) -> int:
        return self.threads if self.client is None else sum(worker["nthreads"] for worker in self.workers().values())

    @contextmanager
    def waiting_for_tasks(self) -> Iterator[None]:
        """Inside a Dask task, give the worker its thread back, or our own tasks could wait for it for ever."""
        if self.client is None or getattr(_this_thread, "seceded", False) or not _inside_a_task():
            yield
            return
        from distributed import worker_client

        _this_thread.seceded = True
        try:
            with worker_client():
                yield
        finally:
            _this_thread.seceded = False

    def _require_version(self, workers: Iterable[str]) -> None:
        def installed() -> str:  # nested, so that it is sent whole and runs where zarrboost is missing
            try:
                return f"zarrboost {__import__('zarrboost').__version__}"
            except ImportError:
                return "no zarrboost"

        assert self.client is not None
        workers = list(workers)
        answers: Any = self.client.run(installed, workers=workers, on_error="ignore") if workers else {}
        for worker, answer in answers.items():
            if answer != f"zarrboost {__version__}":
                raise InputError(
                    f"The worker {worker} has {answer}, but this process has version {__version__}. Install the same "
                    "version on the scheduler and on every worker."
                )
            self._checked.add(worker)


def _current_client() -> Client | None:
    if "distributed" not in sys.modules:  # then there can be none, and importing it costs time and memory
        return None
    from distributed import get_client

    try:
        return get_client()
    except ValueError:
        return None


def _inside_a_task() -> bool:
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True
