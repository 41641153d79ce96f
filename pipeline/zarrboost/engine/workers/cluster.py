"""A `distributed` cluster as we see it: workers that can do the job, and a watch on them while tasks run."""

from __future__ import annotations

import asyncio
import concurrent.futures
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn

from distributed import Client, Future, get_worker, worker_client

from zarrboost.engine.graph import Graph, Result, task_name
from zarrboost.engine.workers import probes, versions
from zarrboost.engine.workers.dask_internals import python_version, start
from zarrboost.engine.workers.roster import LOOK_EVERY, Roster
from zarrboost.errors import InputError
from zarrboost.kernels.devices import find_device

ATTEMPTS = 12  # at one request, so that a task that kills every worker ends the job
_WAIT_FOR_WORKERS = 600  # seconds
_PAUSED_SECONDS = 120
_this_thread = threading.local()


class WorkersChanged(Exception):
    """A worker that tasks are pinned to is gone, or one has been left out."""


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
    """A Dask cluster whose workers are checked and watched. `gpu` is the number of the GPU that each must have."""

    def __init__(self, client: Client, gpu: int | None) -> None:
        self.client, self._gpu = client, gpu
        self._cores: dict[str, Cores] = {}  # of the workers that are known to have our version, and any GPU
        self._latest: Sequence[Future] = ()
        self._roster = Roster(client)

    @property
    def nearby(self) -> bool:
        """Whether the workers are on this machine. Others may be out of reach, but for the scheduler."""
        local = all(worker.startswith("inproc:") or "//127.0.0.1:" in worker for worker in self._cores)
        return local and self.client.cluster is not None

    def workers(self) -> dict[str, Worker]:
        """List the workers by address. Wait for one if there is none, and refuse any that cannot do the job."""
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
        """Submit a graph. Tasks that are not pinned may run on any worker that is not left out."""
        return self.client.get(graph.tasks, graph.keys, workers=self._allowed() or None, sync=False)

    def compute(self, graph: Graph) -> list[Any]:
        """Compute a graph. Dask repeats a lost worker's tasks, and after one is cut off we start again without it."""
        for _ in range(ATTEMPTS):
            self.workers()
            allowed = self._allowed()
            with suppress(WorkersChanged):
                return self.gather(self.submit(graph), allowed)
            # The scheduler must be told to forget these keys before they come again.
            self._roster.ask_scheduler(partial(asyncio.sleep, 0))
        raise RuntimeError(f"A pass was interrupted {ATTEMPTS} times in a row by workers that were lost or cut off.")

    def gather(self, futures: list[Future], pinned_to: Collection[str] = (), keep: bool = False) -> list[Any]:
        """Give the futures' results. Unless `keep`, a failure releases them, as its traceback would not."""
        try:  # fetching is watched too: a result may be lost between its task's end and its arrival here
            return self.watch(partial(self.client.gather, futures, direct=self.nearby or None), pinned_to)
        except BaseException:
            for future in () if keep else futures:
                future.release()
            raise

    def gather_in_turn(self, futures: list[Future], pinned_to: Collection[str]) -> list[Any]:
        """Gather futures, and release the previous ones only now, since Dask waits milliseconds between messages."""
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
            self.check_connections([worker])
            raise WorkersChanged(f"Rows could not be sent to {worker}: {error!r}") from error

    def run(
        self, function: Callable[..., Result], *arguments: object, workers: Sequence[str] | None = None
    ) -> dict[str, Result]:
        """Call a function on these workers, or all, and return the answers that come before they count as lost."""
        workers = list(self._roster.live()) if workers is None else workers
        running = partial(self.client.run, function, *arguments, on_error="ignore")
        answers = self._roster.ask_workers(lambda worker: running(workers=[worker]), workers)
        return {worker: answer[worker] for worker, answer in answers.items() if answer}

    def watch(self, call: Callable[[], Awaitable[Result]], pinned_to: Collection[str], probe: bool = True) -> Result:
        """Return the result of a call in the client's event loop, unless its workers are lost, stuck or cut off.

        Work may rightly take any time, so the deadlines are for the workers' heartbeats and for probes between them.
        """
        running = start(self.client, call)
        stuck_looks = 0
        n_left_out = len(self._roster.left_out)
        probing: concurrent.futures.Future[list[probes.Cut]] | None = None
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
                if len(self._roster.left_out) > n_left_out:  # by another thread
                    raise WorkersChanged("A worker is cut off.")
                if probing and probing.done():
                    self._leave_out(probing.result())
                if probe and not probing:
                    probing = start(self.client, self._roster.probe_until_cut)
            return running.result()
        finally:
            running.cancel()
            if probing:
                probing.cancel()

    def check_connections(self, workers: Sequence[str]) -> None:
        """After a failed call, raise `WorkersChanged` if one of these workers turns out to be lost or cut off."""
        if cuts := self.watch(partial(probes.find_cuts, self.client, workers), workers, probe=False):
            self._leave_out(cuts)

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

    def _leave_out(self, cuts: Sequence[probes.Cut]) -> NoReturn:
        self._roster.leave_out(cuts)
        raise WorkersChanged(f"There is no connection from {cuts[0].source} to {cuts[0].target}.")

    def _allowed(self) -> list[str]:
        """Return the workers that may run tasks, or none if all may."""
        return list(self.workers()) if self._roster.left_out else []

    def _stuck_worker(self, pinned_to: Collection[str]) -> str | None:
        """Find a paused worker that holds up the tasks. Tasks that are not pinned go on while any worker runs."""
        if not pinned_to:
            workers = self.workers()
            return min(workers) if all(worker.paused for worker in workers.values()) else None
        workers = self._live_workers()
        if gone := set(pinned_to) - workers.keys():
            raise WorkersChanged(f"The worker {min(gone)} is gone.")
        return min((address for address in pinned_to if workers[address].paused), default=None)

    def _live_workers(self) -> dict[str, Worker]:
        return {
            address: Worker(info["host"], info["nthreads"], 1, info["memory_limit"], info["status"] == "paused")
            for address, info in self._roster.live().items()
        }

    def _checked(self, workers: dict[str, Worker]) -> dict[str, Worker]:
        """Check new workers, and give all with their cores, less the new ones that do not answer."""
        if new := [address for address in workers if address not in self._cores]:
            cores = self._require_version(new)
            self._require_gpus(list(cores))
            self._cores.update(cores)
            if unanswered := [address for address in new if address not in cores]:
                with suppress(WorkersChanged):
                    self.check_connections(unanswered)
        return with_cores({address: workers[address] for address in workers if address in self._cores}, self._cores)

    def _require_version(self, workers: list[str]) -> dict[str, Cores]:
        """Compare Python's version before any code is sent, then ours, and return the cores of those that answer."""
        if not self._cores and (python := self._roster.ask_scheduler(partial(python_version, self.client))):
            versions.require_python("scheduler", python)
        asked = self._roster.ask_workers(partial(python_version, self.client), workers)
        pythons = {worker: python for worker, python in sorted(asked.items()) if python}
        for worker, python in pythons.items():
            versions.require_python(f"worker {worker}", python)
        answers = self.run(versions.describing(), workers=list(pythons))
        for worker, (version, *_) in sorted(answers.items()):
            versions.require_zarrboost(worker, version)
        one_at_a_time = self._gpu is not None
        return {
            worker: Cores(1 if one_at_a_time else allowed, on_host, limit)
            for worker, (_, allowed, on_host, limit) in answers.items()
        }

    def _require_gpus(self, workers: list[str]) -> None:
        if self._gpu is not None:
            for worker, fault in self.run(_gpu_fault, self._gpu, workers=workers).items():
                if fault:
                    raise InputError(f"On the worker {worker}: {fault}")


def with_cores(workers: dict[str, Worker], cores: dict[str, Cores]) -> dict[str, Worker]:
    """Share each machine's cores among its workers, in proportion to their threads."""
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
