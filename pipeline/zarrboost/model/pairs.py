"""Numeric combinations: sums, differences, products and ratios of two features.

They are taken of the middles of the features' bins, which is all that a stored pool knows of its values.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.borders import HIGHEST

SUM, PRODUCT, RATIO = OPERATIONS = "+", "*", "/"


@dataclass(frozen=True, order=True)
class Rounded:
    """A numeric feature, moved to the middle of its bin."""

    feature: int
    packed: bytes  # its borders

    @property
    def borders(self) -> Array:
        return np.frombuffer(self.packed, "<f4")


@dataclass(frozen=True, order=True)
class Pair:
    """float32(first <operation> (factor * second)), worked out in float64."""

    first: Rounded
    operation: str
    second: Rounded
    factor: float = 1.0

    @property
    def features(self) -> tuple[int, int]:
        return self.first.feature, self.second.feature

    def of(self, first: Array, second: Array) -> Array:
        with np.errstate(all="ignore"):
            combine = {SUM: np.add, PRODUCT: np.multiply, RATIO: np.divide}[self.operation]
            return combine(first, self.factor * second).astype(np.float32)

    def bins(self, borders: Array) -> Array:
        """By the bins of the two features, how many of these borders it is above. NaN is above none."""
        values = self.of(middles(self.first.borders)[:, None], middles(self.second.borders))
        return np.where(np.isnan(values), 0, np.searchsorted(borders, values)).astype(np.uint8)


def middles(borders: Array) -> Array:
    """Of each bin, or NaN for that of missing values. An outer bin is as wide as the next, but stops at zero."""
    low, high = len(borders) > 0 and borders[0] == -HIGHEST, len(borders) > 0 and borders[-1] == HIGHEST
    inner = borders[np.abs(borders) != HIGHEST].astype(np.float64)
    ordinary = np.zeros(1)
    if len(inner):
        widths = np.diff(inner) if len(inner) > 1 else [2 * abs(inner[0]) or 2]
        first, last = inner[0] - widths[0] / 2, inner[-1] + widths[-1] / 2
        first, last = max(first, 0) if inner[0] > 0 else first, min(last, 0) if inner[-1] < 0 else last
        ordinary = np.r_[first, (inner[:-1] + inner[1:]) / 2, last]
    return np.r_[[np.nan] * int(low), ordinary, [np.nan] * int(high)]
