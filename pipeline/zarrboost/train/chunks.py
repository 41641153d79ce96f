"""A cached chunk of rows, and what training does to it."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zarrboost.engine.arena import Arena, Shapes
from zarrboost.engine.cache import CachedChunk
from zarrboost.kernels.cpu import routing
from zarrboost.kernels.cpu.jit import Array
from zarrboost.model.borders import Borders
from zarrboost.sources.batches import Batch, Span
from zarrboost.sources.labels import Target

LEARN = 0  # the data set that is trained on; eval sets count from 1


class Cut(NamedTuple):
    """A split in a chunk's terms: rows whose bin in `column` is from `low` to `high` go right."""

    column: int
    low: int
    high: int


@dataclass(frozen=True)
class ChunkLoader:
    """Turns a span of one data set into chunks of at most `chunk_rows`."""

    data_set: int
    borders: Borders
    target: Target
    start_scores: Array  # by dimension
    chunk_rows: int

    def __call__(self, span: Span, arena: Arena) -> list[Chunk]:
        if not span.n_rows:
            return []
        size = -(-span.n_rows // -(-span.n_rows // self.chunk_rows))  # chunks of about one size
        chunks = []
        for number, batches in itertools.groupby(
            span.batches(size), lambda batch: (batch.first_row - span.first_row) // size
        ):
            n_rows = min(size, span.n_rows - number * size)
            chunk = Chunk(self, span.first_row + number * size, n_rows, len(span.reading.roles["label"]), arena)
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


def changing_arrays(n_rows: int, dimensions: int) -> Shapes:
    return {
        "scores": ((dimensions, n_rows), np.float64),
        "terms": ((dimensions + 1, n_rows), np.float32),
        "sampled": ((n_rows,), np.bool_),
        "leaf": ((n_rows,), np.uint16),
    }


class Chunk(CachedChunk):
    def __init__(self, loader: ChunkLoader, first_row: int, n_rows: int, label_columns: int, arena: Arena) -> None:
        self.data_set, self.first_row, self.n_rows = loader.data_set, first_row, n_rows
        # What changes asks for memory first, since writing to pages on disk costs more than reading them.
        changing = arena.allocate(changing_arrays(n_rows, len(loader.start_scores)))
        fixed = arena.allocate(
            {
                "bins": ((len(loader.borders), n_rows), np.uint8),
                "label": ((label_columns, n_rows), np.float32),
                "weight": ((n_rows,), np.float32),
            }
        )
        super().__init__([changing, fixed])
        self.scores, self.terms, self.sampled, self._leaf = changing.arrays.values()
        self.bins, self.label, self.weight = fixed.arrays.values()
        self.terms_from: object = None  # the sampling that `terms` and `sampled` were drawn with
        self._cuts: tuple[Cut, ...] = ()

    def leaves(self, cuts: tuple[Cut, ...]) -> Array:
        """Each row's leaf under these cuts. Only those that were not asked for last time are applied."""
        if cuts[: len(self._cuts)] != self._cuts:
            self.forget_leaves()
        for depth in range(len(self._cuts), len(cuts)):
            routing.route_by_range(self._leaf, self.bins[cuts[depth].column], cuts[depth].low, cuts[depth].high, depth)
        self._cuts = cuts
        return self._leaf

    def forget_leaves(self) -> None:
        self._leaf.fill(0)
        self._cuts = ()


@dataclass(frozen=True, eq=False)
class AddTree:
    """The log's entry for a finished tree."""

    cuts: tuple[Cut, ...]
    values: Array

    def apply(self, chunk: Chunk) -> None:
        routing.add_leaf_values(chunk.scores, chunk.leaves(self.cuts), self.values)
        chunk.forget_leaves()
        chunk.terms_from = None
