"""`Turns`: fits that advance together, on fewer threads than there are fits."""

from __future__ import annotations

import contextvars
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from zarrboost.train.fits import Fit


class Turns:
    """This advances fits in turns: a thread grows one tree of the fit that has waited longest, so all end together."""

    def __init__(self, n_threads: int, rests: bool) -> None:
        """Start the threads. With one, a fit grows all its trees in one turn, and then `rests` if memory is short."""
        self._n_threads, self._rests, self._ended = n_threads, rests, False
        self._threads = ThreadPoolExecutor(n_threads, "zarrboost-folds")

    def advance(self, fits: Sequence[Fit], n_trees: int) -> None:
        """Bring each of the fits to `n_trees` scored trees, unless it stops earlier."""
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
        """End the threads, which after an interrupt or a fault stop within a tree."""
        self._ended = True
        self._threads.shutdown()

    def _work(self, waiting: deque[Fit], n_trees: int) -> None:
        while not self._ended:
            try:
                fit = waiting.popleft()
            except IndexError:
                return
            if fit.needs_more_trees(n_trees):
                fit.step()
                waiting.append(fit)
