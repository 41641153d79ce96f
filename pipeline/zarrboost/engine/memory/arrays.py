"""`Arrays`: the cached arrays of some rows, wherever they rest between uses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from zarrboost.arrays import Array, read_only

ALIGNMENT = 64

Shapes = dict[str, tuple[tuple[int, ...], DTypeLike]]


class Arrays(dict[str, Array]):
    """Arrays by name. Subclasses have a cheaper place for them to rest in between uses."""

    gpu: int | None = None  # on which they are used
    on_disk = False

    def changed(self, *names: str) -> None:
        """Say that these arrays were written to, which matters where they are copies."""

    def precede(self, following: Arrays) -> None:
        """Say which arrays will be used next, and in the same way, so that they can be fetched meanwhile."""

    def at_rest(self) -> Arrays:
        """Give the arrays where they lie between uses, which is where their first contents are written."""
        return self

    def row(self, name: str, number: int) -> Array:
        """Give one entry of an array's first axis, for reading. A GPU is spared fetching the others."""
        return read_only(self[name][number])

    def for_histograms(self, name: str, columns: slice) -> Any:
        """Give some byte columns, in the form that their device's histograms read."""
        return read_only(self[name][columns])

    def release_pages(self) -> None:
        """Stop mapped pages from counting as the process's memory. They keep their contents."""

    def put_away(self) -> None:
        """Give up all that is held only while the arrays are worked on."""
        self.release_pages()


Allocate = Callable[[Shapes], Arrays]


def size_of(shapes: Shapes) -> int:
    return sum(padded(math.prod(shape) * np.dtype(dtype).itemsize, ALIGNMENT) for shape, dtype in shapes.values())


def padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
