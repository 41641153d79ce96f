"""A fold's training and held-out rows, copied apart so that no round meets rows in vain. Fits may share the copy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from dask.delayed import Delayed

from zarrboost.arrays import Array
from zarrboost.engine.fit_cache import Load
from zarrboost.engine.memory.arena import Arena
from zarrboost.pool.rows.blocks import Block, Picked
from zarrboost.train.caching import CachePlan
from zarrboost.train.setup.loading import Loader
from zarrboost.train.setup.preparation import Prepared
from zarrboost.train.state import LEARN, FitState


def can_be_copied(prepared: Prepared) -> bool:
    """Tell whether a fold's rows can be copied apart. Statistics and groups need them to stay where they are."""
    return len(prepared.columns) == prepared.columns.n_binned and not prepared.learn.width("group_id")


@dataclass(eq=False)
class _Part:
    """One thread's rows. It stands in for a span, with nothing left to read."""

    learned: list[Block]
    held_out: list[Block]
    lenders: dict[Block, FitState] = field(default_factory=dict)  # of row-major bins

    def lazy_inputs(self) -> list[Delayed]:
        return []

    def with_inputs(self, values: Sequence[object]) -> _Part:
        return self


@dataclass(frozen=True)
class _Starting:
    loader: Loader

    def __call__(self, part: _Part, arena: Arena) -> list[FitState]:
        [start] = self.loader.starts
        sample = self.loader.sample_for(sum(block.n_rows for block in (*part.learned, *part.held_out)), arena)
        states = [
            FitState(block, start, arena.allocate, lender=part.lenders.get(block), sample=sample)
            for block in part.learned
        ]
        for state in states:
            if state.layouts:
                state.row_major()  # now, since the next fit may be loaded while this one runs
                part.lenders[state.block] = state
        scored = start._replace(data_set=LEARN + 1, grouping=None)
        return states + [FitState(block, scored, arena.allocate) for block in part.held_out]


class FoldCopies:
    """The copies of folds for fits that lie in this process's memory, and that are loaded one after another."""

    def __init__(self) -> None:
        self._parts: dict[object, list[_Part]] = {}

    def lend(self, planned: CachePlan) -> CachePlan:
        """Swap a fit's loads, whose blocks are shared and held, for loads of the copy."""
        loads, n_threads = planned.loads, planned.plan.threads
        loader = cast(Loader, loads[0].loader)
        assert loader.fold is not None
        key = loader.sharing, loader.fold.name, repr(loader.class_weights), loader.block_rows, n_threads
        if key not in self._parts:
            blocks = [block for load in loads for block in loader.held_blocks(load.span) or ()]
            runs = np.array_split(np.arange(len(blocks)), min(n_threads, len(blocks)))
            self._parts[key] = [_copy(loader, [blocks[at] for at in run]) for run in runs]
        lent = [Load(part, _Starting(loader), cost=1, held=True, copy_bytes=0) for part in self._parts[key]]
        return planned._replace(loads=lent)


def _copy(loader: Loader, blocks: Sequence[Block]) -> _Part:
    by_kind = zip(*map(loader.fold_weights, blocks))
    learned, held_out = (list(_picked(blocks, weights, loader.block_rows)) for weights in by_kind)
    return _Part(learned, held_out)


def _picked(blocks: Sequence[Block], weights: Sequence[Array], most_rows: int) -> Iterator[Block]:
    """Copy the rows with weight into as few blocks as can be, since each costs Python's time in every round."""
    together: list[tuple[Block, Array]] = []
    n_rows = 0
    for block, weight in zip(blocks, weights):
        if not (count := int(np.count_nonzero(weight))):
            continue
        if together and n_rows + count > most_rows:
            yield Picked(together)
            together, n_rows = [], 0
        together.append((block, weight))
        n_rows += count
    if together:
        yield Picked(together)
