"""`Trial`: one candidate on some folds, and `Run`, which follows its fits and says when they are to stop."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import NamedTuple

from zarrboost.jobs.resuming import Started
from zarrboost.losses.base import Metric
from zarrboost.model.ensemble import History, Model
from zarrboost.model_selection.curves import extend_means
from zarrboost.params import Params
from zarrboost.pool.folds import Fold
from zarrboost.train.monitoring.monitor import Callback, IterationInfo, all_go_on
from zarrboost.train.monitoring.progress import Progress
from zarrboost.train.monitoring.stopping import Stopping

_STRIDE = 10  # trees that a fold grows before the next has its turn


class Trial(NamedTuple):
    """A trial fits one candidate on some folds."""

    params: Params
    folds: Sequence[Fold]
    n_trees: int | None = None  # at which it ends, if before its `iterations`
    callbacks: Sequence[Callback] = ()  # which are told of the folds' mean
    keeps_models: bool = False
    is_applied: bool = False  # its models, side by side, so that they must fit the memory together
    folds_stop_alone: bool = False  # each by its own held-out rows, as a plain fit does by its eval set

    @property
    def patience(self) -> int | None:
        """The number of trees without a better mean after which all folds stop."""
        return None if self.folds_stop_alone else self.params.early_stopping_rounds

    @property
    def size(self) -> int:
        """The number of trees that the trial grows on all its folds together."""
        return len(self.folds) * (self.n_trees or self.params.iterations)


class Result(NamedTuple):
    """The outcome of a trial, with a history and perhaps a model for each fold."""

    histories: list[History]
    models: list[Model]  # if it keeps them
    metric: Metric  # which decides
    learning_rate: float


class TreeCounter:
    """This counts all the trees of a job on one progress bar."""

    def __init__(self, progress: Progress, total: int) -> None:
        self._progress, self._done, self._lock = progress, 0, threading.Lock()
        progress.restart(total)

    def add(self, n_trees: int, history: History) -> None:
        metric, curve = next(iter([*history.values()][-1].items()))
        with self._lock:
            self._done += n_trees
            self._progress.update(self._done, metric, {"held out": curve[-1]})


class Run:
    """A run follows those of a trial's fits that stop together, by their mean."""

    def __init__(self, trial: Trial, started: Sequence[Started], counter: TreeCounter) -> None:
        self.fits = fits = [fit for fit, _ in started]
        self._started = started
        self._trial, self._counter = trial, counter
        self._stopping = Stopping(fits[0].prepared.metrics[0].higher_is_better, trial.patience)
        planned = max(fit.prepared.params.iterations for fit in fits)  # a preset may choose differently for each fold
        self._last = min(trial.n_trees or planned, planned)
        self._stride = min(trial.patience or _STRIDE, _STRIDE)
        self._means: History = {}
        self._n_trees, self._wanted = 0, True  # that count, and whether more would
        self._counted = 0  # trees that the bar shows
        self._bar_total = trial.size // len(trial.folds) * len(fits)

    @property
    def goes_on(self) -> bool:
        return self._wanted and self._n_trees < self._last

    @property
    def target(self) -> int:
        """The number of trees that the fits are to have when their progress is next checked."""
        return min(self._n_trees + self._stride, self._last)

    def check_progress(self) -> None:
        reached = min(max(fit.monitor.n_trees for fit in self.fits), self.target)
        self._wanted = reached > self._n_trees
        while self._wanted and self._n_trees < reached:
            extend_means(self._means, [fit.monitor.history for fit in self.fits])
            self._n_trees += 1
            info = IterationInfo(self._n_trees, self._means, self.fits[0].monitor.settings)
            is_wanted = all_go_on(self._trial.callbacks, info)
            improving = self._stopping.goes_on(next(iter(self._means["validation"].values()))[-1])
            self._wanted = improving and is_wanted
        done = self._bar_total * self._n_trees // self._last if self._wanted else self._bar_total
        self._counter.add(done - self._counted, self._means)
        self._counted = done

    def conclude(self, rests: bool) -> Result:
        """Collect the fits' results. If each `rests` after it is saved, the next has its memory."""
        made, prepared = [], self.fits[0].prepared
        for fit, checkpointers in self._started:
            fit.monitor.cut(self._n_trees)
            for checkpointer in checkpointers:
                checkpointer.save()
            if self._trial.keeps_models:
                made.append(fit.model())
            else:
                fit.monitor.conclude(False)
            if rests:
                fit.rest()
        histories = [fit.monitor.history for fit in self.fits]
        return Result(histories, made, prepared.metrics[0], prepared.objective.learning_rate)
