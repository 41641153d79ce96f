"""The caller's calls to the coordinator's worker, which pass through the scheduler unless it is within reach."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Awaitable, Callable

from zarrboost.engine.workers.dask_internals import Message, Send
from zarrboost.engine.workers.direct import serialization
from zarrboost.engine.workers.direct.serialization import Frames, Unreachable

HANDLER = "zarrboost-call"


async def call(send: Send, worker: str, lease: str, request: Frames) -> Frames:
    """Get the reply of a lease's `Desk`, which is asked again for as long as it says that it is working."""
    name = uuid.uuid4().hex
    message: Message = {"name": name, "request": list(map(bytes, request))}
    while True:
        try:
            async with asyncio.timeout(serialization.DEADLINE):
                answer = await send(worker, HANDLER, {"lease": lease, **message})
        except (OSError, KeyError, ValueError) as error:  # the last if a setting forbids the call
            raise Unreachable(f"The worker {worker} did not answer: {error!r}") from error
        if not answer:
            raise Unreachable(f"The worker {worker} has ended its part in the fit.")
        if "reply" in answer:
            return answer["reply"]
        message = {"name": name}


class Desk:
    """The worker's side of the caller's calls, in its event loop. A new request replaces the last."""

    def __init__(self, start: Callable[[Frames], Awaitable[Frames]]) -> None:
        self._start = start
        self._working: dict[str, asyncio.Future[Frames]] = {}

    async def handle(self, name: str, request: Frames = ()) -> Message | None:
        if request:
            self._working = {name: asyncio.ensure_future(self._start(request))}
        if (work := self._working.get(name)) is None:
            return None
        await asyncio.wait([work], timeout=serialization.PATIENCE)
        if not work.done():
            return {"working": True}
        self._working.pop(name, None)
        return None if work.cancelled() else {"reply": list(map(bytes, work.result()))}
