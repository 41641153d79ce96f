"""The executor for threads in this process."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import dask.threaded
from dask.delayed import Delayed

from zarrboost.engine.cache import State, Visit, drop_fit
from zarrboost.engine.executor import Executor
from zarrboost.engine.fit_cache import FitCache, Load, RoundSettings
from zarrboost.engine.graph import Graph, Result, Round, Span, delay
from zarrboost.engine.memory import allocators
from zarrboost.engine.memory.budget import Budget
from zarrboost.engine.reduction import Accumulator, Reduction, Summary
from zarrboost.engine.rounds import AnyCoordinator, Rounds, Team
from zarrboost.engine.sharing import Deal, for_group, summarize_on_threads


@cache
def _turns(count: int) -> threading.Semaphore:
    return threading.Semaphore(count)


def _in_turn(count: int, function: Callable[[Span], Result], span: Span) -> Result:
    with _turns(count):
        allocators.return_free_memory()  # since the last task may have left it in another thread's heap
        return function(span)


def _forget_threads() -> None:
    """Drop the thread pools in a forked child, which lacks their threads and would wait for them for ever."""
    _turns.cache_clear()
    dask.threaded.default_pool = None
    dask.threaded.pools.clear()
    dask.threaded.pools_lock = threading.Lock()


allocators.after_fork(_forget_threads)


@dataclass(frozen=True)
class LocalExecutor(Executor):
    on_cluster = False

    def cache(
        self, loads: Sequence[Load[Span]], settings: RoundSettings, make_coordinator: Callable[[Rounds], AnyCoordinator]
    ) -> FitCache[AnyCoordinator]:
        return LocalCache(self, loads, settings, make_coordinator)

    def map_lazily(self, name: str, function: Callable[[Span], Result], spans: Sequence[Span]) -> list[Delayed]:
        """Make tasks that take turns under a memory limit, since Dask would run them on all cores."""
        return super().map_lazily(
            name, partial(_in_turn, self.threads, function) if self.memory_limit else function, spans
        )

    def compute(self, graph: Graph) -> list[Any]:
        # Given a scheduler by name, Dask would spend a quarter of a second importing `distributed`.
        with allocators.reading():  # throughout, so that each task finds the last one's pages
            results = list(dask.threaded.get(graph.tasks, graph.keys, num_workers=self.threads))
        if self.memory_limit:
            allocators.return_free_memory()
        return results

    def budget(self) -> Budget:
        return Budget.of_process(self.memory_limit, self.threads)

    def total_threads(self) -> int:
        return self.threads

    def in_process(self) -> Executor:
        return self

    def _runs_in_place(self, spans: Sequence[Span]) -> bool:
        return len(spans) == 1 and not spans[0].lazy_inputs()


class LocalCache(FitCache[AnyCoordinator]):
    def __init__(
        self,
        executor: LocalExecutor,
        loads: Sequence[Load[Span]],
        settings: RoundSettings,
        make_coordinator: Callable[[Rounds], AnyCoordinator],
    ) -> None:
        super().__init__(loads, settings, make_coordinator)
        self._executor, self._loaded = executor, False
        spans_by_thread = self._deal(range(len(loads)), settings.threads)
        self._rounds: LocalRounds = LocalRounds(self._cache.fit, spans_by_thread, settings.threads, settings.brief)
        self._rounds.coordinator = self._coordinator = make_coordinator(self._rounds)
        self.report.threads = settings.threads

    def close(self) -> None:
        self._rounds.end_threads()
        drop_fit(self._cache.fit)
        del self._rounds.coordinator, self._coordinator  # which refer to each other, and hold the tables

    def _ask(self, call: Callable[[AnyCoordinator], Result]) -> Result:
        if not self._loaded:
            tasks = [delay("load", self._loading(number), load.span) for number, load in enumerate(self._loads)]
            self.report.bytes_on_disk = max(self._executor.compute(Graph.of(*tasks)))
            self._loaded = True
        self._rounds.extend(self._log[len(self._rounds.log) :])
        result = call(self._coordinator)
        self.report.rounds = self._rounds.count
        return result


class LocalRounds(Rounds[State]):
    """Rounds on the threads of this process. Those that are `brief` call the threads directly, without a graph."""

    def __init__(self, fit: str, spans_by_thread: list[list[int]], n_threads: int, brief: bool) -> None:
        super().__init__(fit)
        self._spans_by_thread, self._n_threads, self._brief = spans_by_thread, n_threads, brief
        self._pool = ThreadPoolExecutor(n_threads, "zarrboost")
        self._graphs: dict[int, tuple[Round, Graph]] = {}  # by the number of groups

    def end_threads(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._pool = ThreadPoolExecutor(self._n_threads, "zarrboost")  # which starts none until it is given work

    def team(self) -> Team[State] | None:
        states = self._visit().states(span for spans in self._spans_by_thread for span in spans)
        return None if any(state.on_disk for state in states) else Team(states, len(self._spans_by_thread), self._pool)

    def _run(
        self,
        reductions: Sequence[Reduction[State, Accumulator, Summary]],
        conclusions: Sequence[Callable[[Summary], Result]],
        visit: Visit[State],
        spans: Collection[int] | None,
        on_workers: bool,
    ) -> list[Result]:
        n_groups = len(reductions)
        if self._brief and n_groups == 1:
            return [conclusions[0](summarize_on_threads(reductions[0], visit, self._spans_by_thread, self._pool))]
        # Enough groups keep the threads busy by themselves, and one task for each leaves no histograms to add up.
        by_group = [for_group(self._spans_by_thread, group, n_groups) for group in range(n_groups)]
        deals = [Deal(visit, spans_by_thread) for spans_by_thread in by_group]

        def summarize(reduction: Reduction[State, Accumulator, Summary], task: int, group: int) -> Summary:
            return visit.summarize(reduction, deals[group].take(task))

        return self._through_graph(Round(reductions, conclusions, summarize), len(by_group[0]))

    def _through_graph(self, round_: Round[State, Accumulator, Summary, Result], n_tasks: int) -> list[Result]:
        """Run a round through a graph that is built once for each number of groups, and reused by later rounds."""
        if len(round_.reductions) not in self._graphs:
            tasks, keys = Graph.of(round_.tree_reduce(round_.map_blocks(n_tasks)), optimize=False)
            self._graphs[len(round_.reductions)] = round_, Graph(dict(tasks), keys)
        called, graph = self._graphs[len(round_.reductions)]
        called.reductions, called.conclusions = round_.reductions, round_.conclusions
        called.summarize = round_.summarize
        return [block.item() for block in dask.threaded.get(graph.tasks, graph.keys, pool=self._pool)]
