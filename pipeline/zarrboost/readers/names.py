"""Matching the names in CSV headers, which people pad and capitalize as they please."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable


def respelled(names: Iterable[str], known: Collection[str]) -> list[str]:
    """Each name as it is spelled among the known ones, where only one of either differs just in case or padding."""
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
