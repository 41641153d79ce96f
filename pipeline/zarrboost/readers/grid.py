"""The grid that a table's rows were flattened from, and its division into blocks that are runs of rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

Shape = tuple[int, ...]


class Cells(NamedTuple):
    """The cells in one of the grid's blocks, as Dask and Zarr divide an array."""

    number: Shape  # along each dimension
    region: dict[Hashable, slice]  # by dimension
    first_row: int

    @property
    def shape(self) -> Shape:
        return tuple(run.stop - run.start for run in self.region.values())

    @property
    def n_rows(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Grid:
    """A grid of named dimensions, whose rows run through its cells with the last dimension fastest."""

    sizes: Mapping[Hashable, int]  # by dimension, in order
    coords: Any  # xarray's, of these dimensions
    block_shape: Shape  # of the pieces that are read

    @property
    def shape(self) -> Shape:
        return tuple(self.sizes.values())

    def chunks(self, block_shape: Shape) -> tuple[Shape, ...]:
        """Give the lengths of the blocks along each dimension, as Dask has them."""
        return tuple(
            tuple(min(step, size - start) for start in range(0, size, step))
            for size, step in zip(self.shape, block_shape)
        )

    def blocks(self, block_shape: Shape) -> Iterator[Cells]:
        first_row = 0
        for index in itertools.product(*(range(len(lengths)) for lengths in self.chunks(block_shape))):
            region = {
                dim: slice(at * step, min((at + 1) * step, size))
                for (dim, size), step, at in zip(self.sizes.items(), block_shape, index)
            }
            yield (block := Cells(index, region, first_row))
            first_row += block.n_rows


def largest_block(shape: Shape, most_rows: int) -> Shape:
    """Give the shape of the largest blocks whose cells are consecutive rows: ones, a part of an axis, whole axes."""
    steps = []
    for size in reversed(shape):
        steps.append(max(min(size, most_rows), 1))
        most_rows //= max(size, 1)
    return tuple(reversed(steps))
