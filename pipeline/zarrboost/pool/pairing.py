"""Arrays beside a table pair with its rows by position. This keeps them in step, or says that they may not be."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from zarrboost import doubts
from zarrboost.arrays import Array
from zarrboost.engine.executor import Executor
from zarrboost.pool.batches import DATA, Reading
from zarrboost.pool.spans import Span
from zarrboost.pool.spooling import takes_computing
from zarrboost.readers.collections import computed_together, is_dask_frame, is_shuffled
from zarrboost.readers.memory import MemoryPiece
from zarrboost.readers.table import Table

_BY_NAME = "Put it in the table, and pass its column's name."


def kept_in_step(given: Mapping[str, object], tables: Mapping[str, Table]) -> dict[str, Table]:
    """`given` is what the user passed for each of the tables."""
    frames = {key: data for key, data in given.items() if is_dask_frame(data)}
    alike = [key for key in frames if DATA in frames and len(tables[key].pieces) == len(tables[DATA].pieces)]
    alike = alike if len(alike) > 1 and any(takes_computing(tables[key]) for key in alike) else []
    for role in tables:
        if role != DATA and role not in alike and (is_shuffled(tables[DATA]) or is_shuffled(tables[role])):
            doubts.warn(
                f"The {role} is paired with the table by position, but Dask shuffles one of them (as in a merge), "
                f"which leaves rows in no fixed order. {_BY_NAME}"
            )
    together = computed_together([frames[key] for key in alike], [tables[key] for key in alike]) if alike else []
    return {**tables, **dict(zip(alike, together))}


def warn_of_other_orders(given: Mapping[str, object], tables: Mapping[str, Table], executor: Executor) -> None:
    """Of pandas or Dask objects whose index has the labels of the table's, in another order. Dask's take a pass."""
    indexed = {key: data for key, data in given.items() if is_dask_frame(data) or _index(data) is not None}
    own, of_table = _index(given[DATA]), None
    for role, data in indexed.items() if DATA in indexed else ():
        if role == DATA or (own is not None and own.equals(_index(data))):
            continue
        of_table = of_table or _digests(tables[DATA], executor)
        labels, order = _digests(tables[role], executor)
        if labels == of_table[0] and order != of_table[1]:
            doubts.warn(
                f"The {role} has the table's index in another order, but is paired with its rows by position. Align "
                "it with .loc[X.index], or if position is meant, pass its .to_numpy()."
            )


def _index(data: object) -> pd.Index | None:
    return data.index if isinstance(data, pd.DataFrame | pd.Series) else None


def _digests(table: Table, executor: Executor) -> tuple[int, int]:
    """Of the index as a set, and as a sequence."""
    spans = [Span(Reading(), {DATA: [piece]}) for piece in table.pieces]
    n_rows = labels = order = 0
    for count, plain, placed in (executor.in_process() if table.held else executor).map("index", _sums, spans):
        n_rows, labels, order = n_rows + count, labels + plain, order + placed + n_rows * plain
    return labels % 2**64, order % 2**64


def _sums(span: Span) -> tuple[int, int, int]:
    [piece] = span.pieces[DATA]
    assert isinstance(piece, MemoryPiece)
    hashes: Array = pd.util.hash_pandas_object(piece.data.index[piece.start : piece.stop]).to_numpy()
    return len(hashes), int(hashes.sum()), int((hashes * np.arange(len(hashes), dtype=np.uint64)).sum())
