"""Rounds on a cluster.

Dask does not send a task back to the worker that holds its rows, so the driver gives each span an owner and pins tasks
to it. When the set of workers changes it gives up on the round, loads spans where they now belong, and asks again.
"""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import Any

import dask
from distributed import Future, KilledWorker

from zarrboost.engine import cache
from zarrboost.engine.cache import State, Visit
from zarrboost.engine.cluster import LOOK_EVERY, Cluster, WorkersChanged
from zarrboost.engine.dask_internals import large_graphs_expected, when_forgotten
from zarrboost.engine.graph import Graph, Result, Round, Span, delay, task_name, unchanged
from zarrboost.engine.reduction import Accumulator, Reduction, Summary
from zarrboost.engine.rounds import CatchUp, Load, Rounds, RoundSettings

logger = logging.getLogger(__name__)

_ATTEMPTS = 12  # at one round, so that a task that kills every worker ends the fit
_UPDATES_PER_CATCH_UP = 50
_SUMMARIES_FOR_THE_DRIVER = 4  # that it merges itself, since each layer of a tree costs a trip through the scheduler


def _hold_until_forgotten(fit: str, own_key: bytes) -> None:
    """Empty this worker's cache once Dask forgets this task, as it does when the caller dies without a word."""
    cache.hold(fit)
    when_forgotten(own_key.decode(), partial(cache.release, fit))


class ClusterRounds(Rounds[State]):
    def __init__(self, cluster: Cluster, loads: Sequence[Load[Span, State]], settings: RoundSettings) -> None:
        super().__init__(loads, settings)
        self._cluster, self._client = cluster, cluster.client
        self._threads: dict[str, int] = {}  # by worker
        self._leases: dict[str, Future] = {}
        self._latest: Sequence[Future] = ()
        self._looked = -LOOK_EVERY
        self._owners: dict[int, str] = {}
        self._applied: dict[int, int] = {}  # updates, for each span that is loaded at its owner

    def close(self) -> None:
        with suppress(OSError, RuntimeError):  # a cluster that is gone holds nothing
            self._client.run(cache.drop_fit, self._cache.fit, on_error="ignore")
        self._replace_latest(())
        self._leases.clear()

    def _run(
        self,
        reductions: Sequence[Reduction[State, Accumulator, Summary]],
        conclusions: Sequence[Callable[[Summary], Result]],
        on_workers: bool,
    ) -> list[Result]:
        everything = range(len(self.loads)), len(self.log)
        if on_workers:
            return self._with_retries(lambda: self._round(reductions, conclusions, *everything, on_workers=True))
        totals = self._with_retries(lambda: self._round(reductions, [unchanged] * len(reductions), *everything))
        return [conclude(total) for conclude, total in zip(conclusions, totals)]

    def _with_retries(self, run_round: Callable[[], Result]) -> Result:
        attempt = 0
        while True:
            attempt += 1
            try:
                if time.monotonic() - self._looked >= LOOK_EVERY:
                    self._follow_workers()
                self._load_missing()
                return run_round()
            except (WorkersChanged, cache.CacheMiss, KilledWorker, CancelledError, ConnectionError) as error:
                if attempt == _ATTEMPTS or self._client.status != "running":
                    raise RuntimeError(
                        f"A round was interrupted {attempt} times in a row, or the client was closed. "
                        "If workers run out of memory, give them more or set a lower memory_limit."
                    ) from error
                logger.info("Repeating a round after %r", error)
                if isinstance(error, cache.CacheMiss):
                    self.report.rebuilt += len(self._applied)
                    self._applied.clear()
                self._looked = -LOOK_EVERY

    def _round(
        self,
        reductions: Sequence[Reduction[State, Accumulator, Summary]],
        conclusions: Sequence[Callable[[Summary], Result]],
        spans: Collection[int],
        until: int,
        on_workers: bool = False,
    ) -> list[Result]:
        """Over these spans, once they have applied the log up to `until`."""
        n_groups, first = len(reductions), min(self._applied[span] for span in spans)
        spans_by_task, workers = self._tasks(spans, by_thread=n_groups == 1)
        round_ = Round(reductions, conclusions, Visit(self._cache.fit, spans_by_task, first, self.log[first:until]))
        summaries = round_.map_blocks(len(workers), workers)
        reduced = on_workers or len(workers) > _SUMMARIES_FOR_THE_DRIVER
        graph = Graph.of(round_.tree_reduce(summaries) if reduced else summaries, optimize=False)
        with large_graphs_expected():  # tables travel in the log
            futures = self._cluster.submit(graph)
        found = [block[0, 0] for block in self._gather(futures, set(workers))]
        self._applied.update(dict.fromkeys(spans, until))
        self.report.tasks.update(workers)
        return found if reduced else [round_.conclude(group, found[group::n_groups]) for group in range(n_groups)]

    def _tasks(self, spans: Collection[int], by_thread: bool) -> tuple[list[list[int]], list[str]]:
        """These spans dealt into a task per thread, or per worker, and each task's worker."""
        owned: dict[str, list[int]] = {worker: [] for worker in self._threads}
        for span in spans:
            owned[self._owners[span]].append(span)
        spans_by_task, workers = [], []
        for worker, threads in self._threads.items():
            dealt = self._deal(owned[worker], threads if by_thread else 1)
            spans_by_task += dealt
            workers += [worker] * len(dealt)
        return spans_by_task, workers

    def _gather(self, futures: list[Future], workers: set[str]) -> list[Any]:
        # Dask waits some milliseconds between messages. Released only now, the last round does not hold up this one.
        self._replace_latest(futures)
        return self._cluster.gather(futures, workers)

    def _replace_latest(self, futures: Sequence[Future]) -> None:
        for future in self._latest:
            future.release()
        self._latest = futures

    def _follow_workers(self) -> None:
        threads = {address: worker.threads for address, worker in self._cluster.workers().items()}
        self._looked = time.monotonic()
        if threads == self._threads:
            return
        self._threads = threads
        self._leases = {worker: self._leases.get(worker) or self._lease(worker) for worker in threads}
        self.report.threads = sum(threads.values())
        owners = assign([load.cost for load in self.loads], threads, self._owners)
        left: dict[str, list[int]] = defaultdict(list)
        for span, owner in self._owners.items():
            if owners[span] != owner and self._applied.pop(span, None) is not None:
                left[owner].append(span)
        self._owners = owners
        for worker, spans in left.items():
            if worker in threads:
                self.report.moved += len(spans)
                self._client.run(cache.drop_spans, self._cache.fit, spans, workers=[worker], on_error="ignore")
            else:
                self.report.rebuilt += len(spans)
                logger.warning("The worker %s is gone. Its rows are loaded again elsewhere.", worker)

    def _lease(self, worker: str) -> Future:
        key = task_name("cache")
        return self._client.submit(_hold_until_forgotten, self._cache.fit, key.encode(), key=key, workers=[worker])

    def _load_missing(self) -> None:
        """Load spans one per thread at a time, which bounds what Dask computes ahead, and bring them up to date."""
        if missing := [span for span in range(len(self.loads)) if span not in self._applied]:
            for wave in zip_longest(*self._tasks(missing, by_thread=True)[0]):
                spans = [span for span in wave if span is not None]
                on_disk = self._gather(list(map(self._submit_load, spans)), {self._owners[span] for span in spans})
                self.report.bytes_on_disk = max(self.report.bytes_on_disk, *on_disk)
                self._applied.update(dict.fromkeys(spans, 0))
        while (oldest := min(self._applied.values())) < (newest := max(self._applied.values())):
            until = min(oldest + _UPDATES_PER_CATCH_UP, newest)
            behind = [span for span, applied in self._applied.items() if applied < until]
            self._round([CatchUp()], [unchanged], behind, until)

    def _submit_load(self, number: int) -> Future:
        load, owner = self.loads[number], self._owners[number]
        if not load.held:
            with dask.annotate(workers=[owner]):
                task = delay("load", self._loading(number), load.span)
            return self._cluster.submit(Graph.of(task))[0]
        try:
            [span] = self._client.scatter([load.span], workers=[owner], hash=False, timeout=5)
        except (OSError, KeyError) as error:
            raise WorkersChanged from error
        return self._client.submit(self._loading(number), span, workers=[owner], key=task_name("load"))


def assign(costs: Sequence[float], threads: dict[str, int], owners: dict[int, str]) -> dict[int, str]:
    """An owner for each span that evens out the cost per thread, moving few of those that have a living one."""
    assigned = {span: owner for span, owner in owners.items() if owner in threads}
    loads = dict.fromkeys(threads, 0.0)
    for span, owner in assigned.items():
        loads[owner] += costs[span]
    for span in sorted(range(len(costs)), key=lambda span: (span in assigned, -costs[span])):
        best = min(threads, key=lambda worker: (loads[worker] + costs[span]) / threads[worker])
        if (current := assigned.get(span)) is not None:
            if (loads[best] + costs[span]) / threads[best] >= 0.99 * loads[current] / threads[current]:
                continue
            loads[current] -= costs[span]
        assigned[span] = best
        loads[best] += costs[span]
    return assigned
