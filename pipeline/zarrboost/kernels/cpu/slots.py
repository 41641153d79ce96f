"""Sorting a block's sampled rows by the slots of their leaves, so that `records` can add them a slot at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import kernel
from zarrboost.kernels.cpu.vectors import are_in_leaves, pick_eight_words, pick_four_pairs

_FEW_LEAVES = 256
u64: Any = np.uint64
i64: Any = np.int64


@kernel
def sort_by_slot(
    leaf: Array, terms: Array, sampled: Array, slot_of_leaf: Array, n_slots: int
) -> tuple[Array, Array, Array]:
    """The rows whose leaf has a slot, their `terms`, which are one word each, and each slot's range of them."""
    chosen, their_terms = np.empty(len(sampled) + 8, np.uint32), np.empty(len(sampled) + 8, np.uint64)
    built, ranges = np.zeros(_FEW_LEAVES // 8, np.uint8), np.zeros((n_slots, 2), np.int32)
    count = _choose(leaf, terms, sampled, slot_of_leaf, built, chosen, their_terms)
    if n_slots == 1:
        ranges[0, 1] = count
        return chosen[:count], their_terms[:count], ranges
    slots, ends = np.empty(count, np.uint16), np.zeros(n_slots, np.uint64)
    for at in range(count):
        slots[at] = slot_of_leaf[leaf[chosen[at]]]
    for at in range(count):
        ends[slots[at]] += u64(1)
    start = u64(0)
    for slot in range(n_slots):
        ranges[slot, 0], ranges[slot, 1] = start, start + ends[slot]
        ends[slot], start = start, start + ends[slot]
    rows, moved = np.empty(count, np.uint32), np.empty(count, np.uint64)
    for at in range(count):
        target = ends[slots[at]]
        ends[slots[at]], rows[target], moved[target] = target + u64(1), chosen[at], their_terms[at]
    return rows, moved, ranges


@kernel
def _choose(
    leaf: Array, terms: Array, sampled: Array, slot_of_leaf: Array, built: Array, rows: Array, moved: Array
) -> int:
    """Copy those that have a slot, in order, and give their number. Up to eight more entries are written.

    `built` is zeros, with a bit for each leaf. The caller owns it, since Numba would free it once its address is taken.
    """
    for number in range(min(len(slot_of_leaf), _FEW_LEAVES)):
        built[number >> 3] |= (slot_of_leaf[number] >= 0) << (number & 7)
    count, in_vectors = 0, len(sampled) // 8 * 8 if len(slot_of_leaf) <= _FEW_LEAVES else 0
    for i in range(0, in_vectors, 8):
        at, source = i64(sampled.ctypes.data) + 4 * i, i64(terms.ctypes.data) + 8 * i
        mask, target = are_in_leaves(at, i64(leaf.ctypes.data), i64(built.ctypes.data)), i64(moved.ctypes.data)
        first = count + pick_four_pairs(source, mask & 15, target + 8 * count)
        pick_four_pairs(source + 32, mask >> 4, target + 8 * first)
        count += pick_eight_words(at, mask, i64(rows.ctypes.data) + 4 * count)
    for i in range(in_vectors, len(sampled)):
        rows[count], moved[count] = sampled[i], terms[i]
        count += slot_of_leaf[leaf[sampled[i]]] >= 0
    return count
