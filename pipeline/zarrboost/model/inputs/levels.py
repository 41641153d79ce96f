"""Single values as the levels of one of a model's categories."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from zarrboost.errors import InputError
from zarrboost.model.inputs import gaps, value_types
from zarrboost.model.inputs.cityhash import level_hash
from zarrboost.model.inputs.values import to_level, to_plain
from zarrboost.model.schema import FIRST_RULES, VALUES, Schema

_MOST_REMEMBERED = 1 << 14  # levels of a feature
_EXACT_WHOLES = 1 << 24  # of float32


class Levels(dict[Any, bytes]):
    """The hashes of values that fit the feature, as int64 with their sign. Equal values, as 7 and 7.0, have one."""

    def __init__(self, schema: Schema, feature: int) -> None:
        self._what = f"The field {schema.names[feature]!r}"
        self._spelling = schema.spellings.get(feature, FIRST_RULES)
        self._trained = value_types.of_feature(schema, feature)
        self._gap_levels = schema.gap_levels.get(feature, ())
        self._of_ids: dict[Any, bytes] = {}  # kept apart, since a float that was rounded to one is equal to it

    def __missing__(self, value: Any) -> bytes:
        is_id = type(value) is int and abs(value) >= _EXACT_WHOLES
        if is_id and (found := self._of_ids.get(value)):
            return found
        value_types.require(self._what, self._trained, [self._type(value)])
        found, remembered = self._hash(value), self._of_ids if is_id else self
        if len(remembered) > _MOST_REMEMBERED:
            remembered.clear()
        if type(value) is int or value is None or (type(value) is str and len(value) < 200):
            remembered[value] = found
        return found

    def of_column(self, values: Sequence[Any]) -> list[bytes]:
        """Give each value's hash. As in a table, values of another type are new levels if there are fitting ones."""
        try:
            return list(map(self.__getitem__, values))
        except (TypeError, ValueError):
            hashes = list(map(self._hash, values))
        value_types.require(self._what, self._trained, map(self._type, values))
        return hashes

    def text(self, value: Any) -> str:
        """Give the text by which a value is known as a level."""
        if self._trained and isinstance(value, float | np.floating):
            value_types.require_exact(self._what, np.asarray(value))
        if self._trained and self._spelling == VALUES and isinstance(value, str):
            value_types.require_exact_text(self._what, value)
        try:
            return gaps.as_in_training(to_level(value, self._spelling, self._trained), self._gap_levels)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"{self._what} must be a level's text or number, not {value!r:.80}.") from None

    def _hash(self, value: Any) -> bytes:
        unsigned = level_hash(self.text(value))
        return np.int64(unsigned - (unsigned >> 31 << 32)).tobytes()

    def _type(self, value: Any) -> str | None:
        if isinstance(value := to_plain(value), str) and self._trained in value_types.VALUE_TYPES:
            return value_types.of_text(value)
        return value_types.of_value(value)
