"""Monotone constraints: reading them, and bending a tree's leaves to meet them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.kernels.cpu.newton import pool_adjacent_violators
from zarrboost.model.schema import CATEGORY, Schema
from zarrboost.train.chunks import Cut

_SWEEPS = 12


def directions_by_feature(constraints: Any, schema: Schema, dimensions: int) -> dict[int, int]:
    """From a list by position, or a dict by name or position."""
    given = constraints if isinstance(constraints, dict) else dict(enumerate(constraints or ()))
    # JSON, and CatBoost's text form, have only text for positions.
    keys = [int(key) if str(key).isdigit() and key not in schema.names else key for key in given]
    found = {feature: own for feature, own in zip(schema.find(keys, "monotone_constraints"), given.values()) if own}
    if categories := [schema.names[feature] for feature in found if schema.kinds[feature] == CATEGORY]:
        raise InputError(f"monotone_constraints names {categories[0]!r}, but a category has no order. Leave it out.")
    if found and dimensions > 1:
        raise InputError(f"monotone_constraints need a loss with one dimension, but this one has {dimensions}.")
    return found


def make_monotone(values: Array, weights: Array, cuts: Sequence[Cut], directions: Array) -> Array:
    """About the nearest leaf values (leaves, 1) that meet the constraints, by Dykstra's alternating projections."""
    all_lines = [
        _lines(cuts, column, directions[column])
        for column in sorted({cut.column for cut in cuts})
        if directions[column]
    ]
    flat, weights = values[:, 0].copy(), weights + 1e-9 * weights.max()
    corrections = [np.zeros(lines.shape) for lines in all_lines]
    for _ in range(_SWEEPS if len(all_lines) > 1 else 1):
        for lines, correction in zip(all_lines, corrections):
            wanted = flat[lines] + correction
            flat[lines] = pool_adjacent_violators(wanted, weights[lines])
            correction[:] = wanted - flat[lines]
    # The sweeps only come close. A running maximum along each feature in turn is monotone in all, and so is a minimum.
    above, below = flat.copy(), flat.copy()
    for lines in all_lines:
        above[lines] = np.maximum.accumulate(above[lines], axis=1)
        below[lines[:, ::-1]] = np.minimum.accumulate(below[lines[:, ::-1]], axis=1)
    return ((above + below) / 2)[:, None]


def _lines(cuts: Sequence[Cut], column: int, direction: int) -> Array:
    """Rows of the leaves that a row passes through as this feature alone moves in the direction of higher scores."""
    own = sorted((cut.low, depth) for depth, cut in enumerate(cuts) if cut.column == column)
    steps = np.cumsum([0, *(1 << depth for _, depth in own)])
    leaves = np.arange(1 << len(cuts))
    return leaves[(leaves & steps[-1]) == 0][:, None] + steps[::direction].copy()
