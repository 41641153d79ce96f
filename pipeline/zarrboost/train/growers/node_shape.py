"""A tree whose nodes each have a split of their own, and how a state's rows are kept grouped by them."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels import host
from zarrboost.kernels.arguments import COLUMN, LEVELS, MEMBERS, N_SPLIT_FIELDS, NODE, SET_BYTES, VARIANT, Nodes
from zarrboost.kernels.protocol import RowMajorBlock
from zarrboost.model.splits import SetSplit, Split
from zarrboost.train.columns import Columns
from zarrboost.train.cuts import AnyCut, Cut, make_cut
from zarrboost.train.state import FitState, Shape

_PROPOSING_SPLITS = 16  # the first, and so the strongest, whose paths propose combinations


@dataclass(frozen=True)
class NodeShape:
    """A tree's shape, held as the bytes of a split table, which `kernels.arguments` describes, and of its sets."""

    packed_splits: bytes = b""
    packed_members: bytes = b""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.packed_splits, self.packed_members)

    @property
    def splits(self) -> Array:
        return np.frombuffer(self.packed_splits, "<i4").reshape(-1, N_SPLIT_FIELDS)

    @property
    def members(self) -> Array:
        return np.frombuffer(self.packed_members, np.uint8).reshape(-1, SET_BYTES)

    @cached_property
    def _numbered(self) -> tuple[Array, Array]:
        return host.number_leaves(self.splits)

    @property
    def children(self) -> Array | None:
        return self._numbered[0] if self.packed_splits else None

    @property
    def leaf_of_node(self) -> Array:
        return self._numbered[1]

    @property
    def n_leaves(self) -> int:
        return len(self.packed_splits) // (4 * N_SPLIT_FIELDS) + 1

    @property
    def cuts(self) -> tuple[AnyCut, ...]:
        return tuple(map(self._cut, self.splits.tolist()))

    def _cut(self, split: list[int]) -> AnyCut:
        _, column, threshold, variant, number = split
        members = self.packed_members[number * SET_BYTES : (number + 1) * SET_BYTES]
        return make_cut(column, threshold, variant, members)

    def partition(self, state: FitState) -> RowMajorBlock:
        """Group the sampled rows by node, as far as they are not yet, and give the block that has them."""
        block = state.row_major()
        n_done = self._shared_with(state.partitioned)
        if n_done < self.n_leaves - 1 or not n_done:
            block.partition(self.splits, self.members, n_done, state.n_sampled)
            state.partitioned = self
        return block

    def _shared_with(self, other: Shape | None) -> int:
        """Count the splits of the smaller shape, if it is the start of the larger."""
        if not isinstance(other, NodeShape):
            return 0
        small, large = (self, other) if len(self.packed_splits) < len(other.packed_splits) else (other, self)
        begins = large.packed_splits.startswith(small.packed_splits)
        return small.n_leaves - 1 if begins and large.packed_members.startswith(small.packed_members) else 0

    def route(self, state: FitState, leaf: Array, earlier: Shape | None) -> None:
        if not self.packed_splits:
            return state.device.memory.clear(leaf)
        _, columns, thresholds, _, sets = self.splits.T
        nodes = Nodes(
            columns=columns.astype(np.int64),
            thresholds=thresholds.astype(np.uint8),
            sets=sets.copy(),
            members=self.members.copy(),
            children=self._numbered[0],
            starts=np.array([0, len(sets)]),
        )
        if self._shared_with(state.partitioned):
            self.partition(state).write_leaves(leaf, self.leaf_of_node, nodes)
        else:
            state.device.routing.route_by_nodes(leaf, state.block.bins, state.statistics, nodes)

    def paths(self, n_binned: int, extended: bool) -> Iterator[list[Cut]]:
        splits = self.splits
        above = {0: list[Cut]()}
        for number, split in enumerate(splits[: _PROPOSING_SPLITS * extended].tolist()):
            path, cut = above.pop(split[NODE]), self._cut(split)
            above[2 * number + 1] = above[2 * number + 2] = [*path, cut] if isinstance(cut, Cut) else path
        yield from above.values()
        yield from ([Cut(column, 1, 255)] for column in sorted(set(splits[:, COLUMN].tolist())) if column >= n_binned)

    def in_model(self, columns: Columns) -> tuple[Split, ...]:
        """Give the splits that `columns.split` gives for the cuts, in a tenth of the time."""
        splits = self.splits
        of_sets = splits[:, VARIANT] == LEVELS
        made = np.empty(len(splits), object)
        keys = (splits[~of_sets, COLUMN:MEMBERS] @ np.array([1 << 11, 1, 1 << 8])).tolist()
        examples = dict(zip(keys, np.flatnonzero(~of_sets).tolist()))
        for key in set(examples).difference(columns.known):
            columns.known[key] = columns.split(self._cut(splits[examples[key]].tolist()))
        made[~of_sets] = np.fromiter(map(columns.known.__getitem__, keys), object)  # a list would be searched for depth
        if of_sets.any():
            levels, ends = host.list_levels(splits[of_sets], self.members, *columns.all_levels)
            packed, ends = levels.tobytes(), (4 * ends).tolist()
            features = map(columns.features.__getitem__, splits[of_sets, COLUMN].tolist())
            parts = map(packed.__getitem__, map(slice, [0, *ends], ends))
            made[of_sets] = np.fromiter(map(SetSplit, features, parts), object)
        return tuple(made.tolist())

    def monotone(self, values: Array, weights: Array, directions: Array) -> Array:
        flat = values[:, 0].copy()
        host.make_monotone(flat, weights, self._numbered[0], directions[self.splits[:, COLUMN]])
        return flat[:, None]

    def to_json(self) -> object:
        return [base64.b64encode(packed).decode() for packed in (self.packed_splits, self.packed_members)]

    @classmethod
    def from_json(cls, saved: list[str]) -> NodeShape:
        return cls(*map(base64.b64decode, saved))
