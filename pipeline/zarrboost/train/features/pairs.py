"""Which numeric combinations get columns. The trees say which features matter, and the gradients which pairs do."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.reduction import Gather
from zarrboost.kernels import host
from zarrboost.kernels.arguments import COLUMN
from zarrboost.kernels.devices import to_host
from zarrboost.kernels.host import maths
from zarrboost.kernels.streams import stream
from zarrboost.losses.base import Loss, on_host
from zarrboost.model.borders import HIGHEST
from zarrboost.model.pairs import PRODUCT, RATIO, SUM, Pair, middles
from zarrboost.pool.cutting import choose_borders
from zarrboost.train.binned_tree import BinnedTree
from zarrboost.train.caching import CachedFit
from zarrboost.train.coordinator import Coordinator
from zarrboost.train.features.base import FeatureGenerator
from zarrboost.train.state import FitState

_LENGTHS = 1.0, 2.5, 5.0, 10.0  # trees times the learning rate, at which a share of the columns is filled
_FEATURES = 16  # the most used, of which pairs are tried
_SPLITS = 32  # a tree's first, and so its strongest, which count as uses
_SAMPLE_ROWS, _SAMPLE_GRADIENTS = 1 << 14, 1 << 19
_BINS = 16  # in which a candidate is judged


@dataclass(frozen=True, eq=False)
class PairAssignment:
    """The log's entry for a combination that takes a column."""

    column: int
    sources: tuple[int, int]  # columns
    pair: Pair
    borders: Array
    large = False

    def __reduce__(self) -> tuple[type[PairAssignment], tuple[int, tuple[int, int], Pair, Array]]:
        return PairAssignment, (self.column, self.sources, self.pair, self.borders)

    @cached_property
    def _bins(self) -> Array:
        return self.pair.bins(self.borders)

    def apply(self, state: FitState) -> None:
        target = state.arrays["statistics"][self.column - state.n_binned]
        first, second = map(state.column, self.sources)
        state.device.routing.combine_bins(target, first, second, self._bins)
        state.arrays.changed("statistics")
        state.unwritten = state.layouts


class _Rows(NamedTuple):
    numbers: Array
    bins: Array  # (rows, columns)
    gradients: Array


@dataclass(frozen=True, eq=False)
class _TakeRows(Gather[FitState, _Rows]):
    """Draws a `share` of the training rows, with their gradients and their bins in some columns."""

    loss: Loss
    columns: Sequence[int]
    share: float
    stream: int
    name = "sample-pairs"

    def take(self, state: FitState) -> Iterator[_Rows]:
        if not state.learns_in(0):
            return
        block = state.block
        scores, on_cpu = on_host(state.scores, block)
        drawn = maths.draws(self.stream, block.first_row, block.n_rows) / 2.0**64
        rows = np.flatnonzero((drawn <= self.share) & (on_cpu.weight > 0))
        formula = self.loss.formula(scores, on_cpu)
        gradients = host.gradients_at(formula, scores, on_cpu.label, on_cpu.weight, rows)
        bins = np.column_stack([to_host(state.column(column))[rows] for column in self.columns])
        yield _Rows(block.first_row + rows, bins, gradients)


class PairGenerator(FeatureGenerator):
    """A combination keeps its column once it has one, so a model has no more than were asked for."""

    def __init__(self, fit: CachedFit) -> None:
        self._cache, self._params = fit.cache, fit.prepared.params
        self._objective, self._columns = fit.prepared.objective, fit.prepared.columns
        latest = (self._params.iterations * (stage + 1) // (2 * len(_LENGTHS)) for stage in range(len(_LENGTHS)))
        self._stages = [
            max(min(math.ceil(length / self._objective.learning_rate), n_trees), 1)
            for length, n_trees in zip(_LENGTHS, latest)
        ]
        self._uses: Counter[int] = Counter()  # by column
        self._assignments: list[PairAssignment] = []

    def assignments(self) -> list[PairAssignment]:
        return self._assignments

    def after_tree(self, tree: BinnedTree, n_trees: int) -> None:
        if n_trees > self._stages[-1]:
            return
        sources = {assignment.column: assignment.sources for assignment in self._assignments}
        for column in tree.table[:_SPLITS, COLUMN].tolist():
            self._uses.update(sources.get(column, [column]))
        due = sum(stage <= n_trees for stage in self._stages) * self._columns.n_pairs / len(self._stages)
        if n_trees in self._stages and (count := math.ceil(due) - len(self._assignments)):
            self._admit(count, n_trees)

    def _admit(self, count: int, n_trees: int) -> None:
        columns = self._columns
        most_used = sorted(sorted(columns.pairable, key=lambda column: -self._uses[column])[:_FEATURES])
        bins, gradients = self._sample(most_used, n_trees)
        if not len(gradients):
            return
        penalty = self._penalty(gradients)
        values = {column: middles(columns.borders.values[column])[own] for column, own in zip(most_used, bins.T)}
        alone = {
            column: self._gain(own.astype(np.float32), gradients, penalty) for column, own in zip(most_used, bins.T)
        }
        gains = {
            (sources, pair): self._gain(pair.of(*map(values.__getitem__, sources)), gradients, penalty)
            - max(map(alone.__getitem__, sources))
            for sources, pair in self._candidates(values)
        }
        taken: set[tuple[int, int]] = set()  # one of each two features, as the others would say much the same
        for sources, pair in sorted(gains, key=lambda candidate: -gains[candidate]):
            if len(taken) == count:
                break
            if sources not in taken and self._place(sources, pair, pair.of(*map(values.__getitem__, sources))):
                taken.add(sources)

    def _sample(self, columns: Sequence[int], n_trees: int) -> tuple[Array, Array]:
        """Draw some rows, and give their bins and gradients in the order of the rows."""
        objective = self._objective
        share = min(_SAMPLE_ROWS, _SAMPLE_GRADIENTS / objective.dimensions) / objective.n_rows
        taking = _TakeRows(objective.loss, columns, share, stream(self._params.random_seed, "pairs", n_trees))
        numbers, bins, gradients = map(np.concatenate, zip(*self._cache.ask(Coordinator.reduce, taking)))
        order = np.argsort(numbers)
        return bins[order], gradients[order]

    def _candidates(self, values: dict[int, Array]) -> Iterator[tuple[tuple[int, int], Pair]]:
        """List the combinations to try. Features are added and subtracted as they are, and scaled by their spreads."""
        columns, held = self._columns, {assignment.pair for assignment in self._assignments}
        spreads = {column: _spread(middles(columns.borders.values[column]), own) for column, own in values.items()}
        for one, other in itertools.combinations(values, 2):
            if columns.lists.size and not (columns.lists[one] & columns.lists[other]).any():
                continue
            ratio = spreads[one] / spreads[other]
            factors = [1.0] * (0.1 < ratio < 10) + [float(f"{ratio:.1g}")] * (not 2 / 3 < ratio < 1.5)
            ways = [(PRODUCT, 1.0), (RATIO, 1.0), *((SUM, sign * factor) for factor in factors for sign in (-1, 1))]
            for operation, factor in ways:
                if (pair := Pair(columns.rounded(one), operation, columns.rounded(other), factor)) not in held:
                    yield (one, other), pair

    def _penalty(self, gradients: Array) -> float:
        objective = self._objective
        hessian = math.fsum(gradients[:, -1]) / len(gradients)
        weight = objective.total_weight / objective.n_rows
        return float(objective.loss.penalties(objective.regularizer, np.array(hessian), np.array(weight))) or 1e-9

    def _gain(self, values: Array, gradients: Array, penalty: float) -> float:
        few = np.sort(values[:: len(values) // 512 + 1])
        borders = np.append(few[len(few) * np.arange(1, _BINS) // _BINS], np.float32(-np.inf))  # the last for NaN
        return host.gain_of_bins(values, borders, gradients, penalty)

    def _place(self, sources: tuple[int, int], pair: Pair, values: Array) -> bool:
        borders = self._borders(values, self._columns.pair_borders)
        if len(borders):
            column = self._columns.add_pair(sources, pair, borders)
            self._assignments.append(PairAssignment(column, sources, pair, borders))
            self._cache.append(self._assignments[-1])
        return len(borders) > 0

    def _borders(self, values: Array, count: int) -> Array:
        """Choose a combination's borders. Its lowest infinity goes with NaN, as its splits have it."""
        missing = ~(values > -HIGHEST)
        return choose_borders(values[~missing], count, "Min" if missing.any() else None)


def _spread(of_bins: Array, values: Array) -> float:
    """Measure the distance between the outer deciles of the values or, where that is zero, of the bins."""
    for known in np.sort(values[~np.isnan(values)]), of_bins[~np.isnan(of_bins)]:
        if len(known) and (spread := known[-1 - len(known) // 10] - known[len(known) // 10]):
            return float(spread)
    return 1.0
