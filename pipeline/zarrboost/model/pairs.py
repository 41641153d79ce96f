"""Numeric combinations: sums, differences, products and ratios of two features.

They are taken of the middles of the features' bins, which is all that a stored pool knows of its values.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.borders import border_array, missing_ends, ordinary

SUM, PRODUCT, RATIO = OPERATIONS = "+", "*", "/"
_LARGEST = 1e307  # so that middles stay finite


@dataclass(frozen=True, order=True)
class Rounded:
    """A numeric feature, moved to the middle of its bin."""

    feature: int
    packed: bytes  # its borders

    @classmethod
    def of(cls, feature: int, borders: Array) -> Rounded:
        return cls(feature, borders.astype("<f8").tobytes())

    @property
    def borders(self) -> Array:
        return border_array(np.frombuffer(self.packed, "<f8"))


@dataclass(frozen=True, order=True)
class Pair:
    """A numeric combination: float32(first <operation> (factor * second)), worked out in float64."""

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
        """Count the borders below the combination, for each pair of the two features' bins. NaN is above none."""
        values = self.of(middles(self.first.borders)[:, None], middles(self.second.borders))
        return np.where(np.isnan(values), 0, np.searchsorted(borders, values)).astype(np.uint8)


def middles(borders: Array) -> Array:
    """Give each bin's middle, or NaN for the missing bin. An outer bin is as wide as the next, but stops at zero."""
    low, high = missing_ends(borders)
    inner = ordinary(borders).astype(np.float64).clip(-_LARGEST, _LARGEST)
    known = np.zeros(1)
    if len(inner):
        widths = np.diff(inner) if len(inner) > 1 else [2 * abs(inner[0]) or 2]
        first, last = inner[0] - widths[0] / 2, inner[-1] + widths[-1] / 2
        first = max(first, 0) if inner[0] > 0 else first
        last = min(last, 0) if inner[-1] < 0 else last
        known = np.r_[first, (inner[:-1] + inner[1:]) / 2, last]
    return np.r_[[np.nan] * int(low), known, [np.nan] * int(high)]
