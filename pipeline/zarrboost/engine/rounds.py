"""The driver's side of the cache: it keeps the log, and runs reductions over all cached rows, each in a *round*."""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, NamedTuple, Self

from zarrboost.engine.arena import Arena
from zarrboost.engine.cache import Cached, CacheSettings, State, Update, load_span
from zarrboost.engine.graph import Result, Span, unchanged
from zarrboost.engine.reduction import Accumulator, Reduction, Sum, Summary


@dataclass(frozen=True)
class Load(Generic[Span, State]):
    """A span, and what turns it into states in one process's cache. A `held` one is in the caller's memory."""

    span: Span
    loader: Callable[[Span, Arena], Sequence[State]]
    cost: float  # the work that its rows bring to a round, relative to that of others
    held: bool


class RoundSettings(NamedTuple):
    cache_ceiling: int  # the size of a process beyond which its cache goes to disk
    work_dir: str | None
    threads: int  # that a round in one process is worth
    brief: bool  # whether a round is so short that a graph's millisecond would show


@dataclass
class Report:
    """What the engine did."""

    rounds: int = 0
    threads: int = 0  # that the rows were divided among
    rebuilt: int = 0  # spans loaded again because their worker lost them
    moved: int = 0  # spans loaded again to even out the work
    bytes_on_disk: int = 0  # the most in one process
    tasks: Counter[str] = field(default_factory=Counter)  # by worker


class CatchUp(Sum[Cached, None]):
    """Visits every state, and so has it apply the log."""

    name = "catch-up"

    def start(self) -> None:
        pass

    def add(self, accumulator: None, state: Cached) -> None:
        pass


class Rounds(ABC, Generic[State]):
    """Use as a context manager: leaving it empties the caches."""

    def __init__(self, loads: Sequence[Load[Span, State]], settings: RoundSettings) -> None:
        if not loads:
            raise RuntimeError("There are no rows to run rounds over.")
        self.loads: Sequence[Load] = loads
        self.log: list[Update[State]] = []
        self.report = Report()
        self._cache = CacheSettings(uuid.uuid4().hex, settings.cache_ceiling, settings.work_dir)

    def append(self, update: Update[State]) -> None:
        """Have every state apply an update before it is next visited."""
        self.log.append(update)

    def flush(self) -> None:
        """Have every state apply the log now, so that a large update travels alone."""
        self._run([CatchUp()], [unchanged], False)

    def reduce(self, reduction: Reduction[State, Accumulator, Summary]) -> Summary:
        return self.reduce_groups([reduction], [unchanged])[0]

    def reduce_groups(
        self,
        reductions: Sequence[Reduction[State, Accumulator, Summary]],
        conclusions: Sequence[Callable[[Summary], Result]],
        *,
        on_workers: bool = False,
    ) -> list[Result]:
        """One round with a reduction for each group of columns, and what is concluded from each one's total.

        That is done in this process, unless `on_workers` says that it may be done wherever the total lies.
        """
        self.report.rounds += 1
        return self._run(reductions, conclusions, on_workers)

    @abstractmethod
    def _run(
        self,
        reductions: Sequence[Reduction[State, Accumulator, Summary]],
        conclusions: Sequence[Callable[[Summary], Result]],
        on_workers: bool,
    ) -> list[Result]: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _loading(self, number: int) -> Callable[[Span], int]:
        """What a task does with this span."""
        return partial(load_span, self._cache, number, self.loads[number].loader)

    def _deal(self, spans: Iterable[int], n_tasks: int) -> list[list[int]]:
        """The spans of up to so many tasks, at about equal cost."""
        dealt: list[list[int]] = [[] for _ in range(n_tasks)]
        costs = [0.0] * n_tasks
        for span in sorted(spans, key=lambda span: -self.loads[span].cost):
            lightest = costs.index(min(costs))
            dealt[lightest].append(span)
            costs[lightest] += self.loads[span].cost
        return [spans for spans in dealt if spans]
