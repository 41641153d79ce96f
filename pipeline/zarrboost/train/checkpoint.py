"""Saving a fit's progress, and finding it again.

A checkpoint holds the trees and the little that the caller carries from one to the next. Scores and category tables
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
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.documents import Document
from zarrboost.engine.reduction import Sum
from zarrboost.kernels.cpu.digests import digest
from zarrboost.kernels.devices import to_host
from zarrboost.kernels.streams import stream
from zarrboost.model.ensemble import History
from zarrboost.params import Params
from zarrboost.store import checkpoints
from zarrboost.store.location import Location
from zarrboost.train.state import FitState, Grown, Shape

logger = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    """A fit between two trees. The last tree's metrics are not yet in the history."""

    trees: Sequence[Grown]
    magnitudes: Array  # of the gradients that the last tree was grown on
    history: History


class Fingerprint(Sum[FitState, Array]):
    """A digest of the rows, before the fit has changed anything."""

    name = "fingerprint"

    def start(self) -> Array:
        return np.zeros(1, np.uint64)

    def add(self, total: Array, state: FitState) -> Array:
        block = state.block
        arrays = [block.bins, state.statistics, block.label, block.weight, block.hashes, state.scores, block.firsts()]
        arrays += [state.held_out.weight] if state.held_out else []
        bits = stream("rows", state.data_set, state.order)
        return total + digest(bits, block.first_row, block.n_rows, map(to_host, arrays))


class Checkpointer:
    """`job` has "data", "parameters" and any "rules", and names the file. Another job in the folder has its own."""

    def __init__(self, folder: Location, job: Document, params: Params, alone: bool) -> None:
        """Unless the fit is `alone`, other fits' files are to be expected."""
        self._version = 1 if params.as_first_release and "rules" not in job else checkpoints.VERSION
        self._every, self._seconds, self._alone = params.checkpoint_every, params.checkpoint_seconds, alone
        self._folder, self._job = folder, json.loads(json.dumps(job))
        self._file = folder / (
            hashlib.sha256(json.dumps(self._job, sort_keys=True).encode()).hexdigest()[:24] + checkpoints.SUFFIX
        )
        self._saved_at, self._saved_trees = time.monotonic(), 0
        self._latest: tuple[int, Checkpoint] | None = None

    def exists(self) -> bool:
        self._folder.fs.invalidate_cache()
        return self._file.exists()

    def load(self, restore: Callable[[Any], Shape]) -> Checkpoint | None:
        """`restore` makes a shape from its JSON."""
        if not self.exists():
            if self._alone:
                self._explain_others()
            return None
        try:
            document, arrays = checkpoints.read_checkpoint(self._file)
        except ValueError as error:
            logger.warning("Starting afresh, since the checkpoint %s cannot be used: %s.", self._file, error)
            return None
        shapes = list(map(restore, document["cuts"]))
        ends = np.cumsum([shape.n_leaves for shape in shapes])[:-1]
        parts = (
            np.split(arrays["values"], ends, axis=1),
            np.split(arrays["weights"], ends),
            np.split(arrays["rows"], ends),
        )
        trees = [Grown(shape, values.copy(), weights, rows) for shape, values, weights, rows in zip(shapes, *parts)]
        logger.warning("Resuming after tree %d from the checkpoint %s.", len(trees), self._file)
        self._saved_trees = len(trees)
        return Checkpoint(trees, arrays["magnitudes"], document["history"])

    def note(self, checkpoint: Checkpoint) -> None:
        """Take the fit after a tree, and save it if that is due. Its lists may go on growing."""
        self._latest = len(checkpoint.trees), checkpoint
        if (
            len(checkpoint.trees) % self._every == 0
            if self._every
            else time.monotonic() - self._saved_at > self._seconds
        ):
            self.save()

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
                self.save()
            except OSError as error:
                logger.warning("The latest trees could not be saved to %s: %s", self._file, error)
            raise
        finally:
            if handles:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def discard(self) -> None:
        checkpoints.checkpoint_output(self._file).remove()

    def save(self) -> None:
        if self._latest is None or self._latest[0] == self._saved_trees:
            return
        count, checkpoint = self._latest
        trees = checkpoint.trees[:count]
        history = {
            name: {metric: curve[: count - 1] for metric, curve in curves.items()}
            for name, curves in checkpoint.history.items()
        }
        arrays = {
            "values": np.concatenate([tree.values for tree in trees], axis=1),
            "weights": np.concatenate([tree.weights for tree in trees]),
            "rows": np.concatenate([tree.rows for tree in trees]),
            "magnitudes": checkpoint.magnitudes,
        }
        document = {"job": self._job, "cuts": [tree.shape.to_json() for tree in trees], "history": history}
        checkpoints.write_checkpoint(self._file, document, arrays, self._version)
        self._saved_at, self._saved_trees = time.monotonic(), count

    def _explain_others(self) -> None:
        for path in [child for child in self._folder.children() if child.name.endswith(checkpoints.SUFFIX)][-3:]:
            try:
                other = checkpoints.read_checkpoint(path)[0]["job"]
            except ValueError:
                continue
            ours, theirs = self._job["parameters"], other["parameters"]
            changed = sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name))
            reasons = [f"different parameters ({', '.join(changed)})"] * bool(changed)
            reasons += ["different data"] * (other["data"] != self._job["data"])
            logger.warning("Starting afresh. The checkpoint %s is left alone: it has %s.", path, " and ".join(reasons))
