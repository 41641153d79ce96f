"""`Fit`: what jobs and studies ask of a model in the making, be it one boosting loop or a blend of several."""

from __future__ import annotations

from abc import ABC, abstractmethod

from zarrboost.engine.rounds import Report
from zarrboost.model.ensemble import Model
from zarrboost.train.monitoring.monitor import Monitor
from zarrboost.train.setup.preparation import Prepared


class Fit(ABC):
    """A fit scores one more tree with each `step`, for as long as it is asked to."""

    prepared: Prepared
    monitor: Monitor
    report: Report
    tree_bytes: int  # about what its trees take
    _stopped = False

    @abstractmethod
    def step(self) -> None: ...

    @abstractmethod
    def rest(self) -> None:
        """Leave to other fits all the memory that can be spared until the next `step`."""

    @abstractmethod
    def model(self) -> Model:
        """Give the finished model, which has all scored trees, or with `use_best_model` those up to the best."""

    def advance(self, n_trees: int) -> None:
        """Take steps until `n_trees` trees are scored, or the fit stops."""
        while self.needs_more_trees(n_trees):
            self.step()

    def needs_more_trees(self, n_trees: int) -> bool:
        """Tell whether fewer than `n_trees` trees are scored and the fit has not ended."""
        return not self._stopped and self.monitor.n_trees < min(n_trees, self.prepared.params.iterations)

    def _conclude(self) -> tuple[int, int | None]:
        """Give the number of trees to keep, and the best tree if there is an eval set."""
        keeps_best = self.prepared.use_best_model
        best = self.monitor.conclude(keeps_best)
        return best + 1 if keeps_best and best is not None else self.monitor.n_trees, best
