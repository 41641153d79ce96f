"""The executor for threads in this process."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic

import dask.threaded

from zarrboost.engine.budget import Budget
from zarrboost.engine.cache import State, Visit, drop_fit
from zarrboost.engine.executor import Executor
from zarrboost.engine.graph import Graph, Result, Round, Span, delay
from zarrboost.engine.reduction import Accumulator, Reduction, Summary
from zarrboost.engine.rounds import Load, Rounds, RoundSettings


@dataclass(frozen=True)
class LocalExecutor(Executor):
    on_cluster = False

    def cache(self, loads: Sequence[Load[Span, State]], settings: RoundSettings) -> Rounds[State]:
        return LocalRounds(self, loads, settings)

    def compute(self, graph: Graph) -> list[Any]:
        # Given a scheduler by name, Dask would spend a quarter of a second importing `distributed`.
        return list(dask.threaded.get(graph.tasks, graph.keys, num_workers=self.threads))

    def budget(self) -> Budget:
        return Budget.of_process(self.memory_limit, self.threads)

    def total_threads(self) -> int:
        return self.threads

    def in_process(self) -> Executor:
        return self

    def _runs_in_place(self, spans: Sequence[Span]) -> bool:
        return len(spans) == 1 and not spans[0].lazy_inputs()


class _SharedVisit(Generic[State]):
    """A thread that is done with its own states takes the others' last ones. Sums do not mind who adds what."""

    def __init__(self, visit: Visit[State]) -> None:
        self._visit = visit
        self._left = [deque(visit.states(task)) for task in range(len(visit.spans_by_task))]

    def __call__(self, task: int, group: int) -> Generator[State]:
        return self._visit.in_turn(self._take(task))

    def _take(self, task: int) -> Iterator[State]:
        for take in self._left[task].popleft, *(states.pop for states in self._left):
            with suppress(IndexError):
                while True:
                    yield take()


class LocalRounds(Rounds[State]):
    def __init__(self, executor: LocalExecutor, loads: Sequence[Load[Span, State]], settings: RoundSettings) -> None:
        super().__init__(loads, settings)
        self._executor, self._brief = executor, settings.brief
        self._pool = ThreadPoolExecutor(settings.threads, "zarrboost")
        self._spans_by_thread = self._deal(range(len(loads)), settings.threads)
        self._graphs: dict[int, tuple[Round, Graph]] = {}  # by the number of groups
        self._applied: int | None = None  # updates; None until the spans are loaded
        self.report.threads = settings.threads

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        drop_fit(self._cache.fit)

    def _load(self) -> None:
        tasks = [delay("load", self._loading(number), load.span) for number, load in enumerate(self.loads)]
        self.report.bytes_on_disk = max(self._executor.compute(Graph.of(*tasks)))

    def _run(
        self,
        reductions: Sequence[Reduction[State, Accumulator, Summary]],
        conclusions: Sequence[Callable[[Summary], Result]],
        on_workers: bool,
    ) -> list[Result]:
        if self._applied is None:
            self._load()
            self._applied = 0
        # Enough groups keep the threads busy by themselves, and one task for each leaves no histograms to add up.
        by_rows = len(reductions) < len(self._spans_by_thread)
        spans_by_task = self._spans_by_thread if by_rows else [list(range(len(self.loads)))]
        visit = Visit(self._cache.fit, spans_by_task, self._applied, self.log[self._applied :])
        self._applied = len(self.log)
        round_ = Round(reductions, conclusions, _SharedVisit(visit) if by_rows and len(reductions) == 1 else visit)
        if self._brief and len(reductions) == 1:
            return [round_.conclude(0, self._call_threads(round_, len(spans_by_task)))]
        return self._through_graph(round_, len(spans_by_task))

    def _through_graph(self, round_: Round[State, Accumulator, Summary, Result], n_tasks: int) -> list[Result]:
        """A graph is built once for each number of groups. Later rounds take the place of the one that it calls."""
        if len(round_.reductions) not in self._graphs:
            tasks, keys = Graph.of(round_.tree_reduce(round_.map_blocks(n_tasks)), optimize=False)
            self._graphs[len(round_.reductions)] = round_, Graph(dict(tasks), keys)
        called, graph = self._graphs[len(round_.reductions)]
        called.reductions, called.conclusions, called.visit = round_.reductions, round_.conclusions, round_.visit
        return [block[0, 0] for block in dask.threaded.get(graph.tasks, graph.keys, pool=self._pool)]

    def _call_threads(self, round_: Round[State, Accumulator, Summary, Result], n_tasks: int) -> list[Summary]:
        """The graph's functions without Dask. A thread adds the sums that others have left, so adding is shared too."""
        left: list[Summary] = []

        def summarize(task: int) -> None:
            total = round_.summarize(task, 0)
            while True:
                try:
                    other = left.pop()
                except IndexError:
                    return left.append(total)
                total = round_.reductions[0].absorb(total, other)

        others = [self._pool.submit(summarize, task) for task in range(1, n_tasks)]
        summarize(0)
        for other in others:
            other.result()
        return left
