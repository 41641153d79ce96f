"""The 64-bit keys of combinations: making them, and finding them in a table."""

from __future__ import annotations

from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import inline, kernel
from zarrboost.kernels.cpu.maths import mix
from zarrboost.kernels.cpu.vectors import prefer_widest
from zarrboost.model.keys import CHAIN_FACTOR

u64 = np.uint64
_END = np.iinfo(np.uint64).max


@kernel
def add_category(keys: Array, hashes: Array, salt: int) -> Array:
    """Add a category to training's keys, which are sums and so do not depend on the order of their parts."""
    prefer_widest()
    out = np.empty_like(keys)
    for row in range(len(keys)):
        out[row] = keys[row] + mix(u64(hashes[row]) + u64(salt))
    return out


@kernel
def add_range(keys: Array, bins: Array, low: int, high: int, salt: int) -> Array:
    out, term = np.empty_like(keys), mix(u64(salt))
    for row in range(len(keys)):
        out[row] = keys[row] + (term if (bins[row] >= low) & (bins[row] <= high) else u64(0))
    return out


@inline
def _chain(key: Any, value: Any) -> Any:
    return u64(CHAIN_FACTOR) * (key + u64(CHAIN_FACTOR) * u64(value))


@kernel
def chain_category(keys: Array, hashes: Array) -> None:
    """Add a category to CatBoost's keys, which models are saved under. It extends the sign of a hash."""
    for row in range(len(keys)):
        keys[row] = _chain(keys[row], np.int64(np.int32(hashes[row])))


@kernel
def chain_range(keys: Array, bins: Array, low: int, high: int) -> None:
    for row in range(len(keys)):
        keys[row] = _chain(keys[row], (bins[row] >= low) & (bins[row] <= high))


def index_keys(keys: Array) -> tuple[Array, Array]:
    """Index ascending keys for `find_keys`: give them with an end mark, and a directory by their leading bits."""
    padded = np.append(keys, u64(_END))
    return padded, _directory(padded)


@inline
def _bucket(key: Any, first: Any, factor: float) -> Any:
    return np.int64(np.int64((key - first) >> u64(12)) * factor)


@inline
def _factor(keys: Array, n_buckets: int) -> float:
    """Give the factor from a key to its bucket. Keys are hashes, and so spread evenly."""
    return (n_buckets - 1) / (np.int64((keys[max(len(keys) - 2, 0)] - keys[0]) >> u64(12)) + 1.0)


@kernel
def _directory(keys: Array) -> Array:
    """Count, for each bucket, the keys in earlier ones."""
    directory = np.zeros(2 * len(keys), np.uint32)
    factor, before = _factor(keys, len(directory)), np.uint32(0)
    for at in range(len(keys) - 1):
        directory[u64(_bucket(keys[at], keys[0], factor))] += 1
    for bucket in range(len(directory)):
        directory[bucket], before = before, np.uint32(before + directory[bucket])
    return directory


@kernel
def find_keys(keys: Array, directory: Array, wanted: Array) -> Array:
    """Give the position of each wanted key, or the number of keys for one that is not there."""
    absent = len(keys) - 1
    out = np.empty(len(wanted), np.uint32)
    first, last, factor = keys[0], keys[max(absent - 1, 0)], _factor(keys, len(directory))
    for row in range(len(wanted)):
        key = wanted[row]
        out[row] = absent
        if first <= key <= last:
            at = u64(directory[u64(_bucket(key, first, factor))])
            at += u64(keys[at] < key)  # one step without a branch settles most keys
            while keys[at] < key:
                at += u64(1)
            if keys[at] == key:
                out[row] = at
    return out


@kernel
def level_codes(levels: Array, hashes: Array) -> Array:
    """Give each hash's position among up to 255 levels, or their number if it is not among them."""
    mask, out = 4095, np.empty(len(hashes), np.uint8)
    places = np.full(4096, len(levels), np.uint8)
    for place in range(len(levels)):
        at = np.int64(levels[place]) & mask
        while places[at] < len(levels):
            at = (at + 1) & mask
        places[at] = place
    for row in range(len(hashes)):
        at = np.int64(hashes[row]) & mask
        while places[at] < len(levels) and levels[places[at]] != hashes[row]:
            at = (at + 1) & mask
        out[row] = places[at]
    return out


@kernel
def mark_levels(bins: Array, column: int, hashes: Array, levels: Array) -> None:
    """Fill bins from `column` on with whether each row has a level, which is a row of `hashes` and a hash."""
    for level in range(len(levels)):
        found, wanted, out = hashes[levels[level, 0]], np.uint32(levels[level, 1]), bins[column + level]
        for row in range(len(out)):
            out[row] = found[row] == wanted


@kernel
def look_up_tensors(
    bins: Array, column: int, hashes: Array, starts: Array, parts: Array, keys: Array, directories: Array, codes: Array
) -> None:
    """Fill bins from `column` on with the codes of each row's key in one tensor after another.

    starts[t] has where tensor t begins in each of the four arrays that follow. Its codes are (keys + 1, columns).
    """
    n_rows = bins.shape[1]
    row_keys = np.empty(n_rows, np.uint64)
    for tensor in range(len(starts) - 1):
        start, stop = starts[tensor], starts[tensor + 1]
        for row in range(n_rows):
            row_keys[row] = 0
        for part in range(start[0], stop[0]):
            if parts[part, 1] < 0:
                chain_category(row_keys, hashes[parts[part, 0]])
            else:
                chain_range(row_keys, bins[parts[part, 0]], parts[part, 1] + 1, 255)
        positions = find_keys(keys[start[1] : stop[1]], directories[start[2] : stop[2]], row_keys)
        width = (stop[3] - start[3]) // (stop[1] - start[1])
        for offset in range(width):
            table, out = codes[start[3] + offset :], bins[column + offset]
            for row in range(n_rows):
                out[row] = table[u64(positions[row] * width)]
        column += width
