"""A worker's part in a fit lasts as long as Dask knows a task of the caller's, and so ends when the caller dies."""

from __future__ import annotations

import logging
import threading
from contextlib import ExitStack, closing

from distributed import get_worker, secede

from zarrboost.engine import cache
from zarrboost.engine.workers import dask_internals
from zarrboost.engine.workers.calls import Desk
from zarrboost.engine.workers.direct_route import PeerRounds
from zarrboost.engine.workers.links import link_name
from zarrboost.engine.workers.post import Post

logger = logging.getLogger(__name__)

_leases: dict[str, _Lease] = {}  # of all workers in this process


class _Lease:
    def __init__(self, fit: str, key: str) -> None:
        self.fit, self._key, self._worker, self.ended = fit, key, get_worker(), threading.Event()
        self._closing = ExitStack()
        cache.hold(fit)
        self._closing.callback(cache.release, fit)
        dask_internals.when_forgotten(key, self.end)

    def take_calls(self) -> bool:
        worker = self._worker
        try:
            dask_internals.probe(worker)
        except AttributeError as error:
            logger.info("This release of distributed lacks something that direct calls need: %r", error)
            return False
        post = self._closing.enter_context(closing(Post(worker)))
        rounds: PeerRounds = self._closing.enter_context(closing(PeerRounds(self.fit, worker, self._key)))
        for name, handler in (self._key, Desk(rounds.start).handle), (link_name(self._key), post.accept):
            dask_internals.set_handler(worker, name, handler)
            self._closing.callback(dask_internals.set_handler, worker, name, None)
        return True

    def end(self) -> None:
        if _leases.pop(self._key, None):
            self._closing.close()
            self.ended.set()


def begin(fit: str, own_key: bytes, direct: bool) -> bool:
    """The task that is the lease. It says whether the worker takes direct calls."""
    lease = _leases[own_key.decode()] = _Lease(fit, own_key.decode())
    return direct and lease.take_calls()


def stay(key: bytes) -> None:
    """A task that holds no thread. While it runs, the dashboard shows the fit, and no one takes the worker for idle."""
    if lease := _leases.get(key.decode()):
        secede()
        while not lease.ended.wait(1):
            if dask_internals.has_closed(get_worker()):
                lease.end()


def end_all(fit: str) -> None:
    for lease in [lease for lease in _leases.copy().values() if lease.fit == fit]:
        lease.end()
    cache.drop_fit(fit)
