"""`Study`: fits of several candidates on the folds of one table, which is surveyed and loaded once."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple

from zarrboost import stages
from zarrboost.engine.executor import Executor
from zarrboost.losses.base import Metric
from zarrboost.model.ensemble import History, Model
from zarrboost.params import Params
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.folding import Folding, Splits, make_folds
from zarrboost.pool.folds import Fold
from zarrboost.pool.pool import Pool
from zarrboost.train.boosting import Boosting, Company
from zarrboost.train.checkpoint import Checkpointer
from zarrboost.train.fit import checkpoint_folder, executor_for, preset_choice
from zarrboost.train.monitor import Callback, IterationInfo
from zarrboost.train.opening import Held, Opened, survey_folds
from zarrboost.train.preparation import prepare
from zarrboost.train.progress import Progress
from zarrboost.train.sharing import SharedBlocks
from zarrboost.train.stopping import Stopping
from zarrboost.train.validation.curves import extend_means
from zarrboost.train.validation.turns import Turns

_STRIDE = 10  # trees that a fold grows before the next has its turn
_FOLDS_PER_SURVEY = 16
_LEAST_VALUES = 1_000_000  # of a table, below which fits on several threads would only wait for Python
_MOST_IDLING = 1.2


class Trial(NamedTuple):
    """One candidate on some folds. It ends after `n_trees`, which may be fewer than its parameters plan for."""

    params: Params
    folds: Sequence[Fold]
    n_trees: int | None = None

    @property
    def size(self) -> int:
        return len(self.folds) * (self.n_trees or self.params.iterations)


@dataclass
class Result:
    """By fold."""

    histories: list[History] = field(default_factory=list)
    models: list[Model] = field(default_factory=list)  # if they were asked for
    metric: Metric | None = None  # which decides
    learning_rate: float = 0.0


class Tally:
    """Counts all the trees of a job on one bar."""

    def __init__(self, progress: Progress, total: int) -> None:
        self._progress, self._done, self._lock = progress, 0, threading.Lock()
        progress.restart(total)

    def add(self, n_trees: int, history: History) -> None:
        metric, curve = next(iter([*history.values()][-1].items()))
        with self._lock:
            self._done += n_trees
            self._progress.update(self._done, metric, {"held out": curve[-1]})


class Study(ExitStack):
    def __init__(
        self, pool: Pool, folding: Folding, splits: Splits | None, params: Params, task: str, executor: Executor
    ) -> None:
        """The pool and the `splits` are from `with_folds`. Candidates must agree with `params` in their `reading`."""
        super().__init__()
        with stages.timing("survey"):
            self._opened = Opened(pool, [], replace(params, use_best_model=False), task, None, executor, True)
            self.folds = make_folds(self._opened.learn, folding, splits)
        self._folder, self._executor = (
            checkpoint_folder(params, pool, self._opened),
            executor_for(self._opened, executor),
        )
        self._blocks = self.enter_context(SharedBlocks(self._executor))
        self._surveys = lru_cache(2)(self._survey)
        self._by_name: dict[str, Fold] = {}
        self._lock, self._cancelled = threading.Lock(), threading.Event()
        self.checkpointers: list[Checkpointer] = []  # to be discarded when the whole job is safe

    @property
    def learn(self) -> Dataset:
        return self._opened.learn

    def run(
        self,
        trials: Sequence[Trial],
        tally: Tally,
        callbacks: Sequence[Callback] = (),
        *,
        models: bool = False,
        alone: bool = False,
    ) -> list[Result]:
        """Early stopping and callbacks go by the folds' mean, so with them a trial's folds advance together.

        A fold that is `alone` stops by its own held-out rows, as a plain fit does by its eval set.
        """
        together = [bool(callbacks or trial.params.early_stopping_rounds) and not alone for trial in trials]
        most = self._most_abreast(trials)
        if len(trials) == 1 and most > 1 and not alone:  # its folds then share the threads evenly, however many
            together = [True]
        teams = [
            (number, trial, places)
            for number, (trial, as_one) in enumerate(zip(trials, together))
            for places in ([range(len(trial.folds))] if as_one else [[at] for at in range(len(trial.folds))])
        ]
        n_teams, counts = len(teams), range(1, 2 if callbacks else min(most, len(teams)) + 1)
        n_abreast = max(count for count in counts if -(-n_teams // count) * count <= _MOST_IDLING * n_teams)
        run = partial(self._run_team, n_abreast, most // n_abreast, tally, callbacks, models, alone)
        results = [Result() for _ in trials]
        with stages.timing("train"):
            for (number, _, _), found in zip(teams, self._map(run, [team[1:] for team in teams], n_abreast)):
                before = results[number]
                results[number] = replace(
                    found, histories=before.histories + found.histories, models=before.models + found.models
                )
        return results

    def _most_abreast(self, trials: Sequence[Trial]) -> int:
        """Threads lose less time to each other on fits of their own than on parts of one."""
        executor, learn = self._executor, self.learn
        n_values = learn.n_rows * len(learn.schema.names)
        if executor.on_cluster or executor.memory_limit or executor.gpu is not None or self._folder:
            return 1
        if n_values < _LEAST_VALUES or any(trial.params.preset for trial in trials):
            return 1
        fit_bytes = (4 * n_values + 100 * learn.n_rows) * max(len(trial.folds) for trial in trials)
        return max(min(executor.threads, executor.budget().room // (4 * fit_bytes)), 1)

    def _map(
        self, run: Callable[[Trial, Sequence[int]], Result], teams: Sequence[tuple[Trial, Sequence[int]]], count: int
    ) -> list[Result]:
        if count == 1:
            return [run(*team) for team in teams]
        with closing(_Threads(count, self._cancelled)) as threads:
            futures = [threads.submit(partial(contextvars.copy_context().run, partial(run, *team))) for team in teams]
            return [future.result() for future in futures]

    def _run_team(
        self,
        n_abreast: int,
        most_at_once: int,
        tally: Tally,
        callbacks: Sequence[Callback],
        models: bool,
        alone: bool,
        trial: Trial,
        places: Sequence[int],
    ) -> Result:
        """`n_abreast` teams run at once, and of this one's fits `most_at_once`."""
        at_once = min(most_at_once, len(places))
        threads = self._executor.threads // (n_abreast * at_once) if n_abreast * at_once > 1 else None
        company = Company(self._blocks, len(places) * n_abreast, threads, may_copy=threads is not None and not models)
        patience = trial.params.early_stopping_rounds
        params = trial.params if alone else replace(trial.params, early_stopping_rounds=None, use_best_model=False)
        with ExitStack() as stack:
            with self._lock:
                fits = [self._start(stack, params, self._held(trial.folds, at), company) for at in places]
            metric = fits[0].prepared.metrics[0]
            stopping = Stopping(metric.higher_is_better, None if alone else patience)
            turns = stack.enter_context(closing(Turns(fits, at_once)))
            n_trees = self._advance(turns, trial, stopping, callbacks, tally)
            for fit in fits:
                fit.monitor.cut(n_trees)
                if fit.checkpointer:
                    fit.checkpointer.save()
                    self.checkpointers.append(fit.checkpointer)
                if not models:
                    fit.monitor.conclude(False)
            made = [fit.model() for fit in fits] if models else []
        return Result([fit.monitor.history for fit in fits], made, metric, fits[0].prepared.objective.learning_rate)

    def _start(self, stack: ExitStack, params: Params, held: Held, company: Company) -> Boosting:
        prepared = prepare(self._opened, params, held)
        if params.preset:
            prepared = prepare(self._opened, preset_choice(prepared, self._opened.task, self._executor), held)
        return Boosting(stack, prepared, self._executor, folder=self._folder, company=company)

    def _advance(
        self, turns: Turns, trial: Trial, stopping: Stopping, callbacks: Sequence[Callback], tally: Tally
    ) -> int:
        """Gives the number of trees that count. A preset may have chosen another number for each fold."""
        fits = turns.fits
        planned = max(fit.prepared.params.iterations for fit in fits)
        last, stride = min(trial.n_trees or planned, planned), min(stopping.patience or _STRIDE, _STRIDE)
        means: History = {}
        n_trees, counted, goes_on, worth = 0, 0, True, trial.size // len(trial.folds) * len(fits)
        while goes_on and n_trees < last:
            if self._cancelled.is_set():
                raise CancelledError
            turns.advance(min(n_trees + stride, last))
            reached = min(max(fit.monitor.n_trees for fit in fits), n_trees + stride, last)
            goes_on = reached > n_trees
            while goes_on and n_trees < reached:
                extend_means(means, [fit.monitor.history for fit in fits])
                n_trees += 1
                info = IterationInfo(n_trees, means, fits[0].monitor.settings)
                answers = [callback.after_iteration(info) for callback in callbacks]
                improving = stopping.goes_on(next(iter(means["validation"].values()))[-1])
                goes_on = improving and all(answer is None or answer for answer in answers)
            done = worth * n_trees // last if goes_on else worth
            tally.add(done - counted, means)
            counted = done
        return n_trees

    def _held(self, folds: Sequence[Fold], place: int) -> Held:
        first = place - place % _FOLDS_PER_SURVEY
        some = folds[first : first + _FOLDS_PER_SURVEY]
        self._by_name |= {fold.name: fold for fold in some}
        return self._surveys(tuple(fold.name for fold in some))[place - first]

    def _survey(self, names: Sequence[str]) -> list[Held]:
        return survey_folds(self._opened, self.folds.dataset, [self._by_name[name] for name in names])


class _Threads(ThreadPoolExecutor):
    """When the caller is interrupted or a fit fails, the others stop within a few trees."""

    def __init__(self, count: int, cancelled: threading.Event) -> None:
        super().__init__(count, "zarrboost-study")
        self._cancelled = cancelled

    def close(self) -> None:
        self._cancelled.set()
        self.shutdown(cancel_futures=True)
        self._cancelled.clear()
