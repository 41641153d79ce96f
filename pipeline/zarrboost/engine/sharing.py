"""Dividing one process's share of a round among threads, which add up their sums before any leaves the process."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from typing import Generic

from zarrboost.engine.cache import State, Visit
from zarrboost.engine.reduction import Accumulator, Reduction, Summary


class Deal(Generic[State]):
    """States dealt to threads. One that is done takes the others' last, since sums do not mind who adds what."""

    def __init__(self, visit: Visit[State], spans_by_thread: Sequence[Sequence[int]]) -> None:
        self._left = [deque(visit.states(spans)) for spans in spans_by_thread]

    def take(self, thread: int) -> Iterator[State]:
        for take in self._left[thread].popleft, *(states.pop for states in self._left):
            with suppress(IndexError):
                while True:
                    yield take()


def for_group(spans_by_thread: Sequence[Sequence[int]], group: int, n_groups: int) -> list[list[int]]:
    """Deal the spans to one group's threads. Groups start apart, and so seldom meet at a lock."""
    n_threads, first = -(-len(spans_by_thread) // n_groups), group % len(spans_by_thread)
    in_turn = [*spans_by_thread[first:], *spans_by_thread[:first]]
    return [[span for spans in in_turn[thread::n_threads] for span in spans] for thread in range(n_threads)]


def summarize_on_threads(
    reduction: Reduction[State, Accumulator, Summary],
    visit: Visit[State],
    spans_by_thread: Sequence[Sequence[int]],
    pool: Executor,
) -> Summary:
    """Reduce the spans on several threads, of which this one is the first and the others come from the pool.

    It never waits for one that has not started, so it may itself belong to the pool, and the pool may be busy.
    """
    deal = Deal(visit, spans_by_thread)
    left: list[Summary] = []

    def summarize(thread: int) -> None:
        total = visit.summarize(reduction, deal.take(thread))
        while True:  # a thread adds the sums that others have left, so adding is shared too
            try:
                other = left.pop()
            except IndexError:
                return left.append(total)
            total = reduction.absorb(total, other)

    others = [pool.submit(summarize, thread) for thread in range(1, len(spans_by_thread))]
    summarize(0)
    for other in [other for other in others if not other.cancel()]:
        other.result()
    return functools.reduce(reduction.absorb, left)
