"""Where a job runs, and with how many threads and how much memory."""

from __future__ import annotations

import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from dask.system import CPU_COUNT

from zarrboost.errors import InputError, ParameterError
from zarrboost.kernels.devices import find_device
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
    gpu: int | None = None  # the number of the GPU that each process uses, if any
    _checked: set[str] = field(default_factory=set)  # the workers that are known to have our version, and any GPU

    @classmethod
    def current(
        cls, thread_count: int | None = None, memory_limit: int | None = None, work_dir: str | None = None
    ) -> Runtime:
        return cls(_current_client(), thread_count or CPU_COUNT, memory_limit, work_dir)

    def on(self, task_type: str | None, devices: int | None) -> Runtime:
        """With the kind of processor that was asked for, or an error if there is none such."""
        if task_type != "GPU":
            if devices is not None:
                raise ParameterError(
                    "devices names a GPU, but task_type is 'CPU'. Set task_type='GPU', or leave it out."
                )
            return self
        runtime = replace(self, gpu=devices or 0, _checked=set())
        if self.client is None:
            find_device(runtime.gpu)
        elif devices is not None:
            raise ParameterError(
                "devices picks the GPU of a single process, but a cluster's workers each use their first. Leave it "
                "out, and start a worker per GPU, as dask-cuda does."
            )
        else:
            runtime.workers()
        return runtime

    def in_process(self) -> Runtime:
        return replace(self, client=None)

    def live_workers(self) -> dict[str, dict[str, Any]]:
        """The cluster's workers by address, without those that are leaving."""
        assert self.client is not None
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        return {address: own for address, own in sorted(workers.items()) if own["status"] in ("running", "paused")}

    def workers(self) -> dict[str, dict[str, Any]]:
        """Like `live_workers`, but waits for one if there is none, and refuses any that cannot do the job."""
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
        if new := list(workers.keys() - self._checked):
            self._require_version(new)
            self._require_gpus(new)
            self._checked.update(new)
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

    def _require_version(self, workers: list[str]) -> None:
        def installed() -> str:  # nested, so that it is sent whole and runs where zarrboost is missing
            try:
                return f"zarrboost {__import__('zarrboost').__version__}"
            except ImportError:
                return "no zarrboost"

        assert self.client is not None
        answers: Any = self.client.run(installed, workers=workers, on_error="ignore")
        for worker, answer in answers.items():
            if answer != f"zarrboost {__version__}":
                raise InputError(
                    f"The worker {worker} has {answer}, but this process has version {__version__}. Install the same "
                    "version on the scheduler and on every worker."
                )

    def _require_gpus(self, workers: list[str]) -> None:
        assert self.client is not None
        if self.gpu is not None:
            answers: Any = self.client.run(_gpu_fault, self.gpu, workers=workers, on_error="ignore")
            for worker, fault in answers.items():
                if fault:
                    raise InputError(f"On the worker {worker}: {fault}")


def _gpu_fault(number: int) -> str | None:
    try:
        find_device(number)
    except InputError as error:
        return str(error)
    return None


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
