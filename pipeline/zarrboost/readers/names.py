"""Matching the names in CSV headers, which people pad and capitalize as they please."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence


def respelled(names: Iterable[str], known: Collection[str]) -> list[str]:
    """Spell each name as the known one that differs from it only in case or padding, where that match is unique."""
    names = list(names)
    if all(name in known for name in names):
        return names
    taken = set(names)
    free = [name for name in known if name not in taken]
    offers, claims = Counter(map(_folded, free)), Counter(_folded(name) for name in taken if name not in known)
    spellings = {_folded(name): name for name in free if offers[_folded(name)] == claims[_folded(name)] == 1}
    return [name if name in known else spellings.get(_folded(name), name) for name in names]


def _folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def numbered(names: Sequence[str]) -> list[str]:
    """Make the names unique: repeats of "polls" become "polls.1", "polls.2" and so on, as in pandas."""
    taken, repeats, unique = set(names), Counter[str](), []
    for name in names:
        while repeats[name] and f"{name}.{repeats[name]}" in taken:
            repeats[name] += 1
        unique.append(f"{name}.{repeats[name]}" if repeats[name] else name)
        repeats[name] += 1
    return unique
