"""Progress on standard error: a bar in a terminal or notebook, and a line now and then in a log."""

from __future__ import annotations

import sys
import time
from typing import Any

from tqdm.std import tqdm

_SECONDS_BETWEEN_LINES = 10.0


class Progress:
    """`verbose` is None or True for the default, a number for a line every so many trees, and 0 or False for none."""

    def __init__(self, total: int, verbose: bool | int | None) -> None:
        self._total, self._silent = total, verbose is not None and not verbose
        self._period = None if isinstance(verbose, bool) else verbose
        self._started = self._last_time = time.monotonic()
        self._unprinted: tuple[int, str] | None = None
        self._first = 0  # the number of trees at the first update, which is more than one after a resume
        self._bar: Any = None
        if not self._silent and not self._period and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            self._bar = tqdm(total=total, unit="tree", desc="Training", dynamic_ncols=True, mininterval=0.25)

    def update(self, n_trees: int, scores: dict[str, float]) -> None:
        if self._silent:
            return
        text = ", ".join(f"{name} {value:.6g}" for name, value in scores.items())
        self._first = self._first or n_trees
        if self._bar is not None:
            self._bar.set_postfix_str(text, refresh=False)
            self._bar.update(n_trees - self._bar.n)
            return
        self._unprinted = n_trees, text
        due = (
            n_trees % self._period == 0 if self._period else time.monotonic() - self._last_time > _SECONDS_BETWEEN_LINES
        )
        if due:
            self._print()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._print()

    def _print(self) -> None:
        if self._unprinted is not None:
            (n_trees, text), self._unprinted, self._last_time = self._unprinted, None, time.monotonic()
            spent = self._last_time - self._started
            left = tqdm.format_interval(spent / (n_trees - self._first + 1) * (self._total - n_trees))
            print(
                f"Tree {n_trees}/{self._total}: {text} [{tqdm.format_interval(spent)} spent, {left} left]",
                file=sys.stderr,
            )
