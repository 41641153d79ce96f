"""A worker leaves slices for its partners, which call for them, and so wait as they do for any other reply."""

from __future__ import annotations

import threading
from queue import SimpleQueue

from zarrboost.engine.workers.direct.serialization import Frames, Unreachable, error_reply

Key = tuple[float, int, int]  # the numbers of the caller's request and of the round, and the taker's rank


class Outbox:
    """Replies that wait for their takers, and takers that wait for them. A later request ends all such waits."""

    def __init__(self) -> None:
        self._slots: dict[Key, SimpleQueue[Frames]] = {}
        self._request, self._lock = 0.0, threading.Lock()

    def put(self, key: Key, reply: Frames) -> None:
        self._slot(key).put(reply)

    def take(self, key: Key) -> Frames:
        reply = self._slot(key).get()
        with self._lock:
            self._slots.pop(key, None)
        return reply

    def close(self) -> None:
        self._slot((float("inf"), 0, 0))

    def _slot(self, key: Key) -> SimpleQueue[Frames]:
        with self._lock:
            slot = self._slots.setdefault(key, SimpleQueue())
            self._request = max(self._request, key[0])
            for over in [held for held in self._slots if held[0] < self._request]:
                self._slots.pop(over).put(error_reply(Unreachable("The request was given up.")))
            return slot
