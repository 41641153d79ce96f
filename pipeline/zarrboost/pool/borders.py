"""A data set's borders: those it was stored with, or new ones from the survey's sample."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.kernels.cpu.binning import greedy_log_sum_cuts
from zarrboost.model.borders import Borders
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.survey import Survey
from zarrboost.store.layout import Header

DEFAULT_BORDER_COUNT = 254
DEFAULT_NAN_MODE = "Min"
_HIGHEST = np.finfo(np.float32).max


def new_borders(dataset: Dataset, found: Survey, border_count: int | None, nan_mode: str | None) -> Borders:
    """Takes the sample out of the survey, to free it."""
    nan_mode, samples, found.samples = nan_mode or DEFAULT_NAN_MODE, found.samples, []
    refuse_forbidden_nan(dataset, found, nan_mode)

    def choose(feature: int) -> Array:
        sample = np.concatenate([sample[feature] for sample in samples])
        return choose_borders(
            sample, border_count or DEFAULT_BORDER_COUNT, nan_mode if found.has_nan[feature] else None
        )

    with ThreadPoolExecutor(dataset.executor.threads) as threads:
        values = list(threads.map(choose, range(len(found.has_nan))))
    return Borders(values, (found.has_nan & (nan_mode == "Max")).tolist())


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
        below, above = np.maximum(values[cuts - 1], -_HIGHEST), values[cuts]
        middle = np.float32(0.5) * below + np.float32(0.5) * above
        borders = np.where(middle < above, middle, below) + np.float32(0)  # adding zero turns -0.0 into 0.0
    if nan_mode is not None:
        borders = np.append(borders, _HIGHEST if nan_mode == "Max" else -_HIGHEST)
    return np.unique(borders)
