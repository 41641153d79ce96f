"""Building the tables of ordered target statistics."""

from __future__ import annotations

import numpy as np

from zarrboost.kernels.cpu.binning import find_bin
from zarrboost.kernels.cpu.jit import Array, kernel

u64 = np.uint64


@kernel
def note_ranks(table: Array, keys: Array, ranks: Array, bound: int, room: int) -> tuple[int, int]:
    """Keep each key's lowest rank, if from 1 to `bound`, in a hash table of (key, rank) whose free rows have rank 0.

    Returns how many keys were handled, which is fewer than all if `room` new ones were added, and how many were new.
    """
    mask, added = u64(len(table) - 1), 0
    for row in range(len(keys)):
        key, rank = keys[row], ranks[row]
        if rank == 0 or rank > u64(bound):
            continue
        at = key & mask
        while table[at, 0] != key and table[at, 1]:
            at = (at + u64(1)) & mask
        if table[at, 1]:
            table[at, 1] = min(table[at, 1], rank)
        elif added == room:
            return row, added
        else:
            table[at, 0], table[at, 1] = key, rank
            added += 1
    return len(keys), added


@kernel
def count_by_slot(counts: Array, positions: Array, slots: Array, weight: Array, targets: Array) -> None:
    """Add rows with weight to counts[position, slot]: 1 to lane 0, and their targets (lanes - 1, rows) to the rest."""
    for row in range(len(positions)):
        if positions[row] < len(counts) and weight[row] > 0:
            counts[positions[row], slots[row], 0] += 1
            for lane in range(len(targets)):
                counts[positions[row], slots[row], lane + 1] += targets[lane, row]


@kernel
def encode_history(
    counts: Array, lane: int, unit: int, priors: Array, scale: float, borders: Array, code_of: Array, out: Array
) -> None:
    """Fill out[key, slot] with the code of what the earlier slots saw. The slot after the last sees them all.

    The code is code_of[the statistic's bin under each prior, as digits in base 16]. The arithmetic is the model's own.
    """
    empty = -1  # the code for no history
    for key in range(len(counts)):
        good = total = 0
        code, stale = empty, empty < 0
        for slot in range(counts.shape[1] + 1):
            if stale:
                digits = 0
                for prior in priors:
                    ratio = (np.float32(good) + prior) / (np.float32(total * unit) + np.float32(unit))
                    digits = digits * 16 + find_bin(borders, ratio * np.float32(scale))
                code = code_of[digits]
                if total == 0:
                    empty = code
            out[key, slot] = code
            stale = slot < counts.shape[1] and counts[key, slot, 0] > 0
            if stale:
                good += counts[key, slot, lane]
                total += counts[key, slot, 0]


@kernel
def write_codes(codes: Array, positions: Array, slots: Array, bins: Array) -> None:
    """bins[column, row] = codes[column, the row's position, its slot]."""
    for column in range(len(bins)):
        table, out = codes[column], bins[column]
        for row in range(len(positions)):
            out[row] = table[positions[row], slots[row]]
