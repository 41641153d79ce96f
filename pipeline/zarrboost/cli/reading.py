"""What `zarrboost info` says about how a source will be read."""

from __future__ import annotations

import json

from zarrboost.documents import Document
from zarrboost.errors import InputError
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.profiling.profiles import profile
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.readers.types.levels import to_levels

_FIRST_ROWS = 3


def of_reading(dataset: Dataset) -> Document:
    """Describe the grid or CSV dialects, and the first values as training will see them or what stops that."""
    table = dataset.table
    if table.header:
        return {}
    alike: dict[str, list[str]] = {}
    for file, dialect in table.dialects.items():
        alike.setdefault(json.dumps(dialect), []).append(file)
    csv = {first + (f" and {len(rest)} more" if rest else ""): table.dialects[first] for first, *rest in alike.values()}
    summary: Document = {"grid": table.grid and dict(table.grid.sizes), "csv": csv or None}
    try:
        if dataset.n_rows and dataset.schema.numbers + dataset.schema.categories:
            profile(dataset, n_spans=1)
        batch = next(dataset.span(0, min(dataset.n_rows, _FIRST_ROWS)).batches(), None)
        return summary | {"first_rows": batch and _values(batch)}
    except InputError as error:
        return summary | {"problem": str(error)}


def _values(batch: PoolBatch) -> dict[str, list[str]]:
    values = {}
    for name in batch.reading.columns:
        if name in batch.reading.categories:
            texts, codes = to_levels(batch.data.category(name), batch.data.describe(name))
            values[name] = texts.take(codes).to_pylist()
        elif name in batch.reading.numbers:
            values[name] = [f"{value:.10g}" for value in batch.data.numbers(name).astype(float)]
    return values
