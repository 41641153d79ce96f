"""A *blend* is the mean of several models, its *members*, as one model whose trees are theirs in turn.

Each member's trees are spread evenly over the whole, so the blend's first trees are a blend of shorter members.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.ensemble import Model
from zarrboost.model.metadata import MEMBER_TREES
from zarrboost.model.summing import weighted_parts


def mean_of(members: Sequence[Model], n_earlier: int) -> Model:
    """Average models of one table, which all begin with the same `n_earlier` trees. The rest is as the first has it."""
    first, own = members[0], [replace(member, trees=member.trees[n_earlier:]) for member in members]
    counts = [len(member.trees) for member in own]
    trees, tables, bias = weighted_parts(own, [1 / len(own)] * len(own))
    return replace(
        first,
        trees=first.trees[:n_earlier] + [trees[at] for at in _order(counts)],
        tables=tables,
        bias=bias,
        metadata=first.metadata | {MEMBER_TREES: ",".join(map(str, counts))},
    )


def members_of_trees(model: Model) -> Array:
    """Give the position among `model.members` of each tree's member, for a model that one fit made."""
    if len(model.members) == 1:
        return np.zeros(len(model.trees), np.intp)
    counts = list(map(int, model.metadata[MEMBER_TREES].split(",")))
    return np.arange(len(counts)).repeat(counts)[_order(counts)][: len(model.trees)]


def _order(counts: Sequence[int]) -> Array:
    """Sort all trees, which are numbered member after member, by how far through their members they are."""
    return np.argsort(np.concatenate([np.arange(count) / count for count in counts]), kind="stable")
