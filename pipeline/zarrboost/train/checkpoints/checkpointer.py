"""Saving a fit's progress, and finding it again.

A checkpoint holds a whole model, from which any release can go on. Beside it lie the same trees in the fit's own terms,
with which the release that wrote them goes on to the very model that an unbroken fit gives.
"""

from __future__ import annotations

import hashlib
import io
import json
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.documents import Document
from zarrboost.model.ensemble import Model
from zarrboost.model.formats import files, zbm
from zarrboost.params import Params
from zarrboost.store import checkpoints
from zarrboost.store.location import Location
from zarrboost.store.outputs import uninterrupted
from zarrboost.train.binned_tree import BinnedTree
from zarrboost.train.state import Grown
from zarrboost.version import __version__

logger = logging.getLogger(__name__)


class Replay(NamedTuple):
    """The last trees of a checkpoint's model, as their fit grew them."""

    trees: Sequence[list[str]]  # as `BinnedTree.to_json` gives them
    arrays: dict[str, Array]
    n_inherited: int  # of the job's trees, which that fit took over as a model
    n_tables: int  # that came with those, and with any `init_model`

    @classmethod
    def of(cls, trees: Sequence[Grown], magnitudes: Array, n_inherited: int, n_tables: int) -> Replay:
        """Pack grown trees for a checkpoint, with the `magnitudes` of the gradients that the last was grown on."""
        arrays = {
            "values": np.concatenate([tree.values for tree in trees], axis=1),
            "weights": np.concatenate([tree.weights for tree in trees]),
            "rows": np.concatenate([tree.rows for tree in trees]),
            "magnitudes": magnitudes,
        }
        return cls([grown.tree.to_json() for grown in trees], arrays, n_inherited, n_tables)

    def grown(self, symmetric: bool) -> list[Grown]:
        trees = [BinnedTree.from_json(symmetric, saved) for saved in self.trees]
        ends = np.cumsum([tree.n_leaves for tree in trees])[:-1]
        parts = (np.split(self.arrays[name], ends, axis) for name, axis in (("values", 1), ("weights", 0), ("rows", 0)))
        return [Grown(tree, values.copy(), weights, rows) for tree, values, weights, rows in zip(trees, *parts)]


class Checkpoint(NamedTuple):
    """A fit between two trees. The last tree's metrics are not yet in the model's history."""

    model: Model  # with the trees of any `init_model`
    n_trees: int  # without those
    replay: Replay | None  # if this release wrote it


class Checkpointer:
    """A checkpointer keeps one job's file in a folder. The `job`'s "data" and "parameters" decide its name."""

    def __init__(self, folder: Location, job: Document, params: Params) -> None:
        self._every, self._seconds = params.checkpoint_every, params.checkpoint_seconds
        self._folder = folder
        self._job = json.loads(json.dumps(job))
        name = hashlib.sha256(json.dumps(self._job, sort_keys=True).encode()).hexdigest()[:32]
        self._file = folder / (name + checkpoints.SUFFIX)
        self._saved_at = time.monotonic()
        self._unsaved: Callable[[], Checkpoint] | None = None

    def load(self) -> Checkpoint | None:
        self._folder.fs.invalidate_cache()
        if not self._file.exists():
            return None
        try:
            document, arrays = checkpoints.read_checkpoint(self._file)
            model = files.read(io.BytesIO(arrays.pop("model").data), "its model")
        except ValueError as error:
            logger.warning("Starting afresh, since the checkpoint %s cannot be used: %s.", self._file, error)
            return None
        logger.warning("Resuming after tree %d from the checkpoint %s.", document["trees"], self._file)
        saved = document.get("binned") if document["release"] == __version__ else None
        replay = Replay(saved["trees"], arrays, saved["inherited"], saved["tables"]) if saved else None
        return Checkpoint(model, document["trees"], replay)

    def note(self, n_trees: int, make: Callable[[], Checkpoint]) -> None:
        """Take the fit after a tree, and save it if that is due. `make` may be called later, and needs no workers."""
        self._unsaved = make
        if n_trees % self._every == 0 if self._every else time.monotonic() - self._saved_at > self._seconds:
            self.save()

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Save the latest state if the block fails, is interrupted or is told to terminate."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        handles = on_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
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
        if self._unsaved:
            self.write(self._unsaved())
            self._unsaved = None

    def write(self, checkpoint: Checkpoint) -> None:
        model = io.BytesIO()
        uninterrupted(lambda: zbm.write(checkpoint.model, model))
        document = {"job": self._job, "release": __version__, "trees": checkpoint.n_trees}
        arrays = {"model": np.frombuffer(model.getbuffer(), np.uint8)}
        if replay := checkpoint.replay:
            document["binned"] = {"trees": replay.trees, "inherited": replay.n_inherited, "tables": replay.n_tables}
            arrays |= replay.arrays
        checkpoints.write_checkpoint(self._file, document, arrays)
        self._saved_at = time.monotonic()

    def explain_others(self) -> None:
        """Log why the folder's latest few checkpoints are not this job's."""
        for path, document in checkpoints.read_documents(checkpoints.checkpoints_in(self._folder)[-3:]):
            ours, theirs = self._job["parameters"], document["job"]["parameters"]
            changed = sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name))
            reasons = [f"different parameters ({', '.join(changed)})"] * bool(changed)
            reasons += ["different data"] * (document["job"]["data"] != self._job["data"])
            if document["version"] < checkpoints.VERSION:
                reasons = ["different data or parameters"]
            if reasons:
                why = " and ".join(reasons)
                logger.warning("Starting afresh. The checkpoint %s is left alone: it has %s.", path, why)
