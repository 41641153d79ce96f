"""Blocks that several fits read. They lie in a cache of their own, and a fit's loader takes them from there.

A loader that does not find them, as after a worker is lost, reads the rows itself. So each fit recovers as any other.
"""

from __future__ import annotations

import uuid
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import cast

from zarrboost.engine.cache import Update
from zarrboost.engine.executor import Executor
from zarrboost.engine.fit_cache import Load
from zarrboost.engine.memory.arena import Arena
from zarrboost.engine.rounds import Rounds
from zarrboost.pool.rows.bundles import Bundle
from zarrboost.train.caching import CachePlan
from zarrboost.train.setup.loading import HeldBlocks, Loader


@dataclass(frozen=True)
class _Keeper:
    """The coordinator of a cache that only holds blocks, and has no log."""

    rounds: Rounds[HeldBlocks]

    def note(self, entry: Update[HeldBlocks]) -> None:
        pass

    def update_for(self, entry: Update[HeldBlocks]) -> Update[HeldBlocks]:
        return entry

    def is_loaded(self) -> bool:
        return True


@dataclass(frozen=True)
class _Holding:
    loader: Loader

    def __call__(self, rows: Bundle, arena: Arena) -> list[HeldBlocks]:
        return [self.loader.hold(rows, arena)]


class SharedBlocks(ExitStack):
    """The blocks that a study's fits share, which are those of one binning at a time."""

    _loader: Loader

    def __init__(self, executor: Executor) -> None:
        super().__init__()
        self._executor = executor
        self._held: list[Load[Bundle]] = []

    def lend(self, planned: CachePlan) -> CachePlan:
        """Change a fit's loads of its training rows so that they use the blocks."""
        plan, loads, settings = planned
        loader = cast(Loader, loads[0].loader)
        if not (self._held and loader.can_use(self._loader)):
            self.close()
            self._loader = replace(loader, sharing=uuid.uuid4().hex)
            self._held = [replace(load, loader=_Holding(self._loader)) for load in loads]
            cache = self._executor.cache(self._held, settings._replace(kin=self._loader.sharing), _Keeper)
            self._cache = self.enter_context(cache)
        self._cache.ask(_Keeper.is_loaded)
        loader = replace(loader, sharing=self._loader.sharing)
        row_bytes = loader.score_bytes
        lent = [replace(load, loader=loader, copy_bytes=row_bytes * load.span.n_rows) for load in self._held]
        return CachePlan(plan, lent, settings._replace(kin=loader.sharing))
