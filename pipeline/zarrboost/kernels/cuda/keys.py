"""The keys of combinations. A GPU finds keys by bisection, and has no use for a directory."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cuda.gpu import gpu_of, over_rows


def add_category(keys: Array, hashes: Array, salt: int) -> Array:
    out = gpu_of(keys).empty(len(keys), np.uint64)
    over_rows("keys", "add_category", keys, keys, hashes, salt, out)
    return out


def add_range(keys: Array, bins: Array, low: int, high: int, salt: int) -> Array:
    out = gpu_of(keys).empty(len(keys), np.uint64)
    over_rows("keys", "add_range", keys, keys, bins, low, high, salt, out)
    return out


def chain_category(keys: Array, hashes: Array) -> None:
    over_rows("keys", "chain_category", keys, keys, hashes)


def chain_range(keys: Array, bins: Array, low: int, high: int) -> None:
    over_rows("keys", "chain_range", keys, keys, bins, low, high)


def find_keys(keys: Array, directory: Array, wanted: Array) -> Array:
    out = gpu_of(wanted).empty(len(wanted), np.uint32)
    over_rows("keys", "find_keys", wanted, keys, len(keys) - 1, wanted, out)
    return out


def mark_levels(bins: Array, column: int, hashes: Array, levels: Array) -> None:
    over_rows("keys", "mark_levels", bins, bins, column, hashes, levels, len(levels))


def look_up_tensors(
    bins: Array, column: int, hashes: Array, starts: Array, parts: Array, keys: Array, directories: Array, codes: Array
) -> None:
    kept = gpu_of(bins).kept
    tables = kept(starts), len(starts) - 1, kept(parts), kept(keys), kept(codes)
    over_rows("keys", "look_up_tensors", bins, bins, column, hashes, *tables)
