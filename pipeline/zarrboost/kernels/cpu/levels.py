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


class Tables(NamedTuple):
    """What never changes."""

    quantiles: Array  # of the noise
    joint_bins: Array
    codes_by_bin: Array


class BestCut(NamedTuple):
    rank: float
    column: int  # within the group
    prior: int  # or -1
    bin: int
    score: float  # without noise
    weights: Array  # of the sampled rows in each leaf after the cut, in fixed point


def best_cut(
    histogram: Array, kept: Array | None, columns: slice, offsets: Array, starts: Array, level: Scoring, tables: Tables
) -> BestCut:
    """`kept` is on the histogram's device. See `gains.sum_gains` for it, and for the `offsets` and `starts`."""
    kinds, leaves = level.kinds[columns], (histogram, _NOTHING_KEPT if kept is None else kept, level.built_right)
    by_split, totals = gains.sum_gains(
        *leaves, offsets, starts, kinds, level.directions[columns], tables.codes_by_bin, level.regularizer
    )
    rank, column, prior, bin_, score = scoring.best_split(
        by_split,
        starts,
        kinds,
        level.factors[columns],
        level.weights[columns],
        level.reached,
        columns.start,
        level.unit,
        level.cosine,
        level.noise_scale,
        tables.quantiles,
        level.stream,
    )
    cells, split = (offsets[column], offsets[column + 1]), max(prior, 0) * gains.PRIOR_BINS + bin_
    weights = scoring.child_weights(*leaves, totals, *cells, kinds[column], tables.joint_bins, starts[column], split)
    return BestCut(rank, column, prior, bin_, score, weights)
