"""`FitCache`: the caller's hold on a fit's cached rows. It keeps the log, from which any loss is repaired."""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Concatenate, Generic, NamedTuple, ParamSpec, Self

from zarrboost.engine.cache import Cached, CacheSettings, load_span
from zarrboost.engine.graph import Result, Span
from zarrboost.engine.memory.arena import Arena
from zarrboost.engine.rounds import AnyCoordinator, Report, Rounds

Arguments = ParamSpec("Arguments")


@dataclass(frozen=True)
class Load(Generic[Span]):
    """A span, and what turns it into states in one process's cache. A `held` one is in the caller's memory."""

    span: Span
    loader: Callable[[Span, Arena], Sequence[Cached]]
    cost: float  # the work that its rows bring to a round, relative to that of others
    held: bool
    copy_bytes: int  # of what its states save


class RoundSettings(NamedTuple):
    cache_ceiling: int  # the size of a process beyond which its cache goes to disk
    work_dir: str | None
    threads: int  # that a round is worth, in all processes together
    brief: bool  # whether a round is so short that a graph's millisecond would show
    route: str  # the parameter `rounds`
    copy_bytes: int  # that a worker may send at a time
    kin: str | None = None  # caches of one kin choose the same workers


class FitCache(ABC, Generic[AnyCoordinator]):
    """A fit's rows, kept where the work runs. It is a context manager, and leaving it empties the caches."""

    def __init__(
        self, loads: Sequence[Load[Span]], settings: RoundSettings, make_coordinator: Callable[[Rounds], AnyCoordinator]
    ) -> None:
        if not loads:
            raise RuntimeError("There are no rows to run rounds over.")
        self.report = Report()
        self._loads: Sequence[Load] = loads
        self._settings, self._make_coordinator = settings, make_coordinator
        self._log: list[object] = []
        self._cache = CacheSettings(uuid.uuid4().hex, settings.cache_ceiling, settings.work_dir)

    def append(self, entry: object) -> None:
        self._log.append(entry)

    def ask(
        self,
        method: Callable[Concatenate[AnyCoordinator, Arguments], Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Result:
        """Have the coordinator run a method, perhaps more than once, and with any number of rounds."""
        return self._ask(partial(_call, method, arguments, keywords))

    def keep_copies(self, base: Callable[[], Sequence[object]], renew: bool) -> None:
        """Make sure that what the states have become is also kept elsewhere, if there is such a place.

        `base` gives the entries that a new state needs beside its copy. Unless `renew`, older copies will do.
        """

    @abstractmethod
    def _ask(self, call: Callable[[AnyCoordinator], Result]) -> Result: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _loading(self, number: int, attempt: int = 0) -> Callable[[Span], int]:
        """Give the function by which a task loads this span into its process's cache."""
        return partial(load_span, self._cache, attempt, number, self._loads[number].loader)

    def _deal(self, spans: Iterable[int], n_threads: int) -> list[list[int]]:
        """Divide the spans among up to so many threads, at about equal cost."""
        dealt: list[list[int]] = [[] for _ in range(n_threads)]
        costs = [0.0] * n_threads
        for span in sorted(spans, key=lambda span: -self._loads[span].cost):
            lightest = costs.index(min(costs))
            dealt[lightest].append(span)
            costs[lightest] += self._loads[span].cost
        return [spans for spans in dealt if spans]


def _call(
    method: Callable[..., Result], arguments: Sequence[object], keywords: dict[str, object], coordinator: object
) -> Result:
    return method(coordinator, *arguments, **keywords)
