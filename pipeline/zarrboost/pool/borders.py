"""A data set's borders: those it was stored with, or new ones from the survey's sample unless given."""

from __future__ import annotations

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from zarrboost import doubts
from zarrboost.arrays import Array
from zarrboost.errors import InputError, shorten
from zarrboost.kernels.cpu.binning import greedy_log_sum_cuts
from zarrboost.model.borders import HIGHEST, Borders
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.survey import Survey, feature_samples
from zarrboost.store.layout import Header

DEFAULT_BORDER_COUNT = 254
DEFAULT_NAN_MODE = "Min"
_NO_BORDERS = np.empty(0, np.float32)
_MANY_ROWS = 100  # which do not fall in one bin by chance


def new_borders(dataset: Dataset, found: Survey, border_count: int | None, nan_mode: str | None) -> Borders:
    given, names, nan_mode = dataset.borders, dataset.reading.numbers, settled_nan_mode(dataset, nan_mode)
    given.check(names, dataset.reading.categories, border_count)
    refuse_forbidden_nan(dataset, found, nan_mode)

    def choose(samples: list[Array], row: int, feature: int) -> Array:
        constant = found.lowest[feature] == found.highest[feature] and not found.has_nan[feature]
        if constant or names[feature] in given.by_column:
            return _NO_BORDERS
        sample = np.concatenate([sample[row] for sample in samples])
        count = border_count or DEFAULT_BORDER_COUNT
        borders = choose_borders(sample, count, nan_mode if found.has_nan[feature] else None)
        missed = (
            _for_missed_extremes(sample, found.lowest[feature], found.highest[feature]) if len(borders) < count else []
        )
        return np.union1d(borders, missed[: count - len(borders)]).astype(np.float32)

    values = [_NO_BORDERS] * len(found.has_nan)
    with ThreadPoolExecutor(dataset.executor.threads) as threads:
        for features, samples in feature_samples(dataset, found):
            for feature, borders in zip(
                features.tolist(), threads.map(partial(choose, samples), itertools.count(), features)
            ):
                values[feature] = borders
            del samples  # before the next are read
    for feature, name in enumerate(names):
        if name in given.by_column:
            values[feature] = given.of(name, nan_mode if found.has_nan[feature] else None)
    return Borders(values, [nan_mode == "Max"] * len(values))


def settled_nan_mode(dataset: Dataset, asked: str | None) -> str:
    return dataset.borders.nan_mode(asked) or DEFAULT_NAN_MODE


def _for_missed_extremes(sample: Array, lowest: float, highest: float) -> list[float]:
    """Borders just outside the sample, where the table has values so rare that it missed them, as a flag may be."""
    low, high = np.fmin.reduce(sample, initial=np.nan), np.fmax.reduce(sample, initial=np.nan)
    if np.isnan(low):
        return [max(lowest, -float(HIGHEST))] if lowest < highest else []
    borders = [high] * bool(highest > high) + [np.nextafter(low, np.float32(-np.inf))] * bool(lowest < low)
    return [border + 0 for border in borders if abs(border) < HIGHEST]


def warn_of_hidden_features(dataset: Dataset, found: Survey, borders: Borders) -> None:
    """Of those that vary, but which borders from other rows put in one bin."""
    hidden = []
    for name, values, low, high, gaps in zip(
        dataset.reading.numbers, borders.values, found.lowest, found.highest, found.has_nan
    ):
        ordinary = values[np.abs(values) < HIGHEST]
        beyond = not len(ordinary) or (found.n_weighted >= _MANY_ROWS and (low > ordinary[-1] or high <= ordinary[0]))
        if (low < high and beyond) or (gaps and low == high and not len(values)):
            hidden.append(name)
    if hidden:
        doubts.warn(
            f"The borders of the pool in like= put all values of {shorten(hidden)} in one bin, though they differ "
            "here, so no model can use them. Quantize all the rows together, without like=."
        )


def refuse_forbidden_nan(dataset: Dataset, found: Survey, nan_mode: str) -> None:
    if nan_mode == "Forbidden" and found.has_nan.any():
        name = dataset.reading.numbers[int(np.argmax(found.has_nan))]
        raise InputError(
            f"The feature {name!r} has missing values (NaN), and nan_mode is 'Forbidden'. Use 'Min' or 'Max'."
        )


def stored_borders(header: Header, features: list[int], border_count: int | None, nan_mode: str | None) -> Borders:
    """A stored pool's borders for some of its features, unless the parameters ask for others."""
    for name, asked, stored in (
        ("border_count", border_count, header.border_count),
        ("nan_mode", nan_mode, header.nan_mode),
    ):
        if asked not in (None, stored):
            raise InputError(
                f"The stored pool was quantized with {name}={stored!r}, so {name}={asked!r} cannot apply. "
                f"Leave {name} out, or quantize the table again with it."
            )
    rows = {feature: row for row, feature in enumerate(header.schema.numbers)}
    return header.borders.take([rows[feature] for feature in features])


def choose_borders(sample: Array, count: int, nan_mode: str | None) -> Array:
    """GreedyLogSum borders for a float32 sample. With a `nan_mode`, one of the `count` borders sets NaN apart."""
    values = np.sort(sample)
    values = values[: np.searchsorted(values, np.float32(np.nan))]
    borders = np.empty(0, np.float32)
    if len(values):
        cuts = greedy_log_sum_cuts(values, count - (nan_mode is not None))
        # Borders are finite, as CatBoost's formats need, and below the value above them.
        below, above = np.maximum(values[cuts - 1], -HIGHEST), values[cuts]
        middle = np.float32(0.5) * below + np.float32(0.5) * above
        borders = np.where(middle < above, middle, below) + np.float32(0)  # adding zero turns -0.0 into 0.0
    if nan_mode is not None:
        borders = np.append(borders, HIGHEST if nan_mode == "Max" else -HIGHEST)
    return np.unique(borders)
