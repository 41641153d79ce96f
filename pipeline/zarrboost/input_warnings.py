"""Warnings about input, each said once in a job. Tasks do not warn: what they find returns in their summaries."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

from zarrboost.errors import InputWarning

_NOT_THE_CALLER = "zarrboost", "contextlib", "functools"


class _Job(NamedTuple):
    said: list[str]
    say: Callable[[str], None]


_current: ContextVar[_Job | None] = ContextVar("job", default=None)


@contextmanager
def job(say: Callable[[str], None] | None = None) -> Iterator[list[str]]:
    """Collect a job's warnings in the list that is yielded. `say` shows each. An inner job is part of the outer."""
    current = _current.get() or _Job([], say or _warn_the_caller)
    token = _current.set(current)
    try:
        yield current.said
    finally:
        _current.reset(token)


@contextmanager
def unsaid() -> Iterator[None]:
    """Drop the warnings within the block, which works on rows that we made ourselves."""
    token = _current.set(_Job([], lambda message: None))
    try:
        yield
    finally:
        _current.reset(token)


def warn(message: str) -> None:
    said, say = _current.get() or _Job([], _warn_the_caller)
    if message not in said:
        said.append(message)
        say(message)


def _warn_the_caller(message: str) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_CALLER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, InputWarning, stacklevel=level)
