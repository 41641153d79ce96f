"""Folds: each row is dealt a fold id, and a fold is a weight for each id. No row is left unread."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu import maths
from zarrboost.kernels.streams import stream

FOLD = "fold"  # the role of a column or array that says which part a row is in
HASH, BLOCKS, VALUES, GIVEN = "hash", "blocks", "values", "given"
MOST_STRATA = 10_000


class Fold(NamedTuple):
    """A fold says how many times the rows of each fold id are trained on, and how many times they are scored."""

    name: str
    learned: Array
    held_out: Array


@dataclass(frozen=True, eq=False)
class Dealing:
    """A rule that deals rows to `count` parts, and a share `aside`. A fold id is twice the part, plus one if aside.

    The `scheme` goes by a HASH of the group or else of the row's number, by BLOCKS of consecutive rows, by the VALUES
    of a column, or by parts that are GIVEN as numbers. If `stratified`, each class is dealt by itself, and
    gives its own share of the rows that a hash sets aside.
    """

    scheme: str
    count: int
    seed: int = 0
    stratified: bool = False
    sizes: Mapping[int, int] = field(default_factory=dict)  # of the strata, once they are counted
    cuts: tuple[int, ...] = ()  # the first row of each block but the first
    values: Mapping[int, int] | None = None  # the part of each value's hash. None leaves it to chance.
    aside: float = 0.0
    aside_from: int | None = None  # a row, if the last rows are set aside in place of a hash's choice

    @property
    def roles(self) -> list[str]:
        """The roles whose columns are read to deal the rows."""
        return ["group_id", FOLD, *(["label", "weight", "group_weight"] if self.stratified else [])]

    @property
    def needs_row_numbers(self) -> bool:
        return self.scheme in (HASH, BLOCKS) or bool(self.aside)

    def fold_ids(self, numbers: Array, units: Array, keys: Array | None, strata: Counter[int]) -> Array:
        """Give each row its fold id. `units` stand for the rows' groups, or else for the rows themselves.

        `keys` are their strata, values or parts. `strata` counts the rows of each so far, and gets these added.
        """
        if self.stratified:
            assert keys is not None
            positions, sizes = self._positions(keys, strata)
            parts = self._by_position(keys, positions, sizes)
        else:
            parts = self._parts(numbers, units, keys)
        fold_ids = parts.astype(np.int32) * 2
        if self.aside_from is not None:
            return fold_ids + (numbers >= self.aside_from)
        if self.aside and keys is not None and self.stratified:
            return fold_ids + self._aside_by_position(keys, positions, sizes)
        return fold_ids + (self._draws("aside", units) / 2.0**64 < self.aside) if self.aside else fold_ids

    def _parts(self, numbers: Array, units: Array, keys: Array | None) -> Array:
        if keys is None:
            return self._drawn(units) if self.scheme == HASH else np.searchsorted(self.cuts, numbers, "right")
        if self.scheme == GIVEN:
            return keys
        if self.values is None:
            return self._drawn(keys.astype(np.uint64))
        hashes, codes = np.unique(keys, return_inverse=True)
        return np.array([self.values[value] for value in hashes.tolist()], np.int32)[codes]

    def _positions(self, strata: Array, before: Counter[int]) -> tuple[Array, Array]:
        """Give each row's position within its stratum, and that stratum's size."""
        keys, codes, counts = np.unique(strata, return_inverse=True, return_counts=True)
        positions = np.empty(len(strata), np.int64)
        firsts = [before[key] for key in keys.tolist()]
        positions[np.argsort(codes, kind="stable")] = np.arange(len(strata))
        positions += (np.array(firsts, np.int64) - np.cumsum(counts) + counts)[codes]
        if len(before) <= MOST_STRATA:
            before.update(dict(zip(keys.tolist(), counts.tolist())))
        return positions, np.array([self.sizes.get(key, 1) for key in keys.tolist()], np.int64)[codes]

    def _by_position(self, strata: Array, positions: Array, sizes: Array) -> Array:
        if self.scheme == BLOCKS:
            return positions * self.count // sizes
        # Each run of `count` rows is dealt to the parts in turn, from a random one.
        return (positions + self._drawn(strata + (positions // self.count).astype(np.uint64))) % self.count

    def _aside_by_position(self, strata: Array, positions: Array, sizes: Array) -> Array:
        """Cut each stratum into runs, and set a random row of each aside. Two rows give one to either side."""
        n_runs = np.clip(np.rint(sizes * self.aside).astype(np.int64), 1, np.maximum(sizes - 1, 1))
        lengths = sizes / n_runs
        runs = np.floor((positions + 0.5) / lengths)
        drawn = self._draws("aside", strata + runs.astype(np.uint64)) / 2.0**64
        firsts, ends = (np.ceil(own * lengths - 0.5) for own in (runs, runs + 1))
        return (positions == firsts + np.floor(drawn * (ends - firsts))) & (sizes > 1)

    def _drawn(self, keys: Array) -> Array:
        return (self._draws("folds", keys) % np.uint64(self.count)).astype(np.int64)

    def _draws(self, purpose: str, keys: Array) -> Array:
        return maths.draws_at(stream(self.seed, purpose), keys)
