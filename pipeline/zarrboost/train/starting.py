"""The constant that a fit's scores start from."""

from __future__ import annotations

from functools import partial

import numpy as np

from zarrboost.arrays import Array
from zarrboost.losses.base import HostRows, Loss
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.profiling.profiles import Profile, sample_ranks
from zarrboost.pool.rows.labels import Target
from zarrboost.pool.rows.spans import Span

_SAMPLE_VALUES, _LEAST_ROWS = 200_000, 2_000


def best_start(loss: Loss, target: Target, dataset: Dataset, found: Profile, mean_label: Array) -> Array | None:
    """Find the best constant score, or None if the loss has no rule for one. With a baseline this takes a pass."""
    if not dataset.width("baseline"):
        return loss.best_constant(mean_label, *found.label_sample())
    roles = dataset.only(numbers=(), categories=())
    n_sampled = max(_SAMPLE_VALUES // len(mean_label), _LEAST_ROWS)
    samples = roles.executor.map("start", partial(_sample, target, found.n_weighted, n_sampled), roles.spans())
    parts = zip(*(part for of_span in samples for part in of_span))
    baseline, label, weight = (np.ascontiguousarray(np.concatenate(arrays, axis=-1)) for arrays in parts)
    return loss.best_shift(mean_label, baseline, HostRows(label, weight, np.array([0, len(weight)])))


def _sample(target: Target, n_rows: int, n_sampled: int, span: Span) -> list[tuple[Array, ...]]:
    parts = []
    for batch in span.batches():
        label, weight = target.encode(batch)
        rows = np.flatnonzero((sample_ranks(batch, n_rows) <= n_sampled) & (weight > 0))
        parts.append(tuple(values[..., rows] for values in (batch.baseline(), label, weight)))
    return parts
