"""The unit of weights. Kernels take them as float32, so those far from 1 are first divided by a power of two."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from zarrboost.pool.batches import PoolBatch
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.spans import Span

_ROLES = "weight", "group_weight"
LIGHTEST, HEAVIEST = 2.0**-40, 2.0**40  # that the largest weight may be without a unit


class TooHeavy(Exception):
    """A weight needs a unit."""


def require_light(batch: PoolBatch) -> None:
    """Raise `TooHeavy` for weights that need a unit and have none."""
    roles = () if batch.reading.weight_units else filter(batch.has, _ROLES)
    if any(batch.exact_factor(role).max() > HEAVIEST for role in roles):
        raise TooHeavy


def settle_weight_units(dataset: Dataset) -> None:
    """Bring the largest weight near 1. It takes a pass over the weights."""
    units = {}
    for role in filter(dataset.width, _ROLES):
        weights = dataset.only([role], numbers=(), categories=())
        largest = max(weights.executor.map("weights", partial(_largest, role), weights.spans()))
        units[role] = math.ldexp(1.0, math.frexp(largest)[1] - 1)
    dataset.reading = replace(dataset.reading, weight_units=units)


def _largest(role: str, span: Span) -> float:
    return max((float(batch.exact_factor(role).max()) for batch in span.batches()), default=0.0)
