"""`Applier`: a model that is ready to meet tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from zarrboost.apply.binarizer import Binarizer
from zarrboost.apply.forest import Forest, forest_of
from zarrboost.arrays import Array
from zarrboost.engine.executor import Executor
from zarrboost.engine.memory.arrays import Arrays
from zarrboost.model import links
from zarrboost.model.ensemble import Model
from zarrboost.pool import groups
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.features import require_kept
from zarrboost.pool.inheriting import inherited, require_baseline
from zarrboost.pool.pool import Pool
from zarrboost.pool.profiling.value_types import require_types
from zarrboost.pool.profiling.weights import settle_unusual_weights
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.blocks import Block
from zarrboost.pool.rows.labels import Target
from zarrboost.pool.rows.spans import Span

_BATCH_BYTES = 16 << 20


@dataclass(frozen=True)
class Applier:
    model: Model
    forest: Forest  # all of the model's trees or some, on the executor's device
    executor: Executor
    opened: list[Dataset] = field(default_factory=list)  # so far, for a summary of what was read
    needs_baseline: bool = True  # if the model was trained with one

    @classmethod
    def of(cls, model: Model, executor: Executor) -> Applier:
        return cls(model, forest_of(model).on(executor.gpu), executor)

    def between(self, start: int, end: int) -> Applier:
        return replace(self, forest=self.forest.between(start, end))

    def asked_for(self, prediction_type: str | None) -> Applier:
        """Suit the type that a user has asked for. Raw scores may lack the baseline, which the user can add to them."""
        return replace(self, needs_baseline=prediction_type != links.RAW)

    def open(self, pool: Pool, roles: Sequence[str], keep: Sequence[str] = (), row_bytes: int = 0) -> Dataset:
        """Open the pool with the features that the trees use, any of `roles` that it has, and the `keep` columns.

        The weights and the baseline are the columns that training had, unless the pool says otherwise. `row_bytes` is
        what the caller needs for each row beyond a prediction, which makes the batches smaller.
        """
        model = self.model
        not_features = [name for name in keep if name not in model.schema.names]
        dataset = Dataset(pool, self.executor, not_features, inherited(model.roles), model, len(model.schema.names))
        if "label" in roles:
            dataset.expect_label(model.classes)
            dataset.order_columns("label", model.targets)
        if "baseline" in roles:
            if self.needs_baseline:
                require_baseline(dataset, pool, model.roles)
            dataset.order_columns("baseline", model.targets or model.outputs)
            dataset.order_columns("baseline", model.roles.get("baseline", ()))
        dataset.only(roles).require_same_order()
        return self.narrowed(dataset, roles, keep, row_bytes)

    def narrowed(self, dataset: Dataset, roles: Sequence[str], keep: Sequence[str] = (), row_bytes: int = 0) -> Dataset:
        """Narrow a data set that already has the model's features to those in use, the `roles` and the kept columns."""
        model, binarizer = self.model, self.forest.binarizer
        keep = require_kept(dataset.table, keep)
        dataset.read(binarizer.numbers, binarizer.categories)
        dataset.require_borders(binarizer.numbers, binarizer.borders)
        require_types(dataset)
        batch_rows = max(_BATCH_BYTES // (binarizer.n_columns + 32 * model.dimensions + row_bytes), 1)
        narrow = dataset.only(roles, keep=keep, batch_rows=batch_rows)
        narrow.executor = dataset.executor.affording(dataset.task_bytes + _BATCH_BYTES)  # only so many batches fit
        settle_unusual_weights(narrow)
        self.opened.append(narrow)
        return narrow

    def blocks(self, target: Target | None, categories: Sequence[int] = ()) -> BlockReader:
        return BlockReader(self.forest.binarizer, target, categories)


@dataclass(frozen=True)
class BlockReader:
    """A reader of spans as blocks in the model's columns. They have labels if there is a `target`."""

    binarizer: Binarizer
    target: Target | None
    categories: Sequence[int]  # whose hashes are wanted

    def __call__(self, span: Span) -> Iterator[Block]:
        if "group_id" not in span.reading.roles:
            yield from (Block(batch.first_row, batch.n_rows, self._arrays(batch)) for batch in span.batches())
            return
        for first_row, starts, batches in groups.divide(span, min(span.reading.batch_rows, groups.MAX_GROUP_ROWS)):
            parts = list(map(self._arrays, batches))
            arrays = Arrays({name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]})
            yield Block(first_row, int(starts[-1]), arrays, Arrays(starts=starts))

    def _arrays(self, batch: PoolBatch) -> Arrays:
        absent: Array = np.empty((0, batch.n_rows))
        label, weight = self.target.encode(batch) if self.target else (absent, batch.weight)
        return Arrays(
            bins=self.binarizer.bins(batch),
            hashes=batch.hashes(self.categories),
            label=label,
            weight=weight,
            baseline=batch.baseline() if batch.has("baseline") else absent,
        )
