"""The tensor tracker, which builds the keys of combinations a part at a time."""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.devices import device_of
from zarrboost.kernels.streams import stream
from zarrboost.pool.rows.blocks import Block
from zarrboost.train.binned_tree import Cut


class Parts(NamedTuple):
    """A tensor in a fit's terms: cuts of its byte columns, and rows of its category hashes, each ascending."""

    cuts: tuple[Cut, ...] = ()
    categories: tuple[int, ...] = ()

    def merged(self, other: Parts) -> Parts:
        return Parts(tuple(sorted({*self.cuts, *other.cuts})), tuple(sorted({*self.categories, *other.categories})))

    def contains(self, other: Parts) -> bool:
        return {*self.cuts, *self.categories}.issuperset(other.cuts + other.categories)

    def singly(self) -> list[Parts]:
        """List the parts one by one. The many cuts of a numeric key are one part."""
        if self.is_numeric_key:
            return [self]
        return [Parts(cuts=(cut,)) for cut in self.cuts] + [Parts(categories=(row,)) for row in self.categories]

    @property
    def is_numeric_key(self) -> bool:
        return bool(self.cuts) and not self.categories

    @property
    def n_cells(self) -> int:
        """The number of cells into which the cuts divide their columns."""
        return math.prod(count + 1 for count in Counter(cut.column for cut in self.cuts).values())

    @property
    def complexity(self) -> int:
        """The number of parts as CatBoost counts them, for which any number of binary splits are one."""
        return len(self.categories) + bool(self.cuts)


class TensorTracker:
    """A tracker holds a tensor, and its key for each row of a training block and of any blocks linked to it.

    Keys are made from the columns that the rows already hold, and do not depend on the order of additions.
    """

    def __init__(self, *blocks: Block) -> None:
        self._blocks = blocks
        self.tensor = Parts()
        self.keys = [device_of(block.hashes).memory.zeros(block.n_rows, np.uint64) for block in blocks]

    def add(self, tensor: Parts) -> bool:
        """Merge a tensor into the current one, folding in only its new parts, and tell whether it had any."""
        cuts = set(tensor.cuts) - set(self.tensor.cuts)
        categories = set(tensor.categories) - set(self.tensor.categories)
        if not (cuts or categories):
            return False
        self.keys = [_fold(keys, block, cuts, categories) for keys, block in zip(self.keys, self._blocks)]
        self.tensor = self.tensor.merged(tensor)
        return True

    def branch(self) -> TensorTracker:
        """Make a tracker that starts where this one is. It is free, since keys are replaced and never changed."""
        return copy.copy(self)


def _fold(keys: Array, block: Block, cuts: Iterable[Cut], categories: Iterable[int]) -> Array:
    kernels = device_of(keys).keys
    for cut in cuts:
        keys = kernels.add_range(keys, block.bins[cut.column], cut.low, cut.high, stream("cut", *cut))
    for category in categories:
        keys = kernels.add_category(keys, block.hashes[category], stream("category", category))
    return keys


def keys_of(tensors: Sequence[Parts], block: Block) -> Iterator[tuple[int, Array]]:
    """Yield each tensor's position and its rows' keys. Tensors that start with the same parts share that work."""
    path = [TensorTracker(block)]
    added: list[Parts] = []  # from each tracker on the path to the next
    for position in sorted(range(len(tensors)), key=tensors.__getitem__):
        parts = tensors[position].singly()
        while added != parts[: len(added)]:
            path.pop()
            added.pop()
        for part in parts[len(added) :]:
            path.append(path[-1].branch())
            path[-1].add(part)
            added.append(part)
        yield position, path[-1].keys[0]
