"""`quantize`: from a table to a stored pool, or only to its borders."""

from __future__ import annotations

import os
from dataclasses import fields
from typing import Any

from zarrboost import input_warnings
from zarrboost.engine.current import current_executor
from zarrboost.errors import InputError
from zarrboost.model.borders import HIGHEST, missing_ends
from zarrboost.param_rules import whole
from zarrboost.params import clean, refuse_unknown
from zarrboost.pool.adopting import reuse_features
from zarrboost.pool.binning.borders import new_borders
from zarrboost.pool.binning.quantizing import write_pool
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool, as_pool
from zarrboost.pool.profiling.profiles import profile
from zarrboost.store.location import Location, StorageOptions
from zarrboost.store.outputs import POOL, Output, warn_of_name
from zarrboost.store.pool import StoredPool, is_pool, open_pool


@input_warnings.job()
def quantize(
    source: Any,
    path: str | os.PathLike[str],
    *,
    border_count: int | None = None,
    nan_mode: str | None = None,
    like: StoredPool | str | os.PathLike[str] | None = None,
    chunk_rows: int | None = None,
    overwrite: bool = False,
    thread_count: int | None = None,
    memory_limit: str | int | None = None,
    storage_options: StorageOptions = None,
    **pool_keywords: Any,
) -> StoredPool:
    """Write a compact copy of a table, a byte per number, that can be trained on again and again.

    Parameters
    ----------
    source
        A `Pool`, or a table together with `Pool`'s keywords, such as `label`.
    path
        Where the pool goes. It appears whole or not at all.
    border_count, nan_mode
        Borders per numeric feature (254), and where missing values sort: "Min", "Max" or "Forbidden".
    like
        A stored pool whose features and borders to reuse, so that the two can be trained on together.
    chunk_rows
        Rows per Zarr chunk. It never changes a model.
    overwrite
        Replace a pool that is already at `path`. Nothing else is ever replaced.
    thread_count, memory_limit
        As for an estimator.
    storage_options, **pool_keywords
        As for `Pool`.

    Examples
    --------
    >>> import zarrboost as zb
    >>> pool = zb.quantize({"age": [23, 35, 61], "cost": [1, 2, 4]}, "costs.zarr", label="cost")
    >>> len(pool), pool.feature_names
    (3, ['age'])
    """
    refuse_unknown(pool_keywords, [*(item.name for item in fields(Pool)[1:]), "border_count", "nan_mode", "chunk_rows"])
    border_count = clean("border_count", border_count)
    nan_mode = clean("nan_mode", nan_mode)
    chunk_rows = clean("chunk_rows", chunk_rows, whole(1))
    executor = current_executor(thread_count, memory_limit)
    pool = as_pool(source, storage_options=storage_options, **pool_keywords)
    output = Output(Location.of(path, pool.storage_options), POOL, is_pool, overwrite)
    warn_of_name(output.location, "a folder of Zarr", "End the name in .zarr.", "zarr")
    template = (
        like if like is None or isinstance(like, StoredPool) else open_pool(like, storage_options=pool.storage_options)
    )

    dataset = Dataset(pool, executor.in_process() if output.location.in_this_process else executor)
    if template:
        reuse_features(dataset, template._header.schema, listed=pool.features is not None)
    write_pool(dataset, output, template._header if template else None, border_count, nan_mode, chunk_rows)
    return StoredPool(output.location)


@input_warnings.job()
def settled_borders(pool: Pool, border_count: int | None, nan_mode: str | None) -> dict[str | int, list[float]]:
    """Find the borders that a fit would use, in the form that a `Pool` takes."""
    dataset = Dataset(pool, current_executor())
    if dataset.table.header:
        raise InputError("A stored pool is quantized already. Use it as it is.")
    dataset.expect_passes(None)
    borders = new_borders(dataset, profile(dataset), border_count, nan_mode)
    schema = dataset.schema
    values = [own.tolist() for own in borders.values]
    if any(borders.nan_high) and not any(missing_ends(own)[1] for own in borders.values):
        values[0].append(float(HIGHEST))  # by which a fit knows the side, for rows to come
    return {schema.names[at] if schema.named else at: own for at, own in zip(schema.numbers, values)}
