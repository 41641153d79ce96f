"""Making a running fit's checkpoint, and replaying a checkpoint into a new fit."""

from __future__ import annotations

import itertools
import json
from functools import partial

import numpy as np

from zarrboost.model.ensemble import History, Model
from zarrboost.train.boosting import Boosting
from zarrboost.train.checkpoints.checkpointer import Checkpoint, Checkpointer, Replay
from zarrboost.train.monitoring.monitor import first_of
from zarrboost.train.sampling import Counts


def note_progress(boosting: Boosting, checkpointer: Checkpointer) -> None:
    """Give the checkpointer the fit as it is after a tree. The checkpoint is only made if it is to be saved."""
    for generator in boosting.generators:
        generator.fetch_tables()
    make = partial(_checkpoint, boosting, len(boosting.trees), boosting.magnitudes, boosting.monitor.history)
    checkpointer.note(boosting.n_grown, make)


def _checkpoint(boosting: Boosting, n_own: int, magnitudes: Counts, history: History) -> Checkpoint:
    """Make the checkpoint of a fit after it had grown `n_own` trees itself."""
    prepared = boosting.prepared
    n_trees = prepared.n_inherited + n_own
    n_tables = len(prepared.earlier.model.tables) if prepared.earlier else 0
    replay = Replay.of(boosting.grown[:n_own], magnitudes.in_full(), prepared.n_inherited, n_tables)
    return Checkpoint(boosting.model_after(n_trees, first_of(history, n_trees - 1)), n_trees, replay)


def replay_trees(boosting: Boosting, model: Model, replay: Replay) -> bool:
    """Add a checkpoint's trees to a new fit, and say whether they are still its model's. If not, the fit is spoilt."""
    if json.loads(json.dumps(boosting.monitor.settings)) != model.params:
        return False
    trees = replay.grown(boosting.prepared.params.symmetric)
    for grown, tree in zip(trees, model.trees[-len(trees) :]):
        if grown is trees[-1] and not has_reached(boosting, model.history):
            return False
        try:
            boosting.add_tree(grown)
        except LookupError:  # as when a column is gone
            return False
        if boosting.trees[-1].splits != tree.splits:
            return False
    boosting.magnitudes = Counts.of(replay.arrays["magnitudes"])
    boosting.monitor.restore(model.history)
    return True


def has_reached(boosting: Boosting, history: History) -> bool:
    """Tell whether the rows' scores give the last metrics of this history."""
    if not boosting.trees:
        return True
    recorded = [curve[-1] for curves in history.values() for curve in curves.values()]
    found = list(itertools.chain(*boosting.metrics()))
    return len(found) == len(recorded) and np.allclose(found, recorded, rtol=1e-7, atol=0, equal_nan=True)
