"""Rounds on threads in this process."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import dask.threaded

from zarrboost.engine import cache, graph, passes
from zarrboost.engine.rounds import Rounds, Unit
from zarrboost.engine.runtime import Runtime


class _SharedRequest(cache.Request):
    """A thread that is done with its own chunks takes the others' last ones. Sums do not mind who adds what."""

    def __init__(self, *fields: Any) -> None:
        super().__init__(*fields)
        self._left = [deque(cache.Request.chunks(self, partition, 0)) for partition in range(len(self.partitions))]
        self.sums: list[Any] = []

    def chunks(self, partition: int, group: int) -> Iterator[cache.CachedChunk]:
        for take in self._left[partition].popleft, *(own.pop for own in self._left):
            with suppress(IndexError):
                while True:
                    yield take()

    def add_up(self, partition: int) -> None:
        """Summarize a partition and add the sums that other threads have left, so that the adding is shared too."""
        total = self.summarize(partition, 0)
        while self.step and total is not None:
            try:
                other = self.sums.pop()
            except IndexError:
                self.sums.append(total)
                return
            total = self.step.absorb(total, other)


class ThreadRounds(Rounds):
    """With `direct`, the graph's functions are called without Dask, which saves a millisecond a round."""

    def __init__(self, runtime: Runtime, units: Sequence[Unit], cache_ceiling: int, threads: int, direct: bool) -> None:
        super().__init__(runtime, units, cache_ceiling)
        self._direct = direct
        self._pool = ThreadPoolExecutor(threads, "zarrboost")
        self._partitions = self.spread(range(len(units)), threads)
        self._graphs: dict[int, tuple[graph.Round, dict[Any, Any], Any]] = {}
        self._applied: int | None = None  # updates; None until the units are loaded
        self.report.partitions = threads

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        cache.drop_fit(self.settings.fit)

    def _load(self) -> None:
        tasks = [
            passes.delay("load", partial(cache.load_unit, self.settings, number, unit.loader), unit.work)
            for number, unit in enumerate(self.units)
        ]
        self.report.bytes_on_disk = max(passes.compute(self.runtime, tasks), default=0)

    def _run(self, step: cache.Step | None, finalize: graph.Finalize | None, on_workers: bool) -> list[Any]:
        if self._applied is None:
            self._load()
            self._applied = 0
        n_groups = step.n_groups if step else 1
        # Groups keep the threads busy by themselves, and one partition leaves no histograms to add up.
        partitions = self._partitions if n_groups < len(self._partitions) else [list(range(len(self.units)))]
        kind = _SharedRequest if n_groups == 1 < len(partitions) else cache.Request
        request = kind(self.settings.fit, partitions, self._applied, self.log[self._applied :], step)
        self._applied = len(self.log)
        if self._direct and n_groups == 1:
            return [graph.Round(request, finalize).conclude(0, self._sums(request))]

        if n_groups not in self._graphs:
            round_ = graph.Round(request, finalize)
            array = graph.tree_reduce(round_, "round", graph.map_partitions(round_, "round", n_groups))
            keys = array.__dask_keys__()[0]
            self._graphs[n_groups] = round_, dict(array.dask), keys
        round_, tasks, keys = self._graphs[n_groups]
        round_.request, round_.finalize = request, finalize
        return [block[0, 0] for block in dask.threaded.get(tasks, keys, pool=self._pool)]

    def _sums(self, request: cache.Request) -> list[Any]:
        if not isinstance(request, _SharedRequest):
            return [request.summarize(0, 0)]
        others = [self._pool.submit(request.add_up, partition) for partition in range(1, len(request.partitions))]
        request.add_up(0)
        for other in others:
            other.result()
        return request.sums
