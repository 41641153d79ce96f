"""`Executor`: the one way to run anything over rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from dask.delayed import Delayed

from zarrboost.engine.budget import MB, Budget
from zarrboost.engine.cache import State
from zarrboost.engine.graph import Graph, Pass, Result, Span, delay
from zarrboost.engine.reduction import Accumulator, Reduction, Rows, Summary
from zarrboost.engine.rounds import Load, Rounds, RoundSettings

_MOST_RESULTS_HELD = 16


@dataclass(frozen=True)
class Executor(ABC):
    """`threads` are those of this process, and `memory_limit` is in bytes for each process."""

    threads: int
    memory_limit: int | None
    gpu: int | None  # the number of the GPU that each process uses, if any
    on_cluster: ClassVar[bool]

    def reduce(
        self,
        reduction: Reduction[Rows, Accumulator, Summary],
        read: Callable[[Span], Iterable[Rows]],
        spans: Sequence[Span],
    ) -> Summary:
        """One pass over the spans, which `read` turns into what the reduction adds. Summaries merge in their order."""
        if not spans or self._runs_in_place(spans):
            return reduction.summarize(rows for span in spans for rows in read(span))
        pass_ = Pass(reduction, read)
        summaries = pass_.map_blocks(spans)
        [total] = self.compute(Graph.of(pass_.tree_reduce(summaries)))
        return total[0, 0]

    def map(
        self, name: str, function: Callable[[Span], Result], spans: Sequence[Span], *, streaming: bool = False
    ) -> Iterator[Result]:
        """The function of each span, in order. With `streaming`, only a few results are held at a time."""
        at_once = min(self.total_threads(), _MOST_RESULTS_HELD) if streaming else max(len(spans), 1)
        for start in range(0, len(spans), at_once):
            wave = spans[start : start + at_once]
            if self._runs_in_place(wave):
                yield function(wave[0])
            else:
                found = deque(self.compute(Graph.of(*self.map_lazily(name, function, wave))))
                while found:  # so that a result is freed once the caller is done with it
                    yield found.popleft()

    def map_lazily(self, name: str, function: Callable[[Span], Result], spans: Sequence[Span]) -> list[Delayed]:
        """The tasks of `map`, for whoever computes them later."""
        return [delay(name, function, span) for span in spans]

    @abstractmethod
    def cache(self, loads: Sequence[Load[Span, State]], settings: RoundSettings) -> Rounds[State]:
        """Keep rows where the work runs, for many reductions."""

    @abstractmethod
    def compute(self, graph: Graph) -> list[Any]: ...

    @abstractmethod
    def budget(self) -> Budget: ...

    @abstractmethod
    def total_threads(self) -> int: ...

    @abstractmethod
    def in_process(self) -> Executor:
        """The executor for rows that only this process can read."""

    def waiting_for_tasks(self) -> AbstractContextManager[None]:
        """To be entered by a job that may itself be a task of the cluster."""
        return nullcontext()

    def within_budget(self, task_bytes: int, purpose: str, advice: str = "") -> Self:
        """With no more threads than tasks of this size fit side by side."""
        if self.memory_limit is None and task_bytes < 256 * MB:
            return self
        budget = self.budget()
        budget.require(task_bytes, purpose, advice)
        return replace(self, threads=min(self.threads, budget.tasks_at_once(task_bytes)))

    def _runs_in_place(self, spans: Sequence[Span]) -> bool:
        """Whether these spans are not worth a graph."""
        return False
