"""The seconds that a job spends in each of its stages, for whoever asks."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_seconds: ContextVar[dict[str, float] | None] = ContextVar("stages", default=None)


@contextmanager
def recording() -> Iterator[dict[str, float]]:
    token = _seconds.set(seconds := dict[str, float]())
    try:
        yield seconds
    finally:
        _seconds.reset(token)


@contextmanager
def timing(stage: str) -> Iterator[None]:
    """Add the time that the block takes to this stage. Stages within it count as part of it."""
    seconds, start = _seconds.get(), time.monotonic()
    with recording():
        yield
    if seconds is not None:
        seconds[stage] = seconds.get(stage, 0.0) + time.monotonic() - start
