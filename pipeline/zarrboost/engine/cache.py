"""What runs in the process that holds the rows: loading units into the cache, and running steps over their chunks.

A fit's rows are cut into *units*, which are loaded and moved whole, and a unit into *chunks*, which kernels handle at
once. What a chunk holds is a function of its rows and of the fit's *log* of updates, such as finished trees. A chunk
knows how much of the log it has applied, so any task may run twice, and a unit loaded anew catches up by itself.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from zarrboost.engine import allocator
from zarrboost.engine.arena import Allocation, Arena


class CacheMiss(Exception):
    """This process lacks a unit, or the start of the log that it needs. The driver loads the unit again."""


class CachedChunk:
    def __init__(self) -> None:
        self.allocations: list[Allocation] = []
        self.lock = threading.Lock()
        self.applied = 0  # updates

    def release_pages(self) -> None:
        for allocation in self.allocations:
            allocation.put_away()

    def put_away(self) -> None:
        """Give up what the chunk holds only while it is worked on."""
        self.release_pages()


class Update(Protocol):
    def apply(self, chunk: Any) -> None: ...


class Step(ABC):
    """A round's request: how to summarize a partition's chunks, for each of `n_groups` groups of columns."""

    name: str
    n_groups: int = 1

    @abstractmethod
    def start(self, group: int) -> Any:
        """An empty accumulator."""

    @abstractmethod
    def add(self, accumulator: Any, chunk: Any, group: int) -> None: ...

    def finish(self, accumulator: Any) -> Any:
        """The summary that travels."""
        return accumulator

    def combine(self, first: Any, second: Any) -> Any:
        return add_summaries(first, second)

    def absorb(self, first: Any, second: Any) -> Any:
        """`combine` for a caller that has no further use for `first`."""
        return self.combine(first, second)


def add_summaries(first: Any, second: Any) -> Any:
    """The sum of two arrays, or of two like lists of them. None is zero."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, list):
        return [add_summaries(*pair) for pair in zip(first, second, strict=True)]
    return first + second


Loader = Callable[[Any, Arena], Sequence[CachedChunk]]


@dataclass(frozen=True)
class CacheSettings:
    fit: str
    ceiling: int
    work_dir: str | None


@dataclass
class _Fit:
    arena: Arena
    units: dict[int, Sequence[CachedChunk]] = field(default_factory=dict)


_fits: dict[str, _Fit] = {}
_holders: Counter[str] = Counter()
_ended: deque[str] = deque(maxlen=100)  # so that a load that was overtaken by its fit's end leaves nothing behind


def load_unit(settings: CacheSettings, unit: int, loader: Loader, work: Any) -> int:
    """Put a unit in this process's cache, and return the bytes that the fit has on disk here."""
    fit = _fits.setdefault(settings.fit, _Fit(Arena(settings.ceiling, settings.work_dir)))
    allocator.set_training(True)
    fit.units[unit] = loader(work, fit.arena)
    if settings.fit in _ended:
        drop_fit(settings.fit)
    if fit.arena.bytes_on_disk:
        allocator.return_free_memory()
    return fit.arena.bytes_on_disk


def drop_units(fit: str, units: Sequence[int]) -> None:
    for unit in units if fit in _fits else ():
        _fits[fit].units.pop(unit, None)


def hold(fit: str) -> None:
    """Count a worker that serves the fit. Several may share this process, and one that was thought lost may return."""
    _holders[fit] += 1
    while fit in _ended:
        _ended.remove(fit)


def release(fit: str) -> None:
    _holders[fit] -= 1
    if not _holders[fit]:
        del _holders[fit]
        drop_fit(fit)


def drop_fit(fit: str) -> None:
    _ended.append(fit)
    if (dropped := _fits.pop(fit, None)) is not None:
        dropped.units.clear()
        dropped.arena.close()
        allocator.set_training(bool(_fits))
        allocator.return_free_memory()


@dataclass
class Request:
    """One round. `updates` are the log's entries from position `first_update` on."""

    fit: str
    partitions: Sequence[Sequence[int]]  # the units of each
    first_update: int
    updates: Sequence[Update]
    step: Step | None  # None only catches up

    def summarize(self, partition: int, group: int) -> Any:
        """The step's summary of one partition, or None if it has no rows."""
        step, accumulator, started = self.step, None, False
        for chunk in self.chunks(partition, group):
            if step and not started:
                accumulator, started = step.start(group), True
            with chunk.lock:
                self._catch_up(chunk)
                if step:
                    step.add(accumulator, chunk, group)
                chunk.put_away()
        return step.finish(accumulator) if step and started else None

    def chunks(self, partition: int, group: int) -> Iterable[CachedChunk]:
        try:
            chunks = [chunk for unit in self.partitions[partition] for chunk in _fits[self.fit].units[unit]]
        except KeyError:
            raise CacheMiss from None
        first = group % max(len(chunks), 1)  # groups start apart, so that they seldom wait for each other's locks
        return chunks[first:] + chunks[:first]

    def combine(self, summaries: Sequence[Any]) -> Any:
        total = None
        for summary in summaries:
            if summary is not None and self.step is not None:
                total = summary if total is None else self.step.combine(total, summary)
        return total

    def _catch_up(self, chunk: CachedChunk) -> None:
        # A chunk beyond the request has met a later round, and this task is one that the driver gave up on.
        if not self.first_update <= chunk.applied <= self.first_update + len(self.updates):
            raise CacheMiss
        for update in self.updates[chunk.applied - self.first_update :]:
            update.apply(chunk)
            chunk.applied += 1
