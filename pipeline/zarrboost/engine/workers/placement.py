"""A fit's cache on a cluster: which worker has which rows, and repairing what is lost.

Dask does not send a task back to the worker that holds its rows, so the caller gives each span an owner. When the set
of workers changes it gives up on the request, loads spans where they now belong, and asks again.
"""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import cast

import dask
from distributed import Future, KilledWorker

from zarrboost.engine import cache
from zarrboost.engine.fit_cache import FitCache, Load, RoundSettings
from zarrboost.engine.graph import Graph, Result, Span, delay, task_name
from zarrboost.engine.rounds import AnyCoordinator, Rounds, RoundsCoordinator
from zarrboost.engine.workers.assigning import assign, worth_using
from zarrboost.engine.workers.cluster import ATTEMPTS, Cluster, Worker, WorkersChanged
from zarrboost.engine.workers.copies import Copies
from zarrboost.engine.workers.demand import Demand
from zarrboost.engine.workers.direct import leases
from zarrboost.engine.workers.roster import LOOK_EVERY
from zarrboost.engine.workers.routes import Router
from zarrboost.engine.workers.saving import CopyMiss
from zarrboost.engine.workers.spread import Share

logger = logging.getLogger(__name__)

_WORTH_OF_A_NEW_THREAD = 4  # in the shares of rows that repay a thread which is there already
_INTERRUPTIONS = WorkersChanged, cache.CacheMiss, KilledWorker, CancelledError, ConnectionError


class ClusterCache(FitCache[AnyCoordinator]):
    def __init__(
        self,
        cluster: Cluster,
        loads: Sequence[Load[Span]],
        settings: RoundSettings,
        make_coordinator: Callable[[Rounds], AnyCoordinator],
    ) -> None:
        super().__init__(loads, settings, make_coordinator)
        self._cluster, self._client = cluster, cluster.client
        self._router = Router(cluster, self._cache.fit, settings.route, make_coordinator)
        self._copies = Copies(cluster, self._cache, [load.copy_bytes for load in loads], settings.copy_bytes)
        self._demand = Demand(cluster.client, settings.threads // _WORTH_OF_A_NEW_THREAD)
        self._keeps_copies = False
        self._copies_suit = False  # whether each span has one, at its owner's partner
        self._held_back: set[int] = set()  # spans that stay where they are, since elsewhere they would replay all trees
        self._workers: dict[str, Worker] = {}
        self._leases: dict[str, Future] = {}
        self._stays: dict[str, Future] = {}
        self._looked = -LOOK_EVERY
        self._owners: dict[int, str] = {}
        self._missing = set(range(len(loads)))  # at their owners
        self._behind: dict[int, int] = {}  # the entries that a span has applied, if fewer than the others
        self._applied = self._attempts = 0

    def close(self) -> None:
        with suppress(OSError, RuntimeError):  # a cluster that is gone holds nothing
            self._cluster.run(leases.end_all, self._cache.fit, workers=list(self._leases))
        self._cluster.release_latest()
        self._demand.release()
        for futures in self._leases, self._stays:
            while futures:
                futures.popitem()[1].release()

    def keep_copies(self, base: Callable[[], Sequence[object]], renew: bool) -> None:
        def keep() -> None:
            self._send(_flush)
            self._copies.keep(self._owners, self._workers, len(self._log), base())
            self._copies_suit = True
            if self._held_back:  # they can now move
                self._workers, self._looked = {}, -LOOK_EVERY

        self._keeps_copies = True
        if renew or not self._copies_suit:
            self._with_retries(keep)

    def _ask(self, call: Callable[[AnyCoordinator], Result]) -> Result:
        return self._with_retries(partial(self._send, cast("Callable[[RoundsCoordinator], Result]", call)))

    def _send(self, request: Callable[[RoundsCoordinator], Result]) -> Result:
        answer = self._router.ask(self._log, self._applied, request)
        self._applied = answer.applied
        self.report.route = "direct" if self._router.direct else "graph"
        self.report.rounds += answer.n_rounds
        self.report.tasks += answer.tasks
        return answer.result

    def _with_retries(self, work: Callable[[], Result]) -> Result:
        attempt = 0
        while True:
            attempt, self._attempts = attempt + 1, self._attempts + 1
            try:
                if attempt > 1 or time.monotonic() - self._looked >= LOOK_EVERY:
                    self._follow_workers()
                self._load_missing()
                return work()
            except Exception as error:
                if self._client.status != "running":
                    raise RuntimeError("The Dask client was closed, or lost its scheduler, during the fit.") from error
                if not isinstance(error, _INTERRUPTIONS):
                    raise
                if attempt == ATTEMPTS:
                    raise RuntimeError(
                        f"A round was interrupted {attempt} times in a row, at last by {error!r}. If workers run out "
                        "of memory, give them more or set a lower memory_limit."
                    ) from error
                logger.info("Repeating a round after %r", error)
                if isinstance(error, CopyMiss):
                    self._copies.kept.clear()
                elif isinstance(error, cache.CacheMiss):
                    self.report.rebuilt += self._lose(range(len(self._loads)))

    def _lose(self, spans: Iterable[int]) -> int:
        """Count these spans as missing, and return how many were not."""
        lost = set(spans) - self._missing
        self._missing |= lost
        self._behind = {span: applied for span, applied in self._behind.items() if span not in lost}
        return len(lost)

    def _follow_workers(self) -> None:
        workers = {address: worker._replace(paused=False) for address, worker in self._cluster.workers().items()}
        self._looked = time.monotonic()
        self._demand.follow(sum(worker.threads for worker in workers.values()))
        if self._settings.route == "auto":
            score_bytes = sum(load.copy_bytes for load in self._loads)
            workers = worth_using(workers, self._leases, self._settings.threads, score_bytes, self._settings.kin)
        if workers != self._workers:
            self._workers = {}  # until all is in place
            self._lease(workers)
            self._reassign(workers)
            self._workers, self._copies_suit = workers, False
            self.report.threads = sum(worker.threads for worker in workers.values())
            self._router.place(self._shares())

    def _lease(self, workers: Collection[str]) -> None:
        for futures in self._leases, self._stays:
            for worker in futures.keys() - workers:
                futures.pop(worker).release()
                # It may come back, but with nothing that it held.
                self._copies.forget(worker)
                if n_lost := self._lose(span for span, owner in self._owners.items() if owner == worker):
                    self.report.rebuilt += n_lost
                    logger.warning("The worker %s is gone or left out. Its rows are loaded again elsewhere.", worker)
        for worker in [worker for worker in workers if worker not in self._leases]:
            key, direct = task_name("cache"), self._router.direct
            self._leases[worker] = self._client.submit(
                leases.begin, self._cache.fit, key.encode(), direct, key=key, workers=[worker]
            )
        new = [worker for worker in workers if worker not in self._stays]
        if not all(self._cluster.gather([self._leases[worker] for worker in new], new, keep=True)):
            self._router.fall_back("this release of distributed does not take our direct calls.")
        for worker in new:
            lease = str(self._leases[worker].key).encode()
            self._stays[worker] = self._client.submit(leases.stay, lease, key=task_name("rounds"), workers=[worker])

    def _reassign(self, workers: dict[str, Worker]) -> None:
        cores = {address: worker.cores for address, worker in workers.items()}
        loaded = self._owners.keys() - self._missing
        self._held_back = loaded - self._copies.kept.keys() if self._keeps_copies else set()
        before = self._owners
        self._owners = assign([load.cost for load in self._loads], cores, before, self._held_back)
        left: dict[str, list[int]] = defaultdict(list)
        for span, owner in before.items():
            if self._owners[span] != owner and span not in self._missing:
                left[owner].append(span)
        self.report.moved += self._lose(span for spans in left.values() for span in spans)
        for worker, spans in left.items():
            self._cluster.run(cache.drop_spans, self._cache.fit, spans, workers=[worker])

    def _owned(self, spans: Iterable[int]) -> dict[str, list[int]]:
        owned: dict[str, list[int]] = defaultdict(list)
        for span in sorted(spans):
            owned[self._owners[span]].append(span)
        return owned

    def _shares(self) -> list[Share]:
        """Deal each worker's spans to as many of its threads as their cost calls for."""
        shares, total = [], sum(load.cost for load in self._loads)
        for worker, spans in sorted(self._owned(self._owners).items()):
            wanted = round(self._settings.threads * sum(self._loads[span].cost for span in spans) / total)
            n_threads = min(max(wanted, 1), self._workers[worker].cores)
            shares.append(Share(worker, str(self._leases[worker].key), self._deal(spans, n_threads)))
        return shares

    def _load_missing(self) -> None:
        """Load the spans that their owners lack, and bring them up to date."""
        for spans in self._waves() if self._missing else ():
            futures = list(map(self._submit_load, spans))
            on_disk = self._cluster.gather_in_turn(futures, {self._owners[span] for span in spans})
            self.report.bytes_on_disk = max(self.report.bytes_on_disk, *on_disk)
            self._arrived([span for span in spans if span not in self._copies.kept], 0)
        while self._missing:
            kept = self._copies.kept[min(self._missing)]
            spans = [span for span in self._missing if self._copies.kept[span].position == kept.position]
            self._send(partial(_apply_base, spans, kept.base, self._attempts))
            self._copies.restore({span: self._owners[span] for span in spans}, kept.position, self._attempts)
            self._arrived(spans, kept.position)
        if self._behind:
            first = min(self._behind.values())
            self._send(partial(_catch_up, list(self._behind), first))
            self.report.replayed = max(self.report.replayed, self._applied - first)
            self._behind.clear()

    def _waves(self) -> list[list[int]]:
        """Divide the loads into waves. Computed or sent rows would pile up, so a thread gets one at a time."""
        if not any(load.held or load.span.lazy_inputs() for load in map(self._loads.__getitem__, self._missing)):
            return [sorted(self._missing)]
        owned = self._owned(self._missing).items()
        by_thread = [dealt for worker, spans in owned for dealt in self._deal(spans, self._workers[worker].cores)]
        return [[span for span in wave if span is not None] for wave in zip_longest(*by_thread)]

    def _arrived(self, spans: Sequence[int], applied: int) -> None:
        self._missing.difference_update(spans)
        if applied < self._applied:
            self._behind.update(dict.fromkeys(spans, applied))

    def _submit_load(self, number: int) -> Future:
        load, owner = self._loads[number], self._owners[number]
        if load.held:
            span = self._cluster.scatter(load.span, owner)
            return self._client.submit(
                self._loading(number, self._attempts), span, workers=[owner], key=task_name("load")
            )
        with dask.annotate(workers=[owner]):
            task = delay("load", self._loading(number, self._attempts), load.span)
        return self._cluster.submit(Graph.of(task))[0]


def _flush(coordinator: RoundsCoordinator) -> None:
    coordinator.rounds.flush()


def _apply_base(spans: Sequence[int], base: Sequence[object], attempt: int, coordinator: RoundsCoordinator) -> None:
    coordinator.rounds.catch_up(spans, base, 0, attempt)


def _catch_up(spans: Sequence[int], first: int, coordinator: RoundsCoordinator) -> None:
    coordinator.rounds.catch_up(spans, coordinator.rounds.log[first : coordinator.rounds.applied], first)
