"""Chunks on a GPU. Their arrays stay there while they fit, and otherwise stream in for each step."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any

from zarrboost.arrays import Array
from zarrboost.engine.arena import Arena, Shapes, size_of
from zarrboost.kernels.cuda.gpu import Gpu
from zarrboost.kernels.devices import find_device
from zarrboost.train.chunks import Chunk

_allocating = threading.Lock()  # so that two loaders do not both take the last room


@dataclass(frozen=True)
class GpuRoom:
    """Which GPU, the share of its memory that may be in use, and how much of that running steps need."""

    number: int
    share: float
    working_bytes: int


class GpuChunk(Chunk):
    device: Gpu

    def __init__(self, room: GpuRoom, *arguments: Any) -> None:
        self._streamed: dict[str, Array] = {}  # the host's copy of each array that has no place on the GPU
        self._changed: set[str] = set()
        self._room, self.device = room, find_device(room.number)  # type: ignore[assignment]
        super().__init__(*arguments)

    def _allocate(self, shapes: Shapes, arena: Arena) -> dict[str, Array]:
        arena.on_close.add(self.device.return_free_memory)
        with _allocating:
            if size_of(shapes) + self._room.working_bytes <= self.device.room(self._room.share):
                return {name: self.device.zeros(shape, dtype) for name, (shape, dtype) in shapes.items()}
        self._streamed |= super()._allocate(shapes, arena)
        self._changed |= shapes.keys()  # by the loader
        return {}

    def __getattr__(self, name: str) -> Array:
        """A streamed array comes when a step first asks for it, and stays until the chunk is put away."""
        if name not in vars(self).get("_streamed", ()):
            raise AttributeError(name)
        vars(self)[name] = self.device.copy(self._streamed[name])
        return vars(self)[name]

    def changed(self, *names: str) -> None:
        self._changed.update(names)

    def put_away(self) -> None:
        for name, on_host in self._streamed.items():
            if (on_gpu := vars(self).pop(name, None)) is not None and name in self._changed:
                self.device.read(on_gpu, on_host)
        self._changed.clear()
        super().put_away()
