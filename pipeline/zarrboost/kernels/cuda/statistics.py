"""Finding a table's keys, counting them by slot, and writing each row's codes."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import RANKS
from zarrboost.kernels.cuda.gpu import Sums, gpu_of, over_rows


def row_ranks(stream: int, first_row: int, weight: Array) -> Array:
    ranks = gpu_of(weight).empty(len(weight), np.uint64)
    over_rows("statistics", "row_ranks", weight, stream, first_row, weight, ranks)
    return ranks


def first_met(keys: Array, ranks: Array, limit: int) -> tuple[Array, Array]:
    """Give each key once, or of very many those up to a rank that is found by bisection."""
    gpu, size = gpu_of(keys), 1 << (len(keys) * 5 // 4).bit_length()
    table, room = gpu.zeros((size + 1, 2), np.uint64), min(2 * limit + 2, len(keys))
    over_rows("statistics", "note_ranks", keys, keys, ranks, table, size)
    found, low, bound, high = gpu.empty((2, room), np.uint64), 0, RANKS, RANKS
    while True:
        count = np.zeros(1, np.uint64)
        gpu.launch(
            "statistics", "list_ranks", (gpu.blocks(size + 1),), size + 1, table, bound, Sums(count), found, room
        )
        if (n_found := int(count[0])) <= room and (n_found > limit or bound == RANKS):
            return gpu.read(found[0, :n_found]), gpu.read(found[1, :n_found])
        low, high = (low, bound) if n_found > room else (bound, high)
        bound = (low + high) // 2


def keep_largest(largest: Array, positions: Array, keys: Array) -> None:
    gpu = gpu_of(keys)
    on_gpu = gpu.copy(largest)
    over_rows("statistics", "keep_largest", keys, on_gpu, positions, keys)
    gpu.read(on_gpu, largest)


def count_by_slot(counts: Array, positions: Array, slots: Array, terms: Array) -> None:
    wide, terms = np.zeros(counts.shape, np.int64), terms.astype(np.int64, copy=False)
    over_rows("statistics", "count_by_slot", positions, Sums(wide), *wide.shape, positions, slots, terms)
    counts += wide


def write_codes(codes: Array, positions: Array, slots: Array, bins: Array) -> None:
    over_rows("statistics", "write_codes", positions, codes, *codes.shape, positions, slots, bins)
