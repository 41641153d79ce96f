"""`Turns`: fits that advance together, on fewer threads than there are fits."""

from __future__ import annotations

import contextvars
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from zarrboost.train.boosting import Boosting


class Turns:
    """A thread takes the fit that has waited longest, for one tree, so that all threads finish at about one time."""

    def __init__(self, n_threads: int, rests: bool) -> None:
        """With one thread, a fit has all its trees in one turn, after which it `rests` if memory is short."""
        self._n_threads, self._rests, self._ended = n_threads, rests, False
        self._threads = ThreadPoolExecutor(n_threads, "zarrboost-folds")

    def advance(self, fits: Sequence[Boosting], n_trees: int) -> None:
        """Bring each of the fits to so many scored trees, unless it stops earlier."""
        if self._n_threads == 1:
            for fit in fits:
                fit.advance(n_trees)
                if self._rests:
                    fit.rest()
            return
        waiting = deque(fits)
        futures = [
            self._threads.submit(contextvars.copy_context().run, self._work, waiting, n_trees)
            for _ in range(self._n_threads)
        ]
        for future in futures:
            future.result()

    def close(self) -> None:
        """After an interrupt or a fault, the other threads stop within a tree."""
        self._ended = True
        self._threads.shutdown()

    def _work(self, waiting: deque[Boosting], n_trees: int) -> None:
        while not self._ended:
            try:
                fit = waiting.popleft()
            except IndexError:
                return
            if fit.needs_more_trees(n_trees):
                fit.step()
                waiting.append(fit)
