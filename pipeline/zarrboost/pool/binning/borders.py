"""Finding a data set's borders: those it was stored with, those given, or new ones from the profile's sample."""

from __future__ import annotations

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.model.borders import Borders
from zarrboost.pool.binning.borrowing import refuse_lost_features
from zarrboost.pool.cutting import Sample, borders_for
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.profiling.profiles import Profile, feature_samples
from zarrboost.store.layout import Header

DEFAULT_BORDER_COUNT = 254
DEFAULT_NAN_MODE = "Min"
_NO_BORDERS = np.empty(0, np.float32)


def new_borders(dataset: Dataset, found: Profile, border_count: int | None, nan_mode: str | None) -> Borders:
    given, names = dataset.borders, dataset.reading.numbers
    nan_mode = settled_nan_mode(dataset, nan_mode)
    given.check(names, dataset.reading.categories, border_count)
    refuse_forbidden_nan(dataset, found, nan_mode)

    def choose(samples: list[Array], weight: Array, row: int, feature: int) -> Array:
        name, lowest, highest = names[feature], found.lowest[feature], found.highest[feature]
        side = nan_mode if found.has_nan[feature] else None
        if lowest == highest and not side and name not in given.by_column:
            return _NO_BORDERS
        sample = Sample.of(np.concatenate([part[row] for part in samples]), weight, lowest, highest)
        if name in given.by_column:
            return given.of(name, sample, side)
        return borders_for(sample, border_count or DEFAULT_BORDER_COUNT, side)

    values = [_NO_BORDERS] * len(found.has_nan)
    with ThreadPoolExecutor(dataset.executor.threads) as threads:
        for features, samples in feature_samples(dataset, found):
            weight = np.concatenate([np.empty(0, np.float32), *(part[-1] for part in samples)])
            chosen = threads.map(partial(choose, samples, weight), itertools.count(), features)
            for feature, borders in zip(features.tolist(), chosen):
                values[feature] = borders
            del samples, chosen  # before the next are read
    return Borders(values, [nan_mode == "Max"] * len(values))


def settled_nan_mode(dataset: Dataset, asked: str | None) -> str:
    return dataset.borders.nan_mode(asked) or DEFAULT_NAN_MODE


def refuse_forbidden_nan(dataset: Dataset, found: Profile, nan_mode: str) -> None:
    if nan_mode == "Forbidden" and found.has_nan.any():
        name = dataset.reading.numbers[int(np.argmax(found.has_nan))]
        raise InputError(
            f"The feature {name!r} has missing values (NaN), and nan_mode is 'Forbidden'. Use 'Min' or 'Max'."
        )


def stored_borders(header: Header, features: list[int], border_count: int | None, nan_mode: str | None) -> Borders:
    """Give a stored pool's borders for training on some of its features, if they serve."""
    require_stored_settings(header, border_count, nan_mode)
    names = [header.schema.names[feature] for feature in features]
    refuse_lost_features(header, names)
    return header.borders.take([header.border_rows[name] for name in names])


def require_stored_settings(header: Header, border_count: int | None, nan_mode: str | None) -> None:
    for name, asked, stored in (
        ("border_count", border_count, header.border_count),
        ("nan_mode", nan_mode, header.nan_mode),
    ):
        if asked not in (None, stored):
            raise InputError(
                f"The stored pool was quantized with {name}={stored!r}, so {name}={asked!r} cannot apply. "
                f"Leave {name} out, or quantize the table again with it."
            )
