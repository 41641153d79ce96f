"""Where a job runs, and with how many threads and how much memory."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dask.system import CPU_COUNT

if TYPE_CHECKING:
    from distributed import Client

_WAIT_FOR_WORKERS = 600  # seconds


@dataclass(frozen=True)
class Runtime:
    """A cluster's `client`, or None for `threads` in this process. `memory_limit` is in bytes per process."""

    client: Client | None
    threads: int
    memory_limit: int | None = None
    work_dir: str | None = None

    @classmethod
    def current(
        cls, thread_count: int | None = None, memory_limit: int | None = None, work_dir: str | None = None
    ) -> Runtime:
        return cls(_current_client(), thread_count or CPU_COUNT, memory_limit, work_dir)

    def in_process(self) -> Runtime:
        return replace(self, client=None)

    def workers(self) -> dict[str, dict[str, Any]]:
        """The cluster's workers by address, waiting for one if there is none."""
        assert self.client is not None
        while not (workers := self.client.scheduler_info(n_workers=-1)["workers"]):
            try:
                self.client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS)
            except TimeoutError:
                raise RuntimeError(
                    f"The Dask cluster has had no workers for {_WAIT_FOR_WORKERS} seconds. Start some, or close the "
                    "client to run in this process."
                ) from None
        return dict(sorted(workers.items()))

    def total_threads(self) -> int:
        return self.threads if self.client is None else sum(worker["nthreads"] for worker in self.workers().values())


def _current_client() -> Client | None:
    if "distributed" not in sys.modules:  # then there can be none, and importing it costs time and memory
        return None
    from distributed import get_client

    try:
        return get_client()
    except ValueError:
        return None
