"""A cached chunk of rows, and what training does to it."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.arena import Arena, Shapes
from zarrboost.engine.cache import CachedChunk
from zarrboost.kernels.devices import CPU, Device, to_host
from zarrboost.train.categories.scheme import joint_bins

LEARN = 0  # the data set that is trained on; eval sets count from 1
N_SLOTS = 16  # of time. A row's statistics come from the rows in earlier slots; an eval row's, from all.


class Cut(NamedTuple):
    """A split in a chunk's terms: rows whose bin in `column` is from `low` to `high` go right.

    For a column of joint codes, it is their bin under the given `prior`.
    """

    column: int
    low: int
    high: int
    prior: int = -1

    def goes_right(self) -> Array:
        """By the joint code."""
        return _in_range(self.prior, self.low, self.high)


@functools.cache
def _in_range(prior: int, low: int, high: int) -> Array:
    bins = joint_bins()[prior]
    return (bins >= low) & (bins <= high)


class Chunk(CachedChunk):
    """`order` says which order of the rows its statistics follow. Each has its own scores, and 0 is the model's."""

    device: Device = CPU
    scores: Array
    terms: Array  # of the sampled rows
    sampled: Array
    leaf: Array
    bins: Array
    label: Array
    weight: Array
    hashes: Array
    slots: Array

    def __init__(
        self, shape: ChunkShape, data_set: int, order: int, first_row: int, group_starts: Array, arena: Arena
    ) -> None:
        super().__init__()
        n_rows = int(group_starts[-1])
        self.data_set, self.order, self.first_row, self.n_rows = data_set, order, first_row, n_rows
        # What changes asks for memory first, since writing to pages on disk costs more than reading them.
        changing: Shapes = {
            "scores": ((shape.dimensions, n_rows), np.float64),
            "terms": ((n_rows, shape.dimensions + 1), np.float32),
            "sampled": ((n_rows,), np.uint32),
            "leaf": ((n_rows,), np.uint16),
        }
        fixed: Shapes = {
            "bins": ((shape.columns, n_rows), np.uint8),
            "label": ((shape.labels, n_rows), np.float32),
            "weight": ((n_rows,), np.float32),
            "hashes": ((shape.categories, n_rows), np.uint32),
            "slots": ((n_rows if shape.categories else 0,), np.uint8),
        }
        for shapes in changing, fixed:
            vars(self).update(self._allocate(shapes, arena))
        self.grouped, self.group_starts = shape.grouped, group_starts
        if shape.grouped:  # there may be as many as rows, and they are only used on the host
            [self.group_starts] = Chunk._allocate(self, {"starts": (group_starts.shape, np.int64)}, arena).values()
            self.group_starts[:] = group_starts
        self.n_sampled = 0  # rows, whose numbers are the first in `sampled`
        self.terms_from: object = None  # the sampling that `terms` and `sampled` were drawn with
        self._cuts: tuple[Cut, ...] = ()

    def _allocate(self, shapes: Shapes, arena: Arena) -> dict[str, Array]:
        self.allocations.append(arena.allocate(shapes))
        return self.allocations[-1].arrays

    def changed(self, *names: str) -> None:
        """Say that these arrays were written to, which matters where they are copies."""

    def contents(self) -> list[Array]:
        starts_group = np.zeros(self.n_rows, np.uint8)
        starts_group[self.group_starts[:-1]] = self.grouped
        return [*map(to_host, (self.bins, self.label, self.weight, self.hashes, self.scores)), starts_group]

    def learns_in(self, order: int) -> bool:
        return self.data_set == LEARN and self.order == order

    def leaves(self, cuts: tuple[Cut, ...]) -> Array:
        """Each row's leaf under these cuts. Only those that were not asked for last time are applied."""
        if cuts[: len(self._cuts)] != self._cuts:
            self.forget_leaves()
        for depth, cut in enumerate(cuts[len(self._cuts) :], len(self._cuts)):
            if cut.prior < 0:
                self.device.routing.route_by_range(self.leaf, self.bins[cut.column], cut.low, cut.high, depth)
            else:
                self.device.routing.route_by_table(self.leaf, self.bins[cut.column], cut.goes_right(), depth)
            self.changed("leaf")
        self._cuts = cuts
        return self.leaf

    def forget_leaves(self) -> None:
        self.device.clear(self.leaf)
        self.changed("leaf")
        self._cuts = ()


class ChunkShape(NamedTuple):
    columns: int
    categories: int
    labels: int
    dimensions: int
    grouped: bool = False


@dataclass(frozen=True, eq=False)
class AddTree:
    """The log's entry for a finished tree."""

    cuts: tuple[Cut, ...]
    values: Array  # (orders, leaves, dimensions)

    def apply(self, chunk: Chunk) -> None:
        chunk.device.routing.add_leaf_values(chunk.scores, chunk.leaves(self.cuts), self.values[chunk.order])
        chunk.changed("scores")
        chunk.forget_leaves()
        chunk.terms_from = None
