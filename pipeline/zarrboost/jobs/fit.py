"""Running one fit, from pools and parameters to a model."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from zarrboost import input_warnings, stages
from zarrboost.engine.current import current_executor
from zarrboost.engine.executor import Executor
from zarrboost.engine.memory.allocators import return_free_memory
from zarrboost.engine.rounds import Report
from zarrboost.errors import ParameterError, plain_interrupts
from zarrboost.jobs.blending import start_any
from zarrboost.jobs.defaults import for_table
from zarrboost.jobs.preset.choosing import choose
from zarrboost.jobs.resuming import Job
from zarrboost.kernels.host import on_compiling
from zarrboost.model.ensemble import Model
from zarrboost.params import Params, require_few_trees
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool
from zarrboost.store.checkpoints import checkpoint_output
from zarrboost.store.location import Location
from zarrboost.train.boosting import Boosting
from zarrboost.train.caching import open_cache
from zarrboost.train.checkpoints.checkpointer import Checkpointer
from zarrboost.train.monitoring.monitor import Callback, require_callbacks, tell_of_end
from zarrboost.train.monitoring.progress import Progress, say
from zarrboost.train.setup.continuing import Earlier
from zarrboost.train.setup.opening import Opened, set_aside
from zarrboost.train.setup.plan import require_least
from zarrboost.train.setup.preparation import Prepared, prepare

logger = logging.getLogger(__name__)
_COMPILING = "Compiling kernels for this machine, which takes some seconds. They are kept for later runs."


@dataclass(frozen=True)
class Outcome:
    model: Model
    report: Report
    checkpointers: list[Checkpointer]
    learn: Dataset = field(repr=False)

    def settle(self) -> None:
        """Remove the fit's checkpoints. Call this once the model is safe."""
        for checkpointer in self.checkpointers:
            checkpointer.discard()


@input_warnings.job()
def fit(
    pool: Pool,
    eval_pools: Sequence[Pool],
    params: Params,
    task: str,
    callbacks: Sequence[Callback] = (),
    init_model: Model | None = None,
    on_loss: Callable[[str], None] | None = None,
    opened: Opened | None = None,
) -> Outcome:
    """Train a model. `on_loss` is told the loss once the labels have settled it. The pools may be `opened` already."""
    require_callbacks(callbacks)
    if params.eval_fraction and eval_pools:
        raise ParameterError("eval_fraction and eval_set exclude each other. Give only one.")
    require_few_trees(params, len(init_model.trees) if init_model else 0, bool(eval_pools or params.eval_fraction))
    with training(params) as (executor, progress), ExitStack() as stack:
        with stages.timing("survey"):
            earlier = Earlier(init_model) if init_model else None
            opened = opened or Opened(pool, eval_pools, params, task, earlier, executor)
            chosen = for_table(params, opened, is_scored=bool(eval_pools))
            held = set_aside(opened, chosen) if chosen.eval_fraction else None
            prepared = prepare(opened, chosen, held)
        if on_loss:
            on_loss(prepared.objective.loss.name)
        folder = checkpoint_folder(params, pool, opened)
        if params.preset:
            with stages.timing("trials"):
                prepared = prepare(opened, preset_choice(prepared, task, executor, progress), held)
        logger.info("Training %s on %d rows", prepared.objective.loss.name, prepared.objective.n_rows)
        with stages.timing("train" if prepared.params.blend else "load"):
            executor = executor_for(opened, executor)
            asked_held = held if params.eval_fraction else None
            job = Job(opened, params, asked_held, executor, folder, partial(_load, executor), callbacks, progress)
            started, checkpointers = start_any(stack, job, prepared, held, alone=True)
        with stages.timing("train"):
            started.advance(started.prepared.params.iterations)
            model = started.model()
    tell_of_end(callbacks, model.history, model.params)
    logger.info("Trained %d trees: %s", len(model.trees), started.report)
    return Outcome(model, started.report, checkpointers, opened.learn)


def _load(
    executor: Executor, stack: ExitStack, prepared: Prepared, callbacks: Sequence[Callback], progress: Progress | None
) -> Boosting:
    return Boosting(open_cache(stack, prepared, executor), callbacks, progress)


@contextmanager
def training(params: Params) -> Iterator[tuple[Executor, Progress]]:
    """Give a job that trains its executor and its progress display, and handle interrupts while it runs."""
    executor = current_executor(params.thread_count, params.memory_limit, params.task_type, params.devices)
    with plain_interrupts(), executor.waiting_for_tasks(), on_compiling(partial(say, params.verbose, _COMPILING)):
        require_least(executor, params)
        with closing(Progress(params.iterations, params.verbose)) as progress:
            yield executor, progress


def checkpoint_folder(params: Params, pool: Pool, opened: Opened) -> Location | None:
    if not params.checkpoint_dir:
        return None
    folder = Location.of(params.checkpoint_dir, pool.storage_options)
    checkpoint_output(folder / "checkpoint").check(own for data in opened.datasets for own in data.locations)
    return folder


def executor_for(opened: Opened, executor: Executor) -> Executor:
    """Adapt the executor so that it can load these rows, which may exist only in this process."""
    return_free_memory()
    if any(location.in_this_process for dataset in opened.datasets for location in dataset.locations):
        executor = executor.in_process()
    if executor.on_cluster:
        return executor
    return replace(executor, threads=min(dataset.executor.threads for dataset in opened.datasets))


def preset_choice(prepared: Prepared, task: str, executor: Executor, progress: Progress | None = None) -> Params:
    """Choose the preset's parameters by trials on this process's CPU, as their rows are too few for more to pay."""
    executor = replace(executor.in_process(), gpu=None)
    return choose(prepared, partial(_trial, task, executor), executor, progress)


def _trial(task: str, executor: Executor, stack: ExitStack, pool: Pool, held_out: Pool, params: Params) -> Boosting:
    prepared = prepare(Opened(pool, [held_out], params, task, None, executor), params)
    return _load(executor, stack, prepared, (), None)
