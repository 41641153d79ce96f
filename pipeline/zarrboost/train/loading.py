"""Filling chunks from a table."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from zarrboost.engine.arena import Arena
from zarrboost.kernels.cpu import maths
from zarrboost.kernels.cpu.jit import Array
from zarrboost.kernels.streams import stream
from zarrboost.model.borders import Borders
from zarrboost.sources.batches import Batch, Span
from zarrboost.sources.labels import Target
from zarrboost.train.chunks import LEARN, N_SLOTS, Chunk, ChunkShape


@dataclass(frozen=True, eq=False)
class ChunkLoader:
    """Turns a span into chunks of at most `chunk_rows`. Its batches have the one-hot features, then the other categories."""

    shape: ChunkShape
    borders: Borders
    one_hot_levels: list[Array]
    target: Target
    start_scores: Array  # by dimension
    chunk_rows: int
    seed: int
    rows_in_time: int | None  # with has_time, the number of training rows
    data_set: int = LEARN
    order: int = 0

    def __call__(self, span: Span, arena: Arena) -> list[Chunk]:
        if not span.n_rows:
            return []
        size = -(-span.n_rows // -(-span.n_rows // self.chunk_rows))  # chunks of about one size
        chunks = []
        for number, batches in itertools.groupby(
            span.batches(size), lambda own: (own.first_row - span.first_row) // size
        ):
            n_rows = min(size, span.n_rows - number * size)
            chunk = Chunk(self.shape, self.data_set, self.order, span.first_row + number * size, n_rows, arena)
            for batch in batches:
                self._fill(chunk, batch)
                chunk.put_away()
            chunks.append(chunk)
        return chunks

    def _fill(self, chunk: Chunk, batch: Batch) -> None:
        at = batch.first_row - chunk.first_row
        rows = slice(at, at + batch.n_rows)
        batch.frame.bin(batch.reading.numbers, self.borders, chunk.bins, at)
        chunk.label[:, rows], chunk.weight[rows] = self.target.encode(batch)
        chunk.scores[:, rows] = self.start_scores[:, None] + (batch.baseline() if batch.has("baseline") else 0)
        hashes = batch.hashes()
        for column, (own, levels) in enumerate(zip(hashes, self.one_hot_levels), len(self.borders)):
            positions = np.minimum(np.searchsorted(levels, own), len(levels) - 1)
            chunk.bins[column, rows] = np.where(levels[positions] == own, positions, len(levels))
        if self.shape.categories:
            chunk.hashes[:, rows], chunk.slots[rows] = hashes[len(self.one_hot_levels) :], self._slots(batch)

    def _slots(self, batch: Batch) -> Array | int:
        if self.data_set != LEARN:
            return N_SLOTS
        if self.rows_in_time:
            return np.arange(batch.first_row, batch.first_row + batch.n_rows) * N_SLOTS // self.rows_in_time
        import os

        u = maths.draws(stream(self.seed, "slots", self.order), batch.first_row, batch.n_rows) / 2.0**64
        return np.minimum(u ** (1 / float(os.environ.get("POW", 1))) * N_SLOTS, N_SLOTS - 1)
