"""Sorting a block's sampled rows by the slots of their leaves, so that `records` can add them a slot at a time."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import kernel

u64 = np.uint64


@kernel
def sort_by_slot(
    leaf: Array, terms: Array, sampled: Array, slot_of_leaf: Array, n_slots: int
) -> tuple[Array, Array, Array]:
    """The rows whose leaf has a slot, their `terms`, which are one word each, and each slot's range of them."""
    chosen, count = np.empty(len(sampled) + 1, np.uint64), u64(0)
    for i in range(len(sampled)):
        slot = slot_of_leaf[leaf[sampled[i]]]
        chosen[count] = (slot << 32) | i
        count += u64(slot >= 0)
    ends, ranges = np.zeros(n_slots, np.uint64), np.empty((n_slots, 2), np.int32)
    for at in range(count):
        ends[chosen[at] >> u64(32)] += u64(1)
    start = u64(0)
    for slot in range(n_slots):
        ranges[slot, 0], ranges[slot, 1] = start, start + ends[slot]
        ends[slot], start = start, start + ends[slot]
    rows, moved = np.empty(np.int64(count), np.uint32), np.empty(np.int64(count), np.uint64)
    for at in range(count):
        slot, source = chosen[at] >> u64(32), np.uint32(chosen[at])
        target = ends[slot]
        rows[target], moved[target], ends[slot] = sampled[source], terms[source], target + u64(1)
    return rows, moved, ranges
