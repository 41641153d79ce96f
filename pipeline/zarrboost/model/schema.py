"""Which features a table, pool or model has."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from zarrboost.errors import InputError, suggest

NUMBER, CATEGORY, IGNORED = "number", "category", "ignored"


@dataclass(frozen=True)
class Schema:
    """Features in order, each a number, a category or ignored. A *feature* elsewhere is a position in this order.

    `named` is False when the names are only positions, as for an array.
    """

    names: tuple[str, ...]
    kinds: tuple[str, ...]
    named: bool = True

    @cached_property
    def numbers(self) -> list[int]:
        return [feature for feature, kind in enumerate(self.kinds) if kind == NUMBER]

    @cached_property
    def categories(self) -> list[int]:
        return [feature for feature, kind in enumerate(self.kinds) if kind == CATEGORY]

    def find(self, columns: Iterable[str | int] | None, parameter: str) -> list[int]:
        """The features that a user's list of names or positions stands for."""
        positions = {name: feature for feature, name in enumerate(self.names)}
        found = []
        for column in columns or ():
            if isinstance(column, str) and column not in positions:
                raise InputError(f"{parameter} names {column!r}, which is no feature. {suggest(column, self.names)}")
            if isinstance(column, int) and column >= len(self.names):
                raise InputError(f"{parameter} has position {column}, but there are only {len(self.names)} features.")
            found.append(positions[column] if isinstance(column, str) else column)
        return found

    def with_kind(self, features: Iterable[int], kind: str) -> Schema:
        chosen = set(features)
        return replace(self, kinds=tuple(kind if at in chosen else old for at, old in enumerate(self.kinds)))

    def to_json(self) -> dict[str, Any]:
        return {"names": list(self.names), "kinds": list(self.kinds), "named": self.named}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Schema:
        schema = cls(tuple(map(str, saved["names"])), tuple(saved["kinds"]), bool(saved["named"]))
        if len(schema.names) != len(schema.kinds) or not set(schema.kinds) <= {NUMBER, CATEGORY, IGNORED}:
            raise ValueError("the list of features is inconsistent")
        return schema
