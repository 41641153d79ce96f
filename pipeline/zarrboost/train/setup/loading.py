"""Cutting the data sets into spans, and turning a span into blocks with the fit's states beside them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from zarrboost.apply.forest import Forest
from zarrboost.arrays import Array
from zarrboost.engine.cache import Cached
from zarrboost.engine.executor import Executor
from zarrboost.engine.fit_cache import Load
from zarrboost.engine.memory.arena import Arena
from zarrboost.engine.memory.arrays import Allocate, Arrays, Shapes
from zarrboost.engine.memory.gpu_arrays import GpuRoom
from zarrboost.kernels.devices import device_of, to_host
from zarrboost.kernels.host import level_codes
from zarrboost.kernels.layouts import row_major_layouts
from zarrboost.model.borders import Borders
from zarrboost.pool import groups
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.folds import Fold
from zarrboost.pool.rows.batches import PoolBatch
from zarrboost.pool.rows.blocks import Block, Weighed
from zarrboost.pool.rows.bundles import Bundle, bundles
from zarrboost.pool.rows.labels import Target
from zarrboost.pool.rows.spans import Span
from zarrboost.train.sample import Sample
from zarrboost.train.sampling import Channels
from zarrboost.train.setup.plan import Plan
from zarrboost.train.setup.preparation import Prepared
from zarrboost.train.state import LEARN, FitState, Grouping, Start

# On a cluster, so that a worker that joins can take over a share. Each costs Python's time, so few rows get fewer.
_SPANS_PER_THREAD, _SPANS_FOR_FEW_ROWS, _FEW_ROWS = 4, 2, 1_000_000
_SPANS_PER_GPU_BLOCK = 8  # of the largest, since a span's rows may all be in memory before they are binned
_EVAL_COST = 0.1  # of a row, beside a training row


@dataclass(frozen=True, eq=False)
class Binning:
    """The contents of a training block, whose bins are the `numbers` under their `borders` and then the `levels`."""

    numbers: list[int]
    borders: Borders
    levels: dict[int, Array]  # each feature's ascending hashes
    categories: list[int]  # whose hashes are kept
    target: Target
    dimensions: int
    earlier: Forest | None  # whose predictions are part of the baseline

    def shapes(self, span: Span, n_rows: int) -> Shapes:
        has_baseline = self.earlier is not None or "baseline" in span.reading.roles
        return {
            "bins": ((len(self.numbers) + len(self.levels), n_rows), np.uint8),
            "hashes": ((len(self.categories), n_rows), np.uint32),
            "label": ((len(span.reading.roles["label"]), n_rows), self.target.dtype),
            "weight": ((n_rows,), np.float32),
            "baseline": ((self.dimensions * has_baseline, n_rows), np.float64),
        } | ({"fold_ids": ((n_rows,), np.int32)} if span.reading.dealing else {})

    def same_as(self, other: Binning) -> bool:
        def listed(binning: Binning) -> object:
            levels = [(feature, hashes.tolist()) for feature, hashes in binning.levels.items()]
            return binning.numbers, levels, binning.categories, binning.target, binning.dimensions

        return listed(self) == listed(other) and self.borders.same_as(other.borders)

    def fill(self, arrays: Arrays, at: int, batch: PoolBatch) -> None:
        rows = slice(at, at + batch.n_rows)
        write = device_of(arrays["bins"]).memory.write
        batch.bin(self.numbers, self.borders, arrays["bins"], at)
        by_level = zip(batch.hashes(self.levels), self.levels.values())
        for column, (hashes, levels) in enumerate(by_level, len(self.numbers)):
            write(arrays["bins"][column, rows], level_codes(levels, hashes))
        if self.categories:
            write(arrays["hashes"][:, rows], batch.hashes(self.categories))
        label, weight = self.target.encode(batch)
        write(arrays["label"][:, rows], label)
        write(arrays["weight"][rows], weight)
        if batch.reading.dealing:
            write(arrays["fold_ids"][rows], batch.fold_ids)
        if len(arrays["baseline"]):
            predicted = self.earlier.raw_predictions(self.earlier.binarizer.bins(batch)).T if self.earlier else 0
            write(arrays["baseline"][:, rows], predicted + (batch.baseline() if batch.has("baseline") else 0))


class _Source(NamedTuple):
    """A block's rows, as runs that can be read side by side."""

    first_row: int
    n_rows: int
    runs: Sequence[Iterable[groups.BlockSource]]


class HeldBlocks(Cached):
    """A span's blocks, which other caches' loaders find for as long as this one's cache keeps them."""

    def __init__(self, blocks: list[Block]) -> None:
        super().__init__()
        self.blocks = blocks

    def put_away(self) -> None:
        for block in self.blocks:
            block.put_away()

    def save(self) -> Array:
        return np.empty(0)

    def restore(self, saved: Array) -> None:
        pass


_held: WeakValueDictionary[tuple[str | None, int], HeldBlocks] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Loader:
    """A loader turns rows into blocks of at most `block_rows`, and gives each a state for every one of the `starts`."""

    binning: Binning
    starts: Sequence[Start]
    block_rows: int
    gpu: GpuRoom | None
    threads: int  # that read a bundle
    sample_share: float | None = None  # of the rows, if trees are grown on a copy of them
    sample_bytes: int = 0  # of memory, which the blocks leave to those copies
    fold: Fold | None = None
    class_weights: list[float] | None = None  # of a fold, which its blocks' own weights lack
    sharing: str | None = None  # the name under which blocks are held

    @property
    def score_bytes(self) -> int:
        """The bytes that one row's scores take."""
        return 8 * self.binning.dimensions * len(self.starts)

    def __call__(self, rows: Bundle, arena: Arena) -> list[FitState]:
        sample, states = self.sample_for(rows.n_rows, arena), []
        # States are made block by block, or a cache that spills would have them all on disk, where writing is slow.
        for block in self.held_blocks(rows) or self._blocks(rows, arena):
            for state in self._states(block, self._allocator(arena), sample):
                states.append(state)
                state.put_away()
        return states

    def held_blocks(self, rows: Bundle) -> list[Block] | None:
        held = _held.get((self.sharing, rows.spans[0].first_row))
        return held.blocks if held else None

    def hold(self, rows: Bundle, arena: Arena) -> HeldBlocks:
        held = _held[self.sharing, rows.spans[0].first_row] = HeldBlocks(list(self._blocks(rows, arena)))
        held.put_away()
        return held

    def can_use(self, other: Loader) -> bool:
        """Tell whether this loader can use the other's blocks, which may be a little larger than its own."""
        return self.binning.same_as(other.binning) and other.block_rows <= 1.25 * self.block_rows

    def sample_for(self, n_rows: int, arena: Arena) -> Sample | None:
        """Make the sample of a span with so many rows, if trees are grown on samples of this data set."""
        if self.sample_share is None or self.starts[0].data_set != LEARN:
            return None
        allocate = partial(self.gpu.allocate, arena) if self.gpu else arena.allocate
        return Sample(self.starts[0], n_rows * self.sample_share, self.block_rows, allocate)

    def _allocator(self, arena: Arena) -> Allocate:
        """Give the allocator of blocks and their states. Those that each tree visits once are streamed from disk."""
        if self.gpu:
            return partial(self.gpu.allocate, arena, spare=self.sample_bytes)
        streamed = self.sample_share is not None or self.starts[0].data_set != LEARN
        return partial(arena.allocate, spare=self.sample_bytes, streamed=streamed)

    def _blocks(self, rows: Bundle, arena: Arena) -> Iterator[Block]:
        return (self._block(rows.spans[0], source, self._allocator(arena), arena) for source in self._sources(rows))

    def _states(self, block: Block, allocate: Allocate, sample: Sample | None) -> Iterator[FitState]:
        if self.fold is None:
            return (FitState(block, start, allocate, sample=sample) for start in self.starts)
        weights = allocate(dict.fromkeys(["learned", "held_out"], ((block.n_rows,), np.float32)))
        for name, weight in zip(["learned", "held_out"], self.fold_weights(block)):
            target = weights.at_rest()[name]
            device_of(target).memory.write(target, weight)
        learned, held_out = (Weighed(block, weights, name) for name in ("learned", "held_out"))
        return (FitState(learned, start, allocate, held_out, sample=sample) for start in self.starts)

    def fold_weights(self, block: Block) -> list[Array]:
        """Give a block's weights in this fold: those to train with, and those to score with."""
        assert self.fold is not None
        weight, fold_ids = (to_host(block.arrays.at_rest()[name]) for name in ("weight", "fold_ids"))
        by_class: Array | float = 1.0
        if self.class_weights is not None:
            classes = to_host(block.arrays.at_rest()["label"])[0].astype(np.intp)
            by_class = np.array(self.class_weights, np.float32)[classes]
        return [weight * by_fold_id[fold_ids] * by_class for by_fold_id in (self.fold.learned, self.fold.held_out)]

    def _sources(self, rows: Bundle) -> Iterator[_Source]:
        most_rows = self.gpu.block_rows if self.gpu else self.block_rows
        for bundle in bundles(rows.spans, most_rows):
            if len(spans := bundle.spans) > 1:
                yield _Source(spans[0].first_row, bundle.n_rows, [groups.divide(span, most_rows) for span in spans])
            else:
                for part in groups.divide(spans[0], most_rows):
                    yield _Source(part.first_row, int(part.group_starts[-1]), [[part]])

    def _block(self, span: Span, source: _Source, allocate: Allocate, arena: Arena) -> Block:
        arrays = allocate(self.binning.shapes(span, source.n_rows))
        starts = None
        fill = partial(self._fill, arrays.at_rest(), source.first_row)
        with ThreadPoolExecutor(self.threads, "zarrboost-load") as pool:
            found = list(itertools.chain(*pool.map(fill, source.runs))) if source.runs[1:] else fill(source.runs[0])
        if "group_id" in span.reading.roles:  # there may be as many as rows, and they are only used on the host
            starts = arena.allocate({"starts": ((sum(map(len, found)) + 1,), np.int64)})
            np.concatenate([*found, [source.n_rows]], out=starts["starts"])
        return Block(source.first_row, source.n_rows, arrays, starts)

    def _fill(self, arrays: Arrays, first_row: int, run: Iterable[groups.BlockSource]) -> list[Array]:
        """Write a run of rows into a block's arrays, and give the starts of their groups within the block."""
        starts = []
        for part in run:
            for batch in part.batches:
                self.binning.fill(arrays, batch.first_row - first_row, batch)
                arrays.release_pages()
            starts.append(part.group_starts[:-1] + part.first_row - first_row)
        return starts


def make_loads(prepared: Prepared, plan: Plan, executor: Executor) -> list[Load[Bundle]]:
    """List the loads of the training rows, with a state for each of their orders, and then those of the eval sets."""
    columns, objective, params = prepared.columns, prepared.objective, prepared.params
    binning = Binning(
        numbers=columns.numbers,
        borders=columns.borders,
        levels=columns.levels,
        categories=columns.categories,
        target=replace(objective.target, class_weights=None) if prepared.fold else objective.target,
        dimensions=objective.dimensions,
        earlier=prepared.earlier.forest.on(plan.gpu.number if plan.gpu else None) if prepared.earlier else None,
    )
    rows_in_time = prepared.weighted_rows if params.has_time else None
    n_channels = Channels.of(params, objective.dimensions).n_channels
    start = Start(objective.bias, len(columns) - columns.n_binned, params.random_seed, rows_in_time, n_channels, None)
    start = start._replace(keeps_derivatives=objective.loss.needs_groups and not plan.gpu)
    grouping = Grouping(row_major_layouts(plan.groups), 2 * plan.n_leaves - 1) if plan.has_row_major else None
    loads = []
    for data_set, dataset in enumerate(prepared.datasets):
        n_orders, cost = (prepared.n_orders, prepared.n_orders) if data_set == LEARN else (1, _EVAL_COST)
        starts = [start._replace(data_set=data_set, order=order) for order in range(n_orders)]
        for order in range(n_orders > 1, n_orders * (data_set == LEARN)):  # those that are searched
            starts[order] = starts[order]._replace(grouping=grouping)
        parts = _divide(dataset.only(fold_weights=None), plan, executor, prepared.sample_share or 1.0)
        threads = max(executor.threads // len(parts), 1)
        loader = Loader(binning, starts, plan.block_rows, plan.gpu, threads, prepared.sample_share, plan.sample_bytes)
        if prepared.fold:
            loader = replace(loader, fold=prepared.fold, class_weights=objective.target.class_weights)
        for rows in parts:
            loads.append(Load(rows, loader, cost * rows.n_rows, dataset.table.held, loader.score_bytes * rows.n_rows))
    return loads


def _divide(dataset: Dataset, plan: Plan, executor: Executor, share: float) -> list[Bundle]:
    """Divide a data set into bundles of spans. Threads share a GPU's large blocks, if the rows can be streamed."""
    shared = plan.gpu is not None and not executor.on_cluster and not dataset.span(0, 1).lazy_inputs()
    threads = executor.total_threads() if executor.on_cluster else plan.span_threads
    cuts = dataset.cuts() if shared else _cuts(dataset, plan, threads, executor.on_cluster, share)
    spans = [dataset.span(*rows) for rows in itertools.pairwise(groups.between_groups(dataset, cuts))]
    return list(bundles(spans, plan.block_rows)) if shared else [Bundle([span]) for span in spans]


def _cuts(dataset: Dataset, plan: Plan, threads: int, on_cluster: bool, share: float) -> list[int]:
    """Choose the rows at which spans start: a piece or a block apart, or evenly by threads if those are few.

    Where trees are grown on a `share` of the rows, it is a span's sample that should fill a block.
    """
    cuts = dataset.cuts()
    streamed = not (dataset.table.held and on_cluster) and not dataset.span(0, 1).lazy_inputs()
    if streamed:  # a wide table's pieces have too few rows to repay fetching the histograms for each
        cuts = [*cuts[: -1 : max(int(plan.block_rows / share) // int(np.diff(cuts).max()), 1)], cuts[-1]]
    n_spans = -(-dataset.n_rows * _SPANS_PER_GPU_BLOCK // plan.block_rows) if plan.gpu else len(cuts) - 1
    # A partition that is cut is computed for each of its spans.
    if n_spans >= (threads if dataset.recomputes else 16 * threads) and not plan.gpu:
        return cuts
    least = _SPANS_FOR_FEW_ROWS if dataset.n_rows < threads * _FEW_ROWS else _SPANS_PER_THREAD
    if not on_cluster or (streamed and len(dataset.table.pieces) < threads):  # each span would decode its piece anew
        least = 1
    return dataset.even_cuts(threads * max(-(-n_spans // threads), least))
