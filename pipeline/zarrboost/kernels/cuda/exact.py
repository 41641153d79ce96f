"""Exact sums of floats."""

from __future__ import annotations

from zarrboost.arrays import Array
from zarrboost.kernels.cuda.gpu import over_rows

SHARED_SUM_BYTES = 8 * 7  # of a stand-in for an exact sum, as in `sums.cuh`
MOST_COPIES = 32  # of one, which gives each thread of a warp its own


def add_weighted(total: Array, terms: Array, weight: Array) -> None:
    _add("add_weighted", total, terms, weight)


def add_weights(total: Array, weight: Array) -> None:
    _add("add_weights", total, weight)


def _add(name: str, total: Array, *by_row: Array) -> None:
    over_rows("exact", name, by_row[0], total, MOST_COPIES, *by_row, shared_bytes=MOST_COPIES * SHARED_SUM_BYTES)
