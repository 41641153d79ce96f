"""A tree while it grows: its splits so far, the leaves that wait to be split, and the pool of kept histograms.

A node whose histogram is kept needs only its lighter child built, since the other follows by subtraction.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import N_SPLIT_FIELDS, NODE, SET_BYTES, Pace
from zarrboost.kernels.cpu.jit import bare_inline
from zarrboost.kernels.cpu.split.candidates import Candidates, NodeState

_PROGRESS = np.dtype(
    [
        ("first", np.int64),  # the current wave has the splits from here up to the end
        ("end", np.int64),
        ("n_sets", np.int64),
        ("n_waiting", np.int64),
        ("n_free", np.int64),
        ("few_rows", np.float64),  # with which a node's histogram is quicker built than kept
        ("finished", np.bool_),
    ],
    align=True,
)


class Growth(NamedTuple):
    progress: Array  # one record
    pace: Pace
    splits: Array
    members: Array
    candidates: Candidates
    waiting: Array  # a heap of the leaves that have a split, the best first
    free_slots: Array
    kept: Array  # (slots, bins, channels)


def growth_for(pace: Pace, candidates: Candidates, kept: Array) -> Growth:
    return Growth(
        progress=np.zeros(1, _PROGRESS),
        pace=pace,
        splits=np.zeros((pace.most_splits, N_SPLIT_FIELDS), np.int32),
        members=np.zeros((pace.most_splits, SET_BYTES), np.uint8),
        candidates=candidates,
        waiting=np.zeros(len(candidates.nodes), np.int32),
        free_slots=np.zeros(len(kept), np.int32),
        kept=kept,
    )


@bare_inline
def claim_slot(growth: Growth) -> int:
    """Give a slot to keep a histogram in, or -1 if none is free."""
    progress = growth.progress[0]
    if not progress.n_free:
        return -1
    progress.n_free -= 1
    return growth.free_slots[progress.n_free]


@bare_inline
def release_slot(growth: Growth, slot: int) -> None:
    progress = growth.progress[0]
    growth.free_slots[progress.n_free] = slot
    progress.n_free += 1


@bare_inline
def push_waiting(growth: Growth, node: int) -> None:
    heap, at = growth.waiting, growth.progress[0].n_waiting
    growth.progress[0].n_waiting += 1
    while at and _comes_first(growth, node, heap[(at - 1) // 2]):
        heap[at], at = heap[(at - 1) // 2], (at - 1) // 2
    heap[at] = node


@bare_inline
def best_waiting_gain(growth: Growth) -> float:
    return growth.candidates.nodes[growth.waiting[0]].gain


@bare_inline
def pop_waiting(growth: Growth) -> int:
    growth.progress[0].n_waiting -= 1
    heap, size, at = growth.waiting, growth.progress[0].n_waiting, 0
    best, moved = heap[0], heap[size]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and _comes_first(growth, heap[child + 1], heap[child])
        if not _comes_first(growth, heap[child], moved):
            break
        heap[at], at = heap[child], child
    heap[at] = moved
    return best


@bare_inline
def _comes_first(growth: Growth, one: int, other: int) -> bool:
    gain, other_gain = growth.candidates.nodes[one].gain, growth.candidates.nodes[other].gain
    return gain > other_gain or (gain == other_gain and one < other)


@bare_inline
def parent_of(growth: Growth, split: int) -> NodeState:
    """Give the state of the node that a split divides."""
    return growth.candidates.nodes[growth.splits[split, NODE]]


@bare_inline
def children_may_split(growth: Growth, split: int) -> bool:
    return growth.candidates.nodes[2 * split + 1].depth < growth.pace.depth


@bare_inline
def lighter_child(growth: Growth, split: int) -> int:
    return 2 * split + 2 - (parent_of(growth, split).right_share > 0.5)


@bare_inline
def sibling_of(node: int) -> int:
    return node + 1 if node & 1 else node - 1
