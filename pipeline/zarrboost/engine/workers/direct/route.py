"""Rounds as direct calls between workers, led by one of them."""

from __future__ import annotations

import asyncio
import concurrent.futures
import itertools
import pickle
from collections.abc import Callable, Collection, Sequence
from typing import cast

from distributed import Worker

from zarrboost.engine.cache import State, Visit
from zarrboost.engine.graph import Result
from zarrboost.engine.reduction import Accumulator, Reduction, Summary
from zarrboost.engine.workers.direct.halving import Halving
from zarrboost.engine.workers.direct.links import Links
from zarrboost.engine.workers.direct.outbox import Outbox
from zarrboost.engine.workers.direct.serialization import Frames, Unreachable, pack, reply_from, unpack
from zarrboost.engine.workers.direct.server import Branch, Work, add_branch
from zarrboost.engine.workers.direct.turns import Turn
from zarrboost.engine.workers.spread import Share, SpreadRounds

_MOST_GROUPS_AT_ONCE = 256
_LEAST_HALVED_BYTES = 1 << 18  # of a summary. A smaller one goes up the tree whole, which takes fewer messages.


class PeerRounds(SpreadRounds[State]):
    """Rounds on the direct route, one request at a time. A new request means that the caller gave up on the last."""

    def __init__(self, fit: str, worker: Worker, lease: str, outbox: Outbox) -> None:
        super().__init__(fit)
        self._worker, self._lease, self._turn = worker, lease, Turn(worker)
        self._links = self._latest_links = Links(worker)
        self._outbox, self._numbers = outbox, itertools.count()  # which tell the halvings apart
        self._branch: tuple[Sequence[Share], Branch] | None = None  # of the last round that had its root here
        self._serving: concurrent.futures.Future[Frames] | None = None
        self._coordinating = concurrent.futures.ThreadPoolExecutor(1, "zarrboost-coordinator")
        self._for_groups = concurrent.futures.ThreadPoolExecutor(_MOST_GROUPS_AT_ONCE, "zarrboost-group")

    def start(self, request: Frames) -> asyncio.Future[Frames]:
        """Start serving a request, and give up any earlier one. Call this in the event loop."""
        if self._serving and not self._serving.done():
            self._give_up()
        self._serving = self._coordinating.submit(self._coordinate, self._latest_links, request)
        return asyncio.wrap_future(self._serving)

    def close(self) -> None:
        self._give_up()
        self._coordinating.submit(self._drop_coordinator)
        self._coordinating.shutdown(wait=False)
        self._for_groups.shutdown(wait=False)

    def _drop_coordinator(self) -> None:
        """Free the coordinator's tables without waiting for the collector, since it refers back to these rounds."""
        vars(self).pop("coordinator", None)

    def _give_up(self) -> None:
        links, self._latest_links = self._latest_links, Links(self._worker)
        links.close()

    def _coordinate(self, links: Links, request: Frames) -> Frames:
        self._links = links
        return reply_from(self._turn.run, lambda: self.serve(*unpack(request)))

    def _run(
        self,
        reductions: Sequence[Reduction[State, Accumulator, Summary]],
        conclusions: Sequence[Callable[[Summary], Result]],
        visit: Visit[State],
        spans: Collection[int] | None,
        on_workers: bool,
    ) -> list[Result]:
        shares, n_groups = self._enlist(spans), len(reductions)

        def run(turn: Turn, group: int) -> Result:
            root = group * len(shares) // n_groups if on_workers else 0
            conclusion = conclusions[group]
            work = Work(reductions[group], visit, group, n_groups, conclusion if on_workers else None)
            found = self._total(turn, [*shares[root:], *shares[:root]] if root else shares, work)
            return cast(Result, found) if on_workers else conclusion(cast(Summary, found))

        def run_apart(group: int) -> Result:
            turn = Turn(self._worker)
            return turn.run(run, turn, group)

        with self._turn.waiting():  # others' tasks get their turn between rounds, even if no other worker takes part
            if self._links is not self._latest_links:
                raise Unreachable("The request was given up.")
            # A conclusion may write to the coordinator's arrays, so none is left running, even after a fault.
            groups = [self._for_groups.submit(run_apart, group) for group in range(n_groups if n_groups > 1 else 0)]
            if groups:
                concurrent.futures.wait(groups)
        return [group.result() for group in groups] or [run(self._turn, 0)]

    def _total(self, turn: Turn, shares: Sequence[Share], work: Work) -> object:
        root, halving = shares[0], None
        if len(shares) > 2 and work.reduction.array_bytes >= _LEAST_HALVED_BYTES:
            halving = Halving(self._request, next(self._numbers), [(share.worker, share.lease) for share in shares])
        order = [pickle.dumps(halving), *(pack(work) if len(shares) > 1 or root.lease != self._lease else ())]
        if root.lease != self._lease:
            with self._links.calling(root.worker, root.lease, [pickle.dumps(Branch.of(shares)), *order]) as call:
                return call.result(turn)
        if (known := self._branch) is None or known[0] is not shares:
            known = self._branch = shares, Branch.of(shares)
        return add_branch(self._links, self._outbox, turn, known[1], order, work)
