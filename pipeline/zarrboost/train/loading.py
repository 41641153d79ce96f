"""Cutting the data sets into units, and filling a unit's chunks from its table."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from zarrboost.apply.forest import Forest
from zarrboost.arrays import Array
from zarrboost.engine.arena import Arena
from zarrboost.engine.rounds import Unit
from zarrboost.kernels.cpu import maths
from zarrboost.kernels.streams import stream
from zarrboost.model.borders import Borders
from zarrboost.pool import groups
from zarrboost.pool.batches import PoolBatch, Span
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.labels import Target
from zarrboost.train.chunks import LEARN, N_SLOTS, Chunk, ChunkShape
from zarrboost.train.gpu_chunks import GpuChunk, GpuRoom
from zarrboost.train.plan import Plan
from zarrboost.train.preparation import Prepared

_UNITS_PER_THREAD = 4  # on a cluster, so that a worker that joins can take over a share
_EVAL_COST = 0.1  # of a row, beside a training row


@dataclass(frozen=True, eq=False)
class ChunkLoader:
    """Turns a span into chunks of at most `chunk_rows`."""

    shape: ChunkShape
    numbers: list[int]
    borders: Borders
    one_hots: dict[int, Array]
    categories: list[int]
    target: Target
    start_scores: Array | Forest  # a constant by dimension, or an earlier model
    chunk_rows: int
    seed: int
    rows_in_time: int | None  # with has_time, the number of training rows
    gpu: GpuRoom | None
    data_set: int = LEARN
    order: int = 0

    def __call__(self, span: Span, arena: Arena) -> list[Chunk]:
        chunks, make = [], partial(GpuChunk, self.gpu) if self.gpu else Chunk
        shape = self.shape._replace(grouped="group_id" in span.reading.roles)
        for run in groups.runs(span, self.chunk_rows):
            chunk = make(shape, self.data_set, self.order, run.first_row, run.group_starts, arena)
            for batch in run.batches:
                self._fill(chunk, batch)
                chunk.release_pages()
            chunk.put_away()
            chunks.append(chunk)
        return chunks

    def _fill(self, chunk: Chunk, batch: PoolBatch) -> None:
        at, write = batch.first_row - chunk.first_row, chunk.device.write
        rows = slice(at, at + batch.n_rows)
        batch.bin(self.numbers, self.borders, chunk.bins, at)
        label, weight = self.target.encode(batch)
        write(chunk.label[:, rows], label)
        write(chunk.weight[rows], weight)
        start = self.start_scores
        start = start.raw_predictions(start.binarizer.bins(batch)).T if isinstance(start, Forest) else start[:, None]
        write(chunk.scores[:, rows], start + (batch.baseline() if batch.has("baseline") else 0))
        for column, (hashes, levels) in enumerate(
            zip(batch.hashes(self.one_hots), self.one_hots.values()), len(self.borders)
        ):
            positions = np.minimum(np.searchsorted(levels, hashes), len(levels) - 1)
            write(chunk.bins[column, rows], np.where(levels[positions] == hashes, positions, len(levels)))
        if self.categories:
            write(chunk.hashes[:, rows], batch.hashes(self.categories))
            write(chunk.slots[rows], self._slots(chunk, batch))

    def _slots(self, chunk: Chunk, batch: PoolBatch) -> Array | int:
        """The rows of a group share a slot, so that none learns from the labels of those it is ranked against."""
        if self.data_set != LEARN:
            return N_SLOTS
        rows = np.arange(batch.first_row, batch.first_row + batch.n_rows)
        if batch.has("group_id"):
            starts = chunk.first_row + chunk.group_starts
            rows = starts[np.searchsorted(starts, rows, "right") - 1]
        if self.rows_in_time:
            return rows * N_SLOTS // self.rows_in_time
        return maths.draws_at(stream(self.seed, "slots", self.order), rows.astype(np.uint64)) % np.uint64(N_SLOTS)


def make_units(prepared: Prepared, plan: Plan, n_orders: int, on_cluster: bool) -> list[Unit]:
    """The training rows once for each order, and then the eval sets."""
    learn, columns, objective = prepared.learn, prepared.columns, prepared.objective
    loader = ChunkLoader(
        shape=ChunkShape(len(columns), len(columns.categories), learn.width("label"), objective.dimensions),
        numbers=columns.numbers,
        borders=columns.borders,
        one_hots=columns.one_hots,
        categories=columns.categories,
        target=objective.target,
        start_scores=prepared.earlier.forest.on(plan.gpu.number if plan.gpu else None)
        if prepared.earlier
        else objective.bias,
        chunk_rows=plan.chunk_rows,
        seed=prepared.params.random_seed,
        rows_in_time=learn.n_rows if prepared.params.has_time else None,
        gpu=plan.gpu,
    )
    loads = [(learn, replace(loader, order=order), 1.0) for order in range(n_orders)]
    loads += [
        (own, replace(loader, data_set=number), _EVAL_COST) for number, own in enumerate(prepared.datasets) if number
    ]
    return [
        Unit(dataset.span(start, stop), own, cost * (stop - start), dataset.table.held)
        for dataset, own, cost in loads
        for start, stop in itertools.pairwise(groups.between_groups(dataset, _cuts(dataset, plan, on_cluster)))
    ]


def _cuts(dataset: Dataset, plan: Plan, on_cluster: bool) -> list[int]:
    """A unit is a piece of the table, or a chunk of them if they are read in turn. A few are cut evenly by threads."""
    cuts, partitions = dataset.cuts(), plan.partitions
    streamed = not (dataset.table.held and on_cluster) and not dataset.span(0, 1).lazy_inputs()
    if streamed:  # a wide table's pieces have too few rows to repay fetching the histograms for each
        cuts = [*cuts[: -1 : max(plan.chunk_rows // int(np.diff(cuts).max()), 1)], cuts[-1]]
    n_units = -(-dataset.n_rows // plan.chunk_rows) if plan.gpu else len(cuts) - 1
    if n_units >= 16 * partitions and not plan.gpu:
        return cuts
    return dataset.even_cuts(partitions * max(-(-n_units // partitions), _UNITS_PER_THREAD if on_cluster else 1))
