"""Choosing which keys a table keeps.

Every row has a rank, a hash of its number, and a table keeps the keys that are met first in the order of rank. Frequent
keys are met early almost surely. The rule ignores labels, and gives the same keys however rows are split and merged.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels import host
from zarrboost.kernels.arguments import RANKS


class Sketch(NamedTuple):
    """A sketch holds keys in no order, with the rank at which each is first met. It has all met up to `bound`."""

    keys: Array
    ranks: Array
    bound: int = RANKS

    def cut(self, limit: int) -> Sketch:
        if len(self.keys) <= limit:
            return self
        bound = int(np.partition(self.ranks, limit)[limit]) - 1
        kept = self.ranks <= bound
        return Sketch(self.keys[kept], self.ranks[kept], bound)

    def merge(self, other: Sketch, limit: int) -> Sketch:
        builder = SketchBuilder(limit, len(self.keys) + len(other.keys) // 2, min(self.bound, other.bound))
        builder.add(self.keys, self.ranks)
        builder.add(other.keys, other.ranks)
        return builder.finish()


class SketchBuilder:
    def __init__(self, limit: int, expected: int = 0, bound: int = RANKS) -> None:
        self._limit, self._bound = limit, bound
        self._clear(min(expected, limit))

    def add(self, keys: Array, ranks: Array) -> None:
        while True:
            done, added = host.note_ranks(self._table, keys, ranks, self._bound, self._room)
            self._room -= added
            if done == len(keys):
                return
            keys, ranks, held = keys[done:], ranks[done:], self.finish()
            self._bound = held.bound
            self._clear(min(2 * len(held.keys), self._limit))
            self.add(held.keys, held.ranks)

    def finish(self) -> Sketch:
        keys, ranks = host.list_ranks(self._table, len(self._table) * 2 // 3 - self._room)
        return Sketch(keys, ranks, self._bound).cut(self._limit)

    def _clear(self, n_keys: int) -> None:
        """Make an empty hash table with room for at least an eighth more than `n_keys` keys."""
        size = 1 << max(n_keys * 7 // 4, 1023).bit_length()
        self._table, self._room = np.zeros((size, 2), np.uint64), size * 2 // 3
