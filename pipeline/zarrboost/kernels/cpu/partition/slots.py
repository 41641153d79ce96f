"""Sorting a block's sampled rows by the slots of their leaves, so that histograms can be built a slot at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import kernel
from zarrboost.kernels.cpu.pointers import advanced, start_of
from zarrboost.kernels.cpu.vectors import are_members, pick_eight_rows, pick_four_words

_FEW_LEAVES = 256
u64: Any = np.uint64


@kernel
def sort_by_slot(
    leaf: Array, words: Array, sampled: Array, slot_of_leaf: Array, n_slots: int
) -> tuple[Array, Array, Array]:
    """Give the rows whose leaf has a slot, the word that goes with each, and each slot's range of them."""
    chosen, their_words = np.empty(len(sampled) + 8, np.uint32), np.empty(len(sampled) + 8, np.uint64)
    built, ranges = np.zeros(_FEW_LEAVES // 8, np.uint8), np.zeros((n_slots, 2), np.int32)
    count = _choose(leaf, words, sampled, slot_of_leaf, built, chosen, their_words)
    if n_slots == 1:
        ranges[0, 1] = count
        return chosen[:count], their_words[:count], ranges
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
        ends[slots[at]], rows[target], moved[target] = target + u64(1), chosen[at], their_words[at]
    return rows, moved, ranges


@kernel
def _choose(
    leaf: Array, words: Array, sampled: Array, slot_of_leaf: Array, built: Array, rows: Array, moved: Array
) -> int:
    """Copy those that have a slot, in order, and give their number. Up to eight more entries are written.

    `built` is zeros, with a bit for each leaf. The caller owns it, since a pointer would not keep it alive.
    """
    for number in range(min(len(slot_of_leaf), _FEW_LEAVES)):
        built[number >> 3] |= (slot_of_leaf[number] >= 0) << (number & 7)
    count, in_vectors = 0, len(sampled) // 8 * 8 if len(slot_of_leaf) <= _FEW_LEAVES else 0
    for i in range(0, in_vectors, 8):
        eight, source = advanced(start_of(sampled), i), advanced(start_of(words), i)
        mask = are_members(eight, start_of(leaf), start_of(built))
        n_picked = pick_four_words(source, mask & 15, advanced(start_of(moved), count))
        pick_four_words(advanced(source, 4), mask >> 4, advanced(start_of(moved), count + n_picked))
        count += pick_eight_rows(eight, mask, advanced(start_of(rows), count))
    for i in range(in_vectors, len(sampled)):
        rows[count], moved[count] = sampled[i], words[i]
        count += slot_of_leaf[leaf[sampled[i]]] >= 0
    return count
