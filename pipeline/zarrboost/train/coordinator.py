"""The coordinator runs all of a fit's rounds. On a cluster it lives on a worker, and is asked once for each tree."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.cache import Update
from zarrboost.engine.memory import allocators
from zarrboost.engine.reduction import Accumulator, Reduction, Summary
from zarrboost.engine.rounds import Rounds
from zarrboost.kernels.host import exact
from zarrboost.losses.hazards import Cox
from zarrboost.model.splits import CtrTable
from zarrboost.train.binned_tree import BinnedTree
from zarrboost.train.categories.limits import Limits
from zarrboost.train.categories.table_cache import TableCache, TensorAssignment
from zarrboost.train.categories.tables import TableBuilder
from zarrboost.train.categories.tracker import Parts
from zarrboost.train.columns import Offer
from zarrboost.train.growers.base import Grower, GrowthContext
from zarrboost.train.leaves.base import LeafSolver
from zarrboost.train.leaves.choice import make_solver
from zarrboost.train.leaves.sums import LeafMeter
from zarrboost.train.measure import Measured, MetricValues
from zarrboost.train.risk_sets import SummingRisks
from zarrboost.train.sample import SummingLeafSizes, rounded_leaves
from zarrboost.train.sampling import Counts, Magnitudes, Sampler
from zarrboost.train.state import FitState, Grown


@dataclass(frozen=True, eq=False)
class CoordinatorFactory:
    """This factory makes a fit's `Coordinator`, in whichever process and as often as one is needed."""

    grower: type[Grower]
    context: GrowthContext
    weights: Magnitudes
    n_orders: int  # of the rows, each of which has scores of its own, and so leaves
    table_limits: Limits | None  # if there are categories that need tables

    def __call__(self, rounds: Rounds[FitState]) -> Coordinator:
        return Coordinator(self, rounds)


class Scored(NamedTuple):
    """What is only known of a tree once all rows have gone through it."""

    metrics: MetricValues
    leaf_sizes: Array | None  # the weights and the rows, if the tree had only a sample's estimates of them


class Step(NamedTuple):
    """A new tree, and the tree before it, which is applied and scored in the new one's first round."""

    last: Scored
    grown: Grown
    magnitudes: Counts  # of the gradients that it was grown on


class Coordinator:
    def __init__(self, factory: CoordinatorFactory, rounds: Rounds[FitState]) -> None:
        self.rounds, self._factory = rounds, factory
        self._context = context = factory.context
        self._one_pass = context.bootstrap.one_pass
        self._sampler = Sampler(context.params, context.objective, context.bootstrap, factory.weights, factory.n_orders)
        self._sampled_by: Counts | None = None  # what the sampler last measured
        self._working_grower: Grower | None = None
        self._table_cache = self._empty_table_cache()

    def grow_tree(
        self, number: int, last_values: Array | None, magnitudes: Counts, first_size: float, offer: Offer
    ) -> Step:
        """Grow the tree with this number. The arguments are all that one tree leaves to the next, but for the log."""
        self._context.columns.offer, self._sampler.first_size = offer, first_size
        if magnitudes is not self._sampled_by:  # in one process, the same come back with the next request
            self._sampler.measure(magnitudes.in_full())
        self._sampled_by = None
        self._sum_risk_sets()
        last = self._scored(self._draw(number, last_values))
        with self.rounds.over_samples() if self._one_pass else nullcontext():
            if self._one_pass:
                self._grower.start(number, self._sampler.of_sample(number), None)
            grown = self._solve_leaves(self._grower.finish())
        self._sampled_by = Counts.of(self._sampler.counts)
        return Step(last, grown, self._sampled_by)

    def score(self) -> Scored:
        """Score the last tree, without growing another."""
        return self._scored(self.rounds.reduce(self._context.measure))

    def reduce(self, reduction: Reduction[FitState, Accumulator, Summary]) -> Summary:
        return self.rounds.reduce(reduction)

    def rest(self) -> None:
        """Free the histograms and the tables, between two trees. They are made again if they are needed."""
        self.rounds.flush()  # since the entries that the rows have yet to apply need their tables
        self._working_grower = None
        self._table_cache = self._empty_table_cache()
        for entry in self.rounds.log:
            self.note(entry)
        self.rounds.end_threads()
        allocators.return_free_memory()

    def note(self, entry: TensorAssignment | Update[FitState]) -> None:
        if isinstance(entry, TensorAssignment):
            self._tables.note(entry)

    def update_for(self, entry: TensorAssignment | Update[FitState]) -> Update[FitState]:
        return self._tables.update_for(entry) if isinstance(entry, TensorAssignment) else entry

    def size_singles(self, tensors: Sequence[Parts], most_keys: Sequence[int]) -> list[int]:
        return self._tables.size_singles(tensors, most_keys)

    def size_combinations(self, tensors: Sequence[Parts], most_keys: Sequence[int], room: int) -> list[int | None]:
        return self._tables.size_combinations(tensors, most_keys, room)

    def model_tables(self, tensors: Sequence[Parts]) -> list[CtrTable]:
        return self._tables.model_tables(tensors)

    @property
    def _grower(self) -> Grower:
        if self._working_grower is None:
            self._working_grower = self._factory.grower(self.rounds, self._context, self._sampler)
        return self._working_grower

    @cached_property
    def _solver(self) -> LeafSolver:
        context = self._context
        meter = LeafMeter(self.rounds, context.objective, context.bootstrap.largest_factor)
        return make_solver(meter, context.columns.directions, context.params.reg_alpha)

    @property
    def _tables(self) -> TableCache:
        assert self._table_cache is not None, "Only a fit with statistics of categories has tables."
        return self._table_cache

    def _empty_table_cache(self) -> TableCache | None:
        context, scheme, limits = self._context, self._context.columns.scheme, self._factory.table_limits
        if scheme is None or limits is None:
            return None
        n_orders, n_rows = self._factory.n_orders, context.objective.n_rows
        return TableCache(TableBuilder(self.rounds, scheme, n_orders, n_rows, context.plan.table_round_bytes), limits)

    def _sum_risk_sets(self) -> None:
        """Give Cox's loss the risk sets of the current scores. The loss travels with each of the tree's rounds."""
        loss = self._context.objective.loss
        if isinstance(loss, Cox) and (risk_sets := self.rounds.reduce(SummingRisks())):
            loss.settle(risk_sets)

    def _draw(self, number: int, last_values: Array | None) -> Measured:
        """Measure the scores and sample the rows. Unless the sample is copied out, that is the tree's first round."""
        attempt = 0
        while True:  # twice at most, since the second try predicts the gradients from themselves
            sampling = self._sampler.sampling(number, last_values)
            measure = replace(self._context.measure, sampling=sampling, attempt=attempt)
            measured = self.rounds.reduce(measure) if self._one_pass else self._grower.start(number, sampling, measure)
            assert measured is not None
            if self._sampler.measure_drawn(measured.magnitudes):
                return measured
            attempt += 1

    def _scored(self, measured: Measured) -> Scored:
        metrics = self._context.measure.values(measured.metrics)
        sums = self.rounds.reduce(SummingLeafSizes()) if self._one_pass else None
        return Scored(metrics, None if sums is None else exact.to_float(sums))

    def _solve_leaves(self, tree: BinnedTree) -> Grown:
        objective = self._context.objective
        by_order = [self._solver.solve(tree, order) for order in range(self._factory.n_orders)]
        weights, rows = by_order[0].weights, by_order[0].rows
        values = np.array([leaves.values for leaves in by_order]) * objective.learning_rate
        if self._one_pass:
            rows = np.rint(weights * (objective.n_rows / objective.total_weight))  # until the tree is scored
            values = rounded_leaves(values, weights)
        return Grown(
            tree=tree,
            values=values,
            weights=weights * objective.weight_unit,
            rows=rows,
        )
