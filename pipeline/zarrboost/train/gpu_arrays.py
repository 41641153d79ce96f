"""Cached arrays on a GPU. They stay there while they fit, and otherwise stream in for each round."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from zarrboost.arrays import Array
from zarrboost.engine.arena import Arena, Arrays, Shapes, size_of
from zarrboost.kernels.cuda.gpu import Gpu, find_gpu

_allocating = threading.Lock()  # so that two loaders do not both take the last room


@dataclass(frozen=True)
class GpuRoom:
    """Which GPU, the share of its memory that may be in use, and how much of that running rounds need."""

    number: int
    share: float
    working_bytes: int

    def allocate(self, arena: Arena, shapes: Shapes) -> Arrays:
        gpu = find_gpu(self.number)
        arena.on_close.add(gpu.return_free_memory)
        with _allocating:
            if size_of(shapes) + self.working_bytes <= gpu.room(self.share):
                return Arrays({name: gpu.zeros(shape, dtype) for name, (shape, dtype) in shapes.items()})
        return StreamedArrays(gpu, arena.allocate(shapes))


class StreamedArrays(Arrays):
    """An array comes to the GPU when it is first asked for, and stays until all are put away."""

    def __init__(self, gpu: Gpu, on_host: Arrays) -> None:
        self._gpu, self._on_host = gpu, on_host
        self._changed: set[str] = set()

    def __missing__(self, name: str) -> Array:
        array = self[name] = self._gpu.copy(self._on_host[name])
        return array

    def changed(self, *names: str) -> None:
        self._changed.update(names)

    def release_pages(self) -> None:
        self._on_host.release_pages()

    def put_away(self) -> None:
        for name in self._changed & self.keys():
            self._gpu.read(self[name], self._on_host[name])
        self._changed.clear()
        self.clear()
        super().put_away()
