"""Symmetric trees, which are grown a level to a round."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.rounds import Rounds
from zarrboost.kernels import host
from zarrboost.kernels.arguments import COLUMN, Level, LevelSplit, Sampling, SplitParams
from zarrboost.kernels.devices import device_of, find_device
from zarrboost.kernels.layouts import Group
from zarrboost.kernels.streams import stream
from zarrboost.train.binned_tree import BinnedSplit, BinnedTree
from zarrboost.train.growers.base import GrowthContext
from zarrboost.train.growers.histograms import SplitStatistics, SplitSums
from zarrboost.train.growers.split_params import some_of, split_params
from zarrboost.train.measure import Measure, Measured
from zarrboost.train.sampling import Sampler
from zarrboost.train.state import FitState

_NO_PARENTS = np.zeros(0, bool)


@dataclass
class _Growth:
    """A tree while it grows."""

    number: int
    sampling: Sampling
    params: SplitParams
    so_far: BinnedTree = BinnedTree(symmetric=True)
    hessians: Array = field(default_factory=lambda: np.ones(1, np.int64))  # the sum in each leaf
    reached: float = 0.0  # as `Level` has it
    finished: bool = False


class _Choice(NamedTuple):
    split: LevelSplit
    measured: Measured | None  # what rode along with the histogram


@dataclass(eq=False, slots=True)
class _GroupScorer:
    """This finds the best split in a group of columns. It runs where the histogram lies, unless it keeps parents."""

    group: Group
    kept: Array | None  # the parents' sums, which are brought down a level in place
    params: SplitParams
    level: Level

    def __call__(self, sums: SplitSums) -> _Choice:
        assert sums.histogram is not None
        kernels = device_of(sums.histogram).levels
        split = kernels.best_split(sums.histogram, self.kept, self.group, self.params, self.level)
        return _Choice(split, sums.measured)


class SymmetricGrower:
    _tree: _Growth

    def __init__(self, rounds: Rounds[FitState], context: GrowthContext, sampler: Sampler) -> None:
        self._rounds, self._context, self._sampler = rounds, context, sampler
        plan = context.plan
        n_parents = plan.n_leaves // 4
        memory = find_device(plan.scoring_gpu).memory
        self._kept = [
            memory.empty((n_parents, sampler.n_channels, group.n_bins + 1), np.int64) if plan.keeps_parents else None
            for group in plan.groups
        ]

    def start(self, number: int, sampling: Sampling, measure: Measure | None) -> Measured | None:
        self._tree = _Growth(number, sampling, split_params(self._context, self._sampler, sampling, number))
        return self._add_level(measure)

    def finish(self) -> BinnedTree:
        while not self._tree.finished:
            self._add_level(None)
        return self._tree.so_far

    def _add_level(self, measure: Measure | None) -> Measured | None:
        """Add the best split. If it leaves any split with nothing to separate, that one goes, and the tree ends."""
        tree = self._tree
        choices = self._best_of_each_group(measure)
        best = max((choice.split for choice in choices), key=lambda split: split.rank)
        tree.so_far = tree.so_far.with_level(BinnedSplit(best.column, best.threshold, best.variant, best.members))
        tree.hessians = best.hessians
        tree.reached = best.score if self._context.columns.weighted else 0.0
        depth = tree.so_far.n_splits
        tree.finished = depth == self._context.params.depth
        if (redundant := host.first_redundant_split(tree.hessians, depth)) >= 0:
            tree.so_far = BinnedTree.of_levels(tree.so_far.split(at) for at in range(depth) if at != redundant)
            tree.finished = True
        return choices[0].measured

    def _best_of_each_group(self, measure: Measure | None) -> list[_Choice]:
        tree, plan = self._tree, self._context.plan
        slot_of_leaf, built_right = self._slots(tree.so_far.n_leaves)
        params, level = self._level_params(), Level(tree.reached, built_right)
        scorers = [_GroupScorer(group, kept, params, level) for group, kept in zip(plan.groups, self._kept)]
        reductions = [
            SplitStatistics(
                loss=self._context.objective.loss,
                sampling=tree.sampling,
                group=group,
                measure=None if group.number else measure,
                tree=tree.so_far,
                slot_of_leaf=slot_of_leaf,
                n_slots=len(built_right) or len(slot_of_leaf),
                stays=plan.scoring_gpu is not None,
                n_channels=self._sampler.n_channels,
                few_blocks=plan.few_blocks,
            )
            for group in plan.groups
        ]
        choices = []
        for first in range(0, len(plan.groups), plan.groups_per_round):
            some = slice(first, first + plan.groups_per_round)
            choices += self._rounds.reduce_groups(reductions[some], scorers[some], on_workers=not plan.keeps_parents)
        return choices

    def _slots(self, n_leaves: int) -> tuple[Array, Array]:
        """Choose the leaves to build: the lighter child of each parent whose histogram was kept, or else all."""
        if not self._context.plan.keeps_parents or n_leaves == 1:
            return np.arange(n_leaves, dtype=np.int32), _NO_PARENTS
        return host.lighter_children(self._tree.hessians)

    def _level_params(self) -> SplitParams:
        """Give the next level its own noise, and its own offer of columns within the interaction constraints."""
        tree, seed = self._tree, self._context.params.random_seed
        factors, lists, depth = tree.params.factors, tree.params.lists, tree.so_far.n_splits
        if lists.size:
            common = np.bitwise_and.reduce(lists[tree.so_far.table[:, COLUMN]])
            factors = factors * (lists & common).any(axis=1)
        factors = some_of(factors, tree.params.column_share, seed, "rsm", tree.number, depth)
        return tree.params._replace(factors=factors, stream=stream(seed, "noise", tree.number, depth))
