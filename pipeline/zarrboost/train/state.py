"""`FitState`: what one fit keeps for the rows of a block, and how it sends them down a tree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from zarrboost.arrays import Array, read_only
from zarrboost.engine.cache import Cached
from zarrboost.engine.memory.arrays import Allocate, Arrays, Shapes
from zarrboost.kernels.arguments import BlockArrays, Sampling
from zarrboost.kernels.devices import find_device, to_host
from zarrboost.kernels.host import maths
from zarrboost.kernels.layouts import SPARE_ROWS, Layout, row_bytes
from zarrboost.kernels.protocol import Formula, RowMajorBlock
from zarrboost.kernels.streams import stream
from zarrboost.losses.base import Loss, formula_of
from zarrboost.pool.rows.blocks import Block
from zarrboost.train.binned_tree import BinnedTree

LEARN = 0  # the data set that is trained on; eval sets count from 1
N_SLOTS = 16  # of time. A row's statistics come from the rows in earlier slots; an eval row's, from all.


class SpanSample(Protocol):
    """The copy of a span's sampled rows on which a tall table's trees are grown. `sample.py` describes it."""

    def join(self) -> bool:
        """Count one more state as the span's, and say whether it is the first."""

    def add(self, state: FitState, attempt: int, rows: Array, weights: Array) -> None: ...

    def states(self) -> Sequence[FitState]: ...

    def count_leaves(self, state: FitState, leaf: Array, n_leaves: int) -> None: ...

    def leaf_sizes(self) -> Array | None: ...


class Grouping(NamedTuple):
    layouts: Sequence[Layout]  # of the row-major bins, by group of columns
    n_nodes: int


class Start(NamedTuple):
    """The settings with which a fit begins on the blocks of one data set."""

    bias: Array
    n_statistics: int  # columns
    seed: int
    rows_in_time: range | None  # with has_time, the training rows that the slots divide
    n_channels: int
    grouping: Grouping | None  # for rows whose histograms are built from row-major bins
    data_set: int = LEARN
    order: int = 0  # of the rows, which the statistics follow. Each has its own scores, and 0 is the model's.
    keeps_derivatives: bool = False  # between a tree's rounds, where they are costly

    def shapes(self, n_rows: int, grows: bool, borrows: bool = False) -> Shapes:
        """Give the arrays of a state, on whose rows a tree `grows` or not. It `borrows` any row-major bins, or not."""
        layouts, n_nodes = self.grouping if self.grouping and grows else ((), 0)
        return {
            "scores": ((len(self.bias), n_rows), np.float64),
            "statistics": ((self.n_statistics, n_rows), np.uint8),
            "slots": ((n_rows if self.n_statistics else 0,), np.uint8),
            "gradients": ((n_rows * grows, self.n_channels), np.float32),  # of the sampled rows
            "sampled": ((n_rows * grows,), np.uint32),
            "derivatives": ((2, len(self.bias), n_rows * (grows and self.keeps_derivatives)), np.float64),
            "leaf": ((n_rows * grows,), np.uint16),
            "by_rows": ((0 if borrows else n_rows + SPARE_ROWS, row_bytes(layouts)), np.uint8),
            "ranges": ((n_nodes, 2), np.int32),  # of each node's rows in `sampled`
        }


class FitState(Cached):
    """One fit's arrays for the rows of a block. Its columns are the block's bins and then its own `statistics`."""

    layouts: Sequence[Layout]

    def __init__(
        self,
        block: Block,
        start: Start,
        allocate: Allocate,
        held_out: Block | None = None,
        lender: FitState | None = None,
        sample: SpanSample | None = None,
    ) -> None:
        """Allocate the state. `held_out` weighs rows that have no weight in `block`, as the first eval set.

        A `lender` is another fit's state of this block, with row-major bins and no statistics. They serve if alike.
        With a `sample`, trees are grown on that, and these rows only keep their scores.
        """
        super().__init__()
        self.block, self.held_out, self.sample = block, held_out, sample
        self.speaks_for_span = sample is not None and sample.join()
        self.data_set, self.order = start.data_set, start.order
        self._grows = start.data_set == LEARN and sample is None
        layouts = start.grouping.layouts if start.grouping and self._grows else ()
        lender = lender if lender and _alike(layouts, lender.layouts) else None
        self.arrays = allocate(start.shapes(block.n_rows, self._grows, borrows=lender is not None))
        self.on_disk = self.arrays.on_disk or block.arrays.on_disk
        self.device = find_device(self.arrays.gpu)
        self.n_binned = block.n_columns
        _begin(self.arrays.at_rest(), block, start, held_out)
        self.n_sampled = 0  # rows, whose numbers are the first in `sampled`
        self.quantized_by: Sampling | None = None  # which `gradients` and `sampled` were drawn with
        self.partitioned: BinnedTree | None = None  # by whose splits the `ranges` are known
        self.unwritten = self.layouts = layouts  # whose part of the row-major bins is out of date
        self._row_major: RowMajorBlock | None = None
        self._routed: BinnedTree | None = None  # under which the array "leaf" has the rows' leaves
        self._has_derivatives = False  # at the present scores
        if lender:
            self.arrays["by_rows"], self.unwritten = lender.arrays["by_rows"], ()

    @property
    def scores(self) -> Array:
        return self.arrays["scores"]

    @property
    def gradients(self) -> Array:
        return self.arrays["gradients"]

    @property
    def sampled(self) -> Array:
        return self.arrays["sampled"]

    @property
    def slots(self) -> Array:
        return self.arrays["slots"]

    @property
    def statistics(self) -> Array:
        return read_only(self.arrays["statistics"])

    def column(self, number: int) -> Array:
        if number < self.n_binned:
            return self.block.arrays.row("bins", number)
        return self.arrays.row("statistics", number - self.n_binned)

    def columns(self, numbers: slice) -> tuple[Any, Any]:
        """Give these columns for a histogram in two parts: those among the block's bins, and the statistics."""
        first, last = max(numbers.start - self.n_binned, 0), max(numbers.stop - self.n_binned, 0)
        bins = self.block.arrays.for_histograms("bins", numbers)
        return bins, self.arrays.for_histograms("statistics", slice(first, last))

    def row_major(self) -> RowMajorBlock:
        """Bring the row-major bins up to date, and give the block that has them."""
        if self._row_major is None:
            own = self.arrays
            arrays = BlockArrays(
                bins=self.block.bins,
                derived=self.statistics,
                by_rows=own["by_rows"],
                gradients=own["gradients"],
                sampled=own["sampled"],
                ranges=own["ranges"],
            )
            self._row_major = self.device.row_major_block(arrays)
        for layout in self.unwritten:
            self._row_major.write_bins(layout)
        self.unwritten = ()
        return self._row_major

    def formula(self, loss: Loss) -> Formula:
        """Give the fit's loss at the rows' scores. Derivatives that the state keeps are worked out once for a tree."""
        kept = self.arrays["derivatives"]
        if not kept.size:
            return loss.formula(self.scores, self.block)
        if not self._has_derivatives:
            kept[:] = loss.formula(self.scores, self.block)
            self.arrays.changed("derivatives")
            self._has_derivatives = True
        return formula_of(kept)

    def learns_in(self, order: int) -> bool:
        return self.data_set == LEARN and self.order == order

    def leaves(self, tree: BinnedTree) -> Array:
        """Give each row's leaf in this tree, routing the rows if that is not yet done."""
        route = self._route_by_levels if tree.symmetric else self._route_by_nodes
        if not self._grows:
            route(tree, leaf := self.device.memory.zeros(self.block.n_rows, np.uint16))
            return leaf
        if tree != self._routed:
            route(tree, self.arrays["leaf"])
            self.arrays.changed("leaf")
            self._routed = tree
        return self.arrays["leaf"]

    def partition(self, tree: BinnedTree) -> RowMajorBlock:
        """Group the sampled rows by the tree's nodes, as far as they are not yet, and give the block that has them."""
        block, n_done = self.row_major(), self._n_partitioned(tree)
        if n_done < tree.n_splits or not n_done:
            block.partition(tree.table, tree.members, n_done, self.n_sampled)
            self.partitioned = tree
        return block

    def _n_partitioned(self, tree: BinnedTree) -> int:
        """Count the tree's splits by which the sampled rows are grouped already."""
        done = self.partitioned
        if done and (tree.begins_with(done) or done.begins_with(tree)):
            return min(tree.n_splits, done.n_splits)
        return 0

    def _route_by_levels(self, tree: BinnedTree, leaf: Array) -> None:
        """Apply those levels of a symmetric tree that `leaf` lacks."""
        n_done = 0
        if self._routed and tree.begins_with(self._routed):
            n_done = self._routed.n_splits
        elif self._routed:
            self.device.memory.clear(leaf)
        for depth in range(n_done, tree.n_splits):
            split = tree.split(depth)
            bins = self.column(split.column)
            if not split.members and (cut := split.cut):
                self.device.routing.route_by_range(leaf, bins, cut.low, cut.high, depth)
            else:
                self.device.routing.route_by_table(leaf, bins, split.goes_right(), depth)

    def _route_by_nodes(self, tree: BinnedTree, leaf: Array) -> None:
        if not tree.n_splits:
            self.device.memory.clear(leaf)
        elif self._n_partitioned(tree):
            self.partition(tree).write_leaves(leaf, tree.leaf_of_node, tree.nodes())
        else:
            self.device.routing.route_by_nodes(leaf, self.block.bins, self.statistics, tree.nodes())

    def add_tree(self, tree: BinnedTree, values: Array) -> None:
        leaf = self.leaves(tree)
        self.device.routing.add_leaf_values(self.scores, leaf, values)
        self.arrays.changed("scores")
        if self.sample:
            self.sample.count_leaves(self, leaf, tree.n_leaves)
        self.forget_tree()

    def forget_tree(self) -> None:
        """Drop all that was worked out for the last tree, since the scores or the rows are no longer the same."""
        if self._routed is not None:
            self.device.memory.clear(self.arrays["leaf"])
            self.arrays.changed("leaf")
        self._routed = self.quantized_by = self.partitioned = None
        self._has_derivatives = False

    def save(self) -> Array:
        return np.array(to_host(self.scores))

    def restore(self, saved: Array) -> None:
        self.device.memory.write(self.scores, saved)
        self.arrays.changed("scores")
        self.quantized_by, self._has_derivatives = None, False

    def sample_states(self) -> Sequence[FitState]:
        return self.sample.states() if self.sample else ()

    def precede(self, following: FitState) -> None:
        self.arrays.precede(following.arrays)
        self.block.arrays.precede(following.block.arrays)

    def put_away(self) -> None:
        self.arrays.put_away()
        self.block.put_away()
        if self.on_disk:  # since it would keep a streamed block's bins
            self._row_major = None


def _alike(layouts: Sequence[Layout], others: Sequence[Layout]) -> bool:
    return len(layouts) == len(others) and all(np.array_equal(a.fields, b.fields) for a, b in zip(layouts, others))


def _begin(arrays: Arrays, block: Block, start: Start, held_out: Block | None) -> None:
    device, baseline = find_device(arrays.gpu), block.arrays.at_rest()["baseline"]
    if len(baseline):
        device.memory.write(arrays["scores"], to_host(baseline))
    one_leaf = device.memory.zeros(block.n_rows, np.uint16)
    device.routing.add_leaf_values(arrays["scores"], one_leaf, np.array([start.bias], np.float64))
    if start.n_statistics:
        slots = _slots(block, start)
        slots = slots if held_out is None else np.where(to_host(held_out.weight) > 0, N_SLOTS, slots)
        device.memory.write(arrays["slots"], slots)


def _slots(block: Block, start: Start) -> Array | int:
    """Give each row its time slot. A group shares one, so that no row learns from those it is ranked against."""
    if start.data_set != LEARN:
        return N_SLOTS
    starts = block.group_starts
    rows = block.first_row + (np.repeat(starts[:-1], np.diff(starts)) if block.grouped else np.arange(block.n_rows))
    if timed := start.rows_in_time:
        return np.clip((rows - timed.start) * N_SLOTS // len(timed), 0, N_SLOTS - 1)
    return maths.draws_at(stream(start.seed, "slots", start.order), rows.astype(np.uint64)) % np.uint64(N_SLOTS)


@dataclass(frozen=True, eq=False)
class Grown:
    """A finished tree over the fit's own columns, which is also the log's entry for it."""

    tree: BinnedTree
    values: Array  # (orders, leaves, dimensions)
    weights: Array
    rows: Array
    large = False

    def apply(self, state: FitState) -> None:
        state.add_tree(self.tree, self.values[state.order])
