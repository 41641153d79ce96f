"""Copies of the states' scores on other workers, from which rows that are loaded again catch up sooner."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from zarrboost.engine.cache import CacheSettings
from zarrboost.engine.graph import task_name
from zarrboost.engine.workers import saving
from zarrboost.engine.workers.cluster import Cluster, Worker
from zarrboost.engine.workers.saving import Part, Saved


class Kept(NamedTuple):
    holder: str
    position: int  # in the log
    base: Sequence[object]  # the entries that a new state needs beside its copy


class Copies:
    """Copies of spans on other workers. `sizes` are by span, and a worker sends up to `most_bytes` at a time."""

    def __init__(self, cluster: Cluster, settings: CacheSettings, sizes: Sequence[int], most_bytes: int) -> None:
        self._cluster, self._settings, self._sizes, self._most_bytes = cluster, settings, sizes, most_bytes
        self.kept: dict[int, Kept] = {}

    def keep(
        self, owners: Mapping[int, str], workers: Mapping[str, Worker], kept_at: int, base: Sequence[object]
    ) -> None:
        """Copy each span's states to its owner's partner. All states must be at the position `kept_at` in the log."""
        partners, fit = choose_partners(workers), self._settings.fit
        moves = {span: (owner, partners[owner]) for span, owner in owners.items()}
        elsewhere: dict[str, list[int]] = defaultdict(list)
        for span, kept in self.kept.items():
            if kept.holder != moves[span][1] and kept.holder in workers:
                elsewhere[kept.holder].append(span)
        for holder, spans in elsewhere.items():
            self._cluster.run(saving.drop_copies, fit, spans, workers=[holder])
        take = partial(saving.save_states, fit, kept_at)
        put = partial(saving.hold_copies, self._settings, kept_at)
        for wave in self._waves(moves):
            # A span whose copy is half renewed has none, and one whose parts are all there has the new one.
            for part in (part for parts in wave.values() for part in parts):
                self.kept.pop(part.span, None)
            self._move(wave, take, put)
            for (_, holder), parts in wave.items():
                self.kept.update({part.span: Kept(holder, kept_at, base) for part in parts if part.is_last})

    def restore(self, owners: Mapping[int, str], position: int, attempt: int) -> None:
        """Give these spans, which have applied their copies' base, the copies from this position."""
        fit = self._settings.fit
        moves = {span: (self.kept[span].holder, owner) for span, owner in owners.items()}
        for wave in self._waves(moves):
            self._move(
                wave, partial(saving.read_copies, fit, position), partial(saving.restore_states, fit, position, attempt)
            )

    def forget(self, holder: str) -> None:
        self.kept = {span: kept for span, kept in self.kept.items() if kept.holder != holder}

    def _waves(self, moves: Mapping[int, tuple[str, str]]) -> list[dict[tuple[str, str], list[Part]]]:
        """Divide the moves into waves, in each of which a pair of workers has one bundle of parts to move."""
        bundles: dict[tuple[str, str], list[list[Part]]] = defaultdict(list)
        room: Counter[tuple[str, str]] = Counter()
        for span, pair in moves.items():
            n_parts = max(-(-self._sizes[span] // self._most_bytes), 1)
            for number in range(n_parts):
                if not bundles[pair] or room[pair] < self._sizes[span] // n_parts:
                    bundles[pair].append([])
                    room[pair] = self._most_bytes
                bundles[pair][-1].append(Part(span, number, n_parts))
                room[pair] -= self._sizes[span] // n_parts
        return [{pair: parts for pair, parts in zip(bundles, wave) if parts} for wave in zip_longest(*bundles.values())]

    def _move(
        self,
        wave: Mapping[tuple[str, str], list[Part]],
        take: Callable[[Sequence[Part]], Saved],
        put: Callable[[Saved], None],
    ) -> None:
        submit, futures = self._cluster.client.submit, []
        for (source, target), parts in wave.items():
            saved = submit(partial(take, parts), key=task_name("read-scores"), workers=[source])
            futures.append(submit(put, saved, key=task_name("write-scores"), workers=[target]))
            del saved
        self._cluster.gather(futures, {worker for pair in wave for worker in pair})


def choose_partners(workers: Mapping[str, Worker]) -> dict[str, str]:
    """Choose who holds each worker's copies: another if any, on another machine unless one has most workers."""
    ring = sorted(workers, key=lambda address: (workers[address].host, address))
    step = min(max(Counter(worker.host for worker in workers.values()).values()), max(len(ring) // 2, 1))
    return {address: ring[(position + step) % len(ring)] for position, address in enumerate(ring)}
