"""The best cut for a whole level of a symmetric tree, from one group's histogram."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from zarrboost.arrays import Array
from zarrboost.kernels.cpu import gains
from zarrboost.kernels.cpu.levels import Scoring, Tables
from zarrboost.kernels.devices import device_of
from zarrboost.train.cuts import Cut, joint_bins
from zarrboost.train.growers import noise
from zarrboost.train.growers.histograms import SplitSums
from zarrboost.train.measure import Measured
from zarrboost.train.plan import Group

_CODES_BY_BIN = gains.codes_by_bin(joint_bins())


class Choice(NamedTuple):
    score: float
    cut: Cut
    weights: Array  # of the sampled rows in each leaf after the cut, in fixed point
    measured: Measured | None  # what rode along with the histogram


@dataclass(eq=False, slots=True)
class LevelScorer:
    """Runs wherever the group's histogram lies, unless it keeps parents."""

    level: Scoring
    group: Group
    starts: Array  # of the columns' left sums
    kept: Array | None  # the left sums by leaf, which are brought down a level in place

    def __call__(self, sums: SplitSums) -> Choice:
        level, group = self.level, self.group
        assert sums.histogram is not None
        tables = Tables(noise.quantiles(level.random_score_type), joint_bins(), _CODES_BY_BIN)
        best = device_of(sums.histogram).levels.best_cut(
            sums.histogram, self.kept, group.columns, group.offsets, self.starts, level, tables
        )
        column = group.first_column + best.column
        low, high = (best.bin, best.bin) if level.kinds[column] == gains.ONE_HOT else (best.bin + 1, 255)
        return Choice(best.score, Cut(column, low, high, best.prior), best.weights, sums.measured)
