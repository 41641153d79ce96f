"""Borders, which cut numeric features into bins. A value's bin is the number of borders below it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zarrboost.kernels.cpu.binning import greedy_log_sum_cuts
from zarrboost.kernels.cpu.jit import Array
from zarrboost.kernels.devices import device_of, is_on_gpu

_HIGHEST = np.finfo(np.float32).max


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
        return np.array_equal(self.padded, other.padded) and list(self.nan_high) == list(other.nan_high)

    @cached_property
    def padded(self) -> Array:
        """(columns, 256), filled up with infinity. Entry b of a row is also a value that falls in bin b."""
        padded = np.full((len(self), 256), np.inf, np.float32)
        for row, borders in zip(padded, self.values):
            row[: len(borders)] = borders
        return padded

    @cached_property
    def _nan_bins(self) -> Array:
        return np.array([len(values) * high for values, high in zip(self.values, self.nan_high)], np.uint8)

    def bin(self, floats: Array, sources: Array, out: Array, at: int = 0) -> None:
        """Write the bins of float32 (rows, columns) to out[:, at:], reading column i from `sources[i]`."""
        n_rows, width = floats.shape
        by_column = floats.flags.f_contiguous
        flat = (floats.T if by_column else floats).ravel()
        row_step, starts = (1, sources * n_rows) if by_column else (width, sources)
        if not is_on_gpu(flat):
            flat.flags.writeable = False  # one compiled version then serves writable and read-only input
        device_of(out).binning.bin_columns(flat, row_step, starts, self.padded, self._nan_bins, n_rows, out, at)


def choose_borders(sample: Array, count: int, nan_mode: str | None) -> Array:
    """GreedyLogSum borders for a float32 sample. With a `nan_mode`, one of the `count` borders sets NaN apart."""
    values = np.sort(sample)
    values = values[: np.searchsorted(values, np.float32(np.nan))]
    borders = np.empty(0, np.float32)
    if len(values):
        cuts = greedy_log_sum_cuts(values, count - (nan_mode is not None))
        # Borders are finite, as CatBoost's formats need, and below the value above them.
        below, above = np.maximum(values[cuts - 1], -_HIGHEST), values[cuts]
        middle = np.float32(0.5) * below + np.float32(0.5) * above
        borders = np.where(middle < above, middle, below) + np.float32(0)  # adding zero turns -0.0 into 0.0
    if nan_mode is not None:
        borders = np.append(borders, _HIGHEST if nan_mode == "Max" else -_HIGHEST)
    return np.unique(borders)
