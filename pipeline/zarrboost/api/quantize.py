"""`quantize`: from a table to a stored pool."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Container, Iterator
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine import passes
from zarrboost.engine.budget import within_budget
from zarrboost.engine.runtime import Runtime
from zarrboost.errors import InputError
from zarrboost.params import clean, refuse_unknown, whole
from zarrboost.pool import borders
from zarrboost.pool.batches import PoolBatch, Span
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.labels import class_indexes
from zarrboost.pool.pool import Pool, as_pool
from zarrboost.pool.survey import survey
from zarrboost.readers.stored import ROLES
from zarrboost.store.layout import DTYPES, Header, fingerprint
from zarrboost.store.location import Location
from zarrboost.store.outputs import Output
from zarrboost.store.pool import StoredPool, is_pool, open_pool
from zarrboost.store.pool_writer import PoolWriter

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 8 << 20
_MAX_CHUNK_ROWS = 1 << 17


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
    storage_options: dict[str, Any] | None = None,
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

    Examples
    --------
    >>> pool = quantize("flights/*.parquet", "flights.zarr", label="delay")  # doctest: +SKIP
    """
    refuse_unknown(pool_keywords, [*(item.name for item in fields(Pool)[1:]), "border_count", "nan_mode", "chunk_rows"])
    border_count, nan_mode = clean("border_count", border_count), clean("nan_mode", nan_mode)
    chunk_rows = clean("chunk_rows", chunk_rows, whole(1))
    runtime = Runtime.current(clean("thread_count", thread_count), clean("memory_limit", memory_limit))
    pool = as_pool(source, storage_options=storage_options, **pool_keywords)
    output = Output(Location.of(path, pool.storage_options), "pool", is_pool, overwrite)
    template = (
        like if like is None or isinstance(like, StoredPool) else open_pool(like, storage_options=pool.storage_options)
    )

    dataset = Dataset(pool, runtime.in_process() if output.location.in_this_process else runtime)
    output.check(dataset.locations)
    if dataset.table.header and template is None:
        raise InputError("The source is already a stored pool. Train on it as it is, or quantize its table again.")
    header, contents = _plan(dataset, template._header if template else None, border_count, nan_mode, chunk_rows)
    task_bytes = dataset.reading.read_bytes + 3 * min(header.chunk_rows, header.n_rows) * _row_bytes(header.widths)
    runtime = within_budget(dataset.runtime, task_bytes, "to write one chunk of the pool", ", or lower chunk_rows")
    with output.staged(fingerprint(header.to_json(), contents)) as staging:
        writer = PoolWriter(staging, header)
        if finished := writer.finished_chunks():
            logger.warning(
                "Going on from %d of %d chunks that an earlier run finished.", len(finished), header.n_chunks
            )
        spans = [
            dataset.span(*rows) for rows in _unfinished(dataset.cuts(header.chunk_rows), header.chunk_rows, finished)
        ]
        passes.map_all(runtime, "quantize", partial(_write_span, writer), spans)
        writer.finish()
    return StoredPool(output.location)


def _plan(
    dataset: Dataset, like: Header | None, border_count: int | None, nan_mode: str | None, chunk_rows: int | None
) -> tuple[Header, Array]:
    """The pool's header, and a digest of the source, by which an interrupted run knows its own work."""
    if like is None:
        found = survey(dataset, with_digest=True)
        chosen = borders.new_borders(dataset, found, border_count, nan_mode)
    else:
        chosen = borders.stored_borders(like, like.schema.numbers, border_count, nan_mode)
        border_count, nan_mode = like.border_count, like.nan_mode
        dataset.match(like.schema)
        dataset.require_borders(like.schema.numbers, chosen)
        found = survey(dataset, with_digest=True)
        borders.refuse_forbidden_nan(dataset, found, nan_mode)
    widths = {"bins": len(dataset.schema.numbers), "categories": len(dataset.schema.categories)}
    widths = {name: width for name, width in (widths | {role: dataset.width(role) for role in ROLES}).items() if width}
    default_rows = min(1 << max(_CHUNK_BYTES // _row_bytes(widths), 1).bit_length() - 1, _MAX_CHUNK_ROWS)
    header = Header(
        n_rows=dataset.n_rows,
        chunk_rows=chunk_rows or default_rows,
        widths=widths,
        schema=dataset.schema,
        borders=chosen,
        border_count=border_count or borders.DEFAULT_BORDER_COUNT,
        nan_mode=nan_mode or borders.DEFAULT_NAN_MODE,
        role_columns=dataset.role_columns,
        label_type=found.label_type,
        label_texts=found.sorted_classes() if found.label_type == "text" else None,
        levels=found.levels,
    )
    return header, found.digest.view(np.uint32)


def _unfinished(cuts: list[int], chunk_rows: int, finished: Container[int]) -> Iterator[tuple[int, int]]:
    """The runs of rows between `cuts` whose chunks are still to be written."""
    for start, stop in itertools.pairwise(cuts):
        for done, run in itertools.groupby(range(start, stop, chunk_rows), lambda row: row // chunk_rows in finished):
            if not done:
                rows = list(run)
                yield rows[0], min(rows[-1] + chunk_rows, stop)


def _row_bytes(widths: dict[str, int]) -> int:
    return sum(width * np.dtype(DTYPES[name]).itemsize for name, width in widths.items())


def _write_span(writer: PoolWriter, span: Span) -> None:
    writer.require_visible()
    header = writer.header
    for number, batches in itertools.groupby(
        span.batches(range(0, span.n_rows or 0, header.chunk_rows)), lambda batch: batch.first_row // header.chunk_rows
    ):
        chunk = writer.empty_chunk(number)
        for batch in batches:
            at = batch.first_row % header.chunk_rows
            for name, array in chunk.items():
                if name == "bins":
                    batch.bin(header.schema.numbers, header.borders, array, at)
                else:
                    array[:, at : at + batch.n_rows] = _stored_values(batch, name, header)
        writer.write_chunk(number, chunk)


def _stored_values(batch: PoolBatch, name: str, header: Header) -> Array:
    if name == "categories":
        return batch.hashes(header.schema.categories)
    if name == "group_id":
        return batch.role_hashes(name)
    if name == "label" and header.label_texts is not None:
        indexes = class_indexes(batch, header.label_texts)
        return np.where(indexes < 0, np.nan, indexes)
    return batch.numbers(name)
