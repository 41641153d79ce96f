"""Adding large arrays by recursive halving (Rabenseifner's reduction), so that no worker receives twice their size.

In each step a worker swaps half of what it still holds with a partner. The slices that are left then go up the tree.
"""

from __future__ import annotations

import math
import pickle
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.reduction import add_up, with_fields
from zarrboost.engine.workers.direct.links import Links
from zarrboost.engine.workers.direct.outbox import Outbox
from zarrboost.engine.workers.direct.serialization import Frames, pack
from zarrboost.engine.workers.direct.turns import Turn


@dataclass(frozen=True)
class Slice:
    """One of the `n_parts` equal parts of a flattened array. On its way up the tree, it gains the parts after it."""

    shape: tuple[int, ...]
    runs: list[Array]  # of values, one for each part
    part: int = 0
    n_parts: int = 1

    def cut(self, index: int, count: int) -> Slice:
        size, part, n_parts = math.prod(self.shape), self.part * count + index, self.n_parts * count
        start, stop = (size * edge // n_parts - size * self.part // self.n_parts for edge in (part, part + 1))
        return Slice(self.shape, [self.runs[0][start:stop]], part, n_parts)

    def __add__(self, other: Slice) -> Slice:
        return replace(self, runs=add_up(self.runs, other.runs) if self.part == other.part else self.runs + other.runs)


def joined(summary: Any) -> Any:
    """Give a summary its arrays again, once all their slices have arrived."""
    fields = [np.concatenate(own.runs).reshape(own.shape) if isinstance(own, Slice) else own for own in summary]
    return with_fields(summary, fields)


def steps(rank: int, n_workers: int) -> Iterator[tuple[Sequence[int], int | None]]:
    """Yield the workers among which this one divides what it holds, and the one whose slices it then adds.

    Workers halve in teams of powers of two, such as 8, 4 and 1 of 13. Each team hands its sums to the next larger.
    """

    def team_from(first: int) -> range:
        return range(first, first + 2 ** (n_workers - first).bit_length() // 2)

    larger, team = range(0), team_from(0)
    while rank not in team:
        larger, team = team, team_from(team.stop)
    for power in reversed(range(len(team).bit_length() - 1)):
        partner = rank ^ 2**power
        yield sorted([rank, partner]), partner
    if smaller := team_from(team.stop):
        yield [rank], smaller[team.index(rank) * len(smaller) // len(team)]
    if n_takers := len(larger) // len(team):
        yield larger[team.index(rank) * n_takers :][:n_takers], None


class Halving(NamedTuple):
    """A round whose arrays are added by halving."""

    request: int  # the number of the caller's
    number: int
    peers: Sequence[tuple[str, str]]  # each worker and its lease, by rank

    def scatter(self, summary: Any, rank: int, links: Links, outbox: Outbox, turn: Turn) -> Any:
        """Take a worker's steps, and give its summary with the slices whose totals it has in place of the arrays."""
        others = [None if isinstance(own, np.ndarray) else own for own in summary]
        slices: Any = [Slice(own.shape, [own.ravel()]) if isinstance(own, np.ndarray) else None for own in summary]
        asking = [pickle.dumps((self.request, self.number, rank))]
        with ExitStack() as stack:
            # All slices are asked for at once, so that each leaves as soon as it is ready.
            sources = [source for _, source in steps(rank, len(self.peers)) if source is not None]
            calls = {source: stack.enter_context(links.calling(*self.peers[source], asking)) for source in sources}
            for takers, source in steps(rank, len(self.peers)):
                cuts = {taker: [own and own.cut(at, len(takers)) for own in slices] for at, taker in enumerate(takers)}
                slices = cuts.pop(rank, None)
                for taker, given in cuts.items():
                    outbox.put((self.request, self.number, taker), [b"", *pack(given)])
                if source is not None:
                    slices = add_up(slices, calls[source].result(turn))
        return with_fields(summary, add_up(others, slices))

    def fail(self, error: Frames, rank: int, outbox: Outbox) -> None:
        """Pass an error on to the workers that would otherwise wait for this one's slices."""
        for takers, _ in steps(rank, len(self.peers)):
            for taker in takers:
                outbox.put((self.request, self.number, taker), error)
