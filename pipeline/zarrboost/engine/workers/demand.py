"""Asking an adaptive cluster for more workers, which it starts only for tasks that wait."""

from __future__ import annotations

import time

from distributed import Client, Future

from zarrboost.engine.graph import task_name

_AFTER_SECONDS = 3  # a shorter fit would be over before they came
_TASKS_PER_THREAD = 10  # Dask takes an unknown task for half a second, and aims at five seconds a thread
_MOST_TASKS = 5000


class Demand:
    """Tasks that no worker can run. They ask for twice the threads that there are, until there are those `wanted`."""

    def __init__(self, client: Client, wanted: int) -> None:
        # Of a cluster that was started elsewhere, we cannot tell whether it adapts.
        self._client = client
        self._wanted = wanted if getattr(client.cluster, "_adaptive", True) else 0
        self._due, self._tasks = time.monotonic() + _AFTER_SECONDS, list[Future]()

    def follow(self, threads: int) -> None:
        if threads >= self._wanted:
            return self.release()
        count = min(_TASKS_PER_THREAD * min(2 * threads, self._wanted), _MOST_TASKS) - len(self._tasks)
        if count > 0 and time.monotonic() >= self._due:
            keys = [task_name("more-workers") for _ in range(count)]
            self._tasks += self._client.map(int, range(count), key=keys, resources={"zarrboost-more-workers": 1})

    def release(self) -> None:
        while self._tasks:
            self._tasks.pop().release()
