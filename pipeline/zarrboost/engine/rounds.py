"""The driver's side of a fit: it keeps the log, and runs steps over all cached rows."""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from zarrboost.engine.cache import CacheSettings, Loader, Step, Update
from zarrboost.engine.graph import Finalize
from zarrboost.engine.passes import Work
from zarrboost.engine.runtime import Runtime


@dataclass(frozen=True)
class Unit:
    """Rows that are loaded into one process's cache together. `held` ones are in the caller's memory."""

    work: Work
    loader: Loader
    cost: float  # the work that its rows bring to a round, relative to other units'
    held: bool


@dataclass
class Report:
    """What the engine did."""

    rounds: int = 0
    partitions: int = 0
    rebuilt: int = 0  # units loaded again because their worker lost them
    moved: int = 0  # units loaded again to even out the work
    bytes_on_disk: int = 0  # the most in one process
    tasks: Counter[str] = field(default_factory=Counter)  # with rows, by worker


class Rounds(ABC):
    """Use as a context manager: leaving it empties the caches."""

    def __init__(self, runtime: Runtime, units: Sequence[Unit], cache_ceiling: int) -> None:
        self.runtime, self.units = runtime, units
        self.settings = CacheSettings(uuid.uuid4().hex, cache_ceiling, runtime.work_dir)
        self.log: list[Update] = []
        self.report = Report()

    def append(self, update: Update) -> None:
        """Have every chunk apply an update before its next step."""
        self.log.append(update)

    def flush(self) -> None:
        """Have every chunk apply the log now, so that a large update travels alone."""
        self._run(None, None, False)

    def run(self, step: Step, finalize: Finalize | None = None, *, on_workers: bool = False) -> list[Any]:
        """For each of the step's groups, finalize(group, the sum of the partitions' summaries).

        `finalize` runs in this process unless `on_workers` says that it may run wherever the sum lies.
        """
        self.report.rounds += 1
        results = self._run(step, finalize, on_workers)
        if any(result is None for result in results):
            raise RuntimeError(f"No partition returned statistics for the step {step.name!r}: there are no rows.")
        return results

    @abstractmethod
    def _run(self, step: Step | None, finalize: Finalize | None, on_workers: bool) -> list[Any]: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def spread(self, units: Sequence[int], n_partitions: int) -> list[list[int]]:
        """Deal units into partitions of about equal cost."""
        partitions: list[list[int]] = [[] for _ in range(n_partitions)]
        costs = [0.0] * n_partitions
        for unit in sorted(units, key=lambda unit: -self.units[unit].cost):
            lightest = costs.index(min(costs))
            partitions[lightest].append(unit)
            costs[lightest] += self.units[unit].cost
        return partitions
