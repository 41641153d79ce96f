"""What a model knows of its training rows' values, by which it can tell that a later row is unlike them."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from zarrboost.documents import Document
from zarrboost.model.borders import Borders, are_for_missing
from zarrboost.model.schema import Schema


@dataclass(frozen=True)
class Seen:
    gapless: frozenset[int]  # numeric features that had no missing value
    levels: Mapping[int, frozenset[int]]  # all the hashes of each category that has few

    @classmethod
    def of(cls, schema: Schema, borders: Borders, levels: Mapping[int, Sequence[int] | None]) -> Seen:
        gapless = (at for at, values in zip(schema.numbers, borders.values) if not are_for_missing(values).any())
        return cls(frozenset(gapless), {at: frozenset(hashes) for at, hashes in levels.items() if hashes is not None})

    def joined(self, later: Seen) -> Seen:
        both = sorted(self.levels.keys() & later.levels.keys())
        return Seen(self.gapless & later.gapless, {at: self.levels[at] | later.levels[at] for at in both})

    def to_json(self) -> Document:
        return {
            "gapless": sorted(self.gapless),
            "levels": [[at, sorted(own)] for at, own in sorted(self.levels.items())],
        }

    @classmethod
    def from_json(cls, saved: Document) -> Seen:
        levels = {operator.index(at): frozenset(map(operator.index, own)) for at, own in saved["levels"]}
        if not all(0 <= value < 2**32 for own in levels.values() for value in own):
            raise ValueError("a level's hash is out of range")
        return cls(frozenset(map(operator.index, saved["gapless"])), levels)
