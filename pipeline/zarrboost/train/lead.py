"""`Lead`: all of a fit that runs rounds. On a cluster it lives on a worker, and the caller asks it once a tree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from zarrboost.arrays import Array
from zarrboost.engine import host
from zarrboost.engine.cache import Update
from zarrboost.engine.reduction import Accumulator, Reduction, Summary
from zarrboost.engine.rounds import Rounds
from zarrboost.losses.hazards import Cox
from zarrboost.model.splits import CtrTable
from zarrboost.train.booster import Booster
from zarrboost.train.categories.limits import Limits
from zarrboost.train.categories.stock import Placing, Stock
from zarrboost.train.categories.tables import TableBuilder
from zarrboost.train.categories.tracker import Parts
from zarrboost.train.columns import Offer
from zarrboost.train.growers.base import Grower, Setting
from zarrboost.train.growers.symmetric import Root, SymmetricGrower
from zarrboost.train.leaves.choice import make_solver
from zarrboost.train.measure import MetricValues
from zarrboost.train.risk_sets import SummingRisks
from zarrboost.train.sampling import Counts, Magnitudes, Sampler
from zarrboost.train.state import FitState, Grown


@dataclass(frozen=True, eq=False)
class Recipe:
    """Makes a `Lead`, in whichever process and as often as one is needed."""

    grower: type[Grower]
    setting: Setting
    weights: Magnitudes
    n_orders: int
    n_weighted: int
    limits: Limits | None  # of the tables, if there are categories that need any

    def __call__(self, rounds: Rounds[FitState]) -> Lead:
        return Lead(self, rounds)


class Step(NamedTuple):
    metrics: MetricValues  # before the tree
    grown: Grown
    magnitudes: Counts  # of the gradients that it was grown on


class Lead:
    def __init__(self, recipe: Recipe, rounds: Rounds[FitState]) -> None:
        self.rounds, self._setting, self._recipe = rounds, recipe.setting, recipe
        params, objective, columns, plan, _ = recipe.setting
        self._sampler = Sampler(params, objective, recipe.weights, recipe.n_orders)
        self._known: Counts | None = None  # to the sampler. In one process the same come back with the next step.
        self._settled: int | None = None  # the tree that the loss is ready for
        self._builder: TableBuilder | None = None
        if columns.scheme and recipe.limits:
            self._builder = TableBuilder(
                rounds, columns.scheme, recipe.n_orders, recipe.n_weighted, plan.table_round_bytes
            )
        self._working: Booster | None = None
        self._take_empty_stock()

    @property
    def _booster(self) -> Booster:
        if self._working is None:
            params, objective, columns, _, _ = self._setting
            grower = self._recipe.grower(self.rounds, self._setting, self._sampler)
            solver = make_solver(self.rounds, objective, columns.directions, params.reg_alpha)
            n_orders = self._recipe.n_orders
            self._working = Booster(grower, solver, objective.learning_rate, objective.weight_unit, n_orders)
        return self._working

    def rest(self) -> None:
        """Free the histograms and the tables, between two trees. They are made again if they are needed."""
        self.rounds.flush()  # since the entries that the rows have yet to apply need their tables
        self._working = None
        self._take_empty_stock()
        for entry in self.rounds.log:
            self.note(entry)
        self.rounds.end_threads()
        host.return_free_memory()

    def _take_empty_stock(self) -> None:
        if self._builder and self._recipe.limits:
            self._stock = Stock(self._builder, self._recipe.limits)

    def note(self, entry: object) -> None:
        if isinstance(entry, Placing):
            self._stock.note(entry)

    def update_for(self, entry: object) -> Update[FitState]:
        return self._stock.update_for(entry) if isinstance(entry, Placing) else cast(Update[FitState], entry)

    def reduce(self, reduction: Reduction[FitState, Accumulator, Summary]) -> Summary:
        return self.rounds.reduce(reduction)

    def step(self, number: int, last_values: Array | None, magnitudes: Counts, offer: Offer) -> Step:
        """The arguments are all that one tree leaves to the next, but for the log."""
        self._setting.columns.offer = offer
        self._know(magnitudes)
        self._settle_loss(number)
        self._known = None
        grown, metrics = self._booster.next_tree(number, last_values)
        self._known = Counts.of(self._sampler.counts)
        return Step(self._setting.measure.values(metrics), grown, self._known)

    def draw_root(self, number: int, last_values: Array | None, magnitudes: Counts) -> Root | None:
        """Of a symmetric tree, just before the `step` that grows it."""
        self._know(magnitudes)
        self._settle_loss(number)
        return cast(SymmetricGrower, self._booster.grower).draw_root(number, last_values)

    def _settle_loss(self, number: int) -> None:
        """Once for a tree, whose root may be drawn before its step. The loss travels with each of its rounds."""
        loss = self._setting.objective.loss
        if isinstance(loss, Cox) and number != self._settled and (found := self.rounds.reduce(SummingRisks())):
            loss.settle(found)
            self._settled = number

    def _know(self, magnitudes: Counts) -> None:
        if magnitudes is not self._known:
            self._sampler.measure(magnitudes.in_full())
            self._known = magnitudes

    def size_singles(self, tensors: Sequence[Parts], most_keys: Sequence[int]) -> list[int]:
        return self._stock.size_singles(tensors, most_keys)

    def size_combinations(self, tensors: Sequence[Parts], most_keys: Sequence[int], room: int) -> list[int | None]:
        return self._stock.size_combinations(tensors, most_keys, room)

    def model_tables(self, tensors: Sequence[Parts], repeats: Sequence[int]) -> list[CtrTable]:
        return self._stock.model_tables(tensors, repeats)
