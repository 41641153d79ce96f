"""Early stopping."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass
class Stopping:
    """The rule for early stopping, which follows one metric tree by tree."""

    higher_is_better: bool
    patience: int | None  # the trees to wait for a better score; None for ever
    best_iteration: int | None = None
    _best: float = 0.0
    _n_trees: int = 0

    def goes_on(self, score: float) -> bool:
        """Take the score after one more tree, and say whether to go on.

        NaN says nothing, nor do the zeros with which a metric like F1 starts.
        """
        if self.best_iteration is None:
            better = not (math.isnan(score) or (self.higher_is_better and score == 0))
        else:
            better = score > self._best if self.higher_is_better else score < self._best
        if better:
            self.best_iteration, self._best = self._n_trees, score
        self._n_trees += 1
        if self.patience is None or self.best_iteration is None:
            return True
        return self._n_trees - 1 - self.best_iteration < self.patience
