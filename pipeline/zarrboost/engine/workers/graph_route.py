"""Rounds as `map_blocks` and a tree reduction, led by the caller."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial

from zarrboost.engine.cache import State, Visit
from zarrboost.engine.graph import Graph, Result, Round, unchanged
from zarrboost.engine.reduction import Accumulator, Reduction, Summary
from zarrboost.engine.sharing import for_group, summarize_on_threads
from zarrboost.engine.workers.cluster import Cluster
from zarrboost.engine.workers.dask_internals import large_graphs_expected, thread_pool
from zarrboost.engine.workers.spread import Share, SpreadRounds


class GraphRounds(SpreadRounds[State]):
    def __init__(self, fit: str, cluster: Cluster) -> None:
        super().__init__(fit)
        self._cluster = cluster

    def _run(
        self,
        reductions: Sequence[Reduction[State, Accumulator, Summary]],
        conclusions: Sequence[Callable[[Summary], Result]],
        visit: Visit[State],
        spans: Collection[int] | None,
        on_workers: bool,
    ) -> list[Result]:
        shares, n_groups = self._enlist(spans), len(reductions)
        workers = [share.worker for share in shares]
        summarize = partial(_summarize, visit, shares, n_groups)
        round_: Round = Round(reductions, conclusions if on_workers else [unchanged] * n_groups, summarize)
        totals = round_.map_blocks(len(workers), workers)
        if on_workers or len(workers) > 1:
            totals = round_.tree_reduce(totals)
        with large_graphs_expected():  # tables travel in updates
            futures = self._cluster.submit(Graph.of(totals, optimize=False))
        found = [block.item() for block in self._cluster.gather_in_turn(futures, workers)]
        return found if on_workers else [conclude(total) for conclude, total in zip(conclusions, found)]


def _summarize(
    visit: Visit[State],
    shares: Sequence[Share],
    n_groups: int,
    reduction: Reduction[State, Accumulator, Summary],
    task: int,
    group: int,
) -> Summary:
    spans_by_thread = for_group(shares[task].spans_by_thread, group, n_groups)
    return summarize_on_threads(reduction, visit, spans_by_thread, thread_pool())
