"""Symmetric trees, grown a level to a round."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.rounds import Rounds
from zarrboost.kernels.cpu import scoring
from zarrboost.kernels.cpu.levels import Scoring
from zarrboost.kernels.cpu.sampling import Sampling
from zarrboost.kernels.devices import find_device
from zarrboost.kernels.streams import stream
from zarrboost.losses.base import MetricSums
from zarrboost.model.splits import Split
from zarrboost.train.columns import Columns
from zarrboost.train.cuts import AnyCut, Cut, TableCut
from zarrboost.train.growers.base import GrowthContext, offered, some_of
from zarrboost.train.growers.histograms import SplitStatistics
from zarrboost.train.growers.level_scorer import Choice, LevelScorer
from zarrboost.train.growers.noise import noise_scale
from zarrboost.train.growers.symmetric_shape import SymmetricShape
from zarrboost.train.measure import Measure, Measured
from zarrboost.train.sampling import Sampler
from zarrboost.train.state import FitState, Shape

_NO_PARENTS = np.zeros(0, bool)


@dataclass
class _Growth:
    """A tree while it grows."""

    number: int
    sampling: Sampling
    noise_scale: float
    shape: SymmetricShape = SymmetricShape()
    weights: Array = field(default_factory=lambda: np.ones(1, np.int64))
    reached: float = 0.0  # as `Scoring` has it
    finished: bool = False


class SymmetricGrower:
    _tree: _Growth

    def __init__(self, rounds: Rounds[FitState], context: GrowthContext, sampler: Sampler) -> None:
        self._rounds, self._sampler, plan = rounds, sampler, context.plan
        self._params, self._objective, self._columns, self._plan, self._measure = context
        parents = (1 << self._params.depth) // 4, self._objective.dimensions + 1
        memory = find_device(plan.scoring_gpu).memory
        self._kept = [
            memory.empty((*parents, group.n_cells + 1), np.int64) if plan.keeps_parents else None
            for group in plan.groups
        ]

    def grow(self, number: int, last_values: Array | None) -> tuple[Shape, list[MetricSums]]:
        metrics = self._start_tree(number, last_values)
        while not self._tree.finished:
            self._add_level(None)
        return self._tree.shape, metrics

    @staticmethod
    def restore(saved: list[list[Any]]) -> Shape:
        return SymmetricShape(
            tuple(
                Cut(*cut) if isinstance(cut[2], int) else TableCut(cut[0], cut[1], bytes.fromhex(cut[2]))
                for cut in saved
            )
        )

    @staticmethod
    def splits(shape: Shape, columns: Columns) -> tuple[Split, ...]:
        return tuple(map(columns.split, shape.cuts))

    def _start_tree(self, number: int, last_values: Array | None) -> list[MetricSums]:
        objective, sampler = self._objective, self._sampler
        while True:  # twice at most, since the second try predicts the gradients from themselves
            scale = noise_scale(self._params, sampler.chance_size, objective.n_rows, number, objective.learning_rate)
            self._tree = _Growth(number, sampler.sampling(number, last_values), scale)
            measured = self._add_level(replace(self._measure, sampling=self._tree.sampling))
            assert measured is not None
            if sampler.measure(measured.magnitudes):
                return measured.metrics

    def _add_level(self, measure: Measure | None) -> Measured | None:
        choices = self._best_of_each_group(measure)
        best = max(choices, key=lambda choice: choice.rank)
        self._tree.reached = best.score if self._columns.weighted else 0.0
        self._settle((*self._tree.shape.cuts, best.cut), best.weights)
        return choices[0].measured

    def _settle(self, cuts: tuple[AnyCut, ...], weights: Array) -> None:
        tree = self._tree
        tree.weights = weights
        tree.finished = len(cuts) == self._params.depth
        if (redundant := scoring.first_redundant_split(tree.weights, len(cuts))) >= 0:
            cuts, tree.finished = cuts[:redundant] + cuts[redundant + 1 :], True
        tree.shape = SymmetricShape(cuts)

    def _best_of_each_group(self, measure: Measure | None) -> list[Choice]:
        plan, (slot_of_leaf, built_right) = self._plan, self._slots()
        level, missing = self._scoring(built_right), self._columns.missing if self._columns.has_set_splits else None
        scorers = [LevelScorer(level, missing, *of_group) for of_group in zip(plan.groups, self._kept)]
        reductions, choices = self._reductions(measure, slot_of_leaf, built_right), []
        for first in range(0, len(plan.groups), plan.groups_per_round):
            wave = slice(first, first + plan.groups_per_round)
            choices += self._rounds.reduce_groups(reductions[wave], scorers[wave], on_workers=not plan.keeps_parents)
        return choices

    def _reductions(self, measure: Measure | None, slot_of_leaf: Array, built_right: Array) -> list[SplitStatistics]:
        """Only the first group's measures."""
        tree, plan = self._tree, self._plan
        wanted = tree.shape, slot_of_leaf, len(built_right) or len(slot_of_leaf)
        statistics = partial(SplitStatistics, stays=plan.scoring_gpu is not None, few_blocks=plan.few_blocks)
        return [
            statistics(self._objective.loss, tree.sampling, group, None if number else measure, *wanted)
            for number, group in enumerate(plan.groups)
        ]

    def _slots(self) -> tuple[Array, Array]:
        """Which leaves to build: the lighter child of each parent whose histogram was kept, or else all."""
        n_leaves = self._tree.shape.n_leaves
        if not self._plan.keeps_parents or n_leaves == 1:
            return np.arange(n_leaves, dtype=np.int32), _NO_PARENTS
        return scoring.lighter_children(self._tree.weights)

    def _scoring(self, built_right: Array) -> Scoring:
        params, tree, sampling = self._params, self._tree, self._tree.sampling
        return Scoring(
            kinds=self._columns.kinds,
            directions=self._columns.directions,
            factors=self._factors(len(tree.shape.cuts)),
            weights=self._columns.weights,
            reached=tree.reached,
            regularizer=self._sampler.as_mass(self._objective.regularizer, sampling),
            unit=self._sampler.unit(sampling),
            cosine=params.score_function.endswith("Cosine"),
            noise_scale=tree.noise_scale,
            random_score_type=params.random_score_type,
            stream=stream(params.random_seed, "noise", tree.number, len(tree.shape.cuts)),
            built_right=built_right,
        )

    def _factors(self, depth: int) -> Array:
        params, tree, lists = self._params, self._tree, self._columns.lists
        factors = offered(params, self._columns.factors, tree.number)
        if lists.size:
            common = np.bitwise_and.reduce(lists[[cut.column for cut in tree.shape.cuts]])
            factors = factors * (lists & common).any(axis=1)
        return some_of(factors, params.rsm, params.random_seed, "rsm", tree.number, depth)
