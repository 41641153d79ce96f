"""A data set's borders: those it was stored with, or new ones from the survey's sample unless given."""

from __future__ import annotations

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from zarrboost import doubts
from zarrboost.arrays import Array
from zarrboost.errors import InputError, shorten
from zarrboost.model.borders import Borders, bins_among, ordinary
from zarrboost.pool.cutting import Sample, borders_for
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


def warn_of_hidden_features(dataset: Dataset, found: Survey, borders: Borders) -> None:
    """Of those that vary, but which borders from other rows put in one bin."""
    hidden = []
    for name, values, low, high, gaps in zip(
        dataset.reading.numbers, borders.values, found.lowest, found.highest, found.has_nan
    ):
        known = ordinary(values)
        first, last = bins_among(known, [low, high])
        beyond = not len(known) or (found.n_weighted >= _MANY_ROWS and (first == len(known) or last == 0))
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
