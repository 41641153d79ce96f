"""Rounds on a `distributed` cluster.

Dask does not send a task back to the worker that holds its rows, so the driver gives each unit an owner and pins tasks
to it. When the set of workers changes it gives up on the round, loads units where they now belong, and asks again.
"""

from __future__ import annotations

import asyncio
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import Any

import dask
from dask.core import flatten
from distributed import Future, KilledWorker, get_worker

from zarrboost.engine import cache, graph, passes
from zarrboost.engine.rounds import Rounds, Unit
from zarrboost.engine.runtime import Runtime

logger = logging.getLogger(__name__)

_LOOK_EVERY = 0.5  # seconds between looks at the set of workers
_ATTEMPTS = 12  # at one round, so that a task that kills every worker ends the fit
_UPDATES_PER_CATCH_UP = 50
_BLOCKS_FOR_THE_DRIVER = 4
_PAUSED_SECONDS = 120


class _WorkersChanged(Exception):
    pass


def _drop_when_released(fit: str, own_key: bytes) -> None:
    """Empty this worker's cache once Dask forgets this task, as it does when the caller dies without a word."""
    worker = get_worker()

    def look() -> None:
        if own_key.decode() in worker.state.tasks:
            worker.loop.call_later(1, look)
        else:
            cache.release(fit)

    cache.hold(fit)
    worker.loop.add_callback(look)


class ClusterRounds(Rounds):
    def __init__(self, runtime: Runtime, units: Sequence[Unit], cache_ceiling: int) -> None:
        super().__init__(runtime, units, cache_ceiling)
        assert runtime.client is not None
        self._client = runtime.client
        self._threads: dict[str, int] = {}  # by worker
        self._leases: dict[str, Future] = {}
        self._latest: Sequence[Future] = ()
        self._looked = -_LOOK_EVERY
        self._owners: dict[int, str] = {}
        self._applied: dict[int, int] = {}  # updates, for each unit that is loaded at its owner

    def close(self) -> None:
        with suppress(OSError, RuntimeError):  # a cluster that is gone holds nothing
            self._client.run(cache.drop_fit, self.settings.fit, on_error="ignore")
        self._release()
        self._leases.clear()

    def _lease(self, worker: str) -> Future:
        key = f"zarrboost-cache-{uuid.uuid4().hex}"
        return self._client.submit(_drop_when_released, self.settings.fit, key.encode(), key=key, workers=[worker])

    def _run(self, step: cache.Step | None, finalize: graph.Finalize | None, on_workers: bool) -> list[Any]:
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                if time.monotonic() - self._looked >= _LOOK_EVERY:
                    self._follow_workers()
                self._load_missing()
                results = self._round(range(len(self.units)), len(self.log), step, finalize if on_workers else None)
                break
            except (_WorkersChanged, cache.CacheMiss, KilledWorker, CancelledError, ConnectionError) as error:
                if attempt == _ATTEMPTS or self._client.status != "running":
                    raise RuntimeError(
                        f"A round was interrupted {attempt} times in a row, or the client was closed. "
                        "If workers run out of memory, give them more or set a lower memory_limit."
                    ) from error
                logger.info("Repeating a round after %r", error)
                if isinstance(error, cache.CacheMiss):
                    self.report.rebuilt += len(self._applied)
                    self._applied.clear()
                self._looked = -_LOOK_EVERY
        if finalize is None or on_workers:
            return results
        return [None if result is None else finalize(group, result) for group, result in enumerate(results)]

    def _follow_workers(self) -> None:
        threads = {address: worker["nthreads"] for address, worker in self.runtime.workers().items()}
        self._looked = time.monotonic()
        if threads == self._threads:
            return
        self._threads = threads
        self._leases = {worker: self._leases.get(worker) or self._lease(worker) for worker in threads}
        self.report.partitions = sum(threads.values())
        owners = assign([unit.cost for unit in self.units], threads, self._owners)
        left: dict[str, list[int]] = defaultdict(list)
        for unit, owner in self._owners.items():
            if owners[unit] != owner and self._applied.pop(unit, None) is not None:
                left[owner].append(unit)
        self._owners = owners
        for worker, units in left.items():
            if worker in threads:
                self.report.moved += len(units)
                self._client.run(cache.drop_units, self.settings.fit, units, workers=[worker], on_error="ignore")
            else:
                self.report.rebuilt += len(units)
                logger.warning("The worker %s is gone. Its rows are loaded again elsewhere.", worker)

    def _partitions(self, units: Collection[int], by_thread: bool) -> tuple[list[list[int]], list[str]]:
        """The partitions that these units form, one per thread or per worker, and each one's worker."""
        owned: dict[str, list[int]] = {worker: [] for worker in self._threads}
        for unit in units:
            owned[self._owners[unit]].append(unit)
        partitions, workers = [], []
        for worker, threads in self._threads.items():
            spread = self.spread(owned[worker], threads if by_thread else 1)
            partitions += spread
            workers += [worker] * len(spread)
        return partitions, workers

    def _load_missing(self) -> None:
        """Load units one per thread at a time, which bounds what Dask computes ahead, and bring them up to date."""
        missing = [unit for unit in range(len(self.units)) if unit not in self._applied]
        if missing:
            for wave in zip_longest(*self._partitions(missing, by_thread=True)[0]):
                units = [unit for unit in wave if unit is not None]
                on_disk = self._gather([self._submit_load(unit) for unit in units], {self._owners[u] for u in units})
                self.report.bytes_on_disk = max(self.report.bytes_on_disk, *on_disk)
                self._applied.update(dict.fromkeys(units, 0))
        while self._applied and (oldest := min(self._applied.values())) < (newest := max(self._applied.values())):
            until = min(oldest + _UPDATES_PER_CATCH_UP, newest)
            self._round([unit for unit, applied in self._applied.items() if applied < until], until, None, None)

    def _submit_load(self, number: int) -> Future:
        unit, owner = self.units[number], self._owners[number]
        load = partial(cache.load_unit, self.settings, number, unit.loader)
        if not unit.held:
            with dask.annotate(workers=[owner]):
                task = passes.delay("load", load, unit.work)
            return self._client.compute(task)
        try:
            [work] = self._client.scatter([unit.work], workers=[owner], hash=False, timeout=5)
        except (OSError, KeyError) as error:
            raise _WorkersChanged from error
        return self._client.submit(load, work, workers=[owner], key=f"zarrboost-load-{work.key.rpartition('-')[2]}")

    def _round(
        self, units: Collection[int], until: int, step: cache.Step | None, finalize: graph.Finalize | None
    ) -> list[Any]:
        n_groups = step.n_groups if step else 1
        partitions, workers = self._partitions(units, by_thread=n_groups == 1)
        first = min((self._applied[unit] for unit in units), default=0)
        request = cache.Request(self.settings.fit, partitions, first, self.log[first:until], step)
        round_, name = graph.Round(request, finalize), step.name if step else "catch-up"
        array = graph.map_partitions(round_, name, n_groups, workers)
        # Each layer of the reduction costs a trip through the scheduler, so the driver adds up a few blocks itself.
        reduced = finalize is not None or len(partitions) > _BLOCKS_FOR_THE_DRIVER
        array = graph.tree_reduce(round_, name, array) if reduced else array
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):  # tables travel in the log
            futures = self._client.get(array.dask, list(flatten(array.__dask_keys__())), sync=False)
        summaries = [block[0, 0] for block in self._gather(futures, set(workers))]
        self._applied.update(dict.fromkeys(units, until))
        self.report.tasks.update(worker for worker, partition in zip(workers, partitions) if partition)
        return summaries if reduced else [request.combine(summaries[group::n_groups]) for group in range(n_groups)]

    def _gather(self, futures: list[Future], workers: set[str]) -> list[Any]:
        """The futures' results. A task pinned to a lost worker would wait for ever, so watch the workers meanwhile."""
        # Fetching is watched too: a result may be lost between its task's end and its arrival here.
        loop = self._client.loop.asyncio_loop  # type: ignore[union-attr]
        fetch = asyncio.run_coroutine_threadsafe(self._fetch(futures), loop)
        # Dask waits some milliseconds between messages. Released only now, the last round does not hold up this one.
        self._release(keep=futures)
        paused: dict[str, int] = {}  # looks in a row, by worker
        try:
            while not wait([fetch], _LOOK_EVERY).done:
                live = self.runtime.live_workers() if self._client.status == "running" else {}
                if not workers <= live.keys():
                    raise _WorkersChanged
                paused = {worker: paused.get(worker, 0) + 1 for worker in workers if live[worker]["status"] == "paused"}
                if max(paused.values(), default=0) * _LOOK_EVERY > _PAUSED_SECONDS:
                    raise RuntimeError(
                        f"The worker {max(paused, key=paused.__getitem__)} has been paused for lack of memory for "
                        f"{_PAUSED_SECONDS} seconds. Give the workers more, or free what else they hold."
                    )
            return fetch.result()
        except BaseException:
            fetch.cancel()
            self._release()
            raise

    def _release(self, keep: Sequence[Future] = ()) -> None:
        for future in self._latest:
            future.release()
        self._latest = keep

    async def _fetch(self, futures: list[Future]) -> list[Any]:
        """Straight from workers on this machine. Others may be out of reach, so for them the client's setting holds."""
        nearby = all("//127.0.0.1:" in worker for worker in self._threads)
        return await self._client.gather(
            futures, direct=(nearby and self._client.cluster is not None) or None, asynchronous=True
        )


def assign(costs: Sequence[float], threads: dict[str, int], owners: dict[int, str]) -> dict[int, str]:
    """An owner for each unit that evens out the cost per thread, moving few of those that have a living one."""
    assigned = {unit: owner for unit, owner in owners.items() if owner in threads}
    loads = dict.fromkeys(threads, 0.0)
    for unit, owner in assigned.items():
        loads[owner] += costs[unit]
    for unit in sorted(range(len(costs)), key=lambda unit: (unit in assigned, -costs[unit])):
        best = min(threads, key=lambda worker: (loads[worker] + costs[unit]) / threads[worker])
        if (current := assigned.get(unit)) is not None:
            if (loads[best] + costs[unit]) / threads[best] >= 0.99 * loads[current] / threads[current]:
                continue
            loads[current] -= costs[unit]
        assigned[unit] = best
        loads[best] += costs[unit]
    return assigned
