"""Cached arrays on a GPU. They stay there while they fit, and otherwise stream in for each round."""

from __future__ import annotations

import math
import threading
from contextlib import suppress
from dataclasses import dataclass

from zarrboost.arrays import Array
from zarrboost.engine.memory.arena import Arena
from zarrboost.engine.memory.arrays import Arrays, Shapes, size_of
from zarrboost.engine.memory.budget import MB
from zarrboost.kernels.cuda.gpu import Gpu, find_gpu
from zarrboost.kernels.cuda.histograms import Tiles
from zarrboost.kernels.cuda.transfers import PinnedBuffer

_BLOCKS_PER_GPU, _LEAST_BLOCK_BYTES = 24, 64 * MB
_WORKING_BLOCKS = 3  # one that streams in, its tiles, and a round's temporaries
_allocating = threading.Lock()  # so that two loaders do not both take the last room


@dataclass(frozen=True)
class GpuRoom:
    """Which GPU, the share of its memory that may be in use, and what decides how much of that rounds need."""

    number: int
    share: float
    most_rows: int  # of a block, as far as the host is concerned
    row_bytes: int
    round_bytes: int  # of histograms, parents and tables

    @property
    def block_rows(self) -> int:
        """The most rows of a block that the GPU affords, as each block costs launches. Only its process can tell."""
        affordable = max(int(find_gpu(self.number).total_bytes * self.share) // _BLOCKS_PER_GPU, _LEAST_BLOCK_BYTES)
        return min(max(affordable // self.row_bytes, 1), self.most_rows)

    def can_keep(self, n_bytes: int) -> bool:
        working = _WORKING_BLOCKS * self.block_rows * self.row_bytes + self.round_bytes
        return n_bytes + working <= find_gpu(self.number).room(self.share)

    def allocate(self, arena: Arena, shapes: Shapes, spare: int = 0) -> Arrays:
        """Make arrays of zeros, which stay on the GPU if they leave `spare` bytes of its memory for later ones."""
        gpu = find_gpu(self.number)
        arena.on_close.add(gpu.return_free_memory)
        with _allocating, suppress(MemoryError):  # another program may have been quicker
            if self.can_keep(size_of(shapes) + spare):
                return ResidentArrays(self, shapes)
        return StreamedArrays(gpu, arena.allocate(shapes))


class ResidentArrays(Arrays):
    """Arrays that stay on the GPU. Tiles are a second copy, so they are only kept in room that all rows have left."""

    def __init__(self, room: GpuRoom, shapes: Shapes) -> None:
        super().__init__({name: find_gpu(room.number).zeros(*kind) for name, kind in shapes.items()})
        self.gpu, self._room = room.number, room
        self._tiles: dict[str, Tiles] = {}

    def changed(self, *names: str) -> None:
        for name in names:
            self._tiles.pop(name, None)

    def for_histograms(self, name: str, columns: slice) -> Tiles:
        if name not in self._tiles:
            if not self._room.can_keep(math.prod(Tiles.shape_for(self[name]))):
                return Tiles.of(self[name][columns])
            self._tiles[name] = Tiles.of(self[name])
        return self._tiles[name][columns]


class StreamedArrays(Arrays):
    """Arrays that each come to the GPU when first asked for, and stay until all are put away.

    Those that changed then travel back while the next block's arrive.
    """

    def __init__(self, gpu: Gpu, on_host: Arrays) -> None:
        self.gpu, self._memory, self._on_host = gpu.number, gpu, on_host
        self._changed: set[str] = set()
        self._returning: set[PinnedBuffer] = set()

    def __missing__(self, name: str) -> Array:
        array = self[name] = self._memory.copy(self.at_rest()[name])
        return array

    def at_rest(self) -> Arrays:
        while self._returning:
            self._returning.pop().unload()
        return self._on_host

    def row(self, name: str, number: int) -> Array:
        return self._part(name, number)

    def for_histograms(self, name: str, columns: slice) -> Tiles:
        return Tiles.of(self._part(name, columns))

    def changed(self, *names: str) -> None:
        self._changed.update(names)

    def release_pages(self) -> None:
        self._on_host.release_pages()

    def put_away(self) -> None:
        for name in self._changed & self.keys():
            self._returning |= self._memory.read_later(self[name], self._on_host[name], self._on_host.release_pages)
        self._changed.clear()
        self.clear()
        super().put_away()

    def _part(self, name: str, index: int | slice) -> Array:
        return self[name][index] if name in self else self._memory.copy(self.at_rest()[name][index])
