"""Model shrinkage: after each tree, all trees so far lose the same share. The bias and any baseline stay."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from zarrboost.arrays import Array
from zarrboost.kernels.devices import to_host
from zarrboost.model.tree import Tree
from zarrboost.train.state import FitState, Grown


@dataclass(frozen=True, eq=False)
class Shrinking:
    """The log's entry that adds a tree and then shrinks the scores. It stands in for the tree's `Grown`."""

    grown: Grown
    kept_share: float
    bias: Array
    large = False

    def apply(self, state: FitState) -> None:
        self.grown.apply(state)
        baseline = state.block.arrays.at_rest()["baseline"]
        start = self.bias[:, None] + (to_host(baseline) if len(baseline) else 0.0)
        state.restore(start + (to_host(state.scores) - start) * self.kept_share)


def shrunk(trees: Sequence[Tree], kept_share: float) -> list[Tree]:
    """Give the trees with the values that shrinkage has left them after the last one."""
    share, from_last = 1.0, []
    for tree in reversed(trees):
        share *= kept_share
        from_last.append(replace(tree, values=tree.values * share))
    return from_last[::-1]
