"""A `distributed` cluster as we see it: workers that can do the job, and a watch on them while tasks run."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from typing import Any, NamedTuple

from distributed import Client, Future, get_worker, worker_client

from zarrboost.engine.dask_internals import start_gathering
from zarrboost.engine.graph import Graph, task_name
from zarrboost.errors import InputError
from zarrboost.kernels.devices import find_device
from zarrboost.version import __version__

LOOK_EVERY = 0.5  # seconds between looks at the workers
_WAIT_FOR_WORKERS = 600  # seconds
_PAUSED_SECONDS = 120
_this_thread = threading.local()


class WorkersChanged(Exception):
    """A worker that tasks are pinned to is gone."""


class Worker(NamedTuple):
    threads: int
    memory_limit: int | None
    paused: bool


class Cluster:
    """`gpu` is the number of the GPU that every worker must have, if any."""

    def __init__(self, client: Client, gpu: int | None) -> None:
        self.client, self._gpu = client, gpu
        self._checked: set[str] = set()  # the workers that are known to have our version, and any GPU

    def workers(self) -> dict[str, Worker]:
        """By address. Waits for one if there is none, and refuses any that cannot do the job."""
        deadline, demand = time.monotonic() + _WAIT_FOR_WORKERS, None
        while not (workers := self._live_workers()):
            if time.monotonic() > deadline or self.client.status != "running":
                raise RuntimeError(
                    "The Dask cluster has no workers, and none has come. Start some, or close the client to run in "
                    "this process."
                )
            if demand is None or demand.done():  # an adaptive cluster starts workers only for waiting tasks
                demand = self.client.submit(int, key=task_name("wait-for-workers"))
            time.sleep(0.2)
        if new := list(workers.keys() - self._checked):
            self._require_version(new)
            self._require_gpus(new)
            self._checked.update(new)
        return workers

    def submit(self, graph: Graph) -> list[Future]:
        return self.client.get(graph.tasks, graph.keys, sync=False)

    def gather(self, futures: list[Future], pinned_to: Collection[str] = ()) -> list[Any]:
        """The futures' results, unless the workers that they need are lost or stuck, for which Dask would wait."""
        # Workers on this machine are asked directly. Others may be out of reach, so there the client's setting holds.
        nearby = self.client.cluster is not None and all("//127.0.0.1:" in worker for worker in self._checked)
        # Fetching is watched too: a result may be lost between its task's end and its arrival here.
        fetch, stuck_looks = start_gathering(self.client, futures, nearby or None), 0
        try:
            while not wait([fetch], LOOK_EVERY).done:
                stuck = self._stuck_worker(pinned_to)
                stuck_looks = stuck_looks + 1 if stuck else 0
                if stuck_looks * LOOK_EVERY > _PAUSED_SECONDS:
                    raise RuntimeError(
                        f"The worker {stuck} has been paused for lack of memory for {_PAUSED_SECONDS} seconds. Give "
                        "the workers more, or free what else they hold."
                    )
            return fetch.result()
        except BaseException:
            fetch.cancel()
            for future in futures:  # which a traceback would keep alive
                future.release()
            raise

    @contextmanager
    def waiting_for_tasks(self) -> Iterator[None]:
        """Inside a Dask task, give the worker its thread back, or our own tasks could wait for it for ever."""
        if getattr(_this_thread, "seceded", False) or not _inside_a_task():
            yield
            return
        _this_thread.seceded = True
        try:
            with worker_client():
                yield
        finally:
            _this_thread.seceded = False

    def _stuck_worker(self, pinned_to: Collection[str]) -> str | None:
        """A paused worker that holds up the tasks. Tasks that are not pinned go on while any worker runs."""
        if not pinned_to:
            workers = self.workers()
            return min(workers) if all(worker.paused for worker in workers.values()) else None
        workers = self._live_workers()
        if not workers.keys() >= set(pinned_to):
            raise WorkersChanged
        return min((address for address in pinned_to if workers[address].paused), default=None)

    def _live_workers(self) -> dict[str, Worker]:
        """Without those that are leaving."""
        if self.client.status != "running":
            return {}
        return {
            address: Worker(info["nthreads"], info["memory_limit"], info["status"] == "paused")
            for address, info in sorted(self.client.scheduler_info(n_workers=-1)["workers"].items())
            if info["status"] in ("running", "paused")
        }

    def _require_version(self, workers: list[str]) -> None:
        def installed() -> str:  # nested, so that it is sent whole and runs where zarrboost is missing
            try:
                return f"zarrboost {__import__('zarrboost').__version__}"
            except ImportError:
                return "no zarrboost"

        answers: Any = self.client.run(installed, workers=workers, on_error="ignore")
        for worker, answer in answers.items():
            if answer != f"zarrboost {__version__}":
                raise InputError(
                    f"The worker {worker} has {answer}, but this process has version {__version__}. Install the same "
                    "version on the scheduler and on every worker."
                )

    def _require_gpus(self, workers: list[str]) -> None:
        if self._gpu is not None:
            answers: Any = self.client.run(_gpu_fault, self._gpu, workers=workers, on_error="ignore")
            for worker, fault in answers.items():
                if fault:
                    raise InputError(f"On the worker {worker}: {fault}")


def _gpu_fault(number: int) -> str | None:
    try:
        find_device(number)
    except InputError as error:
        return str(error)
    return None


def _inside_a_task() -> bool:
    try:
        get_worker()
    except ValueError:
        return False
    return True
