"""Numeric keys: one or two numeric features whose cells are treated as the levels of a category."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from zarrboost.errors import ParameterError
from zarrboost.model.borders import Borders, are_for_missing
from zarrboost.model.schema import CATEGORY, Schema
from zarrboost.params import Params
from zarrboost.train.binned_tree import Cut
from zarrboost.train.categories.tracker import Parts

_ROWS_PER_CELL = 30  # of a pair's grid, on average
_FEWEST_STEPS, _MOST_STEPS = 8, 128  # along each of its features


def keyed_features(params: Params, schema: Schema, directions: dict[int, int]) -> list[list[int]]:
    """Find the features of each distinct key that was asked for."""
    keys = sorted({tuple(sorted(set(schema.find(own, "numeric_keys")))) for own in params.numeric_keys or ()})
    for feature in (feature for features in keys for feature in features):
        if schema.kinds[feature] == CATEGORY or feature in directions:
            fault = "is a category already" if schema.kinds[feature] == CATEGORY else "has a monotone constraint"
            raise ParameterError(f"numeric_keys names {schema.names[feature]!r}, which {fault}. Take it off the list.")
    return list(map(list, keys))


def cells_of(columns: Sequence[int], borders: Borders, n_rows: int) -> Parts:
    """Cut one column at all its borders, or each of two at so many that the rows fill their grid."""
    n_steps = min(max(round(math.sqrt(n_rows / _ROWS_PER_CELL)), _FEWEST_STEPS), _MOST_STEPS)
    cuts = []
    for column in columns:
        own = borders.values[column]
        chosen = np.ones(len(own), bool)
        if len(columns) > 1 and len(own) >= n_steps:
            chosen = are_for_missing(own)
            chosen[np.arange(1, n_steps) * (len(own) + 1) // n_steps - 1] = True
        cuts += [Cut(column, border + 1, 255) for border in np.flatnonzero(chosen).tolist()]
    return Parts(cuts=tuple(cuts))
