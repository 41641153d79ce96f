"""Growing a tree in *waves*: the best of its leaves are split together, and their sides are scored for later waves.

A wave's histograms either come from a round, or each is built and scored by one thread, in its own cache. Either way
the tree is the same. A node's histogram may be *kept*, so that only its smaller side has to be built.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.cpu import node_rules, nodes, records
from zarrboost.kernels.cpu.addresses import copy_bytes, count_up, int32_at, int64_at, read_count
from zarrboost.kernels.cpu.jit import bare_helper, bare_inline, bare_kernel
from zarrboost.kernels.cpu.node_rules import DEPTH, GAIN, KEPT, PACKED, RANK, RIGHT_SHARE, ROWS, Found, Rules
from zarrboost.kernels.cpu.node_scoring import score_node
from zarrboost.kernels.cpu.records import Layout, Tile
from zarrboost.kernels.cpu.walking import SET_BYTES

# The current wave has the splits from FIRST to END. The others count sets, waiting leaves and free slots.
FIRST, END, N_SETS, N_WAITING, N_FREE, FINISHED, N_COUNTS = range(7)
# What threads share, a line of the cache apart: the next split to take, and how many are open to them, and are done.
NEXT, OPEN, DONE, STOPPED, N_SHARED = range(0, 80, 16)
_SPINS = 500_000  # after which an idle thread lets the system run another


class Pace(NamedTuple):
    """A wave splits at most a share of the leaves so far, and at most a share of those to come or else `least`."""

    most_splits: int
    depth: int
    of_grown: float
    of_left: float
    least: int
    few_rows: float  # with which a node's histogram is quicker built than kept


class Growth(NamedTuple):
    counts: Array
    splits: Array
    members: Array
    found: Found
    waiting: Array  # a heap of the leaves that have a split, the best first
    free: Array  # slots
    kept: Array  # (slots, cells, lanes)


class Bench(NamedTuple):
    """A thread's own arrays."""

    spare: Array
    tile: Tile
    narrow: Array
    wide: Array  # for two nodes that are not kept
    work: node_rules.Work


def growth_for(n_splits: int, n_words: int, kept: Array) -> Growth:
    n_places = 2 * n_splits + 1
    found = Found(
        np.zeros((n_places, node_rules.N_FIELDS), np.int32),
        np.zeros((n_places, node_rules.N_FIGURES)),
        np.zeros((n_places, SET_BYTES), np.uint8),
        np.zeros((n_places, n_words), np.uint64),
    )
    splits, members = np.zeros((n_splits, nodes.N_FIELDS), np.int32), np.zeros((n_splits, SET_BYTES), np.uint8)
    waiting, free = np.zeros(n_places, np.int32), np.zeros(len(kept), np.int32)
    return Growth(np.zeros(N_COUNTS, np.int64), splits, members, found, waiting, free, kept)


@bare_kernel
def start_tree(growth: Growth, n_rows: float) -> None:
    found, figures = growth.found, growth.found.figures[0]
    for count in range(N_COUNTS):
        growth.counts[count] = 0
    for slot in range(len(growth.free)):
        _release(growth, len(growth.free) - 1 - slot)
    for word in range(found.lists.shape[1]):
        found.lists[0, word] = ~np.uint64(0)
    found.fields[0, DEPTH], found.fields[0, KEPT] = 0, _claim(growth)
    figures[RANK], figures[ROWS] = -np.inf, n_rows
    figures[node_rules.LOWEST], figures[node_rules.HIGHEST] = -np.inf, np.inf


@bare_inline
def _claim(growth: Growth) -> int:
    if not growth.counts[N_FREE]:
        return -1
    growth.counts[N_FREE] -= 1
    return growth.free[growth.counts[N_FREE]]


@bare_inline
def _release(growth: Growth, slot: int) -> None:
    growth.free[growth.counts[N_FREE]] = slot
    growth.counts[N_FREE] += 1


@bare_inline
def _comes_first(figures: Array, one: int, other: int) -> bool:
    return figures[one, GAIN] > figures[other, GAIN] or (figures[one, GAIN] == figures[other, GAIN] and one < other)


@bare_inline
def _wait(growth: Growth, place: int) -> None:
    heap, at = growth.waiting, growth.counts[N_WAITING]
    growth.counts[N_WAITING] += 1
    while at and _comes_first(growth.found.figures, place, heap[(at - 1) // 2]):
        heap[at], at = heap[(at - 1) // 2], (at - 1) // 2
    heap[at] = place


@bare_inline
def _best_waiting(growth: Growth) -> int:
    growth.counts[N_WAITING] -= 1
    heap, size, figures, at = growth.waiting, growth.counts[N_WAITING], growth.found.figures, 0
    best, moved = heap[0], heap[size]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and _comes_first(figures, heap[child + 1], heap[child])
        if not _comes_first(figures, heap[child], moved):
            break
        heap[at], at = heap[child], child
    heap[at] = moved
    return best


@bare_kernel
def plan_wave(growth: Growth, rules: Rules, pace: Pace) -> None:
    """Once the last wave's sides, or the root, are scored."""
    counts, fields, figures = growth.counts, growth.found.fields, growth.found.figures
    first = counts[END]
    for place in range(2 * counts[FIRST] + 1 if first else 0, 2 * first + 1):
        if figures[place, RANK] > -np.inf:
            _wait(growth, place)
        if fields[place, KEPT] >= 0 and (figures[place, RANK] == -np.inf or figures[place, ROWS] <= pace.few_rows):
            _release(growth, fields[place, KEPT])
            fields[place, KEPT] = -1
    left = pace.most_splits - first
    size = min(1 + int(pace.of_grown * (first + 1)), max(int(pace.of_left * left), pace.least), left, counts[N_WAITING])
    counts[FIRST], counts[END], counts[FINISHED] = first, first + size, size == 0 or size == left
    for split in range(first, first + size):
        _make_split(growth, rules, pace, split, _best_waiting(growth))


@bare_inline
def _make_split(growth: Growth, rules: Rules, pace: Pace, split: int, place: int) -> None:
    fields, figures, lists, made = growth.found.fields, growth.found.figures, growth.found.lists, growth.splits[split]
    column = made[nodes.COLUMN] = fields[place, node_rules.COLUMN]
    made[nodes.PLACE], made[nodes.THRESHOLD] = place, fields[place, node_rules.THRESHOLD]
    made[nodes.VARIANT], made[nodes.SET] = fields[place, node_rules.VARIANT], -1
    if made[nodes.VARIANT] != nodes.PLAIN:
        made[nodes.SET] = growth.counts[N_SETS]
        growth.counts[N_SETS] += 1
        for byte in range(SET_BYTES):
            growth.members[made[nodes.SET], byte] = growth.found.members[place, byte]
    for side in range(2):
        child, share, rises = (
            2 * split + 1 + side,
            figures[place, RIGHT_SHARE],
            rules.directions[column] * (2 * side - 1),
        )
        fields[child, DEPTH], fields[child, PACKED], figures[child, RANK] = fields[place, DEPTH] + 1, 0, -np.inf
        figures[child, ROWS] = figures[place, ROWS] * (share if side else 1 - share)
        figures[child, node_rules.LOWEST] = figures[place, node_rules.MIDDLE if rises > 0 else node_rules.LOWEST]
        figures[child, node_rules.HIGHEST] = figures[place, node_rules.MIDDLE if rises < 0 else node_rules.HIGHEST]
        for word in range(lists.shape[1]):
            lists[child, word] = lists[place, word] & rules.lists[column, word]
        if side == (share > 0.5) and fields[place, KEPT] >= 0:
            fields[child, KEPT] = fields[place, KEPT]
        else:
            worth_keeping = figures[child, ROWS] > pace.few_rows and fields[child, DEPTH] + 1 < pace.depth
            fields[child, KEPT] = _claim(growth) if worth_keeping else -1


@bare_inline
def _goes_on(growth: Growth, pace: Pace, split: int) -> bool:
    return growth.found.fields[2 * split + 1, DEPTH] < pace.depth


@bare_inline
def _has_parent(growth: Growth, split: int) -> bool:
    return growth.found.fields[growth.splits[split, nodes.PLACE], KEPT] >= 0


@bare_inline
def _lighter_side(growth: Growth, split: int) -> int:
    return 2 * split + 2 - (growth.found.figures[growth.splits[split, nodes.PLACE], RIGHT_SHARE] > 0.5)


@bare_inline
def _sibling(place: int) -> int:
    return place + 1 if place & 1 else place - 1


@bare_kernel
def list_wanted(growth: Growth, pace: Pace, first: int, places: Array) -> tuple[int, int]:
    """Fill `places` with the nodes to build for the splits from `first` on. Give their number, and the next split."""
    count, split = 0, first
    while split < growth.counts[END] and count + 2 <= len(places):
        if _goes_on(growth, pace, split):
            places[count] = _lighter_side(growth, split)
            places[count + 1] = _sibling(places[count])
            count += 1 if _has_parent(growth, split) else 2
        split += 1
    return count, split


@bare_kernel
def score_built(
    sums: Array,
    places: Array,
    first_column: int,
    first_cell: int,
    offsets: Array,
    growth: Growth,
    rules: Rules,
    work: node_rules.Work,
) -> None:
    """`sums` has a group's histogram for each of the `places`."""
    fields, end = growth.found.fields, first_cell + offsets[-1]
    for number in range(len(places)):
        place, built = places[number], sums[number]
        if fields[place, KEPT] >= 0:
            target = growth.kept[fields[place, KEPT], first_cell:end]
            copy_bytes(np.int64(target.ctypes.data), np.int64(built.ctypes.data), 8 * built.size)
        score_node(built, first_column, offsets, place, rules, growth.found, work)
        if place and _has_parent(growth, (place - 1) // 2):
            sibling = _sibling(place)
            rest = growth.kept[fields[sibling, KEPT], first_cell:end]  # of which a packed one has only one group
            fields[sibling, PACKED] = fields[growth.splits[(place - 1) // 2, nodes.PLACE], PACKED]
            records.subtract(rest, fields[sibling, PACKED] != 0, built, False)
            score_node(rest, first_column, offsets, sibling, rules, growth.found, work)


@bare_kernel
def is_even(growth: Growth, n_threads: int, many_rows: float) -> bool:
    """Whether the wave's splits can be shared among the threads, or else are too quick to matter."""
    total = largest = 0.0
    for split in range(growth.counts[FIRST], growth.counts[END]):
        rows = growth.found.figures[growth.splits[split, nodes.PLACE], ROWS]
        total, largest = total + rows, max(largest, rows)
    return largest - total / n_threads <= max(many_rows, total / n_threads / 4)


@bare_kernel
def work_on_waves(
    split: int,
    shared: Array,
    blocks: Array,
    layout: Layout,
    offsets: Array,
    growth: Growth,
    rules: Rules,
    pace: Pace,
    bench: Bench,
    n_threads: int,
    many_rows: float,
) -> int:
    """Take splits until the tree is finished or a wave is uneven, and return -1. Whoever ends a wave plans the next.

    So nobody waits for a thread that has not started. After a long wait, it returns the `split` to call it with again.
    """
    while True:
        split, spins = count_up(shared, NEXT, 1) if split < 0 else split, 0
        while split >= read_count(shared, OPEN):
            if read_count(shared, STOPPED):
                return -1
            spins += 1
            if spins == _SPINS:
                return split
        _grow(split, blocks, layout, offsets, growth, rules, pace, bench)
        end, split = growth.counts[END], -1
        if count_up(shared, DONE, 1) + 1 == end:
            plan_wave(growth, rules, pace)
            if growth.counts[FINISHED] or not is_even(growth, n_threads, many_rows):
                count_up(shared, STOPPED, 1)
            else:
                count_up(shared, OPEN, growth.counts[END] - end)


@bare_helper
def _grow(
    split: int, blocks: Array, layout: Layout, offsets: Array, growth: Growth, rules: Rules, pace: Pace, bench: Bench
) -> None:
    fields, figures, left_rows, right_rows = growth.found.fields, growth.found.figures, 0, 0
    for block in range(len(blocks)):
        nodes.divide_node(blocks[block], growth.splits, growth.members, split, bench.spare)
        ranges = int32_at(blocks[block, records.RANGES] + 8 * (2 * split + 1))
        left_rows, right_rows = left_rows + ranges[1] - ranges[0], right_rows + ranges[3] - ranges[2]
    figures[2 * split + 1, ROWS], figures[2 * split + 2, ROWS] = left_rows, right_rows
    if not _goes_on(growth, pace, split):
        return
    small = 2 * split + 1 + (right_rows < left_rows)
    large = _sibling(small)
    if small != _lighter_side(growth, split):
        fields[small, KEPT], fields[large, KEPT] = fields[large, KEPT], fields[small, KEPT]
    fits = fields[growth.splits[split, nodes.PLACE], PACKED] != 0  # as all that is below a packed node does
    for side, place in enumerate((small, large)):
        wide = bench.wide[side] if fields[place, KEPT] < 0 else growth.kept[fields[place, KEPT]]
        if side and _has_parent(growth, split):
            built = bench.wide[0] if fields[small, KEPT] < 0 else growth.kept[fields[small, KEPT]]
            records.subtract(wide, fits, built, fields[small, PACKED] != 0)
            fields[place, PACKED] = fits
        else:
            cells, load = int64_at(np.int64(wide.ctypes.data)), 0
            for i in range(0 if fits else wide.size):
                cells[i] = 0
            for block in range(len(blocks)):
                load = records.add_node(blocks[block], place, layout, bench.tile, bench.narrow, load, wide)
            fields[place, PACKED] = wide.shape[1] == 2 and load < records.NARROW_LIMIT
            records.empty(bench.narrow, layout, wide, fields[place, PACKED] != 0)
        score_node(wide, 0, offsets, place, rules, growth.found, bench.work)
