"""The tensor tracker, which builds the keys of combinations a part at a time."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.devices import device_of
from zarrboost.kernels.streams import stream
from zarrboost.train.chunks import Cut


class Parts(NamedTuple):
    """A tensor in a chunk's terms: cuts of its byte columns, and rows of its category hashes, each ascending."""

    cuts: tuple[Cut, ...] = ()
    categories: tuple[int, ...] = ()

    def merged(self, other: Parts) -> Parts:
        return Parts(tuple(sorted({*self.cuts, *other.cuts})), tuple(sorted({*self.categories, *other.categories})))

    def contains(self, other: Parts) -> bool:
        return {*self.cuts, *self.categories}.issuperset(other.cuts + other.categories)

    def singly(self) -> list[Parts]:
        return [Parts(cuts=(cut,)) for cut in self.cuts] + [Parts(categories=(row,)) for row in self.categories]

    @property
    def complexity(self) -> int:
        """As CatBoost counts it: any number of binary splits are one."""
        return len(self.categories) + bool(self.cuts)


class Rows(Protocol):
    n_rows: int
    bins: Array
    hashes: Array


class TensorTracker:
    """The current tensor, and its key for each row of some training rows and of any rows linked to them.

    Keys are made from the columns that the rows already hold, and do not depend on the order of additions.
    """

    def __init__(self, *row_sets: Rows) -> None:
        self._row_sets = row_sets
        self.tensor = Parts()
        self.keys = [device_of(rows.hashes).zeros(rows.n_rows, np.uint64) for rows in row_sets]

    def add(self, tensor: Parts) -> bool:
        """Merge a tensor into the current one, folding in only what is new. False if nothing is."""
        cuts = set(tensor.cuts) - set(self.tensor.cuts)
        categories = set(tensor.categories) - set(self.tensor.categories)
        if not (cuts or categories):
            return False
        self.keys = [_fold(keys, rows, cuts, categories) for keys, rows in zip(self.keys, self._row_sets)]
        self.tensor = self.tensor.merged(tensor)
        return True

    def branch(self) -> TensorTracker:
        """A tracker that starts where this one is. It costs nothing, since keys are replaced and never changed."""
        return copy.copy(self)


def _fold(keys: Array, rows: Rows, cuts: Iterable[Cut], categories: Iterable[int]) -> Array:
    kernels = device_of(keys).keys
    for cut in cuts:
        keys = kernels.add_range(keys, rows.bins[cut.column], cut.low, cut.high, stream("cut", *cut))
    for category in categories:
        keys = kernels.add_category(keys, rows.hashes[category], stream("category", category))
    return keys


def keys_of(tensors: Sequence[Parts], rows: Rows) -> Iterator[tuple[int, Array]]:
    """Each tensor's position and keys. Tensors that start with the same parts share the work on them."""
    path = [TensorTracker(rows)]
    for position in sorted(range(len(tensors)), key=tensors.__getitem__):
        tensor = tensors[position]
        while not tensor.contains(path[-1].tensor):
            path.pop()
        for part in tensor.singly():
            if (tracker := path[-1].branch()).add(part):
                path.append(tracker)
        yield position, path[-1].keys[0]
