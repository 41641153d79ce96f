"""Copies between the host and a GPU that travel while its kernels run."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from queue import SimpleQueue
from typing import Any

import numpy as np

from zarrboost.arrays import Array

CupyArray = Any  # CuPy has no types that mypy can read
N_BERTHS, BERTH_BYTES = 12, 4 << 20  # several threads fill some while others travel


class PinnedBuffer:
    """A pinned buffer, and its twin on the GPU."""

    def __init__(self, cupy: Any, pinned: Array, twin: CupyArray) -> None:
        self.pinned, self.twin, self.lock = pinned, twin, threading.RLock()
        self.arrived, self.free = (cupy.cuda.Event(disable_timing=True) for _ in range(2))
        self.free.record()  # since the twin's memory may have had another use
        self.cargo: tuple[Array, Callable[[], None]] | None = None  # where a download belongs, and what to call then

    def unload(self) -> None:
        """Wait for a download, if there is one, and put it in its place."""
        with self.lock:
            if self.cargo:
                self.free.synchronize()
                out, afterwards = self.cargo
                out.view(np.uint8)[:], self.cargo = self.pinned[: out.nbytes], None
                afterwards()


class TransferQueue:
    """Copies arrays through pinned buffers. Its GPU and the default stream must be current.

    An upload goes to a twin on a stream of its own, and only from there to its target, in the kernels' order. CuPy
    gives out memory that earlier kernels still use, so another stream could not write to the target itself.
    """

    def __init__(self, cupy: Any, twins: CupyArray) -> None:
        self._kernels, self._uploads = cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)
        pinned = import_module("cupyx").empty_pinned(twins.shape, np.uint8)
        self._buffers = [PinnedBuffer(cupy, pinned[number], twins[number]) for number in range(len(twins))]
        self._idle = SimpleQueue[PinnedBuffer]()
        for buffer in self._buffers:
            self._idle.put(buffer)

    def upload(self, target: CupyArray, values: Array) -> None:
        for part, on_gpu in _parts(values, target):
            with self._buffer() as buffer:
                pinned = buffer.pinned[: part.nbytes]
                pinned[:] = part.view(np.uint8)
                buffer.twin[: part.nbytes].set(pinned, self._uploads)
                buffer.arrived.record(self._uploads)
                self._kernels.wait_event(buffer.arrived)
                on_gpu.data.copy_from_device_async(buffer.twin.data, part.nbytes)

    def download(self, array: CupyArray, out: Array, afterwards: Callable[[], None]) -> set[PinnedBuffer]:
        """Give the buffers whose unloading completes `out`. Any thread may do it, and then calls `afterwards`."""
        used = set()
        for part, on_gpu in _parts(out, array):
            with self._buffer() as buffer:
                on_gpu.get(out=buffer.pinned[: part.nbytes].view(part.dtype), blocking=False)
                buffer.cargo = part, afterwards
                used.add(buffer)
        return used

    def unload(self) -> None:
        for buffer in self._buffers:
            buffer.unload()

    @contextmanager
    def _buffer(self) -> Iterator[PinnedBuffer]:
        """Give the buffer that was used longest ago, once nothing reads or writes it."""
        buffer = self._idle.get()
        try:
            with buffer.lock:
                buffer.unload()
                buffer.free.synchronize()
                yield buffer
                buffer.free.record()
        finally:
            self._idle.put(buffer)


def _parts(on_host: Array, on_gpu: CupyArray) -> Iterator[tuple[Array, CupyArray]]:
    """Yield matching parts of two contiguous arrays, each of which fits a buffer."""
    on_host, on_gpu, step = on_host.reshape(-1), on_gpu.reshape(-1), BERTH_BYTES // on_host.itemsize
    for start in range(0, len(on_host), step):
        yield on_host[start : start + step], on_gpu[start : start + step]
