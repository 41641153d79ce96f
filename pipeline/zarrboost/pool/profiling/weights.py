"""The unit of weights. Kernels take them as float32, so those far from 1 are first divided by a power of two."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from zarrboost.pool.dataset import Dataset
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.spans import Span

_ROLES = "weight", "group_weight"
LIGHTEST, HEAVIEST = 2.0**-40, 2.0**40  # that the largest weight may be without a unit
_FIRST_ROWS = 1024


class TooHeavy(Exception):
    """A weight is so large that the weights must first be divided by a unit."""


def require_light(batch: PoolBatch) -> None:
    """Raise `TooHeavy` for weights that need a unit and have none."""
    roles = () if batch.reading.weight_units else filter(batch.has, _ROLES)
    if any(batch.exact_factor(role).max() > HEAVIEST for role in roles):
        raise TooHeavy


def settle_unusual_weights(dataset: Dataset) -> None:
    """Give a unit to the weights of rows that get no profile, unless the first of them show that none is needed."""
    if dataset.reading.weight_units or not (roles := list(filter(dataset.width, _ROLES))) or not dataset.n_rows:
        return
    weights = dataset.only(roles, numbers=(), categories=())
    [usual] = weights.executor.map("weights", _are_usual, [weights.span(0, min(dataset.n_rows, _FIRST_ROWS))])
    if not usual:
        settle_weight_units(dataset)


def _are_usual(span: Span) -> bool:
    batch = next(span.batches())
    return all(LIGHTEST <= batch.exact_factor(role).max() <= HEAVIEST for role in filter(batch.has, _ROLES))


def weight_unit(dataset: Dataset) -> float:
    """Give the factor that brings a sum of the rows' weights back to the user's own unit."""
    return math.prod(unit for role, unit in dataset.reading.weight_units.items() if dataset.width(role))


def settle_weight_units(dataset: Dataset) -> None:
    """Bring the largest weight near 1. It takes a pass over the weights."""
    units = {}
    for role in filter(dataset.width, _ROLES):
        weights = dataset.only([role], numbers=(), categories=())
        largest = max(weights.executor.map("weights", partial(_largest, role), weights.spans()))
        units[role] = unit_for(largest)
    dataset.reading = replace(dataset.reading, weight_units=units)


def unit_for(largest: float) -> float:
    """Give the power of two that brings this weight near 1."""
    return math.ldexp(1.0, math.frexp(largest)[1] - 1)


def _largest(role: str, span: Span) -> float:
    return max((float(batch.exact_factor(role).max()) for batch in span.batches()), default=0.0)
