"""`Cut`, a split in terms of a fit's byte columns, and the codes that a column of category statistics holds."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array

PRIORS = (0.0, 0.5, 1.0)
_LONG_HISTORY = 32  # rows, from which on the priors are less than half a bin apart


class Cut(NamedTuple):
    """Rows whose bin in `column` is from `low` to `high` go right.

    For a column of joint codes, it is their bin under the given `prior`. The shelf breaks ties by a hash of the
    `repr`, so the names here are part of every model.
    """

    column: int
    low: int
    high: int
    prior: int = -1

    def goes_right(self) -> Array:
        """By the joint code."""
        return _in_range(self.prior, self.low, self.high)


class TableCut(NamedTuple):
    """Rows go right whose bin is a member: any levels, or the numbers from `low` on with the missing ones moved."""

    column: int
    low: int
    members: bytes  # a bit for each bin, the lowest first

    @classmethod
    def of(cls, column: int, low: int, goes_right: Array) -> TableCut:
        return cls(column, low, np.packbits(goes_right, bitorder="little").tobytes())

    def goes_right(self) -> Array:
        return np.unpackbits(np.frombuffer(self.members, np.uint8), bitorder="little").view(bool)


AnyCut = Cut | TableCut


@functools.cache
def _in_range(prior: int, low: int, high: int) -> Array:
    bins = joint_bins()[prior]
    return (bins >= low) & (bins <= high)


@functools.cache
def joint_bins() -> Array:
    """(priors, codes): the bin that each joint code stands for under each of three priors.

    The three values are evenly spaced, and far apart only for a key with little history, so one byte holds their bins.
    """
    total, good = np.tril_indices(_LONG_HISTORY)
    ratios = (good.astype(np.float32) + np.array(PRIORS, np.float32)[:, None]) / (total + 1).astype(np.float32)
    of_short = np.searchsorted(statistic_borders(16), ratios * np.float32(15))
    of_long = [(a, b, c) for a, b, c in itertools.combinations_with_replacement(range(16), 3) if c - a <= 1]
    return np.array(sorted({*zip(*of_short.tolist()), *of_long}), np.uint8).T.copy()


def statistic_borders(n_bins: int) -> Array:
    """Just below whole numbers, so that a ratio such as a third falls on the same side however it is rounded."""
    return (np.arange(1, n_bins) - 0.001).astype(np.float32)
