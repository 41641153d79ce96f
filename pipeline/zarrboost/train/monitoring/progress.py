"""Progress: a bar in a terminal or notebook, and a line now and then in a log."""

from __future__ import annotations

import logging
import sys
import time
from typing import Any

from tqdm.std import tqdm

from zarrboost.display import in_notebook

logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 10.0
_TREE = "Tree"
_BAR = "{n_fmt}/{total_fmt} |{bar}| {remaining} left{postfix}"  # short, so that 80 columns have room for two losses


def say(verbose: bool | int | None, message: str) -> None:
    """Print a message on standard error, or only log it if the fit is to be silent."""
    if verbose is None or verbose:
        print(message, file=sys.stderr)
    else:
        logger.info(message)


class Progress:
    """This shows a fit's progress as a bar or as lines.

    `verbose` is None or True for the default, a number for a line every so many trees, and 0 or False for none.
    """

    def __init__(self, total: int, verbose: bool | int | None) -> None:
        self._unit, self._stage, self._done = _TREE, "", 0
        self._stream = sys.stdout if in_notebook() else sys.stderr  # a notebook paints standard error as a warning
        self._total = total
        self._silent = self._stream is None or (verbose is not None and not verbose)
        self._period = None if isinstance(verbose, bool) else verbose
        self._started = self._last_time = time.monotonic()
        self._unprinted: tuple[int, str] | None = None
        # The pace is taken from the first update on. Before it, kernels are compiled and a checkpoint is replayed.
        self._first: tuple[int, float] | None = None
        self._bar: Any = None

    def restart(self, total: int, unit: str = _TREE, stage: str = "") -> None:
        """Count the job's next stage, on the same bar. A `stage` that has a name begins each line with it."""
        self._print()
        self._total, self._unit, self._first, self._done = total, unit, None, 0
        self._stage = stage and f"{stage}: "
        if self._bar is not None:
            self._bar.reset(total)

    def update(self, n_trees: int, metric: str, scores: dict[str, float]) -> None:
        """Show that `n_trees` trees are done, with the metric's `scores` on each data set."""
        if self._silent:
            return
        text = f"{metric} " + (", ".join(f"{name} {value:.6g}" for name, value in scores.items()) or "to come")
        now = time.monotonic()
        n_trees = min(n_trees, self._total)
        if self._first is None:
            self._first = n_trees, now
            if self._bar is None and not self._period and (in_notebook() or self._stream.isatty()):
                self._bar = self._new_bar(n_trees, text)
        if self._bar is not None:
            self._bar.set_postfix_str(text, refresh=False)
            self._bar.update(n_trees - self._bar.n)
            return
        before = self._done or n_trees - 1
        self._done, self._unprinted = n_trees, (n_trees, text)
        period = self._period if self._unit == _TREE else None
        if n_trees // period > before // period if period else now - self._last_time > _SECONDS_BETWEEN_LINES:
            self._print()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.bar_format = _BAR.replace("{remaining} left", "{elapsed} spent")
            self._bar.close()
        self._print()

    def _new_bar(self, n_trees: int, text: str) -> Any:
        width: dict[str, Any] = {"ncols": 100} if in_notebook() else {"dynamic_ncols": True}
        return tqdm(
            total=self._total,
            initial=n_trees,
            postfix=text,
            file=self._stream,
            bar_format=_BAR,
            mininterval=0.25,
            **width,
        )

    def _print(self) -> None:
        if self._unprinted is None or self._first is None:
            return
        n_trees, text = self._unprinted
        self._unprinted, self._last_time = None, time.monotonic()
        timed, seconds = n_trees - self._first[0], self._last_time - self._first[1]
        times = f"{tqdm.format_interval(self._last_time - self._started)} spent"
        if timed:
            times += f", {tqdm.format_interval(seconds / timed * (self._total - n_trees))} left"
        print(f"{self._stage}{self._unit} {n_trees}/{self._total}: {text} [{times}]", file=self._stream, flush=True)
