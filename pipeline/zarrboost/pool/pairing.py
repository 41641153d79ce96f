"""Keeping the arrays beside a table in step with its rows, with which they pair by position."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zarrboost.engine.executor import Executor
from zarrboost.errors import InputError
from zarrboost.pool.rows.batches import DATA, Reading
from zarrboost.pool.rows.spans import Span
from zarrboost.pool.spooling import takes_computing
from zarrboost.readers.collections import computed_together, is_dask_frame, is_shuffled, shuffles
from zarrboost.readers.memory import MemoryPiece
from zarrboost.readers.table import Table


def require_fixed_order(table: Any, role: str, array: Any) -> None:
    """Refuse an array if Dask shuffles it or the table, unless both are partitions of the same shuffles."""
    if not (is_shuffled(table) or is_shuffled(array)):
        return
    are_frames = is_dask_frame(table) and is_dask_frame(array)
    if not (are_frames and table.npartitions == array.npartitions and shuffles(table) == shuffles(array)):
        raise InputError(
            f"The {role} is paired with the table by position, but Dask shuffles one of them (as in a merge), which "
            "leaves rows in no fixed order. Put it in the table and pass its column's name, or take both from one "
            "DataFrame that is persisted."
        )


def kept_in_step(given: Mapping[str, object], tables: Mapping[str, Table]) -> dict[str, Table]:
    """Have Dask compute the partitions of the tables together. `given` is what the user passed for each of them."""
    frames = {key: data for key, data in given.items() if is_dask_frame(data)}
    alike = [key for key in frames if DATA in frames and len(tables[key].pieces) == len(tables[DATA].pieces)]
    alike = alike if len(alike) > 1 and any(takes_computing(tables[key]) for key in alike) else []
    together = computed_together([frames[key] for key in alike], [tables[key] for key in alike]) if alike else []
    return {**tables, **dict(zip(alike, together))}


class _Digest(NamedTuple):
    """Sums of the hashes of an index, which stand for it as a set and as a sequence."""

    n_rows: int = 0
    labels: int = 0
    order: int = 0

    @classmethod
    def of(cls, index: pd.Index) -> _Digest:
        hashes = pd.util.hash_pandas_object(index).to_numpy()
        return cls(len(hashes), int(hashes.sum()), int((hashes * np.arange(len(hashes), dtype=np.uint64)).sum()))

    @classmethod
    def joined(cls, parts: Iterable[_Digest]) -> _Digest:
        n_rows = labels = order = 0
        for part in parts:
            order += part.order + n_rows * part.labels
            n_rows, labels = n_rows + part.n_rows, labels + part.labels
        return cls(n_rows, labels % 2**64, order % 2**64)


def require_same_order(given: Mapping[str, Any], tables: Mapping[str, Table], executor: Executor) -> None:
    """Refuse pandas or Dask objects whose indexes have the same labels in different orders."""
    lazy = [key for key in tables if is_dask_frame(given[key])]
    held = {key: given[key] for key in tables if _is_pandas(given[key])}
    if not lazy:
        require_same_index_order(held)
    elif len(lazy) + len(held) > 1:
        digests = {key: _Digest.of(data.index) for key, data in held.items()}
        # Partitions that are computed together are read together, since another computation may have another order.
        for count in {len(tables[key].pieces) for key in lazy}:
            digests |= _digests({key: tables[key] for key in lazy if len(tables[key].pieces) == count}, executor)
        _compare({key: digests[key] for key in tables if key in digests})


def require_same_index_order(given: Mapping[str, Any]) -> None:
    """Refuse pandas objects whose indexes have the same labels in different orders. Others are passed over."""
    indexes = {key: data.index for key, data in given.items() if _is_pandas(data)}
    first = next(iter(indexes.values()), None)
    if not all(index.equals(first) for index in indexes.values()):
        _compare({key: _Digest.of(index) for key, index in indexes.items()})


def _is_pandas(data: object) -> bool:
    return isinstance(data, pd.DataFrame | pd.Series)


def _compare(digests: Mapping[str, _Digest]) -> None:
    first_with: dict[int, str] = {}
    for key, digest in digests.items():
        first = first_with.setdefault(digest.labels, key)
        if digest.order != digests[first].order:
            raise InputError(
                f"The {key} has the {'table' if first == DATA else first}'s index in another order, so its rows could "
                "be paired by index or by position. For the index, align it first, as in y.loc[X.index]. For position, "
                "pass its .to_numpy(), or with Dask its .to_dask_array()."
            )


def _digests(tables: Mapping[str, Table], executor: Executor) -> dict[str, _Digest]:
    """Take the digests of Dask objects with as many partitions, in one pass."""
    spans = [
        Span(Reading(roles={key: [] for key in tables}), {key: [piece] for key, piece in zip(tables, pieces)})
        for pieces in zip(*(table.pieces for table in tables.values()))
    ]
    by_table = zip(*executor.map("index", _digests_of_span, spans))
    return dict(zip(tables, map(_Digest.joined, by_table)))


def _digests_of_span(span: Span) -> Sequence[_Digest]:
    digests = []
    for [piece] in span.pieces.values():
        assert isinstance(piece, MemoryPiece)
        digests.append(_Digest.of(piece.data.index[piece.start : piece.stop]))
    return digests
