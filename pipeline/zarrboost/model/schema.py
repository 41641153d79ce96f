"""Which features a table, pool or model has."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from zarrboost.documents import Document
from zarrboost.errors import InputError, suggest

NUMBER, CATEGORY = "number", "category"

# What a category's levels were in training, which decides how text is read for it later
VALUES = "values"  # numbers, truth values or dates only, so 7.0 is the level 7 wherever it is written
WORDS = "words"  # which a file may have beside numbers
WRITTEN = "written"  # some are texts such as 007, 1.50 or True, so text stays as it is
TIME = "time"  # for a numeric feature that was dates
FIRST_RULES = "unknown"  # a model or pool that does not tell, for which text is read as the first release did

MISSING_LEVEL = "<missing>"


@dataclass(frozen=True)
class Schema:
    """Features in order, each a number or a category. A *feature* elsewhere is a position in this order.

    `named` is False when the names are only positions, as for an array. `ignored` features keep their position, but are
    never read, and are among neither `numbers` nor `categories`.
    """

    names: tuple[str, ...]
    kinds: tuple[str, ...]
    named: bool = True
    ignored: frozenset[int] = frozenset()
    spellings: Mapping[int, str] = field(default_factory=dict, compare=False)  # by feature
    value_types: tuple[str | None, ...] = field(default=(), compare=False)  # of each, if known; see `value_types.py`
    gap_levels: Mapping[int, Sequence[str]] = field(default_factory=dict, compare=False)  # by feature; see `gaps.py`

    def __post_init__(self) -> None:
        """Leave the types unknown for the features beyond those that are given one."""
        object.__setattr__(self, "value_types", self.value_types + (None,) * (len(self.names) - len(self.value_types)))

    @cached_property
    def uses(self) -> list[str]:
        """Each feature's kind, or "ignored"."""
        return ["ignored" if feature in self.ignored else kind for feature, kind in enumerate(self.kinds)]

    @cached_property
    def numbers(self) -> list[int]:
        return [feature for feature, kind in enumerate(self.uses) if kind == NUMBER]

    @cached_property
    def categories(self) -> list[int]:
        return [feature for feature, kind in enumerate(self.uses) if kind == CATEGORY]

    def find(self, columns: Iterable[str | int] | None, parameter: str) -> list[int]:
        """Find the features that a user's list of names or positions stands for."""
        positions = {name: feature for feature, name in enumerate(self.names)}
        found = []
        for column in columns or ():
            if isinstance(column, str) and column not in positions:
                raise InputError(f"{parameter} names {column!r}, which is no feature. {suggest(column, self.names)}")
            if isinstance(column, int) and column >= len(self.names):
                raise InputError(f"{parameter} has position {column}, but there are only {len(self.names)} features.")
            found.append(positions[column] if isinstance(column, str) else column)
        return found

    def goes_by_name(self, columns: Collection[str], named: bool, numbered: bool) -> bool:
        """Tell whether a table's columns are matched to the features by their names, as opposed to their positions.

        A `numbered` table is a DataFrame with the labels 0, 1 and so on, which are names if training had such.
        """
        if named:
            return self.named or set(columns).issuperset(self.names)
        positions = tuple(map(str, range(len(self.names))))
        needed = (self.names[feature] for feature in self.numbers + self.categories)
        return numbered and self.names != positions and set(columns).issuperset(needed)

    def marking(self, categories: Iterable[int] = (), ignored: Iterable[int] = ()) -> Schema:
        chosen = set(categories)
        kinds = tuple(CATEGORY if feature in chosen else kind for feature, kind in enumerate(self.kinds))
        return replace(self, kinds=kinds, ignored=self.ignored | frozenset(ignored))

    def without(self, feature: int) -> Schema:
        """Give the schema without one feature. The later features move up."""
        kept = [at for at in range(len(self.names)) if at != feature]
        return Schema(
            tuple(self.names[at] for at in kept),
            tuple(self.kinds[at] for at in kept),
            self.named,
            frozenset(new for new, at in enumerate(kept) if at in self.ignored),
            {new: self.spellings[at] for new, at in enumerate(kept) if at in self.spellings},
            tuple(self.value_types[at] for at in kept),
            {new: self.gap_levels[at] for new, at in enumerate(kept) if at in self.gap_levels},
        )

    def to_json(self) -> Document:
        notes = {
            "spellings": [[at, spelling] for at, spelling in self.spellings.items()],
            "value_types": self._runs_of_types(),
        }
        return {
            "names": list(self.names),
            "kinds": list(self.kinds),
            "named": self.named,
            "ignored": sorted(self.ignored),
        } | {name: sorted(entries) for name, entries in notes.items() if entries}

    def _runs_of_types(self) -> list[list[Any]]:
        """List neighbours of one type together, since a wide table's entries would outweigh its names."""
        runs: list[list[Any]] = []
        for at, value_type in enumerate(self.value_types):
            if value_type is None:
                continue
            described = [value_type, *self.gap_levels.get(at, ())]
            if runs and runs[-1][1:] == [at, *described]:
                runs[-1][1] += 1
            else:
                runs.append([at, at + 1, *described])
        return runs

    @classmethod
    def from_json(cls, saved: Document) -> Schema:
        ignored = frozenset(map(operator.index, saved["ignored"]))
        spellings = {operator.index(feature): spelling for feature, spelling in saved.get("spellings", ())}
        names, kinds = tuple(map(str, saved["names"])), tuple(saved["kinds"])
        value_types: list[str | None] = []
        gap_levels: dict[int, tuple[str, ...]] = {}
        for first, end, value_type, *gaps in saved.get("value_types", ()):
            if not len(value_types) <= first < end <= len(names):
                raise ValueError("the features' types are out of order")
            value_types += [None] * (first - len(value_types)) + [str(value_type)] * (end - first)
            gap_levels |= dict.fromkeys(range(first, end) if gaps else (), tuple(map(str, gaps)))
        schema = cls(names, kinds, bool(saved["named"]), ignored, spellings, tuple(value_types), gap_levels)
        if not set(spellings.values()) <= {VALUES, WORDS, WRITTEN, TIME}:
            raise ValueError("a feature's spelling is unknown")
        if not set(spellings) <= set(range(len(names))):
            raise ValueError("a feature that is described does not exist")
        if len(schema.names) != len(schema.kinds) or not set(schema.kinds) <= {NUMBER, CATEGORY}:
            raise ValueError("the list of features is inconsistent")
        return schema
