"""`SymmetricShape`: a symmetric tree's cuts, and the way that rows take through them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.train.cuts import AnyCut, Cut
from zarrboost.train.leaves.monotone import make_monotone
from zarrboost.train.state import FitState, Shape


class SymmetricShape(NamedTuple):
    """The shape of a symmetric tree, in which the cut at depth d gives bit d of a row's leaf."""

    cuts: tuple[AnyCut, ...] = ()

    @property
    def children(self) -> None:
        return None

    @property
    def n_leaves(self) -> int:
        return 1 << len(self.cuts)

    def route(self, state: FitState, leaf: Array, earlier: Shape | None) -> None:
        """Find each row's leaf, applying only the levels that the `earlier` shape lacks."""
        done = len(earlier.cuts) if earlier else 0
        routing = state.device.routing
        if earlier and earlier != SymmetricShape(self.cuts[:done]):
            state.device.memory.clear(leaf)
            done = 0
        for depth, cut in enumerate(self.cuts[done:], done):
            if isinstance(cut, Cut):
                routing.route_by_range(leaf, state.column(cut.column), cut.low, cut.high, depth)
            else:
                routing.route_by_table(leaf, state.column(cut.column), cut.goes_right(), depth)

    def paths(self, n_binned: int, extended: bool) -> list[Sequence[Cut]]:
        return [[cut for cut in self.cuts if isinstance(cut, Cut)]]

    def monotone(self, values: Array, weights: Array, directions: Array) -> Array:
        columns = sorted({cut.column for cut in self.cuts if directions[cut.column]})
        lines = [self._lines(column)[:, :: directions[column]].copy() for column in columns]
        return make_monotone(values, weights, lines)

    def _lines(self, column: int) -> Array:
        """List, one sequence to a line, the leaves that a row passes through as its bin in this column alone rises."""
        ascending = sorted((cut.low, depth) for depth, cut in enumerate(self.cuts) if cut.column == column)
        steps = np.cumsum([0, *(1 << depth for _, depth in ascending)])
        leaves = np.arange(self.n_leaves)
        return leaves[(leaves & steps[-1]) == 0][:, None] + steps

    def to_json(self) -> object:
        return [cut if isinstance(cut, Cut) else (*cut[:2], cut.members.hex()) for cut in self.cuts]
