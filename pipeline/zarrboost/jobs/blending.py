"""Training a blend: each member is an ordinary fit, and their mean is then scored tree by tree."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from zarrboost import input_warnings
from zarrboost.apply.applier import Applier
from zarrboost.apply.evaluation import staged_summaries
from zarrboost.documents import Document
from zarrboost.engine.executor import Executor
from zarrboost.engine.rounds import Report
from zarrboost.jobs.resuming import Job, Started, start
from zarrboost.model.blends import mean_of
from zarrboost.model.ensemble import History, Model
from zarrboost.params import differences, members_of
from zarrboost.train.checkpoints.checkpointer import Checkpointer
from zarrboost.train.fits import Fit
from zarrboost.train.measure import MetricValues
from zarrboost.train.monitoring.monitor import Callback, IterationInfo, Monitor, all_go_on
from zarrboost.train.monitoring.progress import say
from zarrboost.train.setup.opening import Held
from zarrboost.train.setup.preparation import Prepared, prepare


class Blend(Fit):
    """A fit whose trees are all grown. It records their metrics one by one, and so can be cut as any fit can."""

    def __init__(self, prepared: Prepared, members: Sequence[Model], executor: Executor, report: Report) -> None:
        self._n_earlier = len(prepared.earlier.model.trees) if prepared.earlier else 0
        others = [differences(members[0].params, member.params) for member in members[1:]]
        mean = mean_of(members, self._n_earlier)
        self._model = replace(mean, params=mean.params | {"blend": others} if others else mean.params)
        params = replace(prepared.params, iterations=len(mean.trees) - self._n_earlier, early_stopping_rounds=None)
        self.prepared = replace(prepared, params=params)
        self.monitor = Monitor(self.prepared, (), None)
        self.report = report
        self.tree_bytes = sum(prepared.tree_bytes(tree.n_leaves) for tree in mean.trees)
        self._metrics = self._score(Applier.of(mean, replace(executor, gpu=None)))

    def step(self) -> None:
        self.monitor.record(self._metrics[self.monitor.n_trees])

    def rest(self) -> None:
        """Do nothing, since no rows are loaded."""

    def model(self) -> Model:
        n_trees, best = self._conclude()
        model = self._model.between(0, self._n_earlier + n_trees)
        return replace(model, history=self.monitor.history, best_iteration=best)

    def _score(self, applier: Applier) -> list[MetricValues]:
        """Compute each data set's metrics after each of the fit's trees."""
        prepared = self.prepared
        held_out = [prepared.learn.only(fold_weights=prepared.fold.held_out)] if prepared.fold else []
        ends = list(range(self._n_earlier + 1, len(applier.model.trees) + 1))
        blocks, curves = applier.blocks(prepared.objective.target), []
        for dataset, metrics in zip([*prepared.datasets, *held_out], prepared.metrics_by_data_set):
            rows = applier.narrowed(dataset.only(), list(dataset.reading.roles))
            stages = staged_summaries(applier.forest, blocks, rows, metrics, ends)
            curves.append([[metric.value(own) for metric, own in zip(metrics, sums)] for sums in stages])
        return list(map(list, zip(*curves)))


class _Relay:
    """A callback that shows the members to the user's callbacks as one fit, each with its own metrics."""

    def __init__(self, callbacks: Sequence[Callback], settings: Document) -> None:
        self._callbacks, self._settings = callbacks, settings
        self._history: History = {}
        self._n_finished = 0  # the trees of earlier members
        self.goes_on = True

    def after_iteration(self, info: IterationInfo) -> bool:
        self._extend(info.metrics)
        shown = IterationInfo(self._n_finished + info.iteration, self._history, self._settings)
        self.goes_on = all_go_on(self._callbacks, shown)
        return self.goes_on

    def end_member(self, monitor: Monitor) -> None:
        self._extend(monitor.history)
        self._n_finished += monitor.n_trees

    def _extend(self, history: History) -> None:
        for name, curves in history.items():
            for metric, curve in curves.items():
                whole = self._history.setdefault(name, {}).setdefault(metric, [])
                whole += curve[len(whole) - self._n_finished :]


def start_any(stack: ExitStack, job: Job, prepared: Prepared, held: Held | None, alone: bool) -> Started:
    """Start a fit as `start` does. A blend's members are all trained before this returns."""
    if prepared.params.blend:
        return _train_blend(job, prepared, held)
    started = start(stack, job, prepared, alone)
    if job.progress:
        job.progress.restart(started.fit.prepared.params.iterations)
    return started


def _train_blend(job: Job, prepared: Prepared, held: Held | None) -> Started:
    """Train the members one after another, so that only one is loaded at a time. Each has its own checkpoint.

    If a callback stops the fit, the blend is of the members that were finished, or else of the first as it is.
    """
    relay, progress = _Relay(job.callbacks, prepared.settings()), job.progress
    job = replace(job, callbacks=[relay])
    members: list[Model] = []
    checkpointers: list[Checkpointer] = []
    all_params = members_of(prepared.params)
    with input_warnings.unsaid():
        fits = [prepare(job.opened, params, held) for params in all_params]
    for number, own in enumerate(fits):
        with ExitStack() as stack:
            own_job = replace(job, params=own.params, held=held) if number else job
            fit, own_checkpointers = start(stack, own_job, own, alone=False)
            if progress:
                progress.restart(fit.prepared.params.iterations, stage=f"Member {number + 1} of {len(fits)}")
            fit.advance(fit.prepared.params.iterations)
            relay.end_member(fit.monitor)
            for checkpointer in own_checkpointers:
                checkpointer.save()
            checkpointers += own_checkpointers
            if relay.goes_on or not members:
                members.append(fit.model())
        if not relay.goes_on:
            break
    if progress:
        say(prepared.params.verbose, "Scoring the mean of the members, tree by tree.")
    return Started(Blend(prepared, members, job.executor, fit.report), checkpointers)
