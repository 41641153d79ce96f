"""A `distributed` cluster as we see it: workers that can do the job, and a watch on them while tasks run."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from distributed import Client, Future, get_worker, worker_client

from zarrboost.engine.budget import cgroup_limit
from zarrboost.engine.graph import Graph, Result, task_name
from zarrboost.engine.workers.dask_internals import start
from zarrboost.errors import InputError
from zarrboost.kernels.devices import find_device
from zarrboost.version import __version__

LOOK_EVERY = 0.5  # seconds between looks at the workers
_WAIT_FOR_WORKERS = 600  # seconds
_PAUSED_SECONDS = 120
_SILENT_SECONDS = 30  # without a heartbeat, after which a worker counts as lost. Dask would wait for five minutes.
_this_thread = threading.local()


class WorkersChanged(Exception):
    """A worker that tasks are pinned to is gone."""


class Worker(NamedTuple):
    host: str
    threads: int
    cores: int  # the threads that can run at once, since more would only take turns
    memory_limit: int | None
    paused: bool


class Cores(NamedTuple):
    allowed: int  # to the worker's process
    on_host: int
    cgroup_bytes: int | None = None  # a limit on its memory that Dask may have missed


class Cluster:
    """`gpu` is the number of the GPU that every worker must have, if any."""

    def __init__(self, client: Client, gpu: int | None) -> None:
        self.client, self._gpu = client, gpu
        self._cores: dict[str, Cores] = {}  # of the workers that are known to have our version, and any GPU
        self._latest: Sequence[Future] = ()

    @property
    def nearby(self) -> bool:
        """Whether the workers are on this machine. Others may be out of reach, but for the scheduler."""
        local = all(worker.startswith("inproc:") or "//127.0.0.1:" in worker for worker in self._cores)
        return local and self.client.cluster is not None

    def workers(self) -> dict[str, Worker]:
        """By address. Waits for one if there is none, and refuses any that cannot do the job."""
        deadline, demand = time.monotonic() + _WAIT_FOR_WORKERS, None
        while not (workers := self._checked(self._live_workers())):
            if time.monotonic() > deadline or self.client.status != "running":
                raise RuntimeError(
                    "The Dask cluster has no workers, and none has come. Start some, or close the client to run in "
                    "this process."
                )
            if demand is None or demand.done():  # an adaptive cluster starts workers only for waiting tasks
                demand = self.client.submit(int, key=task_name("wait-for-workers"))
            time.sleep(0.2)
        return workers

    def submit(self, graph: Graph) -> list[Future]:
        return self.client.get(graph.tasks, graph.keys, sync=False)

    def gather(self, futures: list[Future], pinned_to: Collection[str] = (), keep: bool = False) -> list[Any]:
        """The futures' results. Unless they are to be kept, a failure releases them, as its traceback would not."""
        try:  # fetching is watched too: a result may be lost between its task's end and its arrival here
            return self.watch(partial(self.client.gather, futures, direct=self.nearby or None), pinned_to)
        except BaseException:
            for future in () if keep else futures:
                future.release()
            raise

    def gather_in_turn(self, futures: list[Future], pinned_to: Collection[str]) -> list[Any]:
        """Dask waits some milliseconds between messages. Released only now, the last futures do not hold these up."""
        self.release_latest()
        self._latest = futures
        return self.gather(futures, pinned_to)

    def release_latest(self) -> None:
        for future in self._latest:
            future.release()
        self._latest = ()

    def scatter(self, value: object, worker: str) -> Future:
        try:
            return self.watch(partial(self.client.scatter, [value], [worker], hash=False, timeout=5), [worker])[0]
        except (OSError, KeyError) as error:
            raise WorkersChanged from error

    def run(self, function: Callable[..., Result], *arguments: object, workers: Sequence[str]) -> dict[str, Result]:
        """The answers of those workers that give one before they count as lost."""
        if self.client.status != "running":
            return {}
        running = partial(self.client.run, function, *arguments, on_error="ignore")
        calls = {start(self.client, partial(running, workers=[worker])): worker for worker in workers}
        deadline = time.monotonic() + _SILENT_SECONDS
        while (late := wait(calls, LOOK_EVERY).not_done) and time.monotonic() < deadline:
            if self._live_workers().keys().isdisjoint(map(calls.get, late)):
                break
        for call in late:
            call.cancel()
        return {worker: answer for call in calls.keys() - late for worker, answer in call.result().items()}

    def watch(self, call: Callable[[], Awaitable[Result]], pinned_to: Collection[str]) -> Result:
        """The result of a call in the client's event loop, unless the workers that it needs are lost or stuck."""
        running, stuck_looks = start(self.client, call), 0
        try:
            while not wait([running], LOOK_EVERY).done:
                stuck = self._stuck_worker(pinned_to)
                stuck_looks = stuck_looks + 1 if stuck else 0
                if stuck_looks * LOOK_EVERY > _PAUSED_SECONDS:
                    raise RuntimeError(
                        f"The worker {stuck} has been paused for lack of memory for {_PAUSED_SECONDS} seconds. Give "
                        "the workers more, or free what else they hold. In a first job after installing they also "
                        "hold what compiling took: give them 750 MB, or call client.restart() and run it again."
                    )
            return running.result()
        finally:
            running.cancel()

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
        """Without those that are leaving or silent."""
        if self.client.status != "running":
            return {}
        known = sorted(self.client.scheduler_info(n_workers=-1)["workers"].items())
        now = max((info["last_seen"] for _, info in known), default=0)
        return {
            address: Worker(info["host"], info["nthreads"], 1, info["memory_limit"], info["status"] == "paused")
            for address, info in known
            if info["status"] in ("running", "paused") and now - info["last_seen"] < _SILENT_SECONDS
        }

    def _checked(self, workers: dict[str, Worker]) -> dict[str, Worker]:
        """With their cores, and without new ones that do not answer."""
        if new := [address for address in workers if address not in self._cores]:
            cores = self._require_version(new)
            self._require_gpus(list(cores))
            self._cores.update(cores)
        return with_cores({address: workers[address] for address in workers if address in self._cores}, self._cores)

    def _require_version(self, workers: list[str]) -> dict[str, Cores]:
        def installed() -> tuple[str, int, int]:  # nested, so that it is sent whole and runs where zarrboost is missing
            import os

            from dask.system import CPU_COUNT

            try:
                version = f"zarrboost {__import__('zarrboost').__version__}"
            except ImportError:
                version = "no zarrboost"
            return version, CPU_COUNT, os.cpu_count() or CPU_COUNT

        answers = self.run(installed, workers=workers)
        for worker, (version, *_) in sorted(answers.items()):
            if version != f"zarrboost {__version__}":
                raise InputError(
                    f"The worker {worker} has {version}, but this process has version {__version__}. Install the same "
                    "version on the scheduler and on every worker."
                )
        one_at_a_time = self._gpu is not None
        limits = self.run(cgroup_limit, workers=list(answers)) if answers else {}
        return {
            worker: Cores(1 if one_at_a_time else allowed, on_host, limits.get(worker))
            for worker, (_, allowed, on_host) in answers.items()
        }

    def _require_gpus(self, workers: list[str]) -> None:
        if self._gpu is not None:
            for worker, fault in self.run(_gpu_fault, self._gpu, workers=workers).items():
                if fault:
                    raise InputError(f"On the worker {worker}: {fault}")


def with_cores(workers: dict[str, Worker], cores: dict[str, Cores]) -> dict[str, Worker]:
    """The workers of one machine share its cores in proportion to their threads."""
    on_host: Counter[str] = Counter()
    for worker in workers.values():
        on_host[worker.host] += worker.threads
    found = {}
    for address, worker in workers.items():
        share = -(-cores[address].on_host * worker.threads // on_host[worker.host])
        limit = min(filter(None, [worker.memory_limit, cores[address].cgroup_bytes]), default=worker.memory_limit)
        found[address] = worker._replace(cores=min(worker.threads, cores[address].allowed, share), memory_limit=limit)
    return found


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
