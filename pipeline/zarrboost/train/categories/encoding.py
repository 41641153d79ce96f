"""Encoding a table's sums by key and slot as one byte for each statistic, and as the counts that a model keeps."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels import host
from zarrboost.model.splits import Ctr, Tensor
from zarrboost.pool.cutting import cuts_with_tails

_SAMPLED_KEYS, _EXTREME_KEYS = 1024, 32  # for the borders: drawn by their weight, and at either end
_LEAST_PRIOR = 0.01  # rows
_LEAST_STEP = 2  # between borders, in standard errors of the whole table's mean. Finer ones would only part noise.
_WIDE_BIN = 0.01  # as `cuts_with_tails` takes it, so that the tails' bins are nearly as narrow as the bulk's
_PRIOR_WEIGHT = 2.0**-10  # in a model's table, where it must not move a known key's bin


class Encoder(Protocol):
    """An encoder turns a table's sums into bins. It observes all keys, in order, before it encodes any.

    Its `counts` have the shape (keys, slots, channels), and cover some of the table's keys.
    """

    def observe(self, counts: Array, keys: slice) -> None: ...

    def encode(self, counts: Array, codes: Array) -> None:
        """Fill codes (statistics, keys, slots + 1). The last slot is for rows that are not trained on."""

    def model_counts(self, codes: Array) -> dict[str, Array]:
        """Give the counts that a model keeps, by kind, from the last slot's codes (statistics, keys)."""


class _Mean(NamedTuple):
    """The constants with which one statistic's sums become bins."""

    overall: float
    prior_weight: float
    borders: Array


class MeanEncoder:
    """This encoder shrinks each key's mean toward the table's, by a prior weight from the method of moments.

    The borders are fitted to the means, half of them on either side, so that a key without rows has the middle bin.
    """

    def __init__(self, n_keys: int, n_means: int, spread: bool, n_bins: int, scales: Array, row_weight: float) -> None:
        self._n_means, self._spread, self._n_bins = n_means, spread, n_bins
        self._scales = scales
        self._row_weight = row_weight * scales[0]
        self._totals = np.empty((n_means + spread, 2, n_keys))  # the weight, and the sum
        self._moments = np.zeros((n_means + spread, 4))
        self._means: list[_Mean] = []

    def observe(self, counts: Array, keys: slice) -> None:
        for (sums, channel), totals, moments in zip(self._sums(counts), self._totals, self._moments):
            host.add_moments(sums, channel, moments, totals[0, keys], totals[1, keys])

    def encode(self, counts: Array, codes: Array) -> None:
        self._means = self._means or list(map(self._fitted, self._totals, self._moments))
        for (sums, channel), mean, out in zip(self._sums(counts), self._means, codes):
            host.encode_history(sums, channel, *mean, out)

    def model_counts(self, codes: Array) -> dict[str, Array]:
        bins = codes.astype(np.int32)
        return {"Buckets": np.column_stack([*bins, len(bins) * self._n_bins - bins.sum(axis=0, dtype=np.int32)])}

    def _sums(self, counts: Array) -> list[tuple[Array, int]]:
        """Give each statistic's counts, which have its weight in channel 0, and the channel of its sums."""
        means = [(counts, 1 + target) for target in range(self._n_means)]
        return [*means, (self._squared_errors(counts), 1)] if self._spread else means

    def _squared_errors(self, counts: Array) -> Array:
        """Find what each slot adds to a key's squared error about its mean, and to its weight beyond one row's."""
        channels = [0, 1, 1 + self._n_means]
        weight, total, squares = (counts[:, :, channel].cumsum(axis=1, dtype=np.float64) for channel in channels)
        weight_scale, total_scale, square_scale = self._scales[channels]
        explained = np.square(total / total_scale) / np.maximum(weight, 1) * (weight_scale * square_scale)
        so_far = np.stack([np.maximum(weight - self._row_weight, 0), np.maximum(squares - explained, 0)], axis=-1)
        return np.diff(so_far.astype(np.int64), axis=1, prepend=0)

    def _fitted(self, totals: Array, moments: Array) -> _Mean:
        weights, sums = totals
        below = np.cumsum(weights)
        whole = max(below[-1], 1.0)
        overall = np.cumsum(sums)[-1] / whole  # in order, which NumPy's own sum is not on every processor
        noise, between = _variances(moments, overall, len(weights))
        prior_weight = max(noise / between, _LEAST_PRIOR * self._row_weight) if between else self._row_weight
        values = (sums - overall * weights) / (weights + prior_weight)
        drawn = below.searchsorted((np.arange(_SAMPLED_KEYS) + 0.5) * (below[-1] / _SAMPLED_KEYS))
        sample = _with_extremes(np.sort(values[drawn]), values)
        half = self._n_bins // 2
        least_step = _LEAST_STEP * math.sqrt(noise / whole)
        if len(weights) <= self._n_bins:  # so few levels may still differ in what other features do to them
            least_step = min(least_step, np.abs(values).max() / 2)
        lower = _one_side(-sample[sample < 0][::-1], half, least_step)
        upper = _one_side(sample[sample > 0], half - 1, least_step)
        return _Mean(overall, prior_weight, np.concatenate([-lower[::-1], upper]))


def _variances(moments: Array, overall: float, n_keys: int) -> tuple[float, float]:
    """Estimate the noise of a unit of weight, and the variance between keys, which is at least its standard error."""
    pairs, products, squares, errors = moments.tolist()
    if pairs <= 0:
        return 0.0, 0.0
    noise = max(errors, 0.0) / pairs
    between = (squares - 2 * overall * products) / pairs + overall * overall
    return noise, max(between, noise * math.sqrt(2 * n_keys) / pairs)


def _with_extremes(sample: Array, values: Array) -> Array:
    """Add to an ascending sample the farthest of the values beyond it, at either end."""
    lowest, highest = np.sort(values[values < sample[0]]), np.sort(values[values > sample[-1]])
    return np.concatenate([lowest[:_EXTREME_KEYS], sample, highest[-_EXTREME_KEYS:]])


def _one_side(ascending: Array, count: int, least_step: float) -> Array:
    """Choose borders for values above zero, each at least a step beyond the last, and fill up with infinity."""
    values, below = host.distinct_values(np.append(0.0, ascending), np.empty(0))
    cuts = cuts_with_tails(values, below, count, count // 2, _WIDE_BIN)
    borders, last = [], -least_step / 2
    for border in ((values[cuts - 1] + values[cuts]) / 2).tolist():
        if border > last + least_step:
            borders.append(last := border)
    return np.array(borders + [np.inf] * (count - len(borders)))


def bin_ctr(tensor: Tensor, target: int, n_targets: int, n_bins: int) -> Ctr:
    """Describe, in CatBoost's terms, the statistic that reads a bin from the counts of `MeanEncoder`.

    A key's counts are its bins, and one more that brings them to a fixed total. The prior is the middle bin.
    """
    total = n_targets * n_bins
    prior = float(np.float32(n_bins // 2 / total * _PRIOR_WEIGHT))
    return Ctr(tensor, "Buckets", target, prior, _PRIOR_WEIGHT, shift=0.0, scale=float(total))
