"""The rows that a process holds for a fit, and how they follow its log.

Spans are loaded and moved whole, each as a list of *states*. What a state holds is a function of its rows and of the
fit's *log* of updates, such as finished trees. A state knows how much of the log it has applied, so any task may run
twice, and a span that is loaded anew catches up by itself.
"""

from __future__ import annotations

import itertools
import threading
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar, cast

from zarrboost.arrays import Array
from zarrboost.engine.graph import Span
from zarrboost.engine.memory import allocators
from zarrboost.engine.memory.arena import Arena
from zarrboost.engine.memory.arrays import Arrays
from zarrboost.engine.reduction import Accumulator, Reduction, Summary


class CacheMiss(Exception):
    """This process lacks a span, or the start of the log that it needs. The caller loads the span again."""


class Cached(ABC):
    on_disk = False  # whether any of its arrays rest there

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.applied = 0  # updates
        self.attempt = 0  # in which it was loaded

    def sample_states(self) -> Sequence[Self]:
        """Give the states that hold a sample of this one's span, and that stand for the span in rounds over samples."""
        return ()

    def precede(self, following: Self) -> None:  # noqa: B027
        """Say which state this thread takes next, so that what is read of this one can be read ahead for that."""

    @abstractmethod
    def put_away(self) -> None:
        """Give up what is held only while the rows are worked on."""

    @abstractmethod
    def save(self) -> Array:
        """Copy what would take longest to make again from the log."""

    @abstractmethod
    def restore(self, saved: Array) -> None: ...


State = TypeVar("State", bound=Cached)
_Updated = TypeVar("_Updated", bound=Cached, contravariant=True)


class Update(Protocol[_Updated]):
    @property
    def large(self) -> bool:
        """Whether the update is so large that it should travel alone."""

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
    reserves: dict[int, object] = field(default_factory=dict)  # by thread
    copies: dict[int, dict[int, Arrays]] = field(default_factory=dict)  # of other workers' states, by span and state


_fits: dict[str, _Fit] = {}
_holders: Counter[str] = Counter()
_ended: deque[str] = deque(maxlen=100)  # so that a load that was overtaken by its fit's end leaves nothing behind


@contextmanager
def filling(settings: CacheSettings) -> Iterator[_Fit]:
    try:
        yield _fits.setdefault(settings.fit, _Fit(Arena(settings.ceiling, settings.work_dir)))
    finally:
        if settings.fit in _ended:
            drop_fit(settings.fit)


def load_span(
    settings: CacheSettings, attempt: int, number: int, loader: Callable[[Span, Arena], Sequence[Cached]], span: Span
) -> int:
    """Put a span in this process's cache, and return the bytes that the fit has on disk here."""
    with filling(settings) as fit:
        states = loader(span, fit.arena)
        for state in states:
            state.attempt = attempt
        fit.spans[number] = states
    if fit.arena.bytes_on_disk:
        allocators.return_free_memory()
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
        dropped.copies.clear()
        dropped.reserves.clear()
        dropped.arena.close()
        allocators.return_free_memory()


def copies_of(fit: str) -> dict[int, dict[int, Arrays]]:
    return _fits[fit].copies if fit in _fits else {}


def states_of(fit: str, span: int) -> Sequence[Cached]:
    try:
        return _fits[fit].spans[span]
    except KeyError:
        raise CacheMiss from None


@dataclass(slots=True)
class Visit(Generic[State]):
    """A round's way to the cached rows. `updates` are for the log's entries from position `first_update` on.

    Unless it is `exact`, a state may be further on in the log than they reach. Updates that are not the log's
    are meant for the states of one `attempt` at loading, and must not reach later ones.
    """

    fit: str
    first_update: int
    updates: Sequence[Update[State]]
    exact: bool = True
    attempt: int | None = None
    of_samples: bool = False

    def states(self, spans: Iterable[int]) -> list[State]:
        by_span = [states_of(self.fit, span) for span in spans]
        if self.of_samples:
            by_span = [states[0].sample_states() for states in by_span if states]
        return cast("list[State]", list(itertools.chain(*by_span)))

    def summarize(self, reduction: Reduction[State, Accumulator, Summary], states: Iterable[State]) -> Summary:
        if (fit := _fits.get(self.fit)) and (thread := threading.get_ident()) not in fit.reserves:
            fit.reserves[thread] = allocators.reserve_heap()
        with closing(self._in_turn(states)) as in_turn:
            return reduction.summarize(in_turn)

    def _in_turn(self, states: Iterable[State]) -> Generator[State]:
        """Yield each state, up to date, and locked until the next is asked for or the generator is closed."""
        for state in _reading_ahead(iter(states)):
            with state.lock:
                # A state beyond the updates has met a later round, and this task is one that the caller gave up on.
                done = state.applied - self.first_update
                if done < 0 or (self.exact and done > len(self.updates)) or self.attempt not in (None, state.attempt):
                    raise CacheMiss
                for update in self.updates[done:]:
                    update.apply(state)
                    state.applied += 1
                yield state
                state.put_away()


def _reading_ahead(states: Iterator[State]) -> Iterator[State]:
    """Yield the states. After one that is on disk the next is taken early, and so no longer left to other threads."""
    state = next(states, None)
    while state is not None:
        following = next(states, None) if state.on_disk else None
        if following is not None:
            state.precede(following)
        yield state
        state = next(states, None) if following is None else following
