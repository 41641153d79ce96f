"""The estimator for rows that are ranked within groups."""

from __future__ import annotations

from typing import Any

from zarrboost.api.base import ZarrBoost
from zarrboost.pool.pool import as_pool
from zarrboost.train.objective import RANK


class ZarrBoostRanker(ZarrBoost):
    """Boosted oblivious trees that order the rows of each group. The loss is LambdaMart unless given.

    The rows of a group must be contiguous. See docs/parameters.md.
    """

    _task = RANK

    def score(self, X: Any, y: Any = None, group_id: Any = None, top: int | None = None) -> float:
        """The mean NDCG of the groups, over their `top` rows or all."""
        metric = f"NDCG:top={top or -1}"
        return self.eval_metrics(as_pool(X, label=y, group_id=group_id), [metric], eval_period=self.tree_count_)[
            metric
        ][-1]
