"""The best cut for a whole level of a symmetric tree, from one group's histogram."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu import gains, scoring
from zarrboost.train.cuts import Cut, joint_bins
from zarrboost.train.growers import noise
from zarrboost.train.growers.histograms import SplitSums
from zarrboost.train.measure import Measured
from zarrboost.train.plan import Group

_NOTHING_KEPT = np.zeros((0, 0, 0), np.int64)
_CODES_BY_BIN = gains.codes_by_bin(joint_bins())


class Choice(NamedTuple):
    score: float
    cut: Cut
    weights: Array  # of the sampled rows in each leaf after the cut, in fixed point
    measured: Measured | None  # what rode along with the histogram


class Scoring(NamedTuple):
    """What the groups of one level share."""

    kinds: Array  # by column
    directions: Array  # by column
    factors: Array  # by column; zero for one that is not on offer
    regularizer: float
    unit: float
    cosine: bool
    noise_scale: float
    random_score_type: str
    stream: int
    built_right: Array  # by parent, which of its children the round built; empty if it built all


@dataclass(eq=False, slots=True)
class LevelScorer:
    """Runs wherever the group's histogram lies, unless it keeps parents."""

    level: Scoring
    group: Group
    starts: Array  # of the columns' left sums
    kept: Array | None  # the left sums by leaf, which are brought down a level in place

    def __call__(self, sums: SplitSums) -> Choice:
        level, group, starts = self.level, self.group, self.starts
        offsets, kinds, directions = group.offsets, level.kinds[group.columns], level.directions[group.columns]
        assert sums.histogram is not None
        leaves = sums.histogram, _NOTHING_KEPT if self.kept is None else self.kept, level.built_right
        by_split, totals = gains.sum_gains(
            *leaves, offsets, starts, kinds, directions, _CODES_BY_BIN, level.regularizer
        )
        score, column, prior, bin_ = scoring.best_split(
            by_split,
            starts,
            kinds,
            level.factors[group.columns],
            group.first_column,
            level.unit,
            level.cosine,
            level.noise_scale,
            noise.quantiles(level.random_score_type),
            level.stream,
        )
        kind, split = kinds[column], max(prior, 0) * gains.PRIOR_BINS + bin_
        weights = scoring.child_weights(
            *leaves, totals, offsets[column], offsets[column + 1], kind, joint_bins(), starts[column], split
        )
        low, high = (bin_, bin_) if kind == gains.ONE_HOT else (bin_ + 1, 255)
        return Choice(score, Cut(group.first_column + column, low, high, prior), weights, sums.measured)
