"""`Study`: fits of several candidates on the folds of one table, which is surveyed and loaded once."""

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
from zarrboost.engine.budget import MB
from zarrboost.engine.executor import Executor
from zarrboost.model.ensemble import Model
from zarrboost.params import Params
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.folding import Folding, Splits, make_folds
from zarrboost.pool.folds import Fold
from zarrboost.pool.pool import Pool
from zarrboost.train.boosting import Boosting, Company, Shortcut, most_table_bytes, most_tree_bytes
from zarrboost.train.checkpoint import Checkpointer
from zarrboost.train.fit import checkpoint_folder, executor_for, preset_choice
from zarrboost.train.fold_copies import FoldCopies, can_be_copied
from zarrboost.train.monitor import Callback
from zarrboost.train.opening import Held, Opened, survey_folds
from zarrboost.train.plan import SHARE_FOR_TREES
from zarrboost.train.preparation import Prepared, prepare
from zarrboost.train.resuming import Job, start
from zarrboost.train.sharing import SharedBlocks
from zarrboost.train.validation.packs import MOST_FITS, Pack
from zarrboost.train.validation.trials import Result, Run, Tally, Trial
from zarrboost.train.validation.turns import Turns

_FOLDS_PER_SURVEY = 16
_LEAST_VALUES = 1_000_000  # of a table, below which fits on several threads would only wait for Python
_MOST_IDLING = 1.2
_MOST_KEPT = 200 * MB
_Results = dict[int, Result]  # by trial


class _Team(NamedTuple):
    """Trials that are loaded at once, on the same of their folds."""

    numbers: Sequence[int]
    places: Sequence[int]
    copies: FoldCopies | None = None  # which are freed when the last team that has them ends


class _Job(NamedTuple):
    trials: Sequence[Trial]
    tally: Tally
    callbacks: Sequence[Callback]
    models: bool
    applied: bool
    alone: bool
    has_room: bool  # for all that its loaded fits hold
    n_abreast: int  # teams
    most_at_once: int  # of a team's packs


class Study(ExitStack):
    def __init__(
        self, pool: Pool, folding: Folding, splits: Splits | None, params: Params, task: str, executor: Executor
    ) -> None:
        """The pool and the `splits` are from `with_folds`. Candidates must agree with `params` in their `reading`."""
        super().__init__()
        with stages.timing("survey"):
            self.opened = Opened(pool, [], replace(params, use_best_model=False), task, None, executor, True)
            self.folds = make_folds(self.opened.learn, folding, splits, self.opened.has_classes)
        self._folder, self._executor = (
            checkpoint_folder(params, pool, self.opened),
            executor_for(self.opened, executor),
        )
        self._blocks = self.enter_context(SharedBlocks(self._executor))
        self._surveys = lru_cache(2)(self._survey)
        self._by_name: dict[str, Fold] = {}
        self._lock, self._cancelled = threading.Lock(), threading.Event()
        self.checkpointers: list[Checkpointer] = []  # to be discarded when the whole job is safe

    @property
    def learn(self) -> Dataset:
        return self.opened.learn

    def run(
        self,
        trials: Sequence[Trial],
        tally: Tally,
        callbacks: Sequence[Callback] = (),
        *,
        models: bool = False,
        applied: bool = False,
        alone: bool = False,
    ) -> list[Result]:
        """Early stopping and callbacks go by the folds' mean, so with them a trial's folds advance together.

        A fold that is `alone` stops by its own held-out rows, as a plain fit does by its eval set. `models` that are
        to be `applied` side by side must fit the memory together.
        """
        together = [bool(callbacks or trial.params.early_stopping_rounds) and not alone for trial in trials]
        n_loaded = self._most_loaded(trials)
        most = max(min(self._executor.threads, n_loaded), 1)
        if len(trials) == 1 and most > 1 and not alone:  # its folds then share the threads evenly, however many
            together = [True]
        # A model records a digest of its rows, which a copy would change.
        copied = [bool(n_loaded) and not (models or trial.unscored) and self._can_copy(trial) for trial in trials]
        alike = _alike(trials, together, copied)
        count = sum(len(team.numbers) for team in alike)
        counts = range(1, 2 if callbacks else min(most, count) + 1)
        n_abreast = max(n for n in counts if -(-count // n) * n <= _MOST_IDLING * count)
        teams = _divided(alike, copied, min(max(n_loaded // n_abreast, 1), MOST_FITS), n_abreast)
        job = _Job(
            trials=trials,
            tally=tally,
            callbacks=callbacks,
            models=models,
            applied=applied,
            alone=alone,
            has_room=n_loaded > 0,
            n_abreast=n_abreast,
            most_at_once=most // n_abreast,
        )
        results = [Result() for _ in trials]
        with stages.timing("train"):
            for of_team in self._map(partial(self._run_team, job), teams, n_abreast):
                for number, found in of_team.items():
                    before = results[number]
                    results[number] = replace(
                        found,
                        histories=before.histories + found.histories,
                        models=before.models + found.models,
                        unscored=before.unscored + found.unscored,
                    )
        return results

    def _most_loaded(self, trials: Sequence[Trial]) -> int:
        """The trials that memory has room for, with copies of their rows. 0 if they are to run as plain fits do.

        Threads lose less time to each other on fits of their own than on parts of one.
        """
        executor, learn = self._executor, self.learn
        n_values = learn.n_rows * len(learn.schema.names)
        if executor.on_cluster or executor.memory_limit or executor.gpu is not None or self._folder:
            return 0
        if n_values < _LEAST_VALUES or any(trial.params.preset for trial in trials):
            return 0
        row_bytes = 4 * n_values + 100 * learn.n_rows
        table_bytes = max(map(most_table_bytes, map(self._first_fit, trials))) if learn.schema.categories else 0
        return executor.budget().room // ((4 * row_bytes + table_bytes) * max(len(trial.folds) for trial in trials))

    def _first_fit(self, trial: Trial) -> Prepared:
        return prepare(self.opened, trial.params, self._held(trial.folds, 0))

    def _can_copy(self, trial: Trial) -> bool:
        """By its first fold. Each fit decides again for itself."""
        return can_be_copied(self._first_fit(trial))

    def _map(self, run: Callable[[_Team], _Results], teams: Iterable[_Team], count: int) -> list[_Results]:
        if count == 1:
            return [run(team) for team in teams]
        with closing(_Threads(count, self._cancelled)) as threads:
            futures = [threads.submit(partial(contextvars.copy_context().run, partial(run, team))) for team in teams]
            return [future.result() for future in futures]

    def _run_team(self, job: _Job, team: _Team) -> _Results:
        at_once, n_fits = min(job.most_at_once, len(team.places)), len(team.numbers) * len(team.places)
        threads = self._executor.threads // (job.n_abreast * at_once) if job.n_abreast * at_once > 1 else None
        n_resting = 0 if job.has_room else n_fits - 1
        company = Company(self._blocks, (n_fits - n_resting) * job.n_abreast, threads, team.copies, n_resting)
        with ExitStack() as stack:
            with self._lock:
                runs = [self._begin(stack, job, job.trials[number], team.places, company) for number in team.numbers]
            turns = stack.enter_context(closing(Turns(at_once, rests=n_resting > 0)))
            while going := [run for run in runs if run.goes_on]:
                if self._cancelled.is_set():
                    raise CancelledError
                turns.advance([Pack({run.fits[at]: run.target for run in going}) for at in range(len(team.places))])
                for run in going:
                    run.take_stock()
                self._require_room_for_trees([fit for run in runs for fit in run.fits])
            self.checkpointers += [fit.checkpointer for run in runs for fit in run.fits if fit.checkpointer]
            results = {number: run.conclude(job.models, n_resting > 0) for number, run in zip(team.numbers, runs)}
        for number, result in results.items() if job.applied else ():
            self._require_room_to_apply(result.models[0], len(job.trials[number].folds))
        return results

    def _require_room_for_trees(self, fits: Sequence[Boosting]) -> None:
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

    def _begin(self, stack: ExitStack, job: _Job, trial: Trial, places: Sequence[int], company: Company) -> Run:
        params, patience = trial.params, None if job.alone else trial.params.early_stopping_rounds
        params = params if job.alone else replace(params, early_stopping_rounds=None, use_best_model=False)
        fits = []
        for at in places:
            held = self._held(trial.folds, at)
            prepared = self._prepare(params, held)
            shortcut = self._shortcut(job, trial, prepared, at)
            begin = partial(Boosting, executor=self._executor, company=company, shortcut=shortcut)
            asked = Job(self.opened, params, held, self._executor)
            fits.append(start(stack, asked, prepared, self._folder, begin, alone=False))
            if company.n_resting:
                fits[-1].rest()
        return Run(trial, fits, patience, job.callbacks, job.tally)

    def _prepare(self, params: Params, held: Held) -> Prepared:
        prepared = prepare(self.opened, params, held)
        if params.preset:
            prepared = prepare(self.opened, preset_choice(prepared, self.opened.task, self._executor), held)
        return prepared

    def _shortcut(self, job: _Job, trial: Trial, prepared: Prepared, place: int) -> Shortcut | None:
        """Curves are skipped only if there is room to keep the trees of all the job's fits, were they like this one."""
        if trial.unscored:
            return Shortcut(trees=trial.unscored[place])
        if trial.needs_curves or trial.params.early_stopping_rounds or trial.params.preset or self._folder:
            return None
        n_bytes = sum(own.size for own in job.trials) * most_tree_bytes(prepared)
        affordable = n_bytes <= min(_MOST_KEPT, self._executor.in_process().budget().room // 16)
        return Shortcut(scored_after=trial.n_trees or trial.params.iterations) if affordable else None

    def _held(self, folds: Sequence[Fold], place: int) -> Held:
        first = place - place % _FOLDS_PER_SURVEY
        some = folds[first : first + _FOLDS_PER_SURVEY]
        self._by_name |= {fold.name: fold for fold in some}
        return self._surveys(tuple(fold.name for fold in some))[place - first]

    def _survey(self, names: Sequence[str]) -> list[Held]:
        return survey_folds(self.opened, self.folds.dataset, [self._by_name[name] for name in names])


def _alike(trials: Sequence[Trial], together: Sequence[bool], copied: Sequence[bool]) -> list[_Team]:
    """The largest teams that could be. Those of one binning are neighbours, and a trial's folds stay in order."""
    kinds: dict[object, list[int]] = {}
    for number, trial in enumerate(trials):
        kind = trial.params.binning(), together[number], copied[number], *(fold.name for fold in trial.folds)
        kinds.setdefault(kind, []).append(number)
    teams = []
    for numbers in kinds.values():
        places = range(len(trials[numbers[0]].folds))
        teams += [_Team(numbers, places)] if together[numbers[0]] else [_Team(numbers, [at]) for at in places]
    return teams


def _divided(alike: Sequence[_Team], copied: Sequence[bool], most: int, n_abreast: int) -> Iterator[_Team]:
    """Only trials that share a copy gain by being a team. The last teams are small, so that none ends long after."""
    left = sum(len(team.numbers) for team in alike)
    for numbers, places, _ in alike:
        copies = FoldCopies() if copied[numbers[0]] else None
        while numbers:
            size = min(most if copies else 1, len(numbers), -(-left // n_abreast))
            yield _Team(numbers[:size], places, copies)
            numbers, left = numbers[size:], left - size


class _Threads(ThreadPoolExecutor):
    """When the caller is interrupted or a fit fails, the others stop within a few trees."""

    def __init__(self, count: int, cancelled: threading.Event) -> None:
        super().__init__(count, "zarrboost-study")
        self._cancelled = cancelled

    def close(self) -> None:
        self._cancelled.set()
        self.shutdown(cancel_futures=True)
        self._cancelled.clear()
