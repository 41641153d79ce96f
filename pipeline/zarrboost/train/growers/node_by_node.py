"""Depthwise and Lossguide trees, which differ only in how many leaves a wave may split."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.rounds import Rounds, Team
from zarrboost.kernels.arguments import Pace, Sampling
from zarrboost.kernels.devices import find_device
from zarrboost.kernels.layouts import Group
from zarrboost.params import DEPTHWISE, Params
from zarrboost.train.binned_tree import BinnedTree
from zarrboost.train.growers.base import GrowthContext
from zarrboost.train.growers.histograms import NodeStatistics, SplitStatistics, SplitSums
from zarrboost.train.growers.split_params import split_params
from zarrboost.train.measure import Measure, Measured
from zarrboost.train.sampling import Sampler
from zarrboost.train.state import FitState

_ROOT = np.zeros(1, np.int64)


def _pace(params: Params, n_splits: int) -> Pace:
    """Choose how many leaves each wave may split.

    Early waves of Lossguide cannot spend the leaves on weak splits, and late ones come close to the strict order.
    """
    if params.grow_policy == DEPTHWISE:
        return Pace(n_splits, params.depth, of_grown=1.0, of_left=1.0, least=1)
    return Pace(n_splits, params.depth, of_grown=0.5, of_left=0.15, least=max(n_splits // 32, 1))


class NodeGrower:
    _sampling: Sampling

    def __init__(self, rounds: Rounds[FitState], context: GrowthContext, sampler: Sampler) -> None:
        self._rounds, self._context, self._sampler = rounds, context, sampler
        plan = context.plan
        self._growth = find_device(plan.scoring_gpu).node_growth(
            pace=_pace(context.params, plan.n_leaves - 1),
            groups=plan.groups,
            n_channels=sampler.n_channels,
            n_kept=plan.n_kept,
            n_list_words=context.columns.lists.shape[1],
        )

    def start(self, number: int, sampling: Sampling, measure: Measure | None) -> Measured | None:
        self._sampling = sampling
        n_sampled = self._context.objective.n_rows * self._sampler.share
        self._growth.start_tree(split_params(self._context, self._sampler, sampling, number), n_sampled)
        return self._build_and_score(BinnedTree(symmetric=False), _ROOT, measure)

    def finish(self) -> BinnedTree:
        growth, plan = self._growth, self._context.plan
        team = self._rounds.team() if plan.has_row_major and len(plan.groups) == 1 else None
        growth.plan_wave(has_team=team is not None)
        while not growth.finished:
            if team and growth.suits_team(team.size):
                self._grow_by_team(team)
                continue
            tree = self._tree(with_wave=True)
            for nodes in growth.wanted_nodes(plan.slots_per_round):
                self._build_and_score(tree, nodes, None)
            growth.plan_wave(has_team=team is not None)
        return self._tree(with_wave=True)

    def _tree(self, with_wave: bool) -> BinnedTree:
        table, members = self._growth.split_table(with_wave)
        return BinnedTree(False, table.tobytes(), members.tobytes())

    def _build_and_score(self, tree: BinnedTree, nodes: Array, measure: Measure | None) -> Measured | None:
        """Score these nodes and their siblings, in a round for each group of columns. The first runs the `measure`."""
        measured = None
        for group in self._context.plan.groups:
            sums = self._build(tree, nodes, group, None if group.number else measure)
            assert sums.histogram is not None
            self._growth.score(sums.histogram, nodes, group)
            measured = measured or sums.measured
        return measured

    def _build(self, tree: BinnedTree, nodes: Array, group: Group, measure: Measure | None) -> SplitSums:
        common = self._context.objective.loss, self._sampling, group, measure
        n_channels = self._sampler.n_channels
        if self._context.plan.has_row_major:
            return self._rounds.reduce(NodeStatistics(*common, tree, nodes, n_channels=n_channels))
        slot_of_leaf = np.full(tree.n_leaves, -1, np.int32)
        slot_of_leaf[tree.leaf_of_node[nodes]] = np.arange(len(nodes))
        return self._rounds.reduce(SplitStatistics(*common, tree, slot_of_leaf, len(nodes), n_channels=n_channels))

    def _grow_by_team(self, team: Team[FitState]) -> None:
        """Have the threads take whole nodes, for as many waves as suit that."""
        learning = [state for state in team.states if state.learns_in(self._sampling.order)]
        before = self._tree(with_wave=False)
        team.run(self._growth.team_jobs([state.partition(before) for state in learning], team.size))
        after = self._tree(with_wave=False)
        for state in learning:
            state.partitioned = after
