"""Choosing which of a job's Dask collections are computed once and kept."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

from zarrboost.engine.executor import Executor
from zarrboost.engine.graph import is_at_hand
from zarrboost.readers.collections import DaskPiece
from zarrboost.readers.table import Table


def takes_computing(table: Table) -> bool:
    return any(isinstance(piece, DaskPiece) and not is_at_hand(piece.data) for piece in table.pieces[:1])


def spool(tables: Mapping[str, Table], executor: Executor, more_passes: bool, work_dir: str | None) -> dict[str, Table]:
    """Compute the tables that repay it, and give them counted and to be read from local disk.

    Unless there are `more_passes`, a table of known length takes two, which is better than a large copy.
    """
    chosen = {
        key: cast(list[DaskPiece], table.pieces)
        for key, table in tables.items()
        if takes_computing(table) and (more_passes or not table.measured or _is_small(table, executor))
    }
    if not chosen:
        return {}
    partitions = {piece.data.key: piece.data for pieces in chosen.values() for piece in pieces}
    spooled = dict(zip(partitions, executor.spool(list(partitions.values()), work_dir)))
    return {
        key: replace(tables[key], pieces=[piece.standing_for(*spooled[piece.data.key]) for piece in pieces])
        for key, pieces in chosen.items()
    }


def _is_small(table: Table, executor: Executor) -> bool:
    """Tell whether a table's copy fits the memory. None is made for a GPU, on which the array may already lie."""
    room = executor.budget().room * executor.n_processes()
    return executor.gpu is None and 8 * len(table.types) * table.offsets[-1] <= room
