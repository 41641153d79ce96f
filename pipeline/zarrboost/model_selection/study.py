"""`Study`: fits of several candidates on the folds of one table, which is profiled and loaded once."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from zarrboost import stages
from zarrboost.engine.executor import Executor
from zarrboost.engine.memory.arena import Arena
from zarrboost.jobs.blending import start_any
from zarrboost.jobs.fit import checkpoint_folder, executor_for, preset_choice
from zarrboost.jobs.resuming import Job, Started
from zarrboost.model.ensemble import Model
from zarrboost.model_selection.fold_copies import FoldCopies, can_be_copied
from zarrboost.model_selection.shared_blocks import SharedBlocks
from zarrboost.model_selection.trials import Result, Run, TreeCounter, Trial
from zarrboost.model_selection.turns import Turns
from zarrboost.params import Params
from zarrboost.pool.folds import Fold
from zarrboost.pool.pool import Pool
from zarrboost.pool.splitting.folding import Folding, Splits, make_folds
from zarrboost.train.boosting import Boosting
from zarrboost.train.caching import open_cache, plan_cache
from zarrboost.train.checkpoints.checkpointer import Checkpointer
from zarrboost.train.fits import Fit
from zarrboost.train.monitoring.monitor import Callback
from zarrboost.train.monitoring.progress import Progress
from zarrboost.train.setup.opening import Held, Opened, profile_folds
from zarrboost.train.setup.plan import SHARE_FOR_TREES, Concurrency
from zarrboost.train.setup.preparation import Prepared, prepare

_FOLDS_PER_PROFILE = 16
_LEAST_VALUES = 1_000_000  # of a table, below which fits on several threads would only wait for Python
_MOST_IDLING = 1.2
_Done = tuple[int, Result]  # a trial's number, and its result on some folds


class _Task(NamedTuple):
    """A task is those of a trial's folds that are loaded at once."""

    number: int  # of the trial
    trial: Trial
    positions: Sequence[int]  # among its folds
    copies: FoldCopies | None  # which are freed when the last task that has them ends


class _Room(NamedTuple):
    """How the tasks share the threads and the memory."""

    n_abreast: int  # tasks
    most_at_once: int  # of a task's fits
    holds_all: bool  # that the loaded fits keep, so that none has to rest


def open_for_study(pool: Pool, params: Params, task: str, executor: Executor) -> Opened:
    """Open a pool from `with_folds`. A study's candidates must agree with `params` in their `reading`."""
    with stages.timing("survey"):
        return Opened(pool, [], replace(params, use_best_model=False), task, None, executor, True)


class Study(ExitStack):
    def __init__(
        self, pool: Pool, opened: Opened, folding: Folding, splits: Splits | None, params: Params, executor: Executor
    ) -> None:
        super().__init__()
        self.opened = opened
        with stages.timing("survey"):
            self.folds = make_folds(opened.learn, folding, splits, opened.has_classes)
        self._folder = checkpoint_folder(params, pool, self.opened)
        self._executor = executor_for(self.opened, executor)
        self._blocks = self.enter_context(SharedBlocks(self._executor))
        self._profiles = lru_cache(2)(self._profile)
        self._by_name: dict[str, Fold] = {}
        self._lock, self._cancelled = threading.Lock(), threading.Event()
        self.checkpointers: list[Checkpointer] = []  # to be discarded when the whole job is safe

    def run(self, trials: Sequence[Trial], counter: TreeCounter) -> list[Result]:
        """Fit the trials. With early stopping or callbacks, which go by the mean, a trial's folds advance together."""
        n_loaded = self._most_loaded(trials)
        most = max(min(self._executor.threads, n_loaded), 1)
        shares_threads = len(trials) == 1 and most > 1  # evenly among the one trial's folds, however many
        together = [
            bool(trial.callbacks or trial.patience or shares_threads) and not trial.folds_stop_alone for trial in trials
        ]
        # A model records a digest of its rows, which a copy would change. Each fit checks again whether it can copy.
        copied = [n_loaded > 0 and not trial.keeps_models and can_be_copied(self._first_fit(trial)) for trial in trials]
        n_tasks = sum(1 if in_step else len(trial.folds) for trial, in_step in zip(trials, together))
        n_abreast = max(n for n in range(1, min(most, n_tasks) + 1) if -(-n_tasks // n) * n <= _MOST_IDLING * n_tasks)
        room = _Room(n_abreast, most // n_abreast, holds_all=n_loaded > 0)
        with stages.timing("train"):
            done = self._map(partial(self._run_task, room, counter), _tasks(trials, together, copied), n_abreast)
        results: dict[int, Result] = {}
        for number, found in done:
            if before := results.get(number):
                found = found._replace(
                    histories=before.histories + found.histories, models=before.models + found.models
                )
            results[number] = found
        return [results[number] for number in range(len(trials))]

    def _most_loaded(self, trials: Sequence[Trial]) -> int:
        """Count the trials that memory has room for, with copies of their rows. Give 0 to run them as plain fits.

        Threads lose less time to each other on fits of their own than on parts of one.
        """
        executor, learn = self._executor, self.opened.learn
        n_values = learn.n_rows * len(learn.schema.names)
        if executor.on_cluster or executor.memory_limit or executor.gpu is not None or self._folder:
            return 0
        if n_values < _LEAST_VALUES or any(trial.params.preset or trial.params.blend for trial in trials):
            return 0
        row_bytes = 4 * n_values + 100 * learn.n_rows
        table_bytes = max(self._first_fit(trial).most_table_bytes for trial in trials) if learn.schema.categories else 0
        return executor.budget().room // ((4 * row_bytes + table_bytes) * max(len(trial.folds) for trial in trials))

    def _first_fit(self, trial: Trial) -> Prepared:
        return prepare(self.opened, trial.params, self._held(trial.folds, 0))

    def _map(self, run: Callable[[_Task], _Done], tasks: Iterable[_Task], n_threads: int) -> list[_Done]:
        """Run the tasks. Their fits stop within a few trees when the caller is interrupted or one of them fails."""
        if n_threads == 1:
            return [run(task) for task in tasks]
        threads = ThreadPoolExecutor(n_threads, "zarrboost-study")
        try:
            futures = [threads.submit(contextvars.copy_context().run, run, task) for task in tasks]
            return [future.result() for future in futures]
        finally:
            self._cancelled.set()
            threads.shutdown(cancel_futures=True)
            self._cancelled.clear()

    def _run_task(self, room: _Room, counter: TreeCounter, task: _Task) -> _Done:
        n_fits = len(task.positions)
        at_once = min(room.most_at_once, n_fits)
        n_resting = 0 if room.holds_all else n_fits - 1
        concurrency = Concurrency(
            n_running=(n_fits - n_resting) * room.n_abreast,
            n_resting=n_resting,
            threads=self._executor.threads // (room.n_abreast * at_once) if room.n_abreast * at_once > 1 else None,
        )
        with ExitStack() as stack:
            with self._lock:
                started = [self._start(stack, task, at, concurrency) for at in task.positions]
            run = Run(task.trial, started, counter)
            turns = stack.enter_context(closing(Turns(at_once, rests=n_resting > 0)))
            while run.goes_on:
                if self._cancelled.is_set():
                    raise CancelledError
                turns.advance(run.fits, run.target)
                run.check_progress()
                self._require_room_for_trees(run.fits)
            self.checkpointers += [checkpointer for _, checkpointers in started for checkpointer in checkpointers]
            result = run.conclude(rests=n_resting > 0)
        if task.trial.is_applied:
            self._require_room_to_apply(result.models[0], len(task.trial.folds))
        return task.number, result

    def _require_room_for_trees(self, fits: Sequence[Fit]) -> None:
        """Refuse folds whose trees outgrow their share of the memory. Those of one count as a plain fit's result."""
        self._executor.budget().require(
            SHARE_FOR_TREES * sum(fit.tree_bytes for fit in fits[1:]),
            f"for {len(fits)} folds that advance together and keep their trees",
            ", or use fewer folds, smaller trees, or neither early stopping nor callbacks",
        )

    def _require_room_to_apply(self, model: Model, n_folds: int) -> None:
        """Refuse as soon as one fold's model shows that there is no room for all their tables and lookups."""
        self._executor.budget().require(
            2 * n_folds * sum(table.nbytes for table in model.tables.values()),
            f"for the tables of categories in the models of {n_folds} folds",
            ", or use fewer folds, or lower ctr_leaf_count_limit",
        )

    def _start(self, stack: ExitStack, task: _Task, position: int, concurrency: Concurrency) -> Started:
        """Load the fit on one of the trial's folds, or take it up from its checkpoint."""
        params = task.trial.params
        if not task.trial.folds_stop_alone:
            params = replace(params, early_stopping_rounds=None, use_best_model=False)
        held = self._held(task.trial.folds, position)
        prepared = prepare(self.opened, params, held)
        if params.preset:
            prepared = prepare(self.opened, preset_choice(prepared, self.opened.task, self._executor), held)
        job = Job(
            self.opened, params, held, self._executor, self._folder, partial(self._load, concurrency, task.copies)
        )
        fit, checkpointers = start_any(stack, job, prepared, held, alone=False)
        if concurrency.n_resting:
            fit.rest()
        return Started(fit, checkpointers)

    def _load(
        self,
        concurrency: Concurrency,
        copies: FoldCopies | None,
        stack: ExitStack,
        prepared: Prepared,
        callbacks: Sequence[Callback],
        progress: Progress | None,
    ) -> Boosting:
        """Begin a fit on the shared blocks or a copy of its fold. One that continues a model reads its own rows."""
        copies = copies if can_be_copied(prepared) else None
        planned = plan_cache(prepared, self._executor, replace(concurrency, has_own_rows=copies is not None))
        if not prepared.earlier:
            planned = self._blocks.lend(planned)
        if copies:
            planned = copies.lend(planned)
        boosting = Boosting(open_cache(stack, prepared, self._executor, planned), callbacks, progress)
        arena = stack.enter_context(closing(Arena(planned.plan.cache_ceiling, prepared.params.work_dir)))
        for generator in boosting.generators:
            generator.spill_to(arena)
        return boosting

    def _held(self, folds: Sequence[Fold], position: int) -> Held:
        first = position - position % _FOLDS_PER_PROFILE
        some = folds[first : first + _FOLDS_PER_PROFILE]
        self._by_name |= {fold.name: fold for fold in some}
        return self._profiles(tuple(fold.name for fold in some))[position - first]

    def _profile(self, names: Sequence[str]) -> list[Held]:
        return profile_folds(self.opened, self.folds.dataset, [self._by_name[name] for name in names])


def _tasks(trials: Sequence[Trial], together: Sequence[bool], copied: Sequence[bool]) -> Iterator[_Task]:
    """Order the work so that the tasks which share blocks, or a fold's copy, follow each other.

    A trial's folds stay in their order.
    """
    by_kind: dict[object, list[int]] = {}
    for number, trial in enumerate(trials):
        kind = trial.params.binning(), together[number], copied[number], *(fold.name for fold in trial.folds)
        by_kind.setdefault(kind, []).append(number)
    for numbers in by_kind.values():
        first = numbers[0]
        all_positions = range(len(trials[first].folds))
        for positions in [all_positions] if together[first] else [[at] for at in all_positions]:
            copies = FoldCopies() if copied[first] else None
            yield from (_Task(number, trials[number], positions, copies) for number in numbers)
