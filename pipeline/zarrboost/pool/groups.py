"""Keeping groups whole: in the spans that tasks get, and in the blocks that they make of them."""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.spans import Span

MAX_GROUP_ROWS = 1 << 16
_GROUPS_PER_PASS = 2_000_000


class BlockSource(NamedTuple):
    """The batches that make up one block."""

    first_row: int
    group_starts: Array  # within the block, and then its number of rows. Without groups, all rows are one.
    batches: Iterator[PoolBatch]


def divide(span: Span, most_rows: int) -> Iterator[BlockSource]:
    """Divide a counted span into like blocks of whole groups. One's batches must be read before the next's."""
    if not span.n_rows:
        return
    size = -(-span.n_rows // -(-span.n_rows // most_rows))
    ends = np.append(np.arange(size, span.n_rows, size), span.n_rows)
    starts = np.append(0, ends)
    if "group_id" in span.reading.roles:
        starts = np.append(_groups(span)[0], span.n_rows)
        ends = np.unique(starts[np.searchsorted(starts, ends)])
    breaks = ends.tolist()
    for number, batches in itertools.groupby(
        span.batches(breaks), lambda batch: bisect_right(breaks, batch.first_row - span.first_row)
    ):
        first = breaks[number - 1] if number else 0
        within = starts[np.searchsorted(starts, first) : np.searchsorted(starts, breaks[number], "right")]
        yield BlockSource(span.first_row + first, within - first, batches)


def between_groups(dataset: Dataset, cuts: list[int]) -> list[int]:
    """Move each cut forward to the next row at which a group starts."""
    if not dataset.width("group_id") or len(cuts) <= 2:
        return cuts
    inner = [cut for cut in cuts[1:-1] if 0 < cut < dataset.n_rows]
    only = dataset.only(["group_id"], numbers=(), categories=())
    spans = [only.span(cut - 1, min(cut + MAX_GROUP_ROWS, dataset.n_rows)) for cut in inner]
    moved = dataset.executor.map("find-groups", partial(_next_group, dataset.n_rows), spans)
    return [0, *moved, dataset.n_rows]


def whole_spans(dataset: Dataset) -> list[Span]:
    return [dataset.span(*rows) for rows in itertools.pairwise(between_groups(dataset, dataset.cuts()))]


def require_contiguous(dataset: Dataset) -> None:
    """Refuse a group whose rows are not together. Very many groups are checked a share of their hashes at a time."""
    spans = whole_spans(dataset.only(["group_id"], numbers=(), categories=()))
    n_groups = dataset.n_rows
    if n_groups > _GROUPS_PER_PASS:
        n_groups = sum(dataset.executor.map("count-groups", _count_groups, spans))
    n_shares = -(-n_groups // _GROUPS_PER_PASS)
    for share in range(n_shares):
        found = dataset.executor.map("check-groups", partial(_share_of_groups, share, n_shares), spans)
        starts, hashes = (np.concatenate(parts) for parts in zip(*found))
        order = np.argsort(hashes, kind="stable")
        if len(repeats := np.flatnonzero(np.diff(hashes[order]) == 0)):
            first, again = starts[order[repeats[0] : repeats[0] + 2]]
            raise InputError(
                f"The rows of a group must be contiguous, but the group_id at row {first} comes again at row {again}. "
                "Sort the table by it."
            )


def _groups(span: Span) -> tuple[Array, Array]:
    """Find where each group starts within the span, and its hash."""
    starts, firsts, last = [np.empty(0, np.int64)], [np.empty(0, np.uint64)], None
    for batch in span.only("group_id").batches():
        hashes = batch.role_hashes("group_id")
        new = np.flatnonzero(np.diff(hashes, prepend=~hashes[:1] if last is None else last))
        starts.append(new + batch.first_row - span.first_row)
        firsts.append(hashes[new])
        last = hashes[-1:]
    return np.concatenate(starts), np.concatenate(firsts)


def _next_group(n_rows: int, span: Span) -> int:
    starts, _ = _groups(span)
    if len(starts) < 2 and span.first_row + (span.n_rows or 0) < n_rows:
        raise _too_large(span.first_row)
    return span.first_row + int(starts[1]) if len(starts) > 1 else n_rows


def _count_groups(span: Span) -> int:
    return len(_groups(span)[0])


def _share_of_groups(share: int, n_shares: int, span: Span) -> tuple[Array, Array]:
    starts, hashes = _groups(span)
    if len(large := np.flatnonzero(np.diff(starts, append=span.n_rows or 0) > MAX_GROUP_ROWS)):
        raise _too_large(span.first_row + starts[large[0]])
    chosen = hashes % np.uint64(n_shares) == share
    return span.first_row + starts[chosen], hashes[chosen]


def _too_large(row: int) -> InputError:
    return InputError(
        f"The group at row {row} has more than {MAX_GROUP_ROWS:,} rows. Check group_id, or divide the group."
    )
