"""Growing a tree in *waves*: the best of its leaves are split together, and their children are scored for later waves.

Here a wave's histograms come from a round. In `threads`, each is built where it is scored. The tree is the same.
"""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import COLUMN, MEMBERS, NODE, PLAIN, SET_BYTES, THRESHOLD, VARIANT, SplitParams
from zarrboost.kernels.cpu.growth.state import (
    Growth,
    best_waiting_gain,
    children_may_split,
    claim_slot,
    lighter_child,
    parent_of,
    pop_waiting,
    push_waiting,
    release_slot,
    sibling_of,
)
from zarrboost.kernels.cpu.histogram.narrow import UNPACKED, subtract
from zarrboost.kernels.cpu.jit import bare_inline, bare_kernel
from zarrboost.kernels.cpu.pointers import copy_items, start_of
from zarrboost.kernels.cpu.split.nodes import score_node
from zarrboost.kernels.cpu.split.orders import Scratch

# A tree's first splits need no significant gain, as an interaction may show only below splits that gain nothing.
_UNTESTED_SPLITS = 15


@bare_kernel
def start_tree(growth: Growth, n_rows: float) -> None:
    progress, root, lists = growth.progress[0], growth.candidates.nodes[0], growth.candidates.lists
    progress.first = progress.end = progress.n_sets = progress.n_waiting = progress.n_free = 0
    for slot in range(len(growth.free_slots) - 1, -1, -1):
        release_slot(growth, slot)
    for word in range(lists.shape[1]):
        lists[0, word] = ~np.uint64(0)
    root.depth, root.slot, root.n_rows = 0, claim_slot(growth), n_rows
    root.rank, root.lowest, root.highest = -np.inf, -np.inf, np.inf


@bare_kernel
def plan_wave(growth: Growth, params: SplitParams) -> None:
    """Choose the next wave's splits, once the root or the last wave's children are scored."""
    progress, pace = growth.progress[0], growth.pace
    first = progress.end
    for node in range(2 * progress.first + 1 if first else 0, 2 * first + 1):
        state = growth.candidates.nodes[node]
        has_split = state.rank > -np.inf
        if has_split:
            push_waiting(growth, node)
        if state.slot >= 0 and (not has_split or state.n_rows <= progress.few_rows):
            release_slot(growth, state.slot)
            state.slot = -1
    n_left = pace.most_splits - first
    by_grown, by_left = 1 + int(pace.of_grown * (first + 1)), max(int(pace.of_left * n_left), pace.least)
    end, last = first, first + min(by_grown, by_left, n_left, progress.n_waiting)
    while end < last and (end < _UNTESTED_SPLITS or best_waiting_gain(growth) >= params.significant_gain):
        _record_split(growth, end, pop_waiting(growth))
        end += 1
    progress.first, progress.end, progress.finished = first, end, end == first or end == pace.most_splits
    for split in range(first, end):
        _start_children(growth, params, split)


@bare_inline
def _record_split(growth: Growth, split: int, node: int) -> None:
    state, made, progress = growth.candidates.nodes[node], growth.splits[split], growth.progress[0]
    made[NODE], made[COLUMN], made[THRESHOLD] = node, state.column, state.threshold
    made[VARIANT], made[MEMBERS] = state.variant, -1
    if state.variant != PLAIN:
        made[MEMBERS] = progress.n_sets
        copy_items(start_of(growth.members[progress.n_sets]), start_of(growth.candidates.members[node]), SET_BYTES)
        progress.n_sets += 1


@bare_inline
def _start_children(growth: Growth, params: SplitParams, split: int) -> None:
    """Give the children their bounds and constraints. The heavier one takes over any slot of its parent's."""
    parent, lists = parent_of(growth, split), growth.candidates.lists
    for side in range(2):
        node, rises = 2 * split + 1 + side, params.directions[parent.column] * (2 * side - 1)
        child = growth.candidates.nodes[node]
        child.depth, child.packed, child.rank = parent.depth + 1, False, -np.inf
        child.n_rows = parent.n_rows * (parent.right_share if side else 1 - parent.right_share)
        child.lowest = parent.middle if rises > 0 else parent.lowest
        child.highest = parent.middle if rises < 0 else parent.highest
        for word in range(lists.shape[1]):
            lists[node, word] = lists[growth.splits[split, NODE], word] & params.lists[parent.column, word]
        if node != lighter_child(growth, split) and parent.slot >= 0:
            child.slot = parent.slot
        else:
            worth_keeping = child.n_rows > growth.progress[0].few_rows and child.depth + 1 < growth.pace.depth
            child.slot = claim_slot(growth) if worth_keeping else -1


@bare_kernel
def list_wanted(growth: Growth, first: int, nodes: Array) -> tuple[int, int]:
    """Fill `nodes` with those to build for the splits from `first` on. Give their number, and the next split."""
    count, split = 0, first
    while split < growth.progress[0].end and count + 2 <= len(nodes):
        if children_may_split(growth, split):
            nodes[count] = lighter_child(growth, split)
            nodes[count + 1] = sibling_of(nodes[count])
            count += 1 if parent_of(growth, split).slot >= 0 else 2
        split += 1
    return count, split


@bare_kernel
def score_built(
    histograms: Array,
    nodes: Array,
    first_column: int,
    first_bin: int,
    offsets: Array,
    growth: Growth,
    params: SplitParams,
    scratch: Scratch,
) -> None:
    """Score one group's histograms of some nodes, and those of their siblings that follow by subtraction."""
    candidates, end = growth.candidates, first_bin + offsets[-1]
    for at in range(len(nodes)):
        node, built = nodes[at], histograms[at]
        if candidates.nodes[node].slot >= 0:
            copy_items(start_of(growth.kept[candidates.nodes[node].slot, first_bin:]), start_of(built), built.size)
        score_node(built, first_column, offsets, node, params, candidates, scratch)
        if node and parent_of(growth, (node - 1) // 2).slot >= 0:
            sibling = candidates.nodes[sibling_of(node)]
            sibling.packed = parent_of(growth, (node - 1) // 2).packed  # which it can only be with a single group
            rest = growth.kept[sibling.slot, first_bin:end]
            subtract(rest, sibling.packed, built, UNPACKED)
            score_node(rest, first_column, offsets, sibling_of(node), params, candidates, scratch)
