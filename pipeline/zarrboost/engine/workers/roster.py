"""Which of a cluster's workers a job can count on, and short questions to them and to the scheduler."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import suppress
from functools import partial

from distributed import Client

from zarrboost.engine.graph import Result
from zarrboost.engine.workers import probes
from zarrboost.engine.workers.dask_internals import Message, known_workers, scheduler, start
from zarrboost.engine.workers.probes import Cut

logger = logging.getLogger(__name__)

LOOK_EVERY = 0.5  # seconds between looks at the workers
_WORKER_SECONDS = 30  # for a worker to answer
_SCHEDULER_SECONDS = 300  # for the scheduler to answer, which a large graph can keep busy for minutes
_FIRST_PROBE_SECONDS = 10
_MOST_SECONDS_BETWEEN_PROBES = 60


class Roster:
    """The workers of one job: those that the scheduler hears from, less those that the job has left out."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.left_out: set[str] = set()  # for the rest of the job, since they are cut off
        self._scheduler_is_silent = False

    def live(self) -> dict[str, Message]:
        """Return the scheduler's records of the workers that are not leaving, silent or left out."""
        return self.ask_scheduler(self._live) or {}

    def ask_scheduler(self, call: Callable[[], Awaitable[Result]]) -> Result | None:
        """Return the result of a quick call in the client's event loop, or None once the client has closed."""
        running, looks = None, 0  # which unlike a clock do not count the time that this process is suspended
        try:
            while self._client.status == "running":
                if self._scheduler_is_silent or looks * LOOK_EVERY > _SCHEDULER_SECONDS:
                    self._scheduler_is_silent = True
                    raise RuntimeError(
                        f"The Dask scheduler at {scheduler(self._client).address} has not answered for "
                        f"{_SCHEDULER_SECONDS} seconds. Check that it runs, and that this process can reach it."
                    )
                running, looks = running or start(self._client, call), looks + 1
                if wait([running], LOOK_EVERY).done:
                    with suppress(OSError, RuntimeError, CancelledError):  # the client connects again, or closes
                        return running.result()
                    running = None
                    time.sleep(LOOK_EVERY)
            return None
        finally:
            if running:
                running.cancel()

    def ask_workers(self, call: Callable[[str], Awaitable[Result]], workers: Sequence[str]) -> dict[str, Result]:
        """Make a quick call for each worker, and return the answers that come before their workers count as lost."""
        if self._client.status != "running":
            return {}
        calls = {start(self._client, partial(call, worker)): worker for worker in workers}
        deadline = time.monotonic() + _WORKER_SECONDS
        try:
            while (late := wait(calls, LOOK_EVERY).not_done) and time.monotonic() < deadline:
                if self.live().keys().isdisjoint(map(calls.get, late)):
                    break
            return {calls[answered]: answered.result() for answered in calls.keys() - late}
        finally:
            for running in calls:
                running.cancel()

    async def probe_until_cut(self) -> list[Cut]:
        """Probe the connections less and less often, since most long waits are for long work."""
        pause = _FIRST_PROBE_SECONDS
        while True:
            await asyncio.sleep(pause)
            with suppress(OSError):  # a lost scheduler is noticed by whoever waits
                if cuts := await self._probe():
                    return cuts
            pause = min(2 * pause, _MOST_SECONDS_BETWEEN_PROBES)

    def leave_out(self, cuts: Sequence[Cut]) -> None:
        """Go on without one end of each cut, unless that has been tried, or most workers would then be gone."""
        for cut in cuts:
            if self.left_out.intersection(cut):
                raise _cut_off(cut, "The job needs data that lies on the other side.")
        workers = self.live()
        chosen = probes.workers_to_leave_out([cut for cut in cuts if cut.target in workers], workers)
        if chosen and len(workers) - len(chosen) < len(self.left_out) + len(chosen):
            raise _cut_off(min(chosen.values()), "Fewer than half of the workers would be left to go on with.")
        for worker, cut in chosen.items():
            logger.warning("There is no connection from %s to %s. The job goes on without %s.", *cut, worker)
        self.left_out.update(chosen)

    async def _probe(self) -> list[Cut]:
        """Probe all workers, since those that are left out may still have to compute a persisted collection."""
        heard = probes.heard_lately(await known_workers(self._client)).keys()
        cuts = await probes.find_cuts(self._client, sorted(heard - self.left_out))
        return cuts or await probes.find_stalled_fetches(self._client, sorted(heard & self.left_out))

    async def _live(self) -> dict[str, Message]:
        heard = probes.heard_lately(await known_workers(self._client))
        return {address: heard[address] for address in sorted(heard.keys() - self.left_out)}


def _cut_off(cut: Cut, why_it_ends: str) -> RuntimeError:
    return RuntimeError(
        f"There is no connection from {cut.source} to {cut.target}, although that worker is running. {why_it_ends} "
        "Open the workers' ports to each other and to the scheduler, and check the addresses that they announce."
    )
