"""Connections between workers that Dask has made, to its own ports and with its own TLS, for a thread to wait on.

A trip through the event loop costs a millisecond at each end, which is more than a small table's round. So a TCP
connection is used by the waiting thread itself. Any other kind stays with the loop.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import itertools
import socket
import struct
import threading
import weakref
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from distributed import Worker
from distributed.comm import Comm

from zarrboost.engine.graph import Result
from zarrboost.engine.workers import dask_internals
from zarrboost.engine.workers.direct import serialization
from zarrboost.engine.workers.direct.serialization import Frames, Unreachable, result_of
from zarrboost.engine.workers.direct.turns import Turn

_JOINED_UP_TO = 1 << 16  # bytes, for frames that are copied together and sent as one
HANDLER = "zarrboost-link"

_open: weakref.WeakSet[Links] = weakref.WeakSet()  # of all workers in this process
_listing = threading.Lock()


class Link(ABC):
    """A connection on which one thread sends and receives, and which any may close. Failures are `OSError`s."""

    @abstractmethod
    def send(self, frames: Frames) -> None: ...

    @abstractmethod
    def receive(self) -> Frames: ...

    @abstractmethod
    def close(self) -> None: ...


class _SocketLink(Link):
    def __init__(self, connection: socket.socket, deadline: float | None) -> None:
        connection.settimeout(deadline)
        self._socket, self._reader = connection, connection.makefile("rb")

    def send(self, frames: Frames) -> None:
        header = struct.pack(f"<{len(frames) + 1}Q", len(frames), *map(len, frames))
        for is_large, run in itertools.groupby([header, *frames], lambda frame: len(frame) > _JOINED_UP_TO):
            for part in run if is_large else [b"".join(run)]:
                self._socket.sendall(part)

    def receive(self) -> Frames:
        [count] = struct.unpack("<Q", self._read(8))
        return [self._read(size) for size in struct.unpack(f"<{count}Q", self._read(8 * count))]

    def close(self) -> None:
        with suppress(OSError):  # which wakes the thread that waits. TLS's own version would first turn TLS off.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        self._reader.close()  # which would keep the descriptor open
        self._socket.close()

    def _read(self, size: int) -> bytes | memoryview:
        try:
            if size < _JOINED_UP_TO:
                found = len(frame := self._reader.read(size))
            else:
                found = self._reader.readinto(frame := np.empty(size, np.uint8).data)  # type: ignore[assignment]
        except ValueError:  # another thread has closed the reader
            found = None
        if found != size:
            raise ConnectionResetError("The connection was closed.")
        return frame


class _LoopLink(Link):
    def __init__(self, comm: Comm, deadline: float | None) -> None:
        self._comm, self._deadline, self._loop = comm, deadline, asyncio.get_running_loop()
        self._waits = _Waits(self._loop)
        self.closed = asyncio.Event()

    def send(self, frames: Frames) -> None:
        self._waits.for_(self._comm.write({"frames": list(map(bytes, frames))}), self._deadline)

    def receive(self) -> Frames:
        message = self._waits.for_(self._comm.read(), self._deadline)
        if "frames" not in message:
            raise ConnectionResetError("The connection was closed.")
        return message["frames"]

    def close(self) -> None:
        self._waits.end()
        with suppress(RuntimeError):  # from a loop that has closed
            self._loop.call_soon_threadsafe(self._comm.abort)
            self._loop.call_soon_threadsafe(self.closed.set)


class _Waits:
    """Threads that wait for an event loop, until they are told to end."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self.ended = loop, False
        self._running: set[concurrent.futures.Future] = set()

    def for_(self, work: Coroutine[None, None, Result], deadline: float | None) -> Result:
        self._running.add(running := asyncio.run_coroutine_threadsafe(work, self._loop))
        try:
            return running.result(0 if self.ended else deadline)
        except concurrent.futures.CancelledError:
            raise ConnectionAbortedError("The call was given up.") from None
        finally:
            running.cancel()
            self._running.discard(running)

    def end(self) -> None:
        self.ended = True
        for running in list(self._running):
            running.cancel()


def link_over(comm: Comm, deadline: float | None) -> Link:
    """Make a link of a connection. Call this in the event loop, when nothing is on its way in either direction."""
    connection = dask_internals.take_socket(comm)
    return _SocketLink(connection, deadline) if connection else _LoopLink(comm, deadline)


async def until_released(link: Link) -> None:
    """Wait until a link no longer needs its connection, which Dask's server reads again once its handler returns."""
    if isinstance(link, _LoopLink):
        await link.closed.wait()


class Links:
    """A worker's links to others, each of which carries one call at a time."""

    def __init__(self, worker: Worker) -> None:
        self.worker, self._waits = worker, _Waits(dask_internals.event_loop(worker))
        self.peers: frozenset[str] = frozenset()  # that it has connected to, or has tried to
        self._idle: dict[str, list[Link]] = defaultdict(list)  # by lease
        self._all: set[Link] = set()
        self._lock = threading.Lock()
        with _listing:
            _open.add(self)

    @contextmanager
    def calling(self, worker: str, lease: str, request: Frames) -> Iterator[Call]:
        """Send a request, and yield the call whose reply the block is to take."""
        with _reaching(worker):
            link = self._take(worker, lease)
        call = Call(worker, link)
        try:
            with _reaching(worker):
                link.send(request)
            yield call
        finally:
            with self._lock:
                if call.answered:
                    self._idle[lease].append(link)
                else:
                    self._all.discard(link)
                    link.close()

    def close(self) -> None:
        with _listing:
            _open.discard(self)
        with self._lock:
            self._waits.end()
            while self._all:
                self._all.pop().close()

    def _take(self, worker: str, lease: str) -> Link:
        with self._lock:
            if self._idle[lease]:
                return self._idle[lease].pop()
            self.peers |= {worker}
        link = self._waits.for_(self._connect(worker, lease), serialization.DEADLINE)
        with self._lock:
            self._all.add(link)
            if self._waits.ended:
                link.close()
        return link

    async def _connect(self, worker: str, lease: str) -> Link:
        comm = await dask_internals.connect_to(self.worker, worker)
        try:
            await comm.write({"op": HANDLER, "lease": lease})
            if await comm.read() != "linked":
                raise ConnectionRefusedError("It has no part in the fit.")
        except BaseException:
            comm.abort()
            raise
        return link_over(comm, serialization.DEADLINE)


class Call:
    def __init__(self, worker: str, link: Link) -> None:
        self._worker, self._link, self.answered = worker, link, False

    def wait_for_receipt(self, turn: Turn) -> None:
        with turn.waiting(), _reaching(self._worker):
            self._link.receive()

    def result(self, turn: Turn) -> Any:
        with turn.waiting(), _reaching(self._worker):
            while not (reply := self._link.receive()):  # no frames say that it is still working
                pass
        self.answered = True
        return result_of(reply)


def linked_workers(worker: Worker) -> set[str]:
    """Return the others that this worker calls, in any fit."""
    with _listing:
        return {peer for links in _open if links.worker is worker for peer in links.peers}


@contextmanager
def _reaching(worker: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unreachable(f"The worker {worker} did not answer: {error!r}") from error
