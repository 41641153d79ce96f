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
from zarrboost.engine.reduction import Accumulator, Reduction, Summary
from zarrboost.engine.sharing import for_group, summarize_on_threads
from zarrboost.engine.workers import dask_internals
from zarrboost.engine.workers.direct import serialization
from zarrboost.engine.workers.direct.links import Link, Links, link_over, until_released
from zarrboost.engine.workers.direct.serialization import Frames, Unreachable, reply_from, result_of, unpack
from zarrboost.engine.workers.direct.turns import Turn
from zarrboost.engine.workers.spread import Share


class Child(NamedTuple):
    worker: str
    lease: str
    branch: bytes  # pickled, since it is passed on


class Branch(NamedTuple):
    """A worker's branch of the tree along which a round's sums are added."""

    spans_by_thread: Sequence[Sequence[int]]
    children: Sequence[Child]
    is_root: bool

    @classmethod
    def of(cls, shares: Sequence[Share], is_root: bool = True) -> Branch:
        """Make a binomial tree: the first worker hears of 1, 2, 4 and so on others, each after those before."""
        below = [shares[1 << power : 2 << power] for power in range((len(shares) - 1).bit_length())]
        return cls(shares[0].spans_by_thread, [child_for(some, False) for some in below], is_root)


def child_for(shares: Sequence[Share], is_root: bool) -> Child:
    return Child(shares[0].worker, shares[0].lease, pickle.dumps(Branch.of(shares, is_root)))


class Work(NamedTuple, Generic[State, Accumulator, Summary]):
    reduction: Reduction[State, Accumulator, Summary]
    visit: Visit[State]
    group: int
    n_groups: int
    conclusion: Callable[[Summary], object] | None  # for the root to draw


def add_up(
    worker: Worker, links: Links, turn: Turn, branch: Branch, packed: Frames, work: Work | None = None
) -> object:
    """Add up this worker and those below it, and at the root conclude. Call this within the worker's turn."""
    with ExitStack() as stack:
        calls = [
            stack.enter_context(links.calling(child.worker, child.lease, [child.branch, *packed]))
            for child in reversed(branch.children)
        ]
        reduction, visit, group, n_groups, conclusion = work or unpack(packed)
        spans_by_thread = for_group(branch.spans_by_thread, group, n_groups)
        total = summarize_on_threads(reduction, visit, spans_by_thread, dask_internals.thread_pool(worker))
        for call in reversed(calls):
            with turn.waiting():
                reply = call.reply()
            total = reduction.absorb(total, result_of(reply))
            del reply
    return conclusion(total) if conclusion and branch.is_root else total


def in_turn(worker: Worker, turn: Turn, work: Callable[[], object]) -> object:
    try:
        with turn:
            return work()
    except RuntimeError as error:
        if dask_internals.has_closed(worker):  # whose threads take no more work
            raise Unreachable("The worker is closing.") from error
        raise


class RoundServer:
    """A server that answers other workers' calls, with a thread for each link."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._links = worker, Links(worker)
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
        for caller in list(self._callers):
            caller.link.close()

    def _serve(self, caller: _Caller) -> None:
        turn, read_branch = Turn(self._worker), functools.lru_cache(maxsize=8)(pickle.loads)

        def answer(branch: bytes | memoryview, *packed: bytes | memoryview) -> Frames:
            adding = functools.partial(add_up, self._worker, self._links, turn, read_branch(bytes(branch)), packed)
            return reply_from(functools.partial(in_turn, self._worker, turn, adding))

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
