"""`BinnedTree`: a tree of any shape over a fit's byte columns, without the values of its leaves."""

from __future__ import annotations

import base64
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels import host
from zarrboost.kernels.arguments import LEVELS, N_SPLIT_FIELDS, ONE_LEVEL, SET_BYTES, SIDED, Nodes

_TABLE_ROW = struct.Struct(f"<{N_SPLIT_FIELDS}i")


class Cut(NamedTuple):
    """A cut is true for the rows whose bin in `column` is from `low` to `high`."""

    column: int
    low: int
    high: int


class BinnedSplit(NamedTuple):
    """A split sends its `members` right if it lists any, and otherwise the bins of its `cut`."""

    column: int
    threshold: int
    variant: int
    members: bytes = b""  # a bit for each bin, the lowest first

    @property
    def cut(self) -> Cut | None:
        """The range of bins that go right, or None if they need not be a range."""
        if self.variant in (SIDED, LEVELS):
            return None
        if self.variant == ONE_LEVEL:
            return Cut(self.column, self.threshold, self.threshold)
        return Cut(self.column, self.threshold + 1, 255)

    def goes_right(self) -> Array:
        """Tell for each bin whether it is among the members."""
        return np.unpackbits(np.frombuffer(self.members, np.uint8), bitorder="little").view(bool)


@dataclass(frozen=True)
class BinnedTree:
    """A tree is held as the bytes of its split table, which `kernels.arguments` describes, and of its sets.

    A symmetric tree has a split for each level, and that at depth d gives bit d of a row's leaf. Any other tree has one
    for each node. Equal trees route rows alike.
    """

    symmetric: bool
    packed_table: bytes = b""
    packed_members: bytes = b""

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the cached properties, since a tree travels with each round."""
        return type(self), (self.symmetric, self.packed_table, self.packed_members)

    @classmethod
    def of_levels(cls, splits: Iterable[BinnedSplit]) -> BinnedTree:
        """Make the symmetric tree that has these splits, from the root down."""
        return reduce(cls.with_level, splits, cls(symmetric=True))

    def with_level(self, split: BinnedSplit) -> BinnedTree:
        """Give a symmetric tree one more level."""
        column, threshold, variant, members = split
        sets, own_set = self.packed_members, -1
        if members:
            sets, own_set = sets + members.ljust(SET_BYTES, b"\0"), len(sets) // SET_BYTES
        row = _TABLE_ROW.pack(self.n_splits, column, threshold, variant, own_set)
        return BinnedTree(True, self.packed_table + row, sets)

    @property
    def table(self) -> Array:
        return np.frombuffer(self.packed_table, "<i4").reshape(-1, N_SPLIT_FIELDS)

    @property
    def members(self) -> Array:
        return np.frombuffer(self.packed_members, np.uint8).reshape(-1, SET_BYTES)

    @property
    def n_splits(self) -> int:
        return len(self.packed_table) // _TABLE_ROW.size

    @property
    def n_leaves(self) -> int:
        return 1 << self.n_splits if self.symmetric else self.n_splits + 1

    def split(self, number: int) -> BinnedSplit:
        _, column, threshold, variant, own_set = _TABLE_ROW.unpack_from(self.packed_table, number * _TABLE_ROW.size)
        members = self.packed_members[own_set * SET_BYTES : (own_set + 1) * SET_BYTES] if own_set >= 0 else b""
        return BinnedSplit(column, threshold, variant, members)

    def begins_with(self, other: BinnedTree) -> bool:
        """Tell whether this tree is the other one, or has grown from it."""
        return self.packed_table.startswith(other.packed_table) and self.packed_members.startswith(other.packed_members)

    @property
    def children(self) -> Array | None:
        """Each node's two children, as in `Tree.children`, or None if the tree is symmetric or has no split."""
        return None if self.symmetric or not self.n_splits else self._numbered[0]

    @property
    def leaf_of_node(self) -> Array:
        """The leaf of each node id, in a tree that is not symmetric. It is negative for a node that was split."""
        return self._numbered[1]

    def nodes(self) -> Nodes:
        """Give a tree that is not symmetric as the kernels that route rows take it."""
        _, columns, thresholds, _, sets = self.table.T
        return Nodes(
            columns=columns.astype(np.int64),
            thresholds=thresholds.astype(np.uint8),
            sets=sets.copy(),
            members=self.members.copy(),
            children=self._numbered[0],
            starts=np.array([0, self.n_splits]),
        )

    @cached_property
    def _numbered(self) -> tuple[Array, Array]:
        return host.number_leaves(self.table)

    def to_json(self) -> list[str]:
        return [base64.b64encode(packed).decode() for packed in (self.packed_table, self.packed_members)]

    @classmethod
    def from_json(cls, symmetric: bool, saved: list[str]) -> BinnedTree:
        return cls(symmetric, *map(base64.b64decode, saved))
