"""Early stopping."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Stopping:
    """Follows a metric tree by tree."""

    higher_is_better: bool
    patience: int | None  # the trees to wait for a better score; None for ever
    best_iteration: int | None = None
    _best: float = 0.0
    _n_trees: int = 0

    def goes_on(self, score: float) -> bool:
        """Take the score after one more tree."""
        if self.best_iteration is None or (score > self._best if self.higher_is_better else score < self._best):
            self.best_iteration, self._best = self._n_trees, score
        self._n_trees += 1
        return self.patience is None or self._n_trees - 1 - self.best_iteration < self.patience
