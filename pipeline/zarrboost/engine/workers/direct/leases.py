"""A worker's part in a fit lasts as long as Dask knows a task of the caller's, and so ends when the caller dies."""

from __future__ import annotations

import logging
import threading
from contextlib import ExitStack, closing

from distributed import get_worker, secede
from distributed.comm import Comm

from zarrboost.engine import cache
from zarrboost.engine.workers import dask_internals
from zarrboost.engine.workers.direct import calls, links
from zarrboost.engine.workers.direct.route import PeerRounds
from zarrboost.engine.workers.direct.serialization import Frames
from zarrboost.engine.workers.direct.server import RoundServer

logger = logging.getLogger(__name__)

_leases: dict[str, _Lease] = {}  # of all workers in this process
_setting_handlers = threading.Lock()


class _Lease:
    def __init__(self, fit: str, key: str) -> None:
        self.fit = fit
        self._key = key
        self.worker = get_worker()
        self.ended = threading.Event()
        self.desk: calls.Desk | None = None
        self.server: RoundServer | None = None
        self._closing = ExitStack()
        cache.hold(fit)
        self._closing.callback(cache.release, fit)
        dask_internals.when_forgotten(key, self.end)

    def take_calls(self) -> bool:
        worker = self.worker
        try:
            dask_internals.probe(worker)
        except AttributeError as error:
            logger.info("This release of distributed lacks something that direct calls need: %r", error)
            return False
        self.server = self._closing.enter_context(closing(RoundServer(worker)))
        rounds: PeerRounds = self._closing.enter_context(
            closing(PeerRounds(self.fit, worker, self._key, self.server.outbox))
        )
        self.desk = calls.Desk(rounds.start)
        self._closing.callback(self._set_handlers)
        self._set_handlers()
        return True

    def end(self) -> None:
        if _leases.pop(self._key, None):
            self._closing.close()
            self.ended.set()

    def _set_handlers(self) -> None:
        """Set or remove the two handlers that a worker's leases share, which go with the last of them."""
        with _setting_handlers:
            needed = any(lease.worker is self.worker and lease.desk for lease in _leases.copy().values())
            dask_internals.set_handler(self.worker, calls.HANDLER, _answer_call if needed else None)
            dask_internals.set_handler(self.worker, links.HANDLER, _accept_link if needed else None)


async def _answer_call(lease: str, name: str, request: Frames = ()) -> dask_internals.Message | None:
    found = _leases.get(lease)
    return await found.desk.handle(name, request) if found and found.desk else None


async def _accept_link(comm: Comm, lease: str) -> object:
    found = _leases.get(lease)
    return await found.server.accept(comm) if found and found.server else None


def begin(fit: str, own_key: bytes, direct: bool) -> bool:
    """Begin a lease, as a task on its worker, and tell whether the worker takes direct calls."""
    lease = _leases[own_key.decode()] = _Lease(fit, own_key.decode())
    return direct and lease.take_calls()


def stay(key: bytes) -> None:
    """Run, without a thread, until the lease ends, so that the dashboard shows the fit and the worker is not idle."""
    if lease := _leases.get(key.decode()):
        secede()
        while not lease.ended.wait(1):
            if dask_internals.has_closed(get_worker()):
                lease.end()


def end_all(fit: str) -> None:
    for lease in [lease for lease in _leases.copy().values() if lease.fit == fit]:
        lease.end()
    cache.drop_fit(fit)
