"""Opening a table for a model: matching its columns, and reading only what the trees use."""

from __future__ import annotations

from collections.abc import Sequence

from zarrboost.apply.forest import Forest
from zarrboost.engine.runtime import Runtime
from zarrboost.errors import InputError
from zarrboost.model.ensemble import Model
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.features import require_columns
from zarrboost.pool.pool import Pool

_BATCH_BYTES = 16 << 20


def open_for(
    model: Model,
    forest: Forest,
    pool: Pool,
    runtime: Runtime,
    roles: Sequence[str],
    keep: Sequence[str] = (),
    row_bytes: int = 0,
) -> Dataset:
    """The pool's rows with the features that the forest needs, any of `roles` that it has, and the `keep` columns.

    `row_bytes` is what the caller needs for each row beyond a prediction, which makes the batches smaller.
    """
    dataset = Dataset(
        pool, runtime, not_features=[name for name in keep if name not in model.schema.names], model=model
    )
    keep = require_columns(dataset.table, keep, "keep")
    if keep and dataset.table.header:
        raise InputError("A stored pool has bins, not values, so no column can be kept. Pass the table itself.")
    binarizer = forest.binarizer
    dataset.read(binarizer.numbers, binarizer.categories)
    dataset.require_borders(binarizer.numbers, binarizer.borders)
    batch_rows = max(_BATCH_BYTES // (binarizer.n_columns + 32 * model.dimensions + row_bytes), 16)
    return dataset.only(roles, keep=keep, batch_rows=batch_rows)
