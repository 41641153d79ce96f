"""Translating a stored pool's bins to those of other borders: fewer, or with missing values on another side."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.borders import (
    HIGHEST,
    Borders,
    are_for_missing,
    bins_among,
    in_order,
    one_in_each_bin,
    ordinary,
    to_float32,
)
from zarrboost.store.layout import Header


def is_same(stored: Borders, row: int, wanted: Borders, column: int) -> bool:
    """Tell whether a feature, which is at `row` in the one and at `column` in the other, has the same bins in both."""
    own, other = stored.values[row], wanted.values[column]
    same_borders = own is other or (own.dtype == other.dtype and own.tobytes() == other.tobytes())
    return same_borders and stored.nan_high[row] == wanted.nan_high[column]


def translation(stored: Borders, row: int, wanted: Borders, column: int) -> Array:
    """Give the wanted bin for each stored bin of a feature. `can_translate_gaps` tells whether all rows fit that."""
    own, other = stored.values[row], wanted.values[column]
    n_below = np.count_nonzero(are_for_missing(other) & (other < 0))
    bins = n_below + bins_among(ordinary(other), one_in_each_bin(own))
    if are_for_missing(own).any():
        bins[stored.nan_bins[row]] = wanted.nan_bins[column]
    return bins.astype(np.uint8)


def can_translate_gaps(pool: Header, row: int, wanted: Borders, column: int) -> bool:
    """Tell whether a pool's missing values can be put where other borders have them, with no other value among them."""
    own, other = pool.borders.values[row], wanted.values[column]
    if pool.borders.nan_high[row] == wanted.nan_high[column] and _limits(other) <= _limits(own):
        return True
    if pool.contents is None or pool.contents.hidden_gaps[row]:
        return False
    return not (np.abs(to_float32(pool.contents.own_range[:, row])) >= HIGHEST).any()


def are_alike(first: Borders, second: Borders) -> bool:
    """Tell whether two pools' borders differ at most in having bins for missing values."""
    return first.same_as(second) or _without_limits(first).same_as(_without_limits(second))


def common_borders(of_pools: Sequence[Borders]) -> Borders:
    """Join borders that are alike, so that a feature has a bin for missing values if any pool has one."""
    first = of_pools[0]
    values = list(first.values)
    for borders in (borders for borders in of_pools if not borders.same_as(first)):
        for row, own in enumerate(borders.values):
            if limits := _limits(own) | _limits(values[row]):
                values[row] = in_order([*ordinary(own), max(limits, key=abs)])
    return Borders(values, first.nan_high)


def _limits(borders: Array) -> set[float]:
    """Find the borders that set missing values apart."""
    return set(borders[are_for_missing(borders)].tolist())


def _without_limits(borders: Borders) -> Borders:
    return Borders(list(map(ordinary, borders.values)), borders.nan_high)
