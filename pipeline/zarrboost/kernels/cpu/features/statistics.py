"""Building the tables of ordered target statistics."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu.jit import kernel
from zarrboost.kernels.cpu.maths import draws
from zarrboost.kernels.cpu.pointers import advanced, as_bytes, prefetch, start_of
from zarrboost.kernels.cpu.vectors import prefer_widest

_TILE = 64  # keys
_AHEAD = 24  # rows, whose counts are fetched early
u64 = np.uint64


def row_ranks(stream: int, first_row: int, weight: Array) -> Array:
    """Give each row a hashed rank from 1 up, or 0 if it has no weight and so is never met."""
    return ((draws(stream, first_row, len(weight)) >> u64(2)) | u64(1)) * (weight > 0)


def first_met(keys: Array, ranks: Array, limit: int) -> tuple[Array, Array]:
    """Give the host some keys and their lowest ranks, among which are the `limit + 1` keys that are met first."""
    return keys, ranks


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
    """List the keys and ranks in a table of `note_ranks` that holds `count`."""
    keys, ranks, used = np.empty(count + 1, np.uint64), np.empty(count + 1, np.uint64), u64(0)
    for at in range(len(table)):
        keys[used], ranks[used] = table[at, 0], table[at, 1]
        used += u64(table[at, 1] > 0)
    return keys[:count], ranks[:count]


@kernel
def count_by_slot(counts: Array, positions: Array, slots: Array, terms: Array) -> None:
    """Add the rows' terms (channels, rows) to counts[position, slot], unless it lacks their key or their slot."""
    first, key_bytes, slot_bytes = as_bytes(start_of(counts)), counts.strides[0], counts.strides[1]
    for row in range(len(positions)):
        ahead = min(row + _AHEAD, len(positions) - 1)
        prefetch(advanced(first, positions[ahead] * key_bytes + slots[ahead] * slot_bytes))
        if positions[row] < len(counts) and slots[row] < counts.shape[1]:
            for channel in range(counts.shape[2]):
                counts[positions[row], slots[row], channel] += terms[channel, row]


@kernel
def add_moments(counts: Array, channel: int, moments: Array, weights: Array, totals: Array) -> None:
    """Add what tells the variance between keys from the noise, key after key. Channel 0 of the counts is their weight.

    The first three moments are sums over the pairs of different slots of a key, each divided by the key's weight: of
    weight times weight, of sum times weight, and of sum times sum. The last is of the slots' squared errors about their
    key. `weights` and `totals` get each key's sums over its slots.
    """
    for key in range(len(counts)):
        weight = total = weight_squares = products = squares = 0.0
        for slot in range(counts.shape[1]):
            own_weight, own = np.float64(counts[key, slot, 0]), np.float64(counts[key, slot, channel])
            weight += own_weight
            total += own
            weight_squares += own_weight * own_weight
            products += own * own_weight
            squares += own * own
        weights[key], totals[key] = weight, total
        if weight_squares < weight * weight:
            mean = total / weight
            moments[0] += weight - weight_squares / weight
            moments[1] += total - products / weight
            moments[2] += (total * total - squares) / weight
            moments[3] += squares - 2 * mean * products + mean * mean * weight_squares


@kernel
def encode_history(counts: Array, channel: int, mean: float, prior_weight: float, borders: Array, out: Array) -> None:
    """Fill out[key, slot] with the bin of what the earlier slots saw. The slot after the last sees them all.

    The value is the channel's excess over `mean`, divided by the weight in channel 0 and the `prior_weight`. Most slots
    of most keys are empty, so a tile of keys first lists the sums after those that are not, and bins them in vectors.
    """
    prefer_widest()
    n_slots = counts.shape[1]
    size = _TILE * n_slots + 2  # the first entry is of no rows
    weights, values, bins = np.zeros(size), np.zeros(size), np.empty(size, np.int64)
    entries = np.zeros((_TILE, n_slots + 1), np.uint16)
    for first in range(0, len(counts), _TILE):
        n_keys, n_listed = min(_TILE, len(counts) - first), u64(1)
        for key in range(n_keys):
            weight = total = 0
            latest = u64(0)
            for slot in range(n_slots):
                own_weight, own = counts[first + key, slot, 0], counts[first + key, slot, channel]
                weight, total, has_rows = weight + own_weight, total + own, (own_weight | own) != 0
                weights[n_listed], values[n_listed] = weight, total
                entries[key, slot + 1] = latest = n_listed if has_rows else latest
                n_listed += u64(has_rows)
        for entry in range(n_listed):
            values[entry], bins[entry] = (values[entry] - mean * weights[entry]) / (weights[entry] + prior_weight), 0
        for border in borders:
            for entry in range(n_listed):
                bins[entry] += values[entry] > border
        for key in range(n_keys):
            for slot in range(n_slots + 1):
                out[first + key, slot] = bins[entries[key, slot]]


@kernel
def write_codes(codes: Array, positions: Array, slots: Array, bins: Array) -> None:
    """Give each row, in each column, the code of its key's position and its slot."""
    for column in range(len(bins)):
        table, out = codes[column], bins[column]
        for row in range(len(positions)):
            out[row] = table[positions[row], slots[row]]
