"""`Rounds`: reductions over all cached rows, as a fit's coordinator sees them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, TypeVar

from zarrboost.engine.cache import Cached, State, Update, Visit
from zarrboost.engine.graph import Result, unchanged
from zarrboost.engine.reduction import Accumulator, Reduction, Sum, Summary

_UPDATES_AT_ONCE = 50


class RoundsCoordinator(Protocol[State]):
    """The runner of a fit's rounds, in the caller or on a worker. All that it holds can be made again from the log."""

    @property
    def rounds(self) -> Rounds[State]: ...

    def note(self, entry: Any) -> None:
        """Hear of the log's next entry."""

    def update_for(self, entry: Any) -> Update[State]:
        """Make what states apply for an entry of the log, which may take rounds over their blocks."""


AnyCoordinator = TypeVar("AnyCoordinator", bound=RoundsCoordinator)


@dataclass
class Report:
    """What the engine did. The first release's pickles look for it in this module."""

    rounds: int = 0
    route: str = "local"  # or how the last round travelled
    threads: int = 0  # that the rounds had to run on
    rebuilt: int = 0  # spans loaded again because their worker lost them
    moved: int = 0  # spans loaded again to even out the work
    replayed: int = 0  # the most entries of the log that such a span had to apply
    bytes_on_disk: int = 0  # the most in one process
    tasks: Counter[str] = field(default_factory=Counter)  # or messages, by worker


class CatchUp(Sum[Cached, None]):
    """A reduction that visits every state, and so has it apply the log."""

    name = "catch-up"

    def start(self) -> None:
        pass

    def add(self, accumulator: None, state: Cached) -> None:
        pass


@dataclass(frozen=True)
class Team(Generic[State]):
    """A team is the threads of one process, which work on all states together between two rounds."""

    states: Sequence[State]
    size: int
    pool: ThreadPoolExecutor

    def run(self, jobs: Sequence[Callable[[], None]]) -> None:
        """Run a job on each thread.

        The first job must be able to do all the work, since one that has not started when it ends is dropped.
        """
        others = [self.pool.submit(job) for job in jobs[1:]]
        try:
            jobs[0]()
        finally:  # since the states must outlive any job that writes to them
            for other in [other for other in others if not other.cancel()]:
                other.result()


class Rounds(ABC, Generic[State]):
    coordinator: RoundsCoordinator[State]

    def __init__(self, fit: str) -> None:
        self._fit = fit
        self.log: list[Any] = []
        self.applied = 0  # entries, by every state at least
        self.count = 0  # of the rounds so far
        self._of_samples = False

    def extend(self, entries: Iterable[object]) -> None:
        """Have every state apply these before it is next reduced."""
        for entry in entries:
            self.log.append(entry)
            self.coordinator.note(entry)

    @contextmanager
    def over_samples(self) -> Iterator[None]:
        """Have the rounds in this block visit each span's sample, which the last round drew, in place of its rows."""
        self._of_samples = True
        try:
            yield
        finally:
            self._of_samples = False

    def reduce(self, reduction: Reduction[State, Accumulator, Summary]) -> Summary:
        return self.reduce_groups([reduction], [unchanged])[0]

    def reduce_groups(
        self,
        reductions: Sequence[Reduction[State, Accumulator, Summary]],
        conclusions: Sequence[Callable[[Summary], Result]],
        *,
        on_workers: bool = False,
    ) -> list[Result]:
        """Run one round with a reduction for each group of columns, and give what is concluded from each total.

        That is done in this process, unless `on_workers` says that it may be done wherever the total lies.
        """
        visit = self._send_ahead(self._visit(), self.log[self.applied :], None)
        results = self._run(reductions, conclusions, visit, None, on_workers)
        self.applied, self.count = len(self.log), self.count + 1
        return results

    def team(self) -> Team[State] | None:
        """Give the threads and the states as the last round left them, if all states are in this process's memory."""
        return None

    def end_threads(self) -> None:
        """End the threads that serve these rounds alone, so that other fits can use their heaps. Later rounds work."""

    def reduce_blocks(self, reduction: Reduction[State, Accumulator, Summary]) -> Summary:
        """Run a reduction that reads nothing which the log changes, without bringing the states up to date."""
        return self._reduce_some(reduction, Visit(self._fit, 0, (), exact=False), None)

    def catch_up(
        self, spans: Collection[int] | None, entries: Sequence[object], first: int, attempt: int | None = None
    ) -> None:
        """Have these spans, or all, apply entries of which the first has this position. See `Visit` for `attempt`."""
        rest = self._send_ahead(Visit(self._fit, first, (), False, attempt), entries, spans)
        if rest.updates:
            self._reduce_some(CatchUp(), rest, spans)

    def flush(self) -> None:
        self.catch_up(None, self.log[self.applied :], self.applied)
        self.applied = len(self.log)

    def _visit(self) -> Visit[State]:
        return Visit(self._fit, self.applied, (), of_samples=self._of_samples)

    def _send_ahead(
        self, visit: Visit[State], entries: Sequence[object], spans: Collection[int] | None
    ) -> Visit[State]:
        """Apply the entries but for the last few small ones, and return the visit with those."""
        for entry in entries:
            visit.updates = [*visit.updates, self.coordinator.update_for(entry)]
            if visit.updates[-1].large or len(visit.updates) == _UPDATES_AT_ONCE:
                self._reduce_some(CatchUp(), replace(visit, exact=False), spans)
                visit = replace(visit, first_update=visit.first_update + len(visit.updates), updates=())
        return visit

    def _reduce_some(
        self, reduction: Reduction[State, Accumulator, Summary], visit: Visit[State], spans: Collection[int] | None
    ) -> Summary:
        self.count += 1
        return self._run([reduction], [unchanged], visit, spans, False)[0]

    @abstractmethod
    def _run(
        self,
        reductions: Sequence[Reduction[State, Accumulator, Summary]],
        conclusions: Sequence[Callable[[Summary], Result]],
        visit: Visit[State],
        spans: Collection[int] | None,
        on_workers: bool,
    ) -> list[Result]:
        """Run the reductions over these spans, or over all for None, and give each one's conclusion."""
