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
from zarrboost.errors import InputError

Message = dict[str, Any]
Send = Callable[[str, str, Message], Awaitable[Message | None]]  # to a worker's handler of some name

NO_REPLY = Status.dont_reply  # from a handler that has used its connection itself
_LOOK_EVERY = 1  # seconds
_configuring = threading.Lock()  # two threads that overlapped would each restore the other's setting


def when_forgotten(key: str, act: Callable[[], None]) -> None:
    """Call `act` once the worker of the running task no longer knows the task with this key."""
    worker = get_worker()

    def look() -> None:
        if key in worker.state.tasks:
            worker.loop.call_later(_LOOK_EVERY, look)
        else:
            act()

    worker.loop.add_callback(look)


def start(client: Client, call: Callable[[], Awaitable[Result]]) -> concurrent.futures.Future[Result]:
    """Make a call in the client's event loop, where its methods are coroutines. It can be timed out and cancelled."""
    if client.asynchronous:
        raise InputError(
            "This call waits for the Dask cluster, and so cannot run in the event loop of its asynchronous client. "
            "Make it in a thread, as in `await asyncio.to_thread(model.fit, X, y)`."
        )

    async def run() -> Result:
        return await call()

    return asyncio.run_coroutine_threadsafe(run(), event_loop(client))


def event_loop(node: Client | Worker) -> asyncio.AbstractEventLoop:
    return node.loop.asyncio_loop  # type: ignore[union-attr]


def thread_pool(worker: Worker | None = None) -> concurrent.futures.Executor:
    """Give the threads that run the tasks of a worker, by default of the one that runs this task."""
    return (worker or get_worker()).executor


def has_closed(worker: Worker) -> bool:
    return worker.status in (Status.closing, Status.closed)


def is_paused(worker: Worker) -> bool:
    return worker.status == Status.paused


def has_queue(pool: concurrent.futures.Executor) -> bool:
    """Tell whether work is waiting for a thread."""
    return not pool._work_queue.empty()  # type: ignore[attr-defined]


def set_handler(worker: Worker, name: str, handler: Callable[..., Awaitable[object]] | None) -> None:
    """Have the worker's own server answer messages with this name, or no longer.

    Dask keeps every handler and name that it has served for ever, so neither may belong to one fit.
    """
    if handler:
        worker.handlers[name] = handler
    else:
        worker.handlers.pop(name, None)


def scheduler(node: Client | Worker) -> Any:
    """Return the proxy whose coroutines call the scheduler's handlers."""
    return node.scheduler


def sender(client: Client, nearby: bool) -> Send:
    if nearby or client.direct_to_workers:
        return lambda worker, name, message: getattr(client.rpc(worker), name)(**message)
    proxy = scheduler(client).proxy
    return lambda worker, name, message: proxy(msg={"op": name, **message}, worker=worker)


async def known_workers(node: Client | Worker) -> dict[str, Message]:
    """Return the scheduler's record of each worker, by address."""
    return (await scheduler(node).identity(n_workers=-1))["workers"]


async def python_version(client: Client, worker: str | None = None) -> str | None:
    """Ask a worker, or else the scheduler, without sending any code. A worker that cannot be reached gives None."""
    if worker is None:
        return (await scheduler(client).versions())["packages"]["python"]
    answers = await scheduler(client).broadcast(msg={"op": "versions"}, workers=[worker], on_error="ignore")
    return answers[worker]["packages"]["python"] if answers else None


async def holders_of_awaited_data(worker: Worker) -> set[str]:
    """Return the workers that hold what this one is trying to fetch."""
    keys = [key for key, task in worker.state.tasks.items() if task.state in ("fetch", "flight", "missing")]
    holders = await scheduler(worker).who_has(keys=keys) if keys else {}
    return {address for addresses in holders.values() for address in addresses}


async def connect_to(worker: Worker, other: str) -> Comm:
    return await connect(other, **worker.connection_args)


def take_socket(comm: Comm) -> socket.socket | None:
    """Take the socket of a TCP or TLS connection, which Dask then takes for closed. Give None for other kinds."""
    if not isinstance(comm, TCP) or (stream := comm.stream) is None:
        return None
    stream.io_loop.remove_handler(stream.socket)
    taken, stream.socket = stream.socket, socket.socket()
    comm.abort()
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Dask's would reset a reply that waits for its slow reader
        taken.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)
    return taken


def probe(worker: Worker) -> None:
    """Raise an `AttributeError` if this release lacks something that the direct route uses."""
    _ = worker.handlers, worker.connection_args, event_loop(worker), has_queue(thread_pool(worker))


@contextmanager
def large_graphs_expected() -> Iterator[None]:
    """Submit graphs without Dask's warning about their size. The setting is global, so only submit in here."""
    with _configuring, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        yield
