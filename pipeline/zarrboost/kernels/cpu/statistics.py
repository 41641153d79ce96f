"""Building the tables of ordered target statistics."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import inline, kernel
from zarrboost.kernels.cpu.maths import draws

RANKS = 1 << 62
_FEW_ROWS = 32
u64 = np.uint64


def row_ranks(stream: int, first_row: int, weight: Array) -> Array:
    """From 1 up, or 0 for a row without weight, which is never met."""
    return ((draws(stream, first_row, len(weight)) >> u64(2)) | u64(1)) * (weight > 0)


def first_met(keys: Array, ranks: Array, limit: int) -> tuple[Array, Array]:
    """On the host, keys and ranks among which are the `limit + 1` keys that are met first, at their lowest ranks."""
    return keys, ranks


def class_targets(label: Array, by_class: Array) -> Array:
    """(lanes, rows), from `by_class` (lanes, classes)."""
    return by_class.take(label[0].astype(np.intp), axis=1)


def mean_targets(label: Array, low: float, high: float, unit: int) -> Array:
    """(1, rows): the first label, from 0 at `low` to `unit` at `high`."""
    return np.rint(np.clip((label[:1].astype(np.float64) - low) / (high - low), 0, 1) * unit).astype(np.int32)


def keep_largest(largest: Array, positions: Array, keys: Array) -> None:
    np.maximum.at(largest, positions, keys)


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
def list_ranks(table: Array, count: int) -> tuple[Array, Array]:
    """The keys and ranks in a table of `note_ranks` that holds `count`."""
    keys, ranks, used = np.empty(count + 1, np.uint64), np.empty(count + 1, np.uint64), u64(0)
    for at in range(len(table)):
        keys[used], ranks[used] = table[at, 0], table[at, 1]
        used += u64(table[at, 1] > 0)
    return keys[:count], ranks[:count]


@kernel
def sum_slots(counts: Array, totals: Array) -> None:
    """Fill totals (keys, lanes) from counts (keys, slots, lanes)."""
    for key in range(len(counts)):
        for lane in range(counts.shape[2]):
            total = 0
            for slot in range(counts.shape[1]):
                total += counts[key, slot, lane]
            totals[key, lane] = total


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
    few = _FEW_ROWS if unit == 1 else 1  # the codes of histories shorter than this are worked out once
    known = np.empty((few, few), np.uint8)
    for total in range(few):
        for good in range(total + 1):
            known[total, good] = _code(good, total, unit, priors, scale, borders, code_of)
    for key in range(len(counts)):
        good = total = code = 0
        stale = True
        for slot in range(counts.shape[1] + 1):
            if total < few:
                code = known[u64(total), u64(good)]
            elif stale:
                code = _code(good, total, unit, priors, scale, borders, code_of)
            out[key, slot] = code
            if slot < counts.shape[1]:
                stale = counts[key, slot, 0] > 0
                good += counts[key, slot, lane]
                total += counts[key, slot, 0]


@inline
def _code(good: int, total: int, unit: int, priors: Array, scale: float, borders: Array, code_of: Array) -> int:
    digits = 0
    for prior in range(len(priors)):
        value = (np.float32(good) + priors[prior]) / (np.float32(total * unit) + np.float32(unit)) * np.float32(scale)
        whole = int(min(value, scale))  # border b lies just below b + 1
        digits = digits * 16 + whole + (value > borders[u64(whole)])
    return code_of[digits]


@kernel
def write_codes(codes: Array, positions: Array, slots: Array, bins: Array) -> None:
    """bins[column, row] = codes[column, the row's position, its slot]."""
    for column in range(len(bins)):
        table, out = codes[column], bins[column]
        for row in range(len(positions)):
            out[row] = table[positions[row], slots[row]]
