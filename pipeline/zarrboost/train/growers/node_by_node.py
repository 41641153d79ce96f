"""Depthwise and Lossguide trees, which differ only in how many leaves a wave may split."""

from __future__ import annotations

import math
import time
from dataclasses import replace

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.rounds import AtHand, Rounds
from zarrboost.kernels.cpu import node_rules, records, waves
from zarrboost.kernels.cpu.node_rules import Rules
from zarrboost.kernels.cpu.walking import spare_with_cargo
from zarrboost.kernels.streams import stream
from zarrboost.losses.base import MetricSums
from zarrboost.model.splits import Split
from zarrboost.params import DEPTHWISE
from zarrboost.train.columns import Columns
from zarrboost.train.growers import noise
from zarrboost.train.growers.base import GrowthContext, offered
from zarrboost.train.growers.histograms import NodeStatistics, SplitStatistics, SplitSums
from zarrboost.train.growers.node_shape import NodeShape
from zarrboost.train.measure import Measure, Measured
from zarrboost.train.sampling import Sampler
from zarrboost.train.state import FitState, Shape

_UPDATES_FOR_A_ROUND = 3_000_000  # left to one thread while the others wait, beyond which a round is quicker
_OF_GROWN, _OF_LEFT, _LEAST_SHARE = 0.5, 0.15, 1 / 32  # the pace of Lossguide
_SMOOTHING = 10  # rows' mass, at Hessians of one
_OPTIMISM = 0.5  # a level's gain by chance, over that of a split
_ROOT = np.zeros(1, np.int64)


class NodeGrower:
    def __init__(self, rounds: Rounds[FitState], context: GrowthContext, sampler: Sampler) -> None:
        self._rounds, self._sampler = rounds, sampler
        self._params, self._objective, self._columns, self._plan, self._measure = context
        params, lanes, n_cells = self._params, sampler.lanes, int(self._columns.n_bins.sum())
        self._layouts = self._plan.layouts()
        n_bytes, n_splits = sum(layout.n_bytes for layout in self._layouts), context.plan.n_leaves - 1
        kept = np.empty((self._plan.n_kept, n_cells, lanes), np.int64)
        self._growth = waves.growth_for(n_splits, self._columns.lists.shape[1], kept)
        lossguide = _OF_GROWN, _OF_LEFT, max(int(n_splits * _LEAST_SHARE), 1)
        shares = (1.0, 1.0, 1) if params.grow_policy == DEPTHWISE else lossguide
        self._pace = waves.Pace(n_splits, params.depth, *shares, few_rows=0.0)
        self._pace_at_hand = self._pace._replace(few_rows=2 * n_cells / n_bytes)
        self._many_rows = _UPDATES_FOR_A_ROUND / n_bytes
        self._work, self._benches = node_rules.work_for(lanes), list[waves.Bench]()

    def grow(self, number: int, last_values: Array | None) -> tuple[Shape, list[MetricSums]]:
        growth, metrics, at_hand = self._growth, self._start_tree(number, last_values), self._at_hand()
        pace = self._pace_at_hand if at_hand else self._pace
        waves.plan_wave(growth, self._rules, pace)
        while not growth.counts[waves.FINISHED]:
            if at_hand and waves.is_even(growth, at_hand.n_threads, self._many_rows):
                self._work_on_waves(at_hand)
            else:
                self._wave_by_rounds()
                waves.plan_wave(growth, self._rules, pace)
        return self._shape(waves.END), metrics

    @staticmethod
    def restore(saved: list[str]) -> Shape:
        return NodeShape.from_json(saved)

    @staticmethod
    def splits(shape: NodeShape, columns: Columns) -> tuple[Split, ...]:
        return shape.in_model(columns)

    def _start_tree(self, number: int, last_values: Array | None) -> list[MetricSums]:
        while True:  # twice at most, since the second try predicts the gradients from themselves
            self._sampling = self._sampler.sampling(number, last_values)._replace(grouped=True)
            self._rules = self._rules_for(number)
            waves.start_tree(self._growth, self._objective.n_rows * self._sampler.share)
            measured = self._build(NodeShape(), _ROOT, replace(self._measure, sampling=self._sampling))
            assert measured is not None
            if self._sampler.measure(measured.magnitudes):
                return measured.metrics

    def _rules_for(self, number: int) -> Rules:
        params, objective, columns, sampling = self._params, self._objective, self._columns, self._sampling
        mean_weight, unit = objective.total_weight / objective.n_rows, self._sampler.unit(sampling)
        size, least_hessian = self._sampler.chance_size, (params.min_child_weight or 0) / objective.weight_unit
        scale = noise.noise_scale(params, size, objective.n_rows, number, objective.learning_rate)
        return Rules(
            kinds=columns.kinds,
            directions=columns.directions,
            missing=columns.missing,
            factors=offered(params, columns.factors, number),
            weights=columns.weights,
            lists=columns.lists,
            quantiles=noise.quantiles(params.random_score_type),
            dimensions=objective.dimensions,
            hessian_lane=sampling.hessian_lane,
            count_lane=sampling.count_lane,
            regularizer=max(self._sampler.as_mass(objective.regularizer, sampling), 1e-9),
            alpha=params.reg_alpha * mean_weight * sampling.gradient_scale,
            least_hessian=int(min(least_hessian * sampling.hessian_scale, 2.0**61)),
            least_rows=min(params.min_data_in_leaf, 1 << 61),
            least_gain=params.min_split_gain / objective.weight_unit / unit,
            cosine=params.score_function.endswith("Cosine"),
            monotone=bool(columns.directions.any()),
            smoothing=self._sampler.as_mass(_SMOOTHING * mean_weight, sampling),
            optimism=_OPTIMISM * size * size / unit,
            noise_scale=scale / math.sqrt(unit),
            share=params.rsm,
            stream=stream(params.random_seed, "nodes", number),
        )

    def _shape(self, end: int) -> NodeShape:
        """Of the splits before the current wave, or with it."""
        growth = self._growth
        splits = growth.splits[: growth.counts[end]]
        n_sets = growth.counts[waves.N_SETS] if end == waves.END else splits[:, -1].max(initial=-1) + 1
        return NodeShape(splits.tobytes(), growth.members[:n_sets].tobytes())

    def _wave_by_rounds(self) -> None:
        shape, (split, end) = self._shape(waves.END), self._growth.counts[[waves.FIRST, waves.END]]
        while split < end:
            places = np.empty(self._plan.slots_per_round, np.int64)
            count, split = waves.list_wanted(self._growth, self._pace, split, places)
            if count:
                self._build(shape, places[:count], None)

    def _build(self, shape: NodeShape, places: Array, measure: Measure | None) -> Measured | None:
        """Score these nodes, and the siblings that follow from them, in a round for each group. The first measures."""
        first_cell, measured = 0, None
        for number, group in enumerate(self._plan.groups):
            sums = self._sums(shape, places, number, None if number else measure)
            assert sums.histogram is not None
            where = group.first_column, first_cell, group.offsets
            waves.score_built(sums.histogram, places, *where, self._growth, self._rules, self._work)
            first_cell, measured = first_cell + int(group.offsets[-1]), measured or sums.measured
        return measured

    def _sums(self, shape: NodeShape, places: Array, group: int, measure: Measure | None) -> SplitSums:
        wanted = self._objective.loss, self._sampling, self._plan.groups[group], measure
        if self._plan.gpu is None:
            return self._rounds.reduce(NodeStatistics(*wanted, shape, places))
        slot_of_leaf = np.full(shape.n_leaves, -1, np.int32)
        slot_of_leaf[shape.leaf_of_place[places]] = np.arange(len(places))
        return self._rounds.reduce(SplitStatistics(*wanted, shape, slot_of_leaf, len(places)))

    def _at_hand(self) -> AtHand[FitState] | None:
        at_hand = self._rounds.at_hand() if self._plan.gpu is None and len(self._plan.groups) == 1 else None
        return at_hand and replace(at_hand, states=[s for s in at_hand.states if s.learns_in(self._sampling.order)])

    def _work_on_waves(self, at_hand: AtHand[FitState]) -> None:
        """Each thread takes whole nodes, so that no histogram has to leave its cache to be added to another."""

        def work(bench: waves.Bench) -> None:
            split, group = -1, (self._layouts[0], self._plan.groups[0].offsets)
            try:
                while True:
                    split = waves.work_on_waves(
                        split,
                        shared,
                        blocks,
                        *group,
                        growth,
                        self._rules,
                        self._pace_at_hand,
                        bench,
                        at_hand.n_threads,
                        self._many_rows,
                    )
                    if split < 0:
                        return
                    time.sleep(0)
            finally:
                shared[waves.STOPPED] = 1

        growth, shared, before = self._growth, np.zeros(waves.N_SHARED, np.int64), self._shape(waves.FIRST)
        blocks = np.array([before.divide(state) for state in at_hand.states])
        shared[waves.NEXT] = shared[waves.DONE] = growth.counts[waves.FIRST]
        shared[waves.OPEN] = growth.counts[waves.END]
        self._benches = self._benches or [self._bench(blocks) for _ in range(at_hand.n_threads)]
        others = [at_hand.pool.submit(work, bench) for bench in self._benches[1:]]
        try:
            work(self._benches[0])
        finally:  # they write to the states by their addresses
            for other in [other for other in others if not other.cancel()]:
                other.result()
        divided = self._shape(waves.FIRST)
        for state in at_hand.states:
            state.divided = divided

    def _bench(self, blocks: Array) -> waves.Bench:
        _, n_cells, lanes = self._growth.kept.shape
        return waves.Bench(
            spare=spare_with_cargo(blocks[:, records.N_ROWS].max()),
            tile=records.tile_for(lanes),
            narrow=np.zeros(records.narrow_shape(self._layouts[0].n_bytes, lanes), np.int64),
            wide=np.empty((2, n_cells, lanes), np.int64),
            work=node_rules.work_for(lanes),
        )
