"""Folds for cross-validation, which select rows of a pool without copying it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu import maths
from zarrboost.kernels.streams import stream

MOST_STRATA = 10_000


@dataclass(frozen=True)
class Fold:
    """The held-out or the training rows of fold `number`.

    `scheme` is "hash" (of the group, or else of the row's number), "blocks" of consecutive rows, or "time", which
    trains on the blocks before the held-out one. If `stratified`, each class is divided by itself.
    """

    scheme: str
    number: int
    count: int
    held_out: bool
    seed: int
    stratified: bool = False
    sizes: Mapping[int, int] = field(default_factory=dict)  # of the strata, once they are counted

    @property
    def counts_rows(self) -> bool:
        """Whether a row's fold follows from its place among those of its stratum that pass the filters."""
        return self.stratified or self.scheme != "hash"

    @property
    def roles(self) -> list[str]:
        return ["label", "weight", "group_weight"] if self.stratified else ["group_id"]

    def by_hash(self, keys: Array) -> Array:
        return (self._drawn(keys) == self.number) == self.held_out

    def by_place(self, strata: Array, before: Counter[int]) -> Array:
        """`before` has the rows of each stratum so far, and gets these added."""
        keys, codes, counts = np.unique(strata, return_inverse=True, return_counts=True)
        places, firsts = np.empty(len(strata), np.int64), [before[key] for key in keys.tolist()]
        places[np.argsort(codes, kind="stable")] = np.arange(len(strata))
        places += (np.array(firsts, np.int64) - np.cumsum(counts) + counts)[codes]
        if len(before) <= MOST_STRATA:
            before.update(dict(zip(keys.tolist(), counts.tolist())))
        sizes = np.array([self.sizes.get(key, 1) for key in keys.tolist()], np.int64)[codes]
        if self.scheme == "time":
            block = places * (self.count + 1) // sizes
            return block == self.number + 1 if self.held_out else block <= self.number
        if self.scheme == "blocks":
            return (places * self.count // sizes == self.number) == self.held_out
        # Each run of `count` rows is dealt to the folds in turn, from a random one.
        turns = self._drawn(strata + (places // self.count).astype(np.uint64))
        return ((places + turns) % self.count == self.number) == self.held_out

    def _drawn(self, keys: Array) -> Array:
        return (maths.draws_at(stream(self.seed, "folds"), keys) % np.uint64(self.count)).astype(np.int64)
