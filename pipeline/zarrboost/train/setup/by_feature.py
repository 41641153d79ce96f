"""The parameters that say something of each feature, with their names and positions looked up."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.model.schema import CATEGORY, Schema
from zarrboost.param_rules import ByFeature, by_key

_Value = TypeVar("_Value")


def _looked_up(values: ByFeature[_Value] | None, schema: Schema, parameter: str, idle: _Value) -> dict[int, _Value]:
    given = by_key(values)
    numbers = [key for key in values if isinstance(key, int)] if isinstance(values, dict) and schema.named else []
    for key in numbers:
        if key < len(schema.names) and str(key) in schema.names and schema.names[key] != str(key):
            raise InputError(
                f"{parameter} has the key {key}, which is one feature's name and another's position. Give names as "
                f"text, such as '{key}'."
            )
    # JSON, and CatBoost's text form, have only text for positions.
    keys = [int(key) if str(key).isdigit() and key not in schema.names else key for key in given]
    found: dict[int, _Value] = {}
    for feature, own in zip(schema.find(keys, parameter), given.values()):
        if found.setdefault(feature, own) != own:
            raise InputError(
                f"{parameter} has two values for {schema.names[feature]!r}, {found[feature]} and {own}, since it names "
                "that feature and also gives its position. Give one."
            )
    return {feature: own for feature, own in found.items() if own != idle}


def directions_by_feature(constraints: ByFeature[int] | None, schema: Schema, dimensions: int) -> dict[int, int]:
    found = _looked_up(constraints, schema, "monotone_constraints", 0)
    if categories := [schema.names[feature] for feature in found if schema.kinds[feature] == CATEGORY]:
        raise InputError(f"monotone_constraints names {categories[0]!r}, but a category has no order. Leave it out.")
    if found and dimensions > 1:
        raise InputError(f"monotone_constraints need a loss with one dimension, but this one has {dimensions}.")
    return found


def weights_by_feature(weights: ByFeature[float] | None, schema: Schema) -> dict[int, float]:
    return _looked_up(weights, schema, "feature_weights", 1.0)


def lists_by_feature(constraints: list[list[str | int]], schema: Schema) -> Array:
    """Give (features, words) with a bit for each list that has the feature. A last list has all unlisted features."""
    members = np.zeros((len(schema.names), len(constraints) // 64 * 64 + 64), bool)
    for number, features in enumerate(constraints):
        members[schema.find(features, "interaction_constraints"), number] = True
    members[:, len(constraints)] = ~members.any(axis=1)
    return np.packbits(members, axis=1).view(np.uint64)
