"""CatBoost's key of a combination, as a sum: each part's value times a factor, modulo 2**64."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array

CHAIN_FACTOR = 0x4906BA494954CB65


def factors(n_parts: int) -> Array:
    """Give the uint64 factor of each part of a key. A part is a hash with its sign extended, or a split's 0 or 1."""
    return np.array([pow(CHAIN_FACTOR, n_parts + 1 - at, 2**64) for at in range(n_parts)], np.uint64)


def signed(hashes: Array) -> Array:
    return np.asarray(hashes).astype(np.uint32).view(np.int32).astype(np.int64)
