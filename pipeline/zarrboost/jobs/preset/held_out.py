"""`HeldOut`: a fold's held-out rows, on which means of the trials' models are scored."""

from __future__ import annotations

from functools import reduce

import numpy as np

from zarrboost.apply.applier import Applier
from zarrboost.apply.evaluation import start_scores
from zarrboost.arrays import Array
from zarrboost.engine.executor import Executor
from zarrboost.engine.reduction import add_up
from zarrboost.losses.base import Metric
from zarrboost.model.ensemble import Model
from zarrboost.pool import groups
from zarrboost.pool.pool import Pool
from zarrboost.pool.rows.blocks import Block
from zarrboost.pool.rows.labels import Target


class HeldOut:
    def __init__(self, pool: Pool, executor: Executor) -> None:
        self._pool, self._executor = pool, executor
        self._blocks: list[Block] = []  # whose labels and weights serve for any model

    def scores_of(self, model: Model) -> Array:
        """Compute a model's raw scores, as (dimensions, rows)."""
        applier = Applier.of(model, self._executor)
        dataset = applier.open(self._pool, ["label", "weight", "baseline", "group_id"])
        read = applier.blocks(Target.of(model))
        self._blocks = [block for span in groups.whole_spans(dataset) for block in read(span)]
        return np.concatenate([applier.forest.raw_predictions(block.bins) for block in self._blocks]).T

    def value(self, metric: Metric, scores: Array) -> float:
        """Compute the metric of some scores, such as a mean of those that `scores_of` gave."""
        by_block = np.split(scores, [block.first_row for block in self._blocks[1:]], axis=1)
        summaries = (
            metric.summarize(np.ascontiguousarray(start_scores(block) + own), block)
            for block, own in zip(self._blocks, by_block)
        )
        return metric.value(reduce(add_up, summaries))
