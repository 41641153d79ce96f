"""Borders, which cut numeric features into bins. A value's bin is the number of borders below it.

A border that is a float32 is *narrow*, and is compared with the value rounded to float32, as in CatBoost. Any other is
*wide*, and is compared with the value as float64. Training chooses wide borders only where float32 would merge values.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from zarrboost.arrays import Array

# Either border, or its negative, sets a feature's missing values apart. The narrow one takes the infinity at its end
# along with them, and the wide one does not.
HIGHEST = np.finfo(np.float32).max
WIDEST = np.finfo(np.float64).max
LARGEST_VALUE = np.nextafter(WIDEST, 0)  # which an infinity counts as, beside wide borders


def to_float32(values: ArrayLike) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(np.float32, copy=False)


def are_narrow(borders: ArrayLike) -> Array:
    return to_float32(borders) == np.asarray(borders, np.float64)


def border_array(borders: ArrayLike) -> Array:
    """Give borders as float32 if all are narrow, and otherwise as float64."""
    return to_float32(borders) if are_narrow(borders).all() else np.asarray(borders, np.float64)


def widened(borders: Array) -> Array:
    """Make borders wide, by moving each narrow one to the next float64."""
    return np.where(are_narrow(borders), np.nextafter(borders.astype(np.float64), np.inf), borders)


def thresholds(borders: ArrayLike) -> Array:
    """Find the highest float64 value that is not above each border."""
    exact, narrow = np.asarray(borders, np.float64), to_float32(borders)
    with np.errstate(over="ignore"):
        neighbours = narrow, np.nextafter(narrow, np.float32(np.inf))
    middle = sum(own.astype(np.float64).clip(-(2.0**128), 2.0**128) for own in neighbours) / 2
    highest = np.where(to_float32(middle) > narrow, np.nextafter(middle, -np.inf), middle)
    return np.where((narrow == exact) & (exact < np.inf), highest, exact)


def in_order(borders: ArrayLike) -> Array:
    """Sort borders of both kinds by where they cut, and drop repeats."""
    distinct = np.unique(borders)
    return border_array(distinct[np.argsort(thresholds(distinct), kind="stable")])


def are_sound(borders: Array) -> bool:
    """Tell whether the borders from a file are finite, and cut in ascending order."""
    if not np.isfinite(borders).all():
        return False
    cuts = borders if borders.dtype == np.float32 else thresholds(borders)
    return bool((cuts[1:] > cuts[:-1]).all())


def comparable(values: ArrayLike) -> Array:
    """Give values as they are compared with `thresholds`. NaN stays."""
    return np.clip(np.asarray(values, np.float64), -LARGEST_VALUE, LARGEST_VALUE)


def bins_among(borders: Array, values: ArrayLike) -> Array:
    """Find the bins of a few values, such as `one_in_each_bin` gives. An infinity may fall among the missing."""
    return np.searchsorted(thresholds(borders), np.asarray(values, np.float64))


def one_in_each_bin(borders: Array) -> Array:
    """Give a value from each bin: the border above it, and for the last infinity."""
    return np.append(borders, borders.dtype.type(np.inf))


def are_for_missing(borders: ArrayLike) -> Array:
    """Tell which borders set missing values apart."""
    sizes = np.abs(np.asarray(borders, np.float64))
    return (sizes == HIGHEST) | (sizes == WIDEST)


def ordinary(borders: Array) -> Array:
    """Leave out the border that sets missing values apart."""
    return borders[~are_for_missing(borders)]


def missing_ends(borders: Array) -> tuple[bool, bool]:
    """Tell whether the first bin, and whether the last, is that of missing values."""
    apart = borders[are_for_missing(borders)]
    return bool((apart < 0).any()), bool((apart > 0).any())


@dataclass(frozen=True, eq=False)
class Borders:
    """For each of some columns: up to 255 ascending borders, and whether NaN lies above or below them all.

    Each column's borders are a `border_array`.
    """

    values: Sequence[Array]
    nan_high: Sequence[bool]

    def __len__(self) -> int:
        return len(self.values)

    def take(self, columns: Sequence[int]) -> Borders:
        return Borders([self.values[column] for column in columns], [self.nan_high[column] for column in columns])

    def same_as(self, other: Borders) -> bool:
        return list(self.nan_high) == list(other.nan_high) and all(map(np.array_equal, self.values, other.values))

    def to_bytes(self) -> bytes:
        """Give bytes that tell these borders from any others."""
        return self.padded.astype("<f4").tobytes() + self.wide_padded.astype("<f8").tobytes()

    @cached_property
    def wide(self) -> list[int]:
        """The columns that have a wide border."""
        return [column for column, values in enumerate(self.values) if values.dtype != np.float32]

    @cached_property
    def padded(self) -> Array:
        """The borders as float32 (columns, 256), filled up with infinity. They do not serve the `wide` columns."""
        return _padded([to_float32(values) for values in self.values], np.float32)

    @cached_property
    def wide_padded(self) -> Array:
        """The thresholds of the `wide` columns as float64 (columns, 256), filled up with infinity."""
        return _padded([thresholds(self.values[column]) for column in self.wide], np.float64)

    @cached_property
    def nan_bins(self) -> Array:
        return np.array([len(values) * high for values, high in zip(self.values, self.nan_high)], np.uint8)


def _padded(columns: Sequence[Array], dtype: type) -> Array:
    padded: Array = np.full((len(columns), 256), np.inf, dtype)
    for row, borders in zip(padded, columns):
        row[: len(borders)] = borders
    return padded
