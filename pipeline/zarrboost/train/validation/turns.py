"""`Turns`: packs that advance together, on fewer threads than there are packs."""

from __future__ import annotations

import contextvars
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from zarrboost.train.validation.packs import Pack


class Turns:
    """A thread takes the pack that has waited longest, for one tree, so that all threads finish at about one time."""

    def __init__(self, n_threads: int, rests: bool) -> None:
        """With one thread, a pack has all its trees in one turn, after which it `rests` if memory is short."""
        self._n_threads, self._rests, self._ended = n_threads, rests, False
        self._threads = ThreadPoolExecutor(n_threads, "zarrboost-folds")

    def advance(self, packs: Sequence[Pack]) -> None:
        if self._n_threads == 1:
            for pack in packs:
                self._work(deque([pack]))
                if self._rests:
                    pack.rest()
            return
        waiting = deque(packs)
        for future in [
            self._threads.submit(contextvars.copy_context().run, self._work, waiting) for _ in range(self._n_threads)
        ]:
            future.result()

    def close(self) -> None:
        """After an interrupt or a fault, the other threads stop within a tree."""
        self._ended = True
        self._threads.shutdown()

    def _work(self, waiting: deque[Pack]) -> None:
        while not self._ended:
            try:
                pack = waiting.popleft()
            except IndexError:
                return
            if pack.step():
                waiting.append(pack)
