"""A worker's end of the direct route: a round's work comes down a tree of the workers, and its sums go back up."""

from __future__ import annotations

import functools
import pickle
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Generic, NamedTuple

from distributed import Worker
from distributed.comm import Comm

from zarrboost.engine.cache import State, Visit
from zarrboost.engine.reduction import Accumulator, Reduction, Summary, add_up
from zarrboost.engine.sharing import for_group, summarize_on_threads
from zarrboost.engine.workers import dask_internals
from zarrboost.engine.workers.direct import serialization
from zarrboost.engine.workers.direct.halving import Halving, joined
from zarrboost.engine.workers.direct.links import Link, Links, link_over, until_released
from zarrboost.engine.workers.direct.outbox import Outbox
from zarrboost.engine.workers.direct.serialization import Frames, error_reply, reply_from, unpack
from zarrboost.engine.workers.direct.turns import Turn
from zarrboost.engine.workers.spread import Share


class Branch(NamedTuple):
    """A worker's branch of the tree along which a round's sums are added."""

    rank: int  # among the round's workers. The root's is 0.
    spans_by_thread: Sequence[Sequence[int]]
    children: Sequence[tuple[str, str, bytes]]  # each one's worker, lease and branch, which is pickled to be passed on

    @classmethod
    def of(cls, shares: Sequence[Share], rank: int = 0) -> Branch:
        """Make a binomial tree: the first worker hears of 1, 2, 4 and so on others, each after those before."""
        children = []
        for power in range((len(shares) - 1).bit_length()):
            below = shares[1 << power : 2 << power]
            children.append((below[0].worker, below[0].lease, pickle.dumps(cls.of(below, rank + (1 << power)))))
        return cls(rank, shares[0].spans_by_thread, children)


class Work(NamedTuple, Generic[State, Accumulator, Summary]):
    reduction: Reduction[State, Accumulator, Summary]
    visit: Visit[State]
    group: int
    n_groups: int
    conclusion: Callable[[Summary], object] | None  # for the root to draw


def add_branch(
    links: Links, outbox: Outbox, turn: Turn, branch: Branch, order: Frames, work: Work | None = None
) -> object:
    """Add up this worker and those below it, and at the root conclude. Call this within the worker's turn.

    The `order` is a pickled `Halving` or None, and then the packed work, which the root may have unpacked instead.
    """
    halving: Halving | None = pickle.loads(order[0])
    try:
        with ExitStack() as stack:
            calls = [
                stack.enter_context(links.calling(worker, lease, [below, *order]))
                for worker, lease, below in reversed(branch.children)
            ]
            reduction, visit, group, n_groups, conclusion = work or unpack(order[1:])
            spans_by_thread = for_group(branch.spans_by_thread, group, n_groups)
            total = summarize_on_threads(reduction, visit, spans_by_thread, dask_internals.thread_pool(links.worker))
            if halving:
                for call in calls:  # since slices would be awaited for ever from a worker whose request was lost
                    call.wait_for_receipt(turn)
                total = halving.scatter(total, branch.rank, links, outbox, turn)
            for call in reversed(calls):
                total = (add_up if halving else reduction.absorb)(total, call.result(turn))
    except Exception as error:
        if halving:
            halving.fail(error_reply(error), branch.rank, outbox)
        raise
    if halving and branch.rank == 0:
        total = joined(total)
    return conclusion(total) if conclusion and branch.rank == 0 else total


class RoundServer:
    """A server that answers other workers' calls, with a thread for each link."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._links = worker, Links(worker)
        self.outbox = Outbox()
        self._callers: set[_Caller] = set()
        self._closed = threading.Event()
        threading.Thread(target=self._reassure, name="zarrboost-server", daemon=True).start()

    async def accept(self, comm: Comm) -> object:
        await comm.write("linked")
        self._callers.add(caller := _Caller(link_over(comm, None)))
        if self._closed.is_set():
            caller.link.close()
        threading.Thread(target=self._serve, args=[caller], name="zarrboost-server", daemon=True).start()
        await until_released(caller.link)
        return dask_internals.NO_REPLY

    def close(self) -> None:
        self._closed.set()
        self._links.close()
        self.outbox.close()
        for caller in list(self._callers):
            caller.link.close()

    def _serve(self, caller: _Caller) -> None:
        turn, read_branch = Turn(self._worker), functools.lru_cache(maxsize=8)(pickle.loads)

        def answer(head: bytes | memoryview, *order: bytes | memoryview) -> Frames:
            if not order:  # a partner asks for its slices, which takes no turn
                return self.outbox.take(pickle.loads(head))
            if pickle.loads(order[0]):  # a halving, whose caller needs a receipt
                caller.reassure()
            return reply_from(turn.run, add_branch, self._links, self.outbox, turn, read_branch(bytes(head)), order)

        try:
            with suppress(OSError):
                while True:
                    caller.reply(answer(*caller.request()))
        finally:  # or the caller would be told for ever that work goes on
            self._callers.discard(caller)
            caller.link.close()

    def _reassure(self) -> None:
        while not self._closed.wait(serialization.PATIENCE):
            for caller in list(self._callers):
                with suppress(OSError):
                    caller.reassure()


class _Caller:
    def __init__(self, link: Link) -> None:
        self.link, self._waits, self._lock = link, False, threading.Lock()

    def request(self) -> Frames:
        request, self._waits = self.link.receive(), True
        return request

    def reassure(self) -> None:
        with self._lock:
            if self._waits:
                self.link.send([])

    def reply(self, reply: Frames) -> None:
        with self._lock:
            self._waits = False
        self.link.send(reply)
