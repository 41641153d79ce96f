"""The best cut for a whole level of a symmetric tree, from one group's histogram."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu import gains, scoring
from zarrboost.kernels.cpu.levels import Scoring
from zarrboost.kernels.devices import device_of
from zarrboost.train.cuts import AnyCut, Cut, TableCut
from zarrboost.train.growers import noise
from zarrboost.train.growers.histograms import SplitSums
from zarrboost.train.histogram_plan import Group
from zarrboost.train.measure import Measured


class Choice(NamedTuple):
    rank: float
    cut: AnyCut
    score: float  # without noise
    weights: Array  # of the sampled rows in each leaf after the cut, in fixed point
    measured: Measured | None  # what rode along with the histogram


@dataclass(eq=False, slots=True)
class LevelScorer:
    """Runs wherever the group's histogram lies, unless it keeps parents."""

    level: Scoring
    missing: Array | None  # as `Columns` has it, if any column has sets or learned sides
    group: Group
    kept: Array | None  # the left sums by leaf, which are brought down a level in place

    def __call__(self, sums: SplitSums) -> Choice:
        assert sums.histogram is not None
        if self.missing is None:
            return self._best(sums.histogram, self.level)._replace(measured=sums.measured)
        histogram, columns = sums.histogram, self.group.columns
        sets, sided = np.flatnonzero(self.level.kinds[columns] == gains.SET), np.flatnonzero(self.missing[columns] >= 0)
        level = self.level._replace(kinds=np.where(self.level.kinds == gains.SET, gains.ORDERED, self.level.kinds))
        choices = [self._best_in_order(histogram, level, {at: self._by_mean(histogram, at) for at in sets.tolist()})]
        level = level._replace(factors=level.factors * (self.missing >= 0), stream=level.stream ^ 1)
        if level.factors[columns].any():
            choices.append(
                self._best_in_order(histogram, level, {at: self._missing_moved(at) for at in sided.tolist()})
            )
        return max(choices, key=lambda choice: (choice.rank, -choice.cut.column))._replace(measured=sums.measured)

    def _best(self, histogram: Array, level: Scoring) -> Choice:
        group, quantiles = self.group, noise.quantiles(level.random_score_type)
        best = device_of(histogram).levels.best_cut(
            histogram, self.kept, group.columns, group.offsets, level, quantiles
        )
        column = group.first_column + best.column
        low, high = (best.bin, best.bin) if level.kinds[column] == gains.ONE_HOT else (best.bin + 1, 255)
        return Choice(best.rank, Cut(column, low, high), best.score, best.weights, None)

    def _best_in_order(self, histogram: Array, level: Scoring, orders: dict[int, Array]) -> Choice:
        """With the bins of some of the group's columns in other orders."""
        cells = np.arange(histogram.shape[1])
        for at, order in orders.items():
            cells[self.group.offsets[at] : self.group.offsets[at + 1]] = self.group.offsets[at] + order
        choice = self._best(histogram.take(cells, axis=1), level)
        column, low = choice.cut[:2]
        if (bins := orders.get(column - self.group.first_column)) is None:
            return choice
        goes_right = np.zeros(256, bool)
        goes_right[bins[low:]] = True
        if self.level.kinds[column] != gains.SET:
            return self._sided(choice, goes_right, len(bins))
        if goes_right[len(bins) - 1]:  # which has the unlisted levels, and so cannot be a member
            goes_right[: len(bins)] ^= True
            choice = choice._replace(weights=np.roll(choice.weights, len(choice.weights) // 2))
        return choice._replace(cut=TableCut.of(column, 0, goes_right))

    def _sided(self, choice: Choice, goes_right: Array, n_bins: int) -> Choice:
        """One that only sets missing values apart is left to the plain order, which has it too."""
        assert self.missing is not None
        column, low = choice.cut[:2]
        high = self.missing[column] > 0
        if low == (1 if high else n_bins - 1):
            return choice._replace(rank=-np.inf)
        return choice._replace(cut=TableCut.of(column, low - 1 if high else low + 1, goes_right))

    def _missing_moved(self, at: int) -> Array:
        assert self.missing is not None
        n_bins = self.group.offsets[at + 1] - self.group.offsets[at]
        return np.roll(np.arange(n_bins), 1 if self.missing[self.group.first_column + at] else -1)

    def _by_mean(self, histogram: Array, at: int) -> Array:
        """The levels by how far they are from their leaves' means, in the dimension where they differ most."""
        cells = histogram[:, self.group.offsets[at] : self.group.offsets[at + 1]]
        means = np.empty((cells.shape[2] - 1, cells.shape[1]))
        spreads = scoring.level_means(np.ascontiguousarray(cells), max(self.level.regularizer, 1.0), means)
        return np.argsort(means[spreads.argmax()], kind="stable")
