"""Depthwise and Lossguide trees, which differ only in how many leaves a wave may split."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.rounds import Rounds
from zarrboost.kernels.arguments import Pace, Sampling
from zarrboost.kernels.devices import find_device
from zarrboost.kernels.layouts import Group
from zarrboost.model.splits import Split
from zarrboost.params import DEPTHWISE, Params
from zarrboost.train.columns import Columns
from zarrboost.train.growers.base import GrowthContext
from zarrboost.train.growers.histograms import NodeStatistics, SplitStatistics, SplitSums
from zarrboost.train.growers.node_shape import NodeShape
from zarrboost.train.growers.split_params import split_params
from zarrboost.train.measure import Measure, Measured
from zarrboost.train.sampling import Sampler
from zarrboost.train.state import FitState, Shape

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
        return self._build_and_score(NodeShape(), _ROOT, measure)

    def finish(self) -> Shape:
        growth, plan = self._growth, self._context.plan
        team_size = self._rounds.team_size() if plan.has_row_major and len(plan.groups) == 1 else 0
        growth.plan_wave(has_team=team_size > 0)
        while not growth.finished:
            if team_size and growth.suits_team(team_size):
                self._grow_by_team(team_size)
                continue
            shape = self._shape(with_wave=True)
            for nodes in growth.wanted_nodes(plan.slots_per_round):
                self._build_and_score(shape, nodes, None)
            growth.plan_wave(has_team=team_size > 0)
        return self._shape(with_wave=True)

    @staticmethod
    def restore(saved: list[str]) -> Shape:
        return NodeShape.from_json(saved)

    @staticmethod
    def splits(shape: NodeShape, columns: Columns) -> tuple[Split, ...]:
        return shape.in_model(columns)

    def _shape(self, with_wave: bool) -> NodeShape:
        splits, members = self._growth.split_table(with_wave)
        return NodeShape(splits.tobytes(), members.tobytes())

    def _build_and_score(self, shape: NodeShape, nodes: Array, measure: Measure | None) -> Measured | None:
        """Score these nodes and their siblings, in a round for each group of columns. The first runs the `measure`."""
        measured = None
        for group in self._context.plan.groups:
            sums = self._build(shape, nodes, group, None if group.number else measure)
            assert sums.histogram is not None
            self._growth.score(sums.histogram, nodes, group)
            measured = measured or sums.measured
        return measured

    def _build(self, shape: NodeShape, nodes: Array, group: Group, measure: Measure | None) -> SplitSums:
        common = self._context.objective.loss, self._sampling, group, measure
        n_channels = self._sampler.n_channels
        if self._context.plan.has_row_major:
            return self._rounds.reduce(NodeStatistics(*common, shape, nodes, n_channels=n_channels))
        slot_of_leaf = np.full(shape.n_leaves, -1, np.int32)
        slot_of_leaf[shape.leaf_of_node[nodes]] = np.arange(len(nodes))
        return self._rounds.reduce(SplitStatistics(*common, shape, slot_of_leaf, len(nodes), n_channels=n_channels))

    def _grow_by_team(self, n_threads: int) -> None:
        """Have the threads take whole nodes, for as many waves as suit that."""

        def make_jobs(states: Sequence[FitState]) -> Sequence[Callable[[], None]]:
            learning.extend(state for state in states if state.learns_in(self._sampling.order))
            return self._growth.team_jobs([before.partition(state) for state in learning], n_threads)

        before = self._shape(with_wave=False)
        learning: list[FitState] = []
        self._rounds.run_team(make_jobs)
        after = self._shape(with_wave=False)
        for state in learning:
            state.partitioned = after
