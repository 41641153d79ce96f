"""The caller's way to the coordinator: in this process on the graph route, and on a worker on the direct one."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial

from zarrboost.engine.graph import Result
from zarrboost.engine.rounds import Rounds, RoundsCoordinator
from zarrboost.engine.workers.cluster import Cluster
from zarrboost.engine.workers.dask_internals import sender
from zarrboost.engine.workers.direct.calls import call
from zarrboost.engine.workers.direct.serialization import Frames, Unreachable, pack, result_of
from zarrboost.engine.workers.graph_route import GraphRounds
from zarrboost.engine.workers.roster import LOOK_EVERY
from zarrboost.engine.workers.spread import Answer, News, Share

logger = logging.getLogger(__name__)

_FAILED_CALLS = 3  # in a row and with the same workers, after which the graph takes over


class Router:
    """The way by which requests reach a fit's coordinator. `route` is the parameter `rounds`."""

    def __init__(
        self, cluster: Cluster, fit: str, route: str, make_coordinator: Callable[[Rounds], RoundsCoordinator]
    ) -> None:
        self._cluster, self._fit, self._make_coordinator = cluster, fit, make_coordinator
        self._graph: GraphRounds | None = GraphRounds(fit, cluster) if route == "graph" else None
        self._shares: Sequence[Share] = ()
        self._told: int | None = None  # the entries that the coordinator has; None if it may lack anything
        self._failed_calls = 0
        self._n_requests = 0

    @property
    def direct(self) -> bool:
        return self._graph is None

    def fall_back(self, reason: str) -> None:
        if self.direct:
            logger.warning("Rounds go through Dask's task graph, which is slower, since %s", reason)
            self._graph, self._told = GraphRounds(self._fit, self._cluster), None

    def place(self, shares: Sequence[Share]) -> None:
        """Take new shares. The coordinator's worker stays first while it has rows, since it holds the tables."""
        coordinating = self._shares[0].lease if self._shares else None
        self._shares = sorted(shares, key=lambda share: share.lease != coordinating)
        self._told, self._failed_calls = None, 0

    def ask(
        self, log: Sequence[object], applied: int, request: Callable[[RoundsCoordinator], Result]
    ) -> Answer[Result]:
        told, self._told = self._told, None
        self._n_requests += 1
        if told is None:
            news = News(self._n_requests, 0, log, applied, self._shares, self._make_coordinator)
        else:
            news = News(self._n_requests, told, log[told:], applied, None, None)
        answer = self._graph.serve(news, request) if self._graph else self._ask_coordinator(pack((news, request)))
        self._told = len(log)
        return answer

    def _ask_coordinator(self, request: Frames) -> Answer:
        cluster, coordinating = self._cluster, self._shares[0]
        workers = [share.worker for share in self._shares]
        asking = partial(call, sender(cluster.client, cluster.nearby), coordinating.worker, coordinating.lease, request)
        try:
            answer = result_of(cluster.watch(asking, workers))
        except Unreachable as error:
            cluster.check_connections(workers)
            time.sleep(LOOK_EVERY * self._failed_calls)  # for the scheduler to hear of a worker that has just gone
            self._failed_calls += 1
            if self._failed_calls == _FAILED_CALLS:
                self.fall_back(f"direct calls keep failing. {error}")
            raise
        self._failed_calls = 0
        return answer
