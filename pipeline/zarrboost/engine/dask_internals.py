"""All that we use of `distributed` beyond its documented interface. Tests fail here when a release changes it."""

from __future__ import annotations

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import Client, Future, get_worker

_LOOK_EVERY = 1  # seconds
_configuring = threading.Lock()  # two threads that overlapped would each restore the other's setting


def when_forgotten(key: str, act: Callable[[], None]) -> None:
    """From within a task: act once its worker no longer knows the task with this key."""
    worker = get_worker()

    def look() -> None:
        if key in worker.state.tasks:
            worker.loop.call_later(_LOOK_EVERY, look)
        else:
            act()

    worker.loop.add_callback(look)


def start_gathering(client: Client, futures: list[Future], direct: bool | None) -> concurrent.futures.Future[list[Any]]:
    """`client.gather` in the background, where it can be waited for with a timeout, and cancelled."""

    async def gather() -> list[Any]:
        return await client.gather(futures, direct=direct, asynchronous=True)

    return asyncio.run_coroutine_threadsafe(gather(), client.loop.asyncio_loop)  # type: ignore[union-attr]


@contextmanager
def large_graphs_expected() -> Iterator[None]:
    """Submit graphs without Dask's warning about their size. The setting is global, so only submit in here."""
    with _configuring, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        yield
