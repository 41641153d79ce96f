"""Saving a fit's progress, and finding it again.

A checkpoint holds the trees and the little that the driver carries from one to the next. Scores and category tables
follow from those and the data, so they are rebuilt by replaying the trees.
"""

from __future__ import annotations

import hashlib
import json
import logging
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.cache import Step
from zarrboost.kernels.cpu.digests import digest
from zarrboost.kernels.streams import stream
from zarrboost.store import checkpoints
from zarrboost.store.location import Location
from zarrboost.train.chunks import Chunk, Cut
from zarrboost.train.monitor import History

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN = 30  # unless checkpoint_every is given


class Grown(NamedTuple):
    """A finished tree in a chunk's terms."""

    cuts: tuple[Cut, ...]
    values: Array  # (orders, leaves, dimensions)
    weights: Array
    rows: Array


class State(NamedTuple):
    """A fit between two trees. The last tree's metrics are not yet in the history."""

    trees: Sequence[Grown]
    magnitudes: Array  # of the gradients that the last tree was grown on
    history: History


@dataclass(frozen=True)
class Fingerprint(Step):
    """Sums a digest of the rows as they were loaded."""

    name = "fingerprint"

    def start(self, group: int) -> Array:
        return np.zeros(1, np.uint64)

    def add(self, accumulator: Array, chunk: Chunk, group: int) -> None:
        accumulator += digest(
            stream("rows", chunk.data_set, chunk.order), chunk.first_row, chunk.n_rows, chunk.contents()
        )


class Checkpointer:
    """`job` has "data" and "parameters", and names the file: another job in the same folder has its own."""

    def __init__(self, folder: Location, job: dict[str, Any], every: int | None) -> None:
        self._folder, self._job, self._every = folder, json.loads(json.dumps(job)), every
        self._file = folder / (
            hashlib.sha256(json.dumps(self._job, sort_keys=True).encode()).hexdigest()[:24] + checkpoints.SUFFIX
        )
        self._saved_at, self._saved_trees = time.monotonic(), 0
        self._latest: tuple[int, State] | None = None

    def load(self) -> State | None:
        self._folder.fs.invalidate_cache()
        if not self._file.exists():
            self._explain_others()
            return None
        try:
            document, arrays = checkpoints.read_checkpoint(self._file)
        except ValueError as error:
            logger.warning("Starting afresh, since the checkpoint %s cannot be used: %s.", self._file, error)
            return None
        all_cuts = [tuple(Cut(*cut) for cut in cuts) for cuts in document["cuts"]]
        ends = np.cumsum([1 << len(cuts) for cuts in all_cuts])[:-1]
        parts = (
            np.split(arrays["values"], ends, axis=1),
            np.split(arrays["weights"], ends),
            np.split(arrays["rows"], ends),
        )
        trees = [Grown(cuts, values.copy(), weights, rows) for cuts, values, weights, rows in zip(all_cuts, *parts)]
        logger.warning("Resuming after tree %d from the checkpoint %s.", len(trees), self._file)
        self._saved_trees = len(trees)
        return State(trees, arrays["magnitudes"], document["history"])

    def note(self, state: State) -> None:
        """Take the state after a tree, and save it if that is due. Its lists may go on growing."""
        self._latest = len(state.trees), state
        if len(state.trees) % self._every == 0 if self._every else time.monotonic() - self._saved_at > _SECONDS_BETWEEN:
            self._save()

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Save the latest state if the block fails, is interrupted or is told to terminate."""
        handles = (
            threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        )
        if handles:
            signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
        try:
            yield
        except BaseException:
            try:
                self._save()
            except OSError as error:
                logger.warning("The latest trees could not be saved to %s: %s", self._file, error)
            raise
        finally:
            if handles:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def discard(self) -> None:
        checkpoints.checkpoint_output(self._file).remove()

    def _save(self) -> None:
        if self._latest is None or self._latest[0] == self._saved_trees:
            return
        count, state = self._latest
        trees = state.trees[:count]
        history = {
            name: {metric: curve[: count - 1] for metric, curve in own.items()} for name, own in state.history.items()
        }
        arrays = {
            "values": np.concatenate([tree.values for tree in trees], axis=1),
            "weights": np.concatenate([tree.weights for tree in trees]),
            "rows": np.concatenate([tree.rows for tree in trees]),
            "magnitudes": state.magnitudes,
        }
        checkpoints.write_checkpoint(
            self._file, {"job": self._job, "cuts": [tree.cuts for tree in trees], "history": history}, arrays
        )
        self._saved_at, self._saved_trees = time.monotonic(), count

    def _explain_others(self) -> None:
        for path in self._folder.fs.glob(f"{self._folder.path}/*{checkpoints.SUFFIX}")[-3:]:
            try:
                other = checkpoints.read_checkpoint(self._folder.at(path))[0]["job"]
            except ValueError:
                continue
            own, theirs = self._job["parameters"], other["parameters"]
            changed = sorted(name for name in own.keys() | theirs.keys() if own.get(name) != theirs.get(name))
            reasons = [f"different parameters ({', '.join(changed)})"] * bool(changed)
            reasons += ["different data"] * (other["data"] != self._job["data"])
            logger.warning("Starting afresh. The checkpoint %s is left alone: it has %s.", path, " and ".join(reasons))
