"""Writing a data set as a stored pool."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.memory.allocators import return_free_memory
from zarrboost.engine.reduction import Gather
from zarrboost.errors import InputError
from zarrboost.pool.binning import borders, borrowing
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.profiling.profiles import Profile, profile
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.labels import EXACT_WHOLES, class_indexes
from zarrboost.pool.rows.spans import Span
from zarrboost.readers.stored import ROLES
from zarrboost.store.contents import Contents
from zarrboost.store.layout import Header, fingerprint, row_bytes
from zarrboost.store.outputs import Output
from zarrboost.store.pool_writer import PoolWriter

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 8 << 20
_MAX_CHUNK_ROWS = 1 << 17


class StoredChunk(NamedTuple):
    number: int
    arrays: dict[str, Array]


@dataclass(frozen=True)
class Writing(Gather[StoredChunk, tuple[int, list[int]]]):
    """The pass that writes chunks, and gathers the number and the checksums of each."""

    writer: PoolWriter
    name = "quantize"

    def take(self, chunk: StoredChunk) -> Iterator[tuple[int, list[int]]]:
        yield chunk.number, self.writer.write_chunk(*chunk)


def write_pool(
    dataset: Dataset,
    output: Output,
    like: Header | None,
    border_count: int | None,
    nan_mode: str | None,
    chunk_rows: int | None,
) -> None:
    """Store a data set as a pool. `like` is the header of a pool whose borders and features it is to have."""
    output.check(dataset.locations)
    if dataset.table.header and like is None:
        raise InputError("The source is already a stored pool. Train on it as it is, or quantize its table again.")
    dataset.expect_passes(None)
    header, digest = _plan(dataset, like, border_count, nan_mode, chunk_rows)
    return_free_memory()
    task_bytes = dataset.reading.read_bytes + 3 * min(header.chunk_rows, header.n_rows) * row_bytes(header.widths)
    executor = dataset.executor.within_budget(task_bytes, "to write one chunk of the pool", ", or lower chunk_rows")
    with output.staged(fingerprint(header.to_json(), digest)) as staging:
        writer = PoolWriter(staging, header)
        if finished := writer.finished_chunks():
            logger.warning(
                "Going on from %d of %d chunks that an earlier run finished.", len(finished), header.n_chunks
            )
        unfinished = _unfinished(dataset.cuts(header.chunk_rows), header.chunk_rows, finished)
        spans = [dataset.span(*rows) for rows in unfinished]
        written = executor.reduce(Writing(writer), partial(_chunks, writer), spans)
        writer.finish(finished | dict(written))


def _plan(
    dataset: Dataset, like: Header | None, border_count: int | None, nan_mode: str | None, chunk_rows: int | None
) -> tuple[Header, Array]:
    """Make the pool's header, and a digest of the source by which an interrupted run knows its own work."""
    contents: Contents | None
    if like is None:
        found = _profile(dataset)
        nan_mode = borders.settled_nan_mode(dataset, nan_mode)
        chosen = borders.new_borders(dataset, found, border_count, nan_mode)
        contents = borrowing.own_contents(dataset, found)
    elif dataset.borders.by_column:
        raise InputError("like= brings its own borders, and the pool has some too. Give only one.")
    else:
        borders.require_stored_settings(like, border_count, nan_mode)
        border_count, nan_mode = like.border_count, like.nan_mode
        found = _profile(dataset)
        borders.refuse_forbidden_nan(dataset, found, nan_mode)
        chosen, contents = borrowing.borrow(dataset, found, like)
        dataset.require_borders(like.schema.numbers, chosen)
    widths = {"bins": len(dataset.schema.numbers), "categories": len(dataset.schema.categories)}
    widths = {name: width for name, width in (widths | {role: dataset.width(role) for role in ROLES}).items() if width}
    default_rows = min(1 << max(_CHUNK_BYTES // row_bytes(widths), 1).bit_length() - 1, _MAX_CHUNK_ROWS)
    # Several columns that were passed beside the table keep their names too, by which they are matched later.
    several = {role: names for role in ROLES if len(names := dataset.names_of(role)) > 1}
    header = Header(
        n_rows=dataset.n_rows,
        chunk_rows=chunk_rows or default_rows,
        widths=widths,
        schema=dataset.schema,
        borders=chosen,
        border_count=border_count or borders.DEFAULT_BORDER_COUNT,
        nan_mode=nan_mode,
        role_columns=dataset.role_columns | several,
        label_type=found.label_type,
        label_texts=list(map(str, found.sorted_classes())) if found.classes else None,
        levels=found.levels,
        contents=contents,
    )
    if like:
        borrowing.warn_of_lost_features(header)
    return header, found.digest.view(np.uint32)


def _profile(dataset: Dataset) -> Profile:
    """Profile the table for storing. Numeric classes are listed only if the pool cannot hold them as floats."""
    found = profile(dataset, with_digest=True)
    if found.label_type == "int" and dataset.width("label") == 1 and max(map(abs, found.label_range)) >= EXACT_WHOLES:
        return profile(dataset, numeric_classes=True, with_digest=True)
    return found


def _unfinished(cuts: list[int], chunk_rows: int, finished: Container[int]) -> Iterator[tuple[int, int]]:
    """Yield the ranges of rows between `cuts` whose chunks are still to be written."""
    for start, stop in itertools.pairwise(cuts):
        first_rows = range(start, stop, chunk_rows)
        for done, starts in itertools.groupby(first_rows, lambda row: row // chunk_rows in finished):
            if not done:
                rows = list(starts)
                yield rows[0], min(rows[-1] + chunk_rows, stop)


def _chunks(writer: PoolWriter, span: Span) -> Iterator[StoredChunk]:
    """Bin a span's rows, and yield them as chunks of the pool. The span must start where a chunk does."""
    writer.require_visible()
    header = writer.header
    # A constant needs no work, and the kernel's table of borders takes a kilobyte a feature.
    varying = np.flatnonzero(list(map(len, header.borders.values))).tolist()
    features, cuts = [header.schema.numbers[row] for row in varying], header.borders.take(varying)
    within_chunks = span.batches(range(0, span.n_rows or 0, header.chunk_rows))
    for number, batches in itertools.groupby(within_chunks, lambda batch: batch.first_row // header.chunk_rows):
        arrays = writer.empty_chunk(number)
        for batch in batches:
            at = batch.first_row % header.chunk_rows
            for name, array in arrays.items():
                if name == "bins":
                    batch.bin(features, cuts, array, at)
                else:
                    array[:, at : at + batch.n_rows] = _stored_values(batch, name, header)
        if len(varying) < len(header.borders):
            packed, arrays["bins"] = arrays["bins"][: len(varying)], np.zeros_like(arrays["bins"])
            arrays["bins"][varying] = packed
        yield StoredChunk(number, arrays)


def _stored_values(batch: PoolBatch, name: str, header: Header) -> Array:
    if name == "categories":
        return batch.hashes(header.schema.categories)
    if name == "group_id":
        return batch.role_hashes(name)
    if name == "label" and (classes := header.label_values):
        indexes = class_indexes(batch, classes)
        return np.where(indexes < 0, np.nan, indexes)
    return batch.numbers(name)
