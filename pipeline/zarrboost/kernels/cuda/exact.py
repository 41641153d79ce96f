"""Exact sums of floats."""

from __future__ import annotations

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.exact import zeros
from zarrboost.kernels.cuda.gpu import Sums, over_rows

_COPIES = 128


def add_weighted(total: Array, terms: Array, weight: Array) -> None:
    _add("add_weighted", total, terms, weight)


def add_weights(total: Array, weight: Array) -> None:
    _add("add_weights", total, weight)


def _add(name: str, total: Array, *by_row: Array) -> None:
    copies = zeros(_COPIES)
    over_rows("exact", name, by_row[0], Sums(copies), _COPIES, *by_row, shared_bytes=copies.nbytes)
    total += copies.sum(axis=0)
