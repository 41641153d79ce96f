"""The driver's side of choosing a tree's splits, one round per level."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.rounds import Rounds
from zarrboost.kernels.cpu import gains, maths, scoring
from zarrboost.kernels.formulas import Sampling
from zarrboost.kernels.streams import stream
from zarrboost.params import Params
from zarrboost.train import noise
from zarrboost.train.categories.scheme import joint_bins
from zarrboost.train.chunks import Cut
from zarrboost.train.columns import Columns
from zarrboost.train.level import Group, Level, Measure
from zarrboost.train.objective import Objective
from zarrboost.train.plan import Plan

_NO_PARENTS, _NOTHING_KEPT = np.zeros(0, bool), np.zeros((0, 0, 0), np.int64)
_CODES_BY_BIN = gains.codes_by_bin(joint_bins())


class Choice(NamedTuple):
    score: float
    cut: Cut
    weights: Array  # of the sampled rows in each leaf after the cut, in fixed point


@dataclass
class Growth:
    """A tree while it grows."""

    number: int
    sampling: Sampling
    noise_scale: float
    cuts: tuple[Cut, ...] = ()
    weights: Array = field(default_factory=lambda: np.ones(1, np.int64))
    finished: bool = False


@dataclass(eq=False, slots=True)
class Scorer:
    """Finds the best cut in one group's summed histogram, wherever that lies."""

    groups: Sequence[Group]
    starts: Sequence[Array]  # of the columns' left sums, by group
    kinds: Array  # by column
    directions: Array  # by column
    factors: Array  # by column; zero for one that is not on offer
    regularizer: float
    unit: float
    cosine: bool
    noise_scale: float
    random_score_type: str
    stream: int
    kept: Sequence[Array] | None  # each group's left sums by leaf, which are brought down a level in place
    built_right: Array  # by parent, which of its children the round built; empty if it built all

    def __call__(self, number: int, summary: list[Any]) -> tuple[Choice, Any]:
        group, (histogram, measured) = self.groups[number], summary
        offsets, columns, starts = group.offsets, group.columns, self.starts[number]
        kinds, leaves = (
            self.kinds[columns],
            (histogram, self.kept[number] if self.kept else _NOTHING_KEPT, self.built_right),
        )
        sums, totals = gains.sum_gains(
            *leaves, offsets, starts, kinds, self.directions[columns], _CODES_BY_BIN, self.regularizer
        )
        score, column, prior, bin_ = scoring.best_split(
            sums,
            starts,
            kinds,
            self.factors[columns],
            group.first_column,
            self.unit,
            self.cosine,
            self.noise_scale,
            noise.quantiles(self.random_score_type),
            self.stream,
        )
        kind, split = kinds[column], max(prior, 0) * gains.PRIOR_BINS + bin_
        weights = scoring.child_weights(
            *leaves, totals, offsets[column], offsets[column + 1], kind, joint_bins(), starts[column], split
        )
        low, high = (bin_, bin_) if kind == gains.ONE_HOT else (bin_ + 1, 255)
        return Choice(score, Cut(group.first_column + column, low, high, prior), weights), measured


class Search:
    def __init__(self, rounds: Rounds, params: Params, objective: Objective, columns: Columns, plan: Plan) -> None:
        self._rounds, self._params, self._objective = rounds, params, objective
        self._columns, self._plan = columns, plan
        self._starts = [gains.split_offsets(group.offsets, columns.kinds[group.columns]) for group in plan.groups]
        self._kept = None
        if plan.keeps_parents:
            shape = (1 << params.depth) // 4, objective.dimensions + 1
            self._kept = [np.empty((*shape, starts[-1] + 1), np.int64) for starts in self._starts]

    def grow(self, tree: Growth, measure: Measure | None = None) -> Any:
        """Add a level to the tree, and return what `measure` summed in the same round."""
        choice, measured = self._choose(tree, measure)
        tree.cuts, tree.weights = (*tree.cuts, choice.cut), choice.weights
        tree.finished = len(tree.cuts) == self._params.depth
        if (redundant := scoring.first_redundant_split(tree.weights, len(tree.cuts))) >= 0:
            tree.cuts, tree.finished = tree.cuts[:redundant] + tree.cuts[redundant + 1 :], True
        return measured

    def _choose(self, tree: Growth, measure: Measure | None) -> tuple[Choice, Any]:
        params, objective, plan, sampling = self._params, self._objective, self._plan, tree.sampling
        slot_of_leaf, built_right = self._slots(tree)
        n_slots, factors = len(built_right) or len(slot_of_leaf), self._factors(tree)
        results = []
        for first in range(0, len(plan.groups), plan.groups_per_round):
            wave = slice(first, first + plan.groups_per_round)
            level = Level(objective.loss, sampling, tree.cuts, slot_of_leaf, n_slots, plan.groups[wave], measure)
            scorer = Scorer(
                groups=level.groups,
                starts=self._starts[wave],
                kinds=self._columns.kinds,
                directions=self._columns.directions,
                factors=factors,
                regularizer=objective.regularizer * sampling.weight_scale,
                unit=sampling.weight_scale / sampling.gradient_scale / sampling.gradient_scale,
                cosine=params.score_function == "Cosine",
                noise_scale=tree.noise_scale,
                random_score_type=params.random_score_type,
                stream=stream(params.random_seed, "noise", tree.number, len(tree.cuts)),
                kept=self._kept and self._kept[wave],
                built_right=built_right,
            )
            results += self._rounds.run(level, scorer, on_workers=self._kept is None)
            measure = None
        return max((choice for choice, _ in results), key=lambda choice: choice.score), results[0][1]

    def _slots(self, tree: Growth) -> tuple[Array, Array]:
        """Which leaves to build: the lighter child of each parent whose histogram was kept, or else all."""
        n_leaves = 1 << len(tree.cuts)
        if self._kept is None or n_leaves == 1:
            return np.arange(n_leaves, dtype=np.int32), _NO_PARENTS
        return scoring.lighter_children(tree.weights)

    def _factors(self, tree: Growth) -> Array:
        factors = self._columns.factors
        if self._params.rsm == 1:
            return factors
        bits = stream(self._params.random_seed, "rsm", tree.number, len(tree.cuts))
        uniform = maths.draws(bits, 0, len(factors)) / 2.0**64
        return factors * (uniform <= max(self._params.rsm, uniform[factors > 0].min()))
