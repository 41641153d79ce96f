"""`Turns`: fits that advance together, on fewer threads than there are fits."""

from __future__ import annotations

import contextvars
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from zarrboost.train.boosting import Boosting


class Turns:
    """A thread takes the fit that has waited longest, for one tree, so that all threads finish at about one time."""

    def __init__(self, fits: Sequence[Boosting], n_threads: int) -> None:
        self.fits, self._n_threads, self._ended = fits, n_threads, False
        self._threads = ThreadPoolExecutor(n_threads, "zarrboost-folds")

    def advance(self, n_trees: int) -> None:
        if self._n_threads == 1:
            for fit in self.fits:
                fit.advance(n_trees)
            return
        waiting = deque(self.fits)
        for future in [
            self._threads.submit(contextvars.copy_context().run, self._work, waiting, n_trees)
            for _ in range(self._n_threads)
        ]:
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
            fit.advance(min(fit.monitor.n_trees + 1, n_trees))
            if fit.monitor.n_trees < n_trees and not fit.finished:
                waiting.append(fit)
