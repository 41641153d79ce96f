"""`Ledger`: a fit's finished trees, and all that must hear of each: the rows, the shelf and the checkpoint."""

from __future__ import annotations

from dataclasses import dataclass, field

from zarrboost.engine.rounds import Rounds
from zarrboost.losses.base import MetricSums
from zarrboost.model.tree import Tree
from zarrboost.train.checkpoint import Checkpoint, Checkpointer
from zarrboost.train.columns import Columns
from zarrboost.train.growers.base import Grower
from zarrboost.train.measure import Measure
from zarrboost.train.monitor import Monitor
from zarrboost.train.sampling import Sampler
from zarrboost.train.shelf import Shelf
from zarrboost.train.state import FitState, Grown


@dataclass
class Ledger:
    rounds: Rounds[FitState]
    columns: Columns
    measure: Measure
    sampler: Sampler
    monitor: Monitor
    shelf: Shelf | None
    checkpointer: Checkpointer | None
    trees: list[Tree] = field(default_factory=list)
    _grown: list[Grown] = field(default_factory=list)

    def open(self, grower: Grower) -> None:
        """Get ready for the next tree, which is the first unless there is a checkpoint to replay."""
        if self.shelf:
            self.shelf.fill()
        if self.checkpointer and (checkpoint := self.checkpointer.load(grower.restore)):
            for grown in checkpoint.trees:
                self._enter(grown)
            self.sampler.measure(checkpoint.magnitudes)
            self.monitor.restore(checkpoint.history)
        else:
            self.sampler.measure(self.rounds.reduce(self.measure).magnitudes)

    def add(self, grown: Grown) -> None:
        self._enter(grown)
        if self.checkpointer:
            self.checkpointer.note(Checkpoint(self._grown, self.sampler.gradients.counts, self.monitor.history))

    def metrics(self) -> list[MetricSums]:
        """After the trees so far."""
        return self.rounds.reduce(self.measure).metrics

    def _enter(self, grown: Grown) -> None:
        self.rounds.append(grown)
        self._grown.append(grown)
        splits = tuple(map(self.columns.split, grown.shape.cuts))
        self.trees.append(Tree(splits, grown.values[0], grown.weights, grown.rows, grown.shape.children))
        if self.shelf:
            self.shelf.after_tree(grown.shape.paths(), len(self.trees))
