"""All that we use of `distributed` beyond its documented interface. Tests fail here when a release changes it."""

from __future__ import annotations

import asyncio
import concurrent.futures
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import Client, Worker, get_worker
from distributed.comm import Comm, connect
from distributed.comm.tcp import TCP
from distributed.core import Status

from zarrboost.engine.graph import Result

Message = dict[str, Any]
Send = Callable[[str, str, Message], Awaitable[Message | None]]  # to a worker's handler of some name

NO_REPLY = Status.dont_reply  # from a handler that has used its connection itself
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


def start(client: Client, call: Callable[[], Awaitable[Result]]) -> concurrent.futures.Future[Result]:
    """Make a call in the client's event loop, where its methods are coroutines. It can be timed out and cancelled."""

    async def run() -> Result:
        return await call()

    return asyncio.run_coroutine_threadsafe(run(), event_loop(client))


def event_loop(node: Client | Worker) -> asyncio.AbstractEventLoop:
    return node.loop.asyncio_loop  # type: ignore[union-attr]


def thread_pool(worker: Worker | None = None) -> concurrent.futures.Executor:
    """The threads that run the tasks of a worker, or of this task's."""
    return (worker or get_worker()).executor


def has_closed(worker: Worker) -> bool:
    return worker.status in (Status.closing, Status.closed)


def is_paused(worker: Worker) -> bool:
    return worker.status == Status.paused


def has_queue(pool: concurrent.futures.Executor) -> bool:
    """Whether work is waiting for a thread."""
    return not pool._work_queue.empty()  # type: ignore[attr-defined]


def set_handler(worker: Worker, name: str, handler: Callable[..., Awaitable[object]] | None) -> None:
    """Have the worker's own server answer messages with this name, or no longer."""
    if handler:
        worker.handlers[name] = handler
    else:
        worker.handlers.pop(name, None)


def sender(client: Client, nearby: bool) -> Send:
    if nearby or client.direct_to_workers:
        return lambda worker, name, message: getattr(client.rpc(worker), name)(**message)
    scheduler: Any = client.scheduler
    return lambda worker, name, message: scheduler.proxy(msg={"op": name, **message}, worker=worker)


async def connect_to(worker: Worker, other: str) -> Comm:
    return await connect(other, **worker.connection_args)


def take_socket(comm: Comm) -> socket.socket | None:
    """The socket of a TCP or TLS connection, which Dask from then on takes for closed. None for other kinds."""
    if not isinstance(comm, TCP) or (stream := comm.stream) is None:
        return None
    stream.io_loop.remove_handler(stream.socket)
    taken, stream.socket = stream.socket, socket.socket()
    comm.abort()
    return taken


def probe(worker: Worker) -> None:
    """Raise an `AttributeError` if this release lacks something that the direct route uses."""
    _ = worker.handlers, worker.connection_args, event_loop(worker), has_queue(thread_pool(worker))


@contextmanager
def large_graphs_expected() -> Iterator[None]:
    """Submit graphs without Dask's warning about their size. The setting is global, so only submit in here."""
    with _configuring, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        yield
