"""The executor for a `distributed` cluster."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from dask.delayed import Delayed

from zarrboost.engine.executor import Executor
from zarrboost.engine.fit_cache import FitCache, Load, RoundSettings
from zarrboost.engine.graph import Graph, Span
from zarrboost.engine.local import LocalExecutor
from zarrboost.engine.memory.budget import Budget
from zarrboost.engine.rounds import AnyCoordinator, Rounds
from zarrboost.engine.workers.cluster import Cluster
from zarrboost.engine.workers.placement import ClusterCache


@dataclass(frozen=True)
class DaskExecutor(Executor):
    cluster: Cluster
    on_cluster = True

    def cache(
        self, loads: Sequence[Load[Span]], settings: RoundSettings, make_coordinator: Callable[[Rounds], AnyCoordinator]
    ) -> FitCache[AnyCoordinator]:
        return ClusterCache(self.cluster, loads, settings, make_coordinator)

    def compute(self, graph: Graph) -> list[Any]:
        with self.waiting_for_tasks():
            return self.cluster.compute(graph)

    def budget(self) -> Budget:
        workers = self.cluster.workers().values()
        limits = [worker.memory_limit for worker in workers]
        threads = max(worker.threads for worker in workers)
        return Budget.of_workers(self.memory_limit, limits, threads)

    def total_threads(self) -> int:
        return sum(worker.cores for worker in self.cluster.workers().values())

    def n_processes(self) -> int:
        return len(self.cluster.workers())

    def in_process(self) -> Executor:
        return LocalExecutor(self.threads, self.memory_limit, self.gpu)

    def waiting_for_tasks(self) -> AbstractContextManager[None]:
        return self.cluster.waiting_for_tasks()

    def _persist(self, tasks: Sequence[Delayed]) -> Sequence[object]:
        return self.cluster.submit(Graph.of(*tasks))
