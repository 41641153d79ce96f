"""`Tree`: nodes in arrays, of which a symmetric tree is the compact case."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.splits import Split


class Turn(NamedTuple):
    """One step on the way to a leaf."""

    node: int
    side: int  # 1 where the node's split is true


@dataclass(frozen=True, eq=False)
class Tree:
    """Node n asks splits[n], and sends a row on to children[n, answer]: a later node, or the leaf ~children[n, answer].

    Node 0 is the root. A symmetric tree has no `children` and one split for each level, whose answer is one bit of the
    leaf: split d gives bit d, so the last is the root's. Values are (leaves, dimensions), with the learning rate.
    """

    splits: tuple[Split, ...]
    values: Array
    weights: Array  # of the training rows in each leaf
    rows: Array | None = None  # how many they were, which CatBoost's files do not say
    children: Array | None = None  # int32 (nodes, 2)

    @property
    def symmetric(self) -> bool:
        return self.children is None

    @property
    def n_leaves(self) -> int:
        return count_leaves(len(self.splits), self.symmetric)

    @property
    def depth(self) -> int:
        return len(self.splits if self.symmetric else self._levels())

    def expanded(self) -> Tree:
        """Give the same tree with the same leaves, and with every node listed."""
        if not (self.symmetric and self.splits):
            return self
        n_nodes = self.n_leaves - 1
        below = np.arange(1, 2 * n_nodes + 1, dtype=np.int32).reshape(-1, 2)
        splits = tuple(split for level, split in enumerate(reversed(self.splits)) for _ in range(1 << level))
        return replace(self, splits=splits, children=np.where(below < n_nodes, below, ~(below - n_nodes)))

    def paths(self) -> Iterator[tuple[int, tuple[Turn, ...]]]:
        """Yield each leaf from left to right, and the turns that lead to it in the `expanded` tree."""
        children = self._all_children().tolist()
        waiting: list[tuple[int, tuple[Turn, ...]]] = [(0 if children else ~0, ())]
        while waiting:
            node, path = waiting.pop()
            if node < 0:
                yield ~node, path
            else:
                waiting += [(children[node][side], (*path, Turn(node, side))) for side in (1, 0)]

    def side_sums(self, by_leaf: Array) -> Array:
        """Sum values over the leaves on either side of each node of the `expanded` tree, as (nodes, 2, ...)."""
        children = self._all_children()
        sums = np.empty((len(children), 2, *by_leaf.shape[1:]), by_leaf.dtype)
        sums[children < 0] = by_leaf[~children[children < 0]]
        for nodes in reversed(self._levels()):
            at, side = np.nonzero(children[nodes] > 0)
            sums[nodes[at], side] = sums[children[nodes[at], side]].sum(axis=1)
        return sums

    def _levels(self) -> list[Array]:
        """List the nodes of the `expanded` tree, by their depth."""
        children, levels = self._all_children(), []
        nodes = np.zeros(min(len(children), 1), np.int32)
        while len(nodes):
            levels.append(nodes)
            nodes = (below := children[nodes])[below > 0]
        return levels

    def _all_children(self) -> Array:
        children = self.expanded().children
        return np.empty((0, 2), np.int32) if children is None else children


def count_leaves(n_splits: int, symmetric: bool) -> int:
    return 1 << n_splits if symmetric else n_splits + 1
