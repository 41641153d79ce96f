"""`NodeGrowth`: one tree after another, grown node by node. It is what the protocol's class of that name describes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from zarrboost.arrays import Array
from zarrboost.kernels.arguments import MEMBERS, Pace, SplitParams
from zarrboost.kernels.cpu import jit
from zarrboost.kernels.cpu.growth import threads, waves
from zarrboost.kernels.cpu.growth.state import growth_for
from zarrboost.kernels.cpu.row_major import RowMajorBlock
from zarrboost.kernels.cpu.split.candidates import candidates_for
from zarrboost.kernels.cpu.split.orders import scratch_for
from zarrboost.kernels.layouts import Group, row_major_layouts
from zarrboost.kernels.noise import noise_quantiles

_UPDATES_FOR_A_ROUND = 3_000_000  # left to one thread while the others wait, beyond which a round is quicker


def expect_node_growth() -> None:
    """Say that these kernels are about to be called. They are the largest, and may be the first that are missing."""
    jit.expect(waves.plan_wave)


class NodeGrowth:
    _params: SplitParams

    def __init__(self, pace: Pace, groups: Sequence[Group], n_channels: int, n_kept: int, n_list_words: int) -> None:
        self._groups, self._layouts = groups, row_major_layouts(groups)
        self._first_bins = np.cumsum([0, *(group.n_bins for group in groups)]).tolist()
        n_bins, n_bytes = self._first_bins[-1], sum(layout.n_bytes for layout in self._layouts)
        candidates = candidates_for(2 * pace.most_splits + 1, n_list_words)
        self._growth = growth_for(pace, candidates, np.empty((n_kept, n_bins, n_channels), np.int64))
        self._progress = self._growth.progress[0]
        self._few_rows, self._many_rows = 2 * n_bins / n_bytes, _UPDATES_FOR_A_ROUND / n_bytes
        self._scratch = scratch_for(n_channels)
        self._workspaces: list[threads.Workspace] = []
        self._workspace_rows = 0  # of the largest block that they have room for

    def start_tree(self, params: SplitParams, n_rows: float) -> None:
        self._params = params
        self._growth.candidates.quantiles[:] = noise_quantiles(params.gumbel)
        waves.start_tree(self._growth, n_rows)

    def score(self, histograms: Array, nodes: Array, group: Group) -> None:
        place = group.first_column, self._first_bins[group.number], group.offsets
        waves.score_built(histograms, nodes, *place, self._growth, self._params, self._scratch)

    def plan_wave(self, has_team: bool) -> None:
        self._progress["few_rows"] = self._few_rows if has_team else 0.0
        waves.plan_wave(self._growth, self._params)

    @property
    def finished(self) -> bool:
        return bool(self._progress["finished"])

    def split_table(self, with_wave: bool) -> tuple[Array, Array]:
        splits = self._growth.splits[: self._progress["end" if with_wave else "first"]]
        n_sets = self._progress["n_sets"] if with_wave else splits[:, MEMBERS].max(initial=-1) + 1
        return splits, self._growth.members[:n_sets]

    def wanted_nodes(self, most: int) -> Iterator[Array]:
        split = int(self._progress["first"])
        while split < self._progress["end"]:
            nodes = np.empty(most, np.int64)
            count, split = waves.list_wanted(self._growth, split, nodes)
            if count:
                yield nodes[:count]

    def suits_team(self, n_threads: int) -> bool:
        return threads.is_even(self._growth, n_threads, self._many_rows)

    def team_jobs(self, blocks: Sequence[RowMajorBlock], n_threads: int) -> list[Callable[[], None]]:
        [layout], [group] = self._layouts, self._groups
        counters = np.zeros(threads.N_COUNTERS, np.int64)
        counters[threads.NEXT] = counters[threads.DONE] = self._progress["first"]
        counters[threads.OPEN] = self._progress["end"]
        handles = np.array([block.handle for block in blocks])
        team = threads.Team(counters, handles, layout, group.offsets, n_threads, self._many_rows)
        if (n_rows := max(block.n_rows for block in blocks)) > self._workspace_rows:
            _, n_bins, n_channels = self._growth.kept.shape
            self._workspaces = [threads.workspace_for(n_rows, layout, n_bins, n_channels) for _ in range(n_threads)]
            self._workspace_rows = n_rows
        return [partial(self._work, team, own) for own in self._workspaces]

    def _work(self, team: threads.Team, own: threads.Workspace) -> None:
        try:
            split = threads.take_splits(-1, team, self._growth, self._params, own)
            while split >= 0:
                time.sleep(0)
                split = threads.take_splits(split, team, self._growth, self._params, own)
        finally:  # so that after a fault the others do not wait for ever
            team.counters[threads.STOPPED] = 1
