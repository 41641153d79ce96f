"""Rounds over rows that are spread over workers: what both routes share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Generic, NamedTuple

from zarrboost.engine.cache import CacheMiss, State
from zarrboost.engine.graph import Result
from zarrboost.engine.rounds import Rounds, RoundsCoordinator


class Share(NamedTuple):
    """A worker's part in a round."""

    worker: str
    lease: str
    spans_by_thread: Sequence[Sequence[int]]


class News(NamedTuple):
    """What the coordinator does not know yet. A new one is told everything."""

    request: int  # its number, which is higher than that of any earlier one in the fit
    first_entry: int
    entries: Sequence[object]
    applied: int
    shares: Sequence[Share] | None
    make_coordinator: Callable[[Rounds], RoundsCoordinator] | None


class Answer(NamedTuple, Generic[Result]):
    result: Result
    applied: int
    n_rounds: int
    tasks: Counter[str]


class SpreadRounds(Rounds[State]):
    def __init__(self, fit: str) -> None:
        super().__init__(fit)
        self._shares: Sequence[Share] = ()
        self._tasks: Counter[str] = Counter()
        self._request = 0

    def serve(self, news: News, call: Callable[[RoundsCoordinator], Result]) -> Answer[Result]:
        if not self._shares:
            if news.make_coordinator is None:
                raise CacheMiss
            self.coordinator = news.make_coordinator(self)
        self.extend(news.entries[len(self.log) - news.first_entry :])
        self.applied, self._shares = news.applied, news.shares or self._shares
        self.count, self._tasks = 0, Counter()
        self._request = news.request
        return Answer(call(self.coordinator), self.applied, self.count, self._tasks)

    def _enlist(self, spans: Collection[int] | None) -> Sequence[Share]:
        """Give the workers' shares of a round over these spans, or over all for None."""
        shares = self._shares
        if spans is not None:
            narrowed = (share._replace(spans_by_thread=_among(share.spans_by_thread, set(spans))) for share in shares)
            shares = [share for share in narrowed if share.spans_by_thread]
        self._tasks.update(share.worker for share in shares)
        return shares


def _among(spans_by_thread: Sequence[Sequence[int]], wanted: set[int]) -> list[list[int]]:
    found = [span for spans in spans_by_thread for span in spans if span in wanted]
    return [found[thread :: len(spans_by_thread)] for thread in range(min(len(spans_by_thread), len(found)))]
