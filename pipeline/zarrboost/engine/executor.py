"""`Executor`: the one way to run anything over rows."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from dask.delayed import Delayed

from zarrboost.engine.fit_cache import FitCache, Load, RoundSettings
from zarrboost.engine.graph import Graph, Pass, Result, Span, delay, follow, task_name
from zarrboost.engine.memory.budget import MB, Budget
from zarrboost.engine.memory.spool import Place, Spooled
from zarrboost.engine.reduction import Accumulator, Reduction, Rows, Summary
from zarrboost.engine.rounds import AnyCoordinator, Rounds

_MOST_RESULTS_HELD = 16


@dataclass(frozen=True)
class Executor(ABC):
    """A place to run work over rows. `threads` are this process's, and `memory_limit` is in bytes for each process."""

    threads: int
    memory_limit: int | None
    gpu: int | None  # the number of the GPU that each process uses, if any
    on_cluster: ClassVar[bool]
    in_waves: bool = field(default=False, kw_only=True)  # whether only a few spans are given out at a time

    def reduce(
        self,
        reduction: Reduction[Rows, Accumulator, Summary],
        read: Callable[[Span], Iterable[Rows]],
        spans: Sequence[Span],
    ) -> Summary:
        """Reduce the spans in one pass. `read` turns each into what the reduction adds. Summaries merge in order."""
        if not spans or self._runs_in_place(spans):
            return reduction.summarize(rows for span in spans for rows in read(span))
        pass_ = Pass(reduction, read)
        totals = (self.compute(Graph.of(pass_.tree_reduce(pass_.map_blocks(wave)))) for wave in self._waves(spans))
        return functools.reduce(reduction.merge, (total.item() for [total] in totals))

    def map(
        self, name: str, function: Callable[[Span], Result], spans: Sequence[Span], *, streaming: bool = False
    ) -> Iterator[Result]:
        """Yield the function's result for each span, in order. With `streaming`, only a few are held at a time."""
        for wave in self._waves(spans, streaming):
            if self._runs_in_place(wave):
                yield function(wave[0])
            else:
                found = deque(self.compute(Graph.of(*self.map_lazily(name, function, wave))))
                while found:  # so that a result is freed once the caller is done with it
                    yield found.popleft()

    def map_lazily(self, name: str, function: Callable[[Span], Result], spans: Sequence[Span]) -> list[Delayed]:
        """Make a task that applies the function to each span, for whoever computes them later."""
        return [delay(name, function, span) for span in spans]

    def spool(self, partitions: Sequence[Delayed], work_dir: str | None) -> list[tuple[Sequence[int], Delayed]]:
        """Compute them together and keep them on local disk. Gives each one's rows, and what now stands for it.

        Passes over them must go `in_waves`: Dask takes them for small, and would move any number at once.
        """
        keep = functools.partial(Spooled.of, Place(task_name("spool"), work_dir))
        kept = self._persist([follow("spool", keep, partition) for partition in partitions])
        found = self.compute(Graph.of(*(follow("count", Spooled.describe, spooled) for spooled in kept)))
        return [
            (n_rows, follow("unspool", Spooled.read, spooled) if was_kept else partition)
            for partition, spooled, (n_rows, was_kept) in zip(partitions, kept, found)
        ]

    @abstractmethod
    def cache(
        self, loads: Sequence[Load[Span]], settings: RoundSettings, make_coordinator: Callable[[Rounds], AnyCoordinator]
    ) -> FitCache[AnyCoordinator]:
        """Keep rows where the work runs, for many reductions."""

    @abstractmethod
    def compute(self, graph: Graph) -> list[Any]: ...

    @abstractmethod
    def budget(self) -> Budget: ...

    @abstractmethod
    def total_threads(self) -> int: ...

    def n_processes(self) -> int:
        return 1

    @abstractmethod
    def in_process(self) -> Executor:
        """Give the executor for rows that only this process can read."""

    def waiting_for_tasks(self) -> AbstractContextManager[None]:
        """Give the context in which to wait for tasks, for a job that may itself be a task of the cluster."""
        return nullcontext()

    def within_budget(self, task_bytes: int, purpose: str, advice: str = "") -> Self:
        """Give an executor with no more threads than such tasks fit side by side, and refuse if not even one fits."""
        if self.memory_limit is None and task_bytes < 256 * MB:
            return self
        budget = self.budget()
        budget.require(task_bytes, purpose, advice)
        return replace(self, threads=min(self.threads, budget.tasks_at_once(task_bytes)))

    def affording(self, task_bytes: int) -> Self:
        """Give an executor with no more threads than such tasks fit. A generous estimate refuses nothing."""
        if self.memory_limit is None or self.on_cluster:
            return self
        return replace(self, threads=min(self.threads, self.budget().tasks_at_once(task_bytes)))

    def _persist(self, tasks: Sequence[Delayed]) -> Sequence[object]:
        """Compute the tasks, and give their results or what stands for them in later tasks."""
        return self.compute(Graph.of(*tasks))

    def _waves(self, spans: Sequence[Span], streaming: bool = False) -> list[Sequence[Span]]:
        at_once = 2 * self.total_threads() if self.in_waves else max(len(spans), 1)
        at_once = min(self.total_threads(), _MOST_RESULTS_HELD) if streaming else at_once
        return [spans[start : start + at_once] for start in range(0, len(spans), at_once)]

    def _runs_in_place(self, spans: Sequence[Span]) -> bool:
        """Tell whether these spans are so little work that they run without a graph."""
        return False
