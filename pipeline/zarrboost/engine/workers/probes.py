"""Finding workers that the network keeps apart, which Dask would try to connect for ever.

A probe has failed only if it stays unanswered while its worker sends many heartbeats to the scheduler. A worker that
is slow or stopped sends few or none, and so is never taken for one that is cut off.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import dask
from dask.utils import parse_timedelta
from distributed import Client, Worker

from zarrboost.engine.workers import dask_internals
from zarrboost.engine.workers.dask_internals import Message
from zarrboost.engine.workers.direct.links import linked_workers

_SILENT_SECONDS = 30  # without a heartbeat, after which a worker counts as lost. Dask would wait for five minutes.
_HEARTBEATS = 20  # each of which takes a few turns of a worker's event loop, where an answer takes about ten in all
_PAUSE_SECONDS = 0.5  # between tries, which is also the shortest time between heartbeats
_ECHO = {"data": bytes(16_000)}  # larger than a packet, since some networks lose only full ones
_MOST_CROSS_CHECKED = 32  # workers that all probe each other


class Cut(NamedTuple):
    """The addresses of a process, and of a worker that it cannot reach."""

    source: str
    target: str


def heard_lately(workers: Mapping[str, Message]) -> dict[str, Message]:
    """Return the scheduler's records of the workers that are neither leaving nor silent."""
    now = max((info["last_seen"] for info in workers.values()), default=0)
    return {
        address: info
        for address, info in workers.items()
        if info["status"] in ("running", "paused") and now - info["last_seen"] < _SILENT_SECONDS
    }


async def find_cuts(client: Client, workers: Sequence[str]) -> list[Cut]:
    """Probe the way to each of these workers, and from each to the others that it is waiting for."""
    seconds, send = _connect_seconds(), dask_internals.sender(client, nearby=False)
    if unreached := await _unreached(client, lambda worker: send(worker, "echo", _ECHO), workers, seconds):
        source = "this process" if client.direct_to_workers else dask_internals.scheduler(client).address
        return [Cut(source, worker) for worker in unreached]
    if not (cuts := await _on_workers(client, workers, _probe_awaited, workers, seconds)):
        return []
    # One pair does not show which end is at fault.
    ends = {end for cut in cuts for end in cut}
    panel = sorted(workers, key=lambda worker: worker not in ends)[:_MOST_CROSS_CHECKED]
    return sorted({*cuts, *await _on_workers(client, panel, _probe, panel, 0)})


async def find_stalled_fetches(client: Client, workers: Sequence[str]) -> list[Cut]:
    """Probe only the ways by which these workers are waiting for data."""
    return await _on_workers(client, workers, _probe_awaited, (), _connect_seconds())


def workers_to_leave_out(cuts: Collection[Cut], workers: Collection[str]) -> dict[str, Cut]:
    """Choose few workers without which no cut is left, and give a cut of each. Every cut must have an end in them."""
    chosen = {}
    while cuts:
        counts = Counter(end for cut in cuts for end in cut if end in workers)
        _, worker = max((count, address) for address, count in counts.items())
        chosen[worker] = min(cut for cut in cuts if worker in cut)
        cuts = [cut for cut in cuts if worker not in cut]
    return chosen


def _connect_seconds() -> float:
    return parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))


async def _on_workers(
    client: Client, workers: Sequence[str], probe: Callable[..., Awaitable[list[str]]], *arguments: object
) -> list[Cut]:
    answers = await client.run(probe, *arguments, workers=list(workers), on_error="ignore") if workers else {}
    return [Cut(source, target) for source, targets in answers.items() for target in targets]


async def _probe_awaited(in_use: Collection[str], seconds: float, dask_worker: Worker) -> list[str]:
    async def awaited() -> set[str]:
        called = linked_workers(dask_worker).intersection(in_use)  # links outlast their use
        return called | await dask_internals.holders_of_awaited_data(dask_worker)

    unreached = await _probe(await awaited(), seconds, dask_worker)
    return sorted((await awaited()).intersection(unreached))  # the data may have come from another holder meanwhile


async def _probe(peers: Collection[str], seconds: float, dask_worker: Worker) -> list[str]:
    async def echo(peer: str) -> None:
        comm = await dask_internals.connect_to(dask_worker, peer)
        try:
            await comm.write({"op": "echo", **_ECHO})
            await comm.read()
        finally:
            comm.abort()

    return await _unreached(dask_worker, echo, set(peers) - {dask_worker.address}, seconds)


async def _unreached(
    node: Client | Worker, echo: Callable[[str], Awaitable[object]], workers: Collection[str], seconds: float
) -> list[str]:
    """Return the workers that give no echo for at least so long, although their heartbeats go on."""
    tries = {worker: asyncio.ensure_future(_until_answered(partial(echo, worker))) for worker in workers}
    heartbeats: dict[str, set[float]] = {worker: set() for worker in workers}
    pause = max(seconds / _HEARTBEATS, _PAUSE_SECONDS)
    try:
        while any(len(times) <= _HEARTBEATS for times in heartbeats.values()):
            _, unanswered = await asyncio.wait([tries[worker] for worker in heartbeats], timeout=pause)
            heard = heard_lately(await dask_internals.known_workers(node)) if unanswered else {}
            heartbeats = {
                worker: times | {heard[worker]["last_seen"]}
                for worker, times in heartbeats.items()
                if worker in heard and not tries[worker].done()
            }
        return sorted(heartbeats)
    finally:
        for attempt in tries.values():
            attempt.cancel()


async def _until_answered(echo: Callable[[], Awaitable[object]]) -> None:
    with suppress(Exception):  # a refusal, as by a setting that blocks the handler, is an answer too
        while True:
            with suppress(OSError):
                await echo()
                return
            await asyncio.sleep(_PAUSE_SECONDS)
