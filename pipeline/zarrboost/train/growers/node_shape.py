"""A tree whose nodes each have a split of their own, and how a state's rows are kept grouped by them."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu import nodes, routing
from zarrboost.kernels.cpu.walking import SET_BYTES, Nodes, spare_with_cargo
from zarrboost.model.splits import SetSplit, Split
from zarrboost.train.columns import Columns
from zarrboost.train.cuts import AnyCut, Cut, TableCut
from zarrboost.train.state import FitState, Shape

_SPLITS_FOR_SHELF = 16  # the first, and so the strongest, whose paths propose combinations


@dataclass(frozen=True)
class NodeShape:
    """The bytes of the table of splits that `kernels.cpu.nodes` describes, and of its sets."""

    packed_splits: bytes = b""
    packed_members: bytes = b""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.packed_splits, self.packed_members)

    @property
    def splits(self) -> Array:
        return np.frombuffer(self.packed_splits, "<i4").reshape(-1, nodes.N_FIELDS)

    @property
    def members(self) -> Array:
        return np.frombuffer(self.packed_members, np.uint8).reshape(-1, SET_BYTES)

    @cached_property
    def _numbered(self) -> tuple[Array, Array]:
        return nodes.number_leaves(self.splits)

    @property
    def children(self) -> Array | None:
        return self._numbered[0] if self.packed_splits else None

    @property
    def leaf_of_place(self) -> Array:
        return self._numbered[1]

    @property
    def n_leaves(self) -> int:
        return len(self.packed_splits) // (4 * nodes.N_FIELDS) + 1

    @property
    def cuts(self) -> tuple[AnyCut, ...]:
        return tuple(map(self._cut, self.splits.tolist()))

    def _cut(self, split: list[int]) -> AnyCut:
        _, column, threshold, variant, number = split
        if variant in (nodes.SIDED, nodes.LEVELS):
            return TableCut(column, threshold + 1, self.packed_members[number * SET_BYTES : (number + 1) * SET_BYTES])
        if variant == nodes.ONE_LEVEL:
            return Cut(column, threshold, threshold)
        return Cut(column, threshold + 1, 255)

    def divide(self, state: FitState) -> Array:
        """Group the sampled rows by node, as far as they are not yet, and give the state's row in a table of blocks."""
        block, done = state.with_records(), self._shared_with(state.divided)
        if not done:
            state.arrays["ranges"][0], state.divided = (0, state.n_sampled), self
        if done < self.n_leaves - 1:
            nodes.divide_nodes(block, self.splits, self.members, done, spare_with_cargo(state.n_sampled))
            state.divided = self
        return block

    def _shared_with(self, other: Shape | None) -> int:
        """The splits of the smaller, if it is the start of the larger."""
        if not isinstance(other, NodeShape):
            return 0
        small, large = (self, other) if len(self.packed_splits) < len(other.packed_splits) else (other, self)
        begins = large.packed_splits.startswith(small.packed_splits)
        return small.n_leaves - 1 if begins and large.packed_members.startswith(small.packed_members) else 0

    def route(self, state: FitState, earlier: Shape | None) -> None:
        if not self.packed_splits:
            return state.device.memory.clear(state.leaf)
        _, columns, thresholds, _, sets = self.splits.T
        tests = columns.astype(np.int64), thresholds.astype(np.uint8), sets.copy(), self.members.copy()
        asked = state.block.bins, state.statistics, Nodes(*tests, self._numbered[0], np.array([0, len(sets)]))
        if not self._shared_with(state.divided):
            return state.device.routing.route_by_nodes(state.leaf, *asked)
        self.divide(state)  # so that only the rows which were not sampled have far to go
        nodes.write_leaves(state.leaf, state.sampled, state.arrays["ranges"], self.leaf_of_place)
        routing.route_listed(state.leaf, state.sampled[state.n_sampled :], *asked)

    def paths(self, n_binned: int, extended: bool) -> Iterator[list[Cut]]:
        splits, above = self.splits, {0: list[Cut]()}
        for number, split in enumerate(splits[: _SPLITS_FOR_SHELF * extended].tolist()):
            path, cut = above.pop(split[nodes.PLACE]), self._cut(split)
            above[2 * number + 1] = above[2 * number + 2] = [*path, cut] if isinstance(cut, Cut) else path
        yield from above.values()
        yield from (
            [Cut(column, 1, 255)] for column in sorted(set(splits[:, nodes.COLUMN].tolist())) if column >= n_binned
        )

    def in_model(self, columns: Columns) -> tuple[Split, ...]:
        """What `columns.split` gives for each cut, in a tenth of the time."""
        splits = self.splits
        of_sets, made = splits[:, nodes.VARIANT] == nodes.LEVELS, np.empty(len(splits), object)
        keys = (splits[~of_sets, nodes.COLUMN : nodes.SET] @ np.array([1 << 11, 1, 1 << 8])).tolist()
        examples = dict(zip(keys, np.flatnonzero(~of_sets).tolist()))
        for key in set(examples).difference(columns.known):
            columns.known[key] = columns.split(self._cut(splits[examples[key]].tolist()))
        made[~of_sets] = np.fromiter(map(columns.known.__getitem__, keys), object)  # a list would be searched for depth
        if of_sets.any():
            levels, ends = nodes.list_levels(splits[of_sets], self.members, *columns.all_levels)
            packed, ends = levels.tobytes(), (4 * ends).tolist()
            features = map(columns.features.__getitem__, splits[of_sets, nodes.COLUMN].tolist())
            parts = map(packed.__getitem__, map(slice, [0, *ends], ends))
            made[of_sets] = np.fromiter(map(SetSplit, features, parts), object)
        return tuple(made.tolist())

    def monotone(self, values: Array, weights: Array, directions: Array) -> Array:
        flat = values[:, 0].copy()
        nodes.make_monotone(flat, weights, self._numbered[0], directions[self.splits[:, nodes.COLUMN]])
        return flat[:, None]

    def to_json(self) -> object:
        return [base64.b64encode(packed).decode() for packed in (self.packed_splits, self.packed_members)]

    @classmethod
    def from_json(cls, saved: list[str]) -> NodeShape:
        return cls(*map(base64.b64decode, saved))
