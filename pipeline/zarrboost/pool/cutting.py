"""Choosing one feature's borders from a sample of its values."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.features import cutting
from zarrboost.model.borders import HIGHEST, WIDEST, border_array, comparable, to_float32, widened

_SPARE_SHARE = 8  # one border in so many may go to wide bins
_WIDE_BIN = 0.5  # of the bulk's variance times an even share of the weight: what a cut must take from the squared error
_NORMAL_RANGE = 3.29  # deviations, between the lowest and the highest twentieth
_MOST_CODES, _LEAST_REPEATS = 8, 3
_WEIGHT_BITS = 34  # of the heaviest row, so that a sample's weights add up exactly
# float32 does not serve if it moves this share of a bin, and a few rows at least, or the second share of all rows.
_SHARE_OF_BIN, _FEW_ROWS, _SHARE_OF_ALL = 0.1, 3, 0.02
_ROUNDING = 2.0**-44  # of a fraction, within which others are taken for the same, worked out in another way
_EQUAL_WEIGHTS = np.empty(0)


class Sample(NamedTuple):
    """A feature's known values in ascending order, with the weight below each and of all, unless weights are equal."""

    values: Array
    below: Array = _EQUAL_WEIGHTS
    missed: tuple[bool, bool] = False, False  # whether the first and the last are only the table's extremes

    @classmethod
    def of(cls, values: Array, weight: Array | None = None, lowest: float = np.nan, highest: float = np.nan) -> Sample:
        """Take sampled values, and the table's extremes as one row each where the sample lacks them."""
        low, high = np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)
        varies = bool(lowest < highest)
        missed = varies and not low <= lowest, varies and not high >= highest
        values = np.append(values, np.array([lowest, highest], values.dtype)[list(missed)])
        n_known = len(values) - np.count_nonzero(np.isnan(values))
        if weight is None or not len(weight) or weight.min() == weight.max():
            return cls(np.sort(values)[:n_known], missed=missed)
        order = np.argsort(values)[:n_known]
        fixed_weights = np.ceil(weight.astype(np.float64) * (2.0**_WEIGHT_BITS / weight.max()))
        fixed_weights = np.append(fixed_weights, [np.median(fixed_weights) // 1] * sum(missed))
        return cls(values[order], np.append(0.0, np.cumsum(fixed_weights[order])), missed)

    def rounded(self) -> Sample:
        return self._replace(values=to_float32(self.values))

    def distinct(self) -> tuple[Array, Array]:
        """Give each value once, as float64, and the weight below each and of all."""
        return cutting.distinct_values(self.values, self.below)


def choose_borders(values: Array, count: int, nan_mode: str | None) -> Array:
    """Choose borders for rows of equal weight. With a `nan_mode`, one of the `count` sets NaN apart."""
    return borders_for(Sample.of(values), count, nan_mode)


def borders_for(sample: Sample, count: int, nan_mode: str | None) -> Array:
    """Choose narrow borders, unless float32 would lose what wide ones tell apart."""
    count -= nan_mode is not None
    if not len(sample.values):
        return with_missing_border(np.empty(0, np.float32), sample, nan_mode)
    if sample.values.dtype != np.float32:
        values, below = sample.distinct()
        cuts = _cuts(sample, values, below, count)
        if _loses_much(sample, values, below, cuts, _nearest_in_float32(values, below, cuts)):
            borders = widened(_between(comparable(values), cuts, sample.missed))
            return with_missing_border(borders[borders < WIDEST], sample, nan_mode)
        sample = sample.rounded()
    values, below = sample.distinct()
    borders = _between(to_float32(values), _cuts(sample, values, below, count), sample.missed)
    return with_missing_border(borders, sample, nan_mode)


def given_for(sample: Sample, borders: Array, nan_mode: str | None) -> Array:
    """Round a user's ascending borders to float32, unless that merges some or moves many rows."""
    narrow = to_float32(borders) + np.float32(0)  # adding zero turns -0.0 into 0.0
    serves = bool((np.abs(narrow) < HIGHEST).all() and (narrow[1:] > narrow[:-1]).all())
    if serves and len(borders) and (sample.values != to_float32(sample.values)).any():
        values, below = sample.distinct()
        cuts = values.searchsorted(borders, "right")
        rounded = to_float32(values).searchsorted(narrow, "right")
        serves = not _loses_much(sample, values, below, cuts, rounded)
    return with_missing_border(narrow if serves else widened(borders), sample, nan_mode)


def with_missing_border(borders: Array, sample: Sample, nan_mode: str | None) -> Array:
    """Add the narrow border for missing values, or the wide one if known values or borders lie beyond that."""
    if nan_mode is None:
        return border_array(np.unique(borders))
    sign = 1 if nan_mode == "Max" else -1
    ends = np.concatenate([borders, sample.values[:1], sample.values[-1:]])
    limit = WIDEST if (to_float32(sign * ends) >= HIGHEST).any() else np.float64(HIGHEST)
    return border_array(np.union1d(borders, [sign * limit]))


def cuts_with_tails(values: Array, below: Array, count: int, n_spare: int, wide_bin: float) -> Array:
    """Choose ascending cuts of even weight, of which up to `n_spare` go to bins that are wide beside the bulk."""
    low, high = comparable(values[below.searchsorted(below[-1] * np.array([0.05, 0.95]), "right") - 1]) / 2
    deviation = (high - low) * (2 / _NORMAL_RANGE)
    least_gain = wide_bin * below[-1] / (count + 1) if deviation else 0.0
    return np.sort(cutting.choose_cuts(values, below, count, n_spare, deviation or 1.0, least_gain))


def _cuts(sample: Sample, values: Array, below: Array, count: int) -> Array:
    n_spare = count // _SPARE_SHARE
    cuts = cuts_with_tails(values, below, count, n_spare, _WIDE_BIN)
    if not n_spare or len(cuts) == len(values) - 1:
        return cuts
    n_low = _count_codes(sample.values, values, cuts)
    n_high = _count_codes(sample.values[::-1], values[::-1], len(values) - cuts[::-1])
    codes = np.r_[1 : n_low + 1, len(values) - n_high : len(values)][:n_spare]
    if np.isin(codes, cuts).all():
        return cuts
    return np.union1d(cuts_with_tails(values, below, count - len(codes), n_spare, _WIDE_BIN), codes)


def _count_codes(rows: Array, values: Array, cuts: Array) -> int:
    """Count the codes, such as -1 or -999, that the sorted rows begin with.

    They are a few repeated values, which a gap wider than the next bin parts from all others.
    """
    n_codes = start = 0
    for at in range(1, min(_MOST_CODES + 1, len(values))):
        if start + _LEAST_REPEATS > len(rows) or rows[start + _LEAST_REPEATS - 1] != values[at - 1]:
            break
        start += _run_length(rows[start:])
        next_bin = comparable(values[cuts[cuts >= at][:2]]) / 2
        gap = comparable(values[at - 1 : at + 1]) / 2
        if len(next_bin) == 2 and abs(gap[1] - gap[0]) > abs(next_bin[1] - next_bin[0]):
            n_codes = at
    return n_codes


def _run_length(rows: Array) -> int:
    """Count the sorted rows, ascending or descending, that equal the first."""
    if rows[0] <= rows[-1]:
        return int(rows.searchsorted(rows[0], "right"))
    return len(rows) - int(rows[::-1].searchsorted(rows[0]))


def _between(values: Array, cuts: Array, missed: tuple[bool, bool]) -> Array:
    """Put a finite border midway at each cut, in the values' type.

    Beside an extreme that the sample missed, it is at the sample's edge, since other values may lie between.
    """
    largest = np.finfo(values.dtype).max
    below, above = np.maximum(values[cuts - 1], -largest), values[cuts]
    middle = below / 2 + above / 2
    middle = np.where(missed[0] & (cuts == 1), np.nextafter(np.minimum(above, largest), -largest), middle)
    at_edge = (missed[1] & (cuts == len(values) - 1)) | (middle >= above)
    borders = np.where(at_edge, below, np.maximum(middle, below)) + 0  # adding zero turns -0.0 into 0.0
    return borders.clip(np.nextafter(-largest, 0), np.nextafter(largest, 0))


def _nearest_in_float32(values: Array, below: Array, cuts: Array) -> Array:
    """Move each cut that parts values of one float32 to the nearer end of those."""
    rounded = to_float32(values)
    starts, stops = rounded.searchsorted(rounded[cuts]), rounded.searchsorted(rounded[cuts], "right")
    return np.where(below[cuts] - below[starts] <= below[stops] - below[cuts], starts, stops)


def _loses_much(sample: Sample, values: Array, below: Array, cuts: Array, rounded_cuts: Array) -> bool:
    """Tell whether the rounded cuts put many rows in other bins than the exact ones do."""
    first, last = np.minimum(cuts, rounded_cuts), np.maximum(cuts, rounded_cuts)
    # The values that move, and the nearest that they were parted from
    low = comparable(values[np.minimum(first, cuts - 1).clip(0)])
    high = comparable(values[np.maximum(last - 1, cuts).clip(max=len(values) - 1)])
    one_is_rounded = (to_float32(low) == high) | (to_float32(high) == low)
    are_close = high / 2 - low / 2 <= _ROUNDING * np.abs(high)
    alike = are_close | (one_is_rounded & (to_float32(high) != np.floor(to_float32(high))))
    moved = (below[last] - below[first]) * ~(alike & ((low % 1 > 0) | (high % 1 > 0)))
    bins = np.diff(below[np.r_[0, cuts, len(values)]])
    least = np.maximum(_SHARE_OF_BIN * np.minimum(bins[:-1], bins[1:]), _FEW_ROWS * below[-1] / len(sample.values))
    return bool((moved >= least).any() or moved.sum() > _SHARE_OF_ALL * below[-1])
