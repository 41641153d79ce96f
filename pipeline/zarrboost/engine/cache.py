"""The rows that a process holds for a fit, and how they follow its log.

Spans are loaded and moved whole, each as a list of *states*. What a state holds is a function of its rows and of the
fit's *log* of updates, such as finished trees. A state knows how much of the log it has applied, so any task may run
twice, and a span that is loaded anew catches up by itself.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar, cast

from zarrboost.engine import host
from zarrboost.engine.arena import Arena
from zarrboost.engine.graph import Span


class CacheMiss(Exception):
    """This process lacks a span, or the start of the log that it needs. The driver loads the span again."""


class Cached(ABC):
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.applied = 0  # updates

    @abstractmethod
    def put_away(self) -> None:
        """Give up what is held only while the rows are worked on."""


State = TypeVar("State", bound=Cached)
_Updated = TypeVar("_Updated", bound=Cached, contravariant=True)


class Update(Protocol[_Updated]):
    def apply(self, state: _Updated) -> None: ...


@dataclass(frozen=True)
class CacheSettings:
    fit: str
    ceiling: int
    work_dir: str | None


@dataclass
class _Fit:
    arena: Arena
    spans: dict[int, Sequence[Cached]] = field(default_factory=dict)


_fits: dict[str, _Fit] = {}
_holders: Counter[str] = Counter()
_ended: deque[str] = deque(maxlen=100)  # so that a load that was overtaken by its fit's end leaves nothing behind


def load_span(
    settings: CacheSettings, number: int, loader: Callable[[Span, Arena], Sequence[Cached]], span: Span
) -> int:
    """Put a span in this process's cache, and return the bytes that the fit has on disk here."""
    fit = _fits.setdefault(settings.fit, _Fit(Arena(settings.ceiling, settings.work_dir)))
    fit.spans[number] = loader(span, fit.arena)
    if settings.fit in _ended:
        drop_fit(settings.fit)
    if fit.arena.bytes_on_disk:
        host.return_free_memory()
    return fit.arena.bytes_on_disk


def drop_spans(fit: str, numbers: Sequence[int]) -> None:
    for number in numbers if fit in _fits else ():
        _fits[fit].spans.pop(number, None)


def hold(fit: str) -> None:
    """Count a worker that serves the fit. Several may share this process, and one that was thought lost may return."""
    _holders[fit] += 1
    while fit in _ended:
        _ended.remove(fit)


def release(fit: str) -> None:
    _holders[fit] -= 1
    if not _holders[fit]:
        del _holders[fit]
        drop_fit(fit)


def drop_fit(fit: str) -> None:
    _ended.append(fit)
    if (dropped := _fits.pop(fit, None)) is not None:
        dropped.spans.clear()
        dropped.arena.close()
        host.return_free_memory()


@dataclass(slots=True)
class Visit(Generic[State]):
    """A round's way to the cached rows. `updates` are the log's entries from position `first_update` on."""

    fit: str
    spans_by_task: Sequence[Sequence[int]]
    first_update: int
    updates: Sequence[Update[State]]

    def __call__(self, task: int, group: int) -> Generator[State]:
        states = self.states(task)
        first = group % max(len(states), 1)  # groups start apart, so that they seldom wait for each other's locks
        return self.in_turn(states[first:] + states[:first])

    def states(self, task: int) -> list[State]:
        try:
            return cast(
                "list[State]", [state for span in self.spans_by_task[task] for state in _fits[self.fit].spans[span]]
            )
        except KeyError:
            raise CacheMiss from None

    def in_turn(self, states: Iterable[State]) -> Generator[State]:
        """Each state, up to date, and locked until the next is asked for or the generator is closed."""
        for state in states:
            with state.lock:
                # A state beyond the updates has met a later round, and this task is one that the driver gave up on.
                if not self.first_update <= state.applied <= self.first_update + len(self.updates):
                    raise CacheMiss
                for update in self.updates[state.applied - self.first_update :]:
                    update.apply(state)
                    state.applied += 1
                yield state
                state.put_away()
