"""Starting a fit, from its checkpoint if it has one."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from zarrboost import input_warnings
from zarrboost.documents import Document
from zarrboost.engine.executor import Executor
from zarrboost.jobs.defaults import follows_table
from zarrboost.legacy.checkpoints import migrate
from zarrboost.params import Params, overridden, unusual_settings, with_choices
from zarrboost.pool.digests import dataset_digest
from zarrboost.store.location import Location
from zarrboost.train.boosting import Boosting
from zarrboost.train.checkpoints.checkpointer import Checkpoint, Checkpointer
from zarrboost.train.checkpoints.replaying import note_progress, replay_trees
from zarrboost.train.fits import Fit
from zarrboost.train.monitoring.monitor import Callback
from zarrboost.train.monitoring.progress import Progress
from zarrboost.train.record import identity
from zarrboost.train.setup.opening import Held, Opened, set_aside
from zarrboost.train.setup.preparation import Inherited, Prepared, prepare


class Started(NamedTuple):
    fit: Fit
    checkpointers: list[Checkpointer]  # to be discarded once the model is safe


@dataclass(frozen=True)
class Job:
    """One fit as the user asked for it, before a preset or any default changed its parameters."""

    opened: Opened
    params: Params
    held: Held | None
    executor: Executor
    folder: Location | None  # of checkpoints
    load: Callable[[ExitStack, Prepared, Sequence[Callback], Progress | None], Boosting]
    callbacks: Sequence[Callback] = ()
    progress: Progress | None = None

    def begin(self, stack: ExitStack, prepared: Prepared) -> Boosting:
        """Load the rows for a fit that has no tree yet. They stay loaded until the `stack` is closed."""
        return self.load(stack, prepared, self.callbacks, self.progress)

    def describe(self) -> Document:
        """Describe the job's data and parameters, which name its checkpoint in any release."""
        opened = self.opened
        data = list[object](self.opened.digests)
        if self.held:
            fold, dealt = self.held.fold, self.held.dataset.only([], numbers=(), categories=())
            data += [dataset_digest(dealt.only(fold_weights=own)) for own in (fold.learned, fold.held_out)]
        schema, given = opened.learn.schema, opened.learn.borders.by_column
        parts = [repr((opened.task, schema.names, schema.uses, sorted(opened.learn.reading.roles))).encode()]
        parts += [name.encode() + given[name].astype("<f8").tobytes() for name in sorted(given)]
        if earlier := opened.earlier:
            parts += [
                np.append(own, earlier.model.scale).astype("<f8").tobytes()
                for own in (earlier.forest.values, earlier.model.bias)
            ]
        data.append(hashlib.sha256(b"".join(parts)).hexdigest())
        parameters = {name: _plain(own) for name, own in unusual_settings(self.params).items()}
        if follows_table(self.params, opened):  # on which giving the usual shape or trees makes another model
            trees = "by the table" if "iterations" in self.params.left_out else self.params.iterations
            parameters |= {"grow_policy": "by the table", "iterations": trees}
        return {"data": data, "parameters": parameters}


def start(stack: ExitStack, job: Job, prepared: Prepared, alone: bool) -> Started:
    """Load the rows, and take up any checkpoint. After a fault, closing the `stack` saves the latest trees.

    Unless the fit is `alone`, other fits' checkpoints are to be expected in the folder.
    """
    if job.folder is None:
        return Started(job.begin(stack, prepared), [])
    checkpointer = Checkpointer(job.folder, job.describe(), job.params)
    checkpoint = checkpointer.load()
    if checkpoint is None and migrate(job.folder, checkpointer, job.opened, job.params, job.held, job.executor):
        checkpoint = checkpointer.load()
    if checkpoint is None and alone:
        checkpointer.explain_others()
    boosting = _resume(stack, job, prepared, checkpoint) if checkpoint else job.begin(stack, prepared)
    boosting.after_step = partial(note_progress, boosting, checkpointer)
    stack.enter_context(checkpointer.guarding())
    return Started(boosting, [checkpointer])


def _resume(stack: ExitStack, job: Job, prepared: Prepared, checkpoint: Checkpoint) -> Boosting:
    """Replay the trees if that gives the checkpoint's model, and otherwise go on from the model itself."""
    model, n_trees, replay = checkpoint
    if replay:
        if replay.n_inherited:
            tables = dict(list(model.tables.items())[: replay.n_tables])
            first = replace(model, trees=model.trees[: -len(replay.trees)], tables=tables)
            prepared = _inheriting(job, Inherited(first, replay.n_inherited))
        with ExitStack() as attempt:
            boosting = job.begin(attempt, prepared)
            if replay_trees(boosting, model, replay):
                stack.enter_context(attempt.pop_all())
                return boosting
    return job.begin(stack, _inheriting(job, Inherited(model, n_trees)))


def _inheriting(job: Job, inherited: Inherited) -> Prepared:
    """Prepare the rest of a job, with the learning rate and the other choices that it began with."""
    params = overridden(with_choices(job.params, inherited.model.params), {"blend": None})
    with input_warnings.unsaid():
        held = job.held or (set_aside(job.opened, params) if params.eval_fraction else None)
        return prepare(job.opened, params, held, inherited)


def _plain(value: object) -> object:
    """Give a parameter's value in a form that JSON can hold."""
    if isinstance(value, dict):
        return [[str(key), _plain(own)] for key, own in value.items()]
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if isinstance(value, int | float | str | None) else repr(identity(value))
