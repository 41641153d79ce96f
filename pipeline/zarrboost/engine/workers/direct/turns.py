"""Working in the place of one of a worker's threads, so that it never runs more than it has."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from distributed import Worker

from zarrboost.engine.graph import Result
from zarrboost.engine.workers import dask_internals
from zarrboost.engine.workers.direct.serialization import Unreachable

_LINGER = 0.01  # seconds for which an unused turn is kept, since rounds follow each other closely
_LOOK_EVERY = 0.1  # seconds, at a worker that makes us wait


class Turn:
    """One thread's turn on a worker. A stand-in queues with Dask's tasks, and keeps a thread asleep meanwhile.

    Handing over the work itself would cost two wake-ups for each piece of it.
    """

    def __init__(self, worker: Worker) -> None:
        self._worker, self._pool = worker, dask_internals.thread_pool(worker)
        self._lock, self._working = threading.Lock(), False
        self._over: threading.Event | None = None  # of the stand-in that now holds a thread

    def run(self, work: Callable[..., Result], *arguments: object) -> Result:
        try:
            self._take()
            return work(*arguments)
        except RuntimeError as error:
            if dask_internals.has_closed(self._worker):  # whose threads take no more work
                raise Unreachable("The worker is closing.") from error
            raise
        finally:
            self._leave()

    def _take(self) -> None:
        while dask_internals.is_paused(self._worker):
            time.sleep(_LOOK_EVERY)
        with self._lock:
            self._working = True
            if self._over:
                return
        granted = threading.Event()
        self._pool.submit(self._stand_in, granted)
        while not granted.wait(_LOOK_EVERY):
            if dask_internals.has_closed(self._worker):
                raise Unreachable("The worker is closing.")

    def _leave(self) -> None:
        with self._lock:
            self._working = False
            if self._over and dask_internals.has_queue(self._pool):
                self._over.set()
                self._over = None

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Give up the turn while nothing is computed, or two fits could each hold what the other waits for."""
        self._leave()
        yield
        self._take()

    def _stand_in(self, granted: threading.Event) -> None:
        over = self._over = threading.Event()
        granted.set()
        while not over.wait(_LINGER):
            with self._lock:
                if not self._working:
                    self._over = None if self._over is over else self._over
                    return
