"""Planning a fit's cache, and opening it with a coordinator for its rounds."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from zarrboost.engine.executor import Executor
from zarrboost.engine.fit_cache import FitCache, Load, RoundSettings
from zarrboost.engine.memory.budget import Budget
from zarrboost.engine.memory.gpu_arrays import StreamedArrays
from zarrboost.engine.reduction import Sum
from zarrboost.kernels import host
from zarrboost.train.coordinator import Coordinator, CoordinatorFactory
from zarrboost.train.growers.base import Grower, GrowthContext
from zarrboost.train.growers.node_by_node import NodeGrower
from zarrboost.train.growers.symmetric import SymmetricGrower
from zarrboost.train.measure import Measure
from zarrboost.train.monitoring.progress import say
from zarrboost.train.setup.loading import make_loads
from zarrboost.train.setup.plan import ALONE, Concurrency, Plan, Workload, make_plan
from zarrboost.train.setup.preparation import Prepared
from zarrboost.train.state import FitState

_STREAMING = (
    "{:,} rows do not fit in the GPU's memory, and are copied in for each level of each tree, which is much slower. "
    "Raise gpu_ram_part, free some of that memory, or use more GPUs."
)


class CachePlan(NamedTuple):
    """A plan for loading a fit's rows. A job of many fits may swap the loads for some that share their blocks."""

    plan: Plan
    loads: Sequence[Load[Any]]
    settings: RoundSettings


class CachedFit(NamedTuple):
    """A fit whose rows are cached, and which has no tree yet."""

    prepared: Prepared
    context: GrowthContext
    cache: FitCache[Coordinator]
    budget: Budget


def plan_cache(prepared: Prepared, executor: Executor, concurrency: Concurrency = ALONE) -> CachePlan:
    params = prepared.params
    if not params.symmetric:
        host.expect_node_growth()
    workload = Workload(
        params=params,
        n_rows=prepared.learn.n_rows,
        n_bins=prepared.columns.n_bins,
        dimensions=prepared.objective.dimensions,
        read_bytes=max(dataset.task_bytes for dataset in prepared.datasets),
        held_bytes=sum(dataset.held_bytes for dataset in prepared.datasets),
        table_bytes=prepared.most_table_bytes,
        tree_bytes=params.iterations * prepared.tree_bytes(params.most_leaves),
        has_set_splits=prepared.columns.has_set_splits,
        sample_share=prepared.sample_share,
    )
    plan = make_plan(executor, workload, concurrency)
    settings = RoundSettings(
        cache_ceiling=plan.cache_ceiling,
        work_dir=params.work_dir,
        threads=plan.threads,
        brief=plan.brief,
        route=params.rounds,
        copy_bytes=plan.copy_bytes,
    )
    return CachePlan(plan, make_loads(prepared, plan, executor), settings)


def open_cache(stack: ExitStack, prepared: Prepared, executor: Executor, planned: CachePlan | None = None) -> CachedFit:
    """Open the cache of a fit's rows, which are read when they are first needed. Closing the `stack` empties it."""
    plan, loads, settings = planned or plan_cache(prepared, executor)
    params, objective = prepared.params, prepared.objective
    measure = Measure(objective.loss, prepared.metrics_by_data_set)
    context = GrowthContext(params, objective, prepared.bootstrap, prepared.columns, plan, measure)
    grower: type[Grower] = SymmetricGrower if params.symmetric else NodeGrower
    factory = CoordinatorFactory(grower, context, prepared.weights, prepared.n_orders, prepared.table_limits)
    cache = stack.enter_context(executor.cache(loads, settings, factory))
    if plan.gpu and (n_streamed := cache.ask(Coordinator.reduce, _CountStreamed())):
        say(params.verbose, _STREAMING.format(n_streamed))
    return CachedFit(prepared, context, cache, executor.budget())


class _CountStreamed(Sum[FitState, int]):
    """A reduction that counts the rows of which any array has to be copied to the GPU for each round."""

    name = "streamed"

    def start(self) -> int:
        return 0

    def add(self, n_rows: int, state: FitState) -> int:
        streams = isinstance(state.arrays, StreamedArrays) or isinstance(state.block.arrays, StreamedArrays)
        return n_rows + state.block.n_rows * (streams and state.order == 0)
