"""`Cut` and `TableCut`: splits in terms of a fit's byte columns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import LEVELS, ONE_LEVEL, SIDED


class Cut(NamedTuple):
    """A cut sends right the rows whose bin in `column` is from `low` to `high`."""

    column: int
    low: int
    high: int


class TableCut(NamedTuple):
    """This cut sends its member bins right: a set of levels, or the bins from `low` on with the missing one moved."""

    column: int
    low: int
    members: bytes  # a bit for each bin, the lowest first

    def goes_right(self) -> Array:
        return np.unpackbits(np.frombuffer(self.members, np.uint8), bitorder="little").view(bool)


AnyCut = Cut | TableCut


def make_cut(column: int, threshold: int, variant: int, members: bytes) -> AnyCut:
    """Make the cut for a split as kernels give it."""
    if variant in (SIDED, LEVELS):
        return TableCut(column, threshold + 1, members)
    return Cut(column, threshold, threshold) if variant == ONE_LEVEL else Cut(column, threshold + 1, 255)
