"""Counting keys by slot, and writing each row's codes."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cuda.gpu import Sums, over_rows


def count_by_slot(counts: Array, positions: Array, slots: Array, weight: Array, targets: Array) -> None:
    wide = np.zeros(counts.shape, np.int64)
    over_rows("statistics", "count_by_slot", positions, Sums(wide), *wide.shape, positions, slots, weight, targets)
    counts += wide


def write_codes(codes: Array, positions: Array, slots: Array, bins: Array) -> None:
    over_rows("statistics", "write_codes", positions, codes, *codes.shape, positions, slots, bins)
