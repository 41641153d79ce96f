"""Borders, which cut numeric features into bins. A value's bin is the number of borders below it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zarrboost.arrays import Array

HIGHEST = np.finfo(np.float32).max  # this border, or its negative, sets a feature's missing values apart


@dataclass(frozen=True, eq=False)
class Borders:
    """For each of some columns: up to 255 ascending float32 borders, and whether NaN lies above or below them all."""

    values: Sequence[Array]
    nan_high: Sequence[bool]

    def __len__(self) -> int:
        return len(self.values)

    def take(self, columns: Sequence[int]) -> Borders:
        return Borders([self.values[column] for column in columns], [self.nan_high[column] for column in columns])

    def same_as(self, other: Borders) -> bool:
        return list(self.nan_high) == list(other.nan_high) and all(map(np.array_equal, self.values, other.values))

    @cached_property
    def padded(self) -> Array:
        """(columns, 256), filled up with infinity. Entry b of a row is also a value that falls in bin b."""
        padded = np.full((len(self), 256), np.inf, np.float32)
        for row, borders in zip(padded, self.values):
            row[: len(borders)] = borders
        return padded

    @cached_property
    def nan_bins(self) -> Array:
        return np.array([len(values) * high for values, high in zip(self.values, self.nan_high)], np.uint8)
