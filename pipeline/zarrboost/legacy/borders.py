"""Borders as 0.1.0 chose them: GreedyLogSum on float32, with no regard for weights or tails."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels import host
from zarrboost.model.borders import HIGHEST, Borders, ordinary, to_float32
from zarrboost.pool.binning.borders import DEFAULT_BORDER_COUNT, settled_nan_mode
from zarrboost.pool.cutting import Sample
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.profiling.profiles import Profile, feature_samples


def table_borders(dataset: Dataset, found: Profile, border_count: int | None, nan_mode: str | None) -> Borders:
    """Choose the borders of all numeric features, from a profile that was taken as float32."""
    count = border_count or DEFAULT_BORDER_COUNT
    nan_mode = settled_nan_mode(dataset, nan_mode)
    values = [np.empty(0, np.float32)] * len(found.has_nan)
    for features, samples in feature_samples(dataset, found):
        for row, feature in enumerate(features.tolist()):
            side = nan_mode if found.has_nan[feature] else None
            if (given := dataset.borders.by_column.get(dataset.reading.numbers[feature])) is not None:
                values[feature] = _with_side(to_float32(ordinary(given)) + np.float32(0), side)
                continue
            sample = np.concatenate([part[row] for part in samples])
            borders = sample_borders(sample, count, side)
            missed = _for_missed_extremes(sample, found.lowest[feature], found.highest[feature])
            values[feature] = to_float32(np.union1d(borders, missed[: count - len(borders)]))
    return Borders(values, [nan_mode == "Max"] * len(values))


def sample_borders(sample: Array, count: int, nan_mode: str | None) -> Array:
    values, below = Sample.of(sample).distinct()
    if not len(values):
        return _with_side(np.empty(0, np.float32), nan_mode)
    cuts = host.choose_cuts(values, below, count - (nan_mode is not None), 0, 1.0, 0.0)
    lower = np.maximum(to_float32(values[cuts - 1]), -HIGHEST)
    upper = to_float32(values[cuts])
    middle = np.float32(0.5) * lower + np.float32(0.5) * upper
    return _with_side(np.where(middle < upper, middle, lower) + np.float32(0), nan_mode)


def _with_side(borders: Array, nan_mode: str | None) -> Array:
    return np.unique(np.append(borders, HIGHEST if nan_mode == "Max" else -HIGHEST) if nan_mode else borders)


def _for_missed_extremes(sample: Array, lowest: float, highest: float) -> list[float]:
    low, high = np.fmin.reduce(sample, initial=np.nan), np.fmax.reduce(sample, initial=np.nan)
    if np.isnan(low):
        return [max(lowest, -float(HIGHEST))] if lowest < highest else []
    borders = [high] * bool(highest > high) + [np.nextafter(low, np.float32(-np.inf))] * bool(lowest < low)
    return [border + 0 for border in borders if abs(border) < HIGHEST]
