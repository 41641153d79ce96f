"""The best cut for a whole level of a symmetric tree, from one group of columns' histogram."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu import gains, scoring

_NOTHING_KEPT = np.zeros((0, 0, 0), np.int64)


class Scoring(NamedTuple):
    """What the groups of one level share."""

    kinds: Array  # by column
    directions: Array  # by column
    factors: Array  # by column; zero for one that is not on offer
    weights: Array  # by column, on the rise of the score
    reached: float  # by the level before, or 0 if no column has a weight of its own
    regularizer: float
    unit: float
    cosine: bool
    noise_scale: float
    random_score_type: str
    stream: int
    built_right: Array  # by parent, which of its children the round built; empty if it built all


class BestCut(NamedTuple):
    rank: float
    column: int  # within the group
    bin: int
    score: float  # without noise
    weights: Array  # of the sampled rows in each leaf after the cut, in fixed point


def best_cut(
    histogram: Array, kept: Array | None, columns: slice, offsets: Array, level: Scoring, quantiles: Array
) -> BestCut:
    """`kept` is on the histogram's device. See `gains.sum_gains` for it. `quantiles` are of the noise."""
    kinds, leaves = level.kinds[columns], (histogram, _NOTHING_KEPT if kept is None else kept, level.built_right)
    by_split, totals = gains.sum_gains(*leaves, offsets, kinds, level.directions[columns], level.regularizer)
    rank, column, bin_, score = scoring.best_split(
        by_split,
        offsets,
        level.factors[columns],
        level.weights[columns],
        level.reached,
        columns.start,
        level.unit,
        level.cosine,
        level.noise_scale,
        quantiles,
        level.stream,
    )
    weights = scoring.child_weights(*leaves, totals, offsets[column], kinds[column], bin_)
    return BestCut(rank, column, bin_, score, weights)
