"""One GPU: its memory, copies to and from it, and launches. Only its transfers calls CuPy too."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from zarrboost.arrays import Array, is_on_gpu
from zarrboost.errors import InputError
from zarrboost.kernels.cuda.sources import OPTIONS, source
from zarrboost.kernels.cuda.transfers import BERTH_BYTES, N_BERTHS, CupyArray, PinnedBuffer, TransferQueue

THREADS = 512  # of a block, as `common.cuh` promises the compiler
_BLOCKS_PER_PROCESSOR = 4
_SHARED_BYTES = 96 << 10  # of a block at most, so that a recent processor runs two at once
_SMALL_BYTES = 1 << 16  # CUDA's own staging is as quick below this
_INSTALL = "pip install '.[gpu]' (CUDA 12) or '.[gpu-cuda13]' in zarrboost's folder"


class GpuFullError(MemoryError):
    pass


class Sums(NamedTuple):
    """A kernel's argument that starts as zeros on the GPU, and is then added to this NumPy array."""

    array: Array


Argument = Array | Sums | int | float


class Gpu:
    def __init__(self, number: int) -> None:
        self.number, self._cupy = number, _cupy_with_gpu(number)
        self._device = self._cupy.cuda.Device(number)
        attributes = self._device.attributes
        self._n_processors = attributes["MultiProcessorCount"]
        self._processor_bytes = attributes["MaxSharedMemoryPerMultiprocessor"]
        self.shared_bytes = min(attributes["MaxSharedMemoryPerBlockOptin"], _SHARED_BYTES)
        self._kernels: dict[tuple[str, str], Any] = {}
        self._kept: dict[int, Array] = {}
        with self._current():
            try:
                self._kernel("routing", "route_by_range")
            except (RuntimeError, OSError, ImportError, self._cupy.cuda.compiler.CompileException) as error:
                raise InputError(
                    f"task_type='GPU' cannot compile for this GPU ({error}). Install the CUDA toolkit that CuPy was "
                    f"built for, which {_INSTALL} does, or use task_type='CPU', which gives the same model."
                ) from error
            self.total_bytes = self._device.mem_info[1]
            self._transfers = TransferQueue(self._cupy, self.empty((N_BERTHS, BERTH_BYTES), np.uint8))

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        try:
            with self._current():
                return self._cupy.empty(shape, dtype)
        except MemoryError as error:
            raise GpuFullError(
                f"GPU {self.number} is out of memory ({error}). Stop other programs that use it, or lower "
                "gpu_ram_part, which keeps more rows on the host."
            ) from error

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        self.clear(array)
        return array

    def clear(self, array: Array) -> None:
        with self._current():
            array.fill(0)

    def copy(self, array: Array) -> Array:
        """Copy an array to this GPU in C order, from the host or any GPU."""
        if is_on_gpu(array):
            with self._current():
                return array.copy(order="C")
        target = self.empty(array.shape, array.dtype)
        self.write(target, array)
        return target

    def kept(self, array: Array) -> Array:
        """Give the copy of a NumPy array that never changes, which is made once and lives as long as the array."""
        if (copy := self._kept.get(id(array))) is None:
            copy = self._kept[id(array)] = self.copy(array)
            weakref.finalize(array, self._kept.pop, id(array), None).atexit = False
        return copy

    def write(self, target: CupyArray, values: ArrayLike) -> None:
        values = np.asarray(values, target.dtype)
        values = values if values.shape == target.shape else np.broadcast_to(values, target.shape)
        if not target.size:
            return
        if not target.flags.c_contiguous:
            for index, row in enumerate(values):
                self.write(target[index], row)
            return
        with self._current():
            if values.nbytes <= _SMALL_BYTES:
                target.set(np.ascontiguousarray(values))
            else:
                self._transfers.upload(target, np.ascontiguousarray(values))

    def read(self, array: CupyArray, out: Array | None = None) -> Array:
        """Copy an array to the host, into the contiguous `out` if it is given."""
        if out is None:
            with self._current():
                return array.get()
        for buffer in self.read_later(array, out, lambda: None):
            buffer.unload()
        return out

    def read_later(self, array: CupyArray, out: Array, afterwards: Callable[[], None]) -> set[PinnedBuffer]:
        """Start a copy to the host, as `TransferQueue.download` does."""
        with self._current():
            return self._transfers.download(array, out, afterwards)

    def wait(self) -> None:
        """Wait for all streams, since one of the user's may still be writing an array that we are to read."""
        self._device.synchronize()

    def room(self, share: float) -> int:
        """Give the bytes that can be taken before all users together have this share of the memory."""
        with self._current():
            free, total = self._device.mem_info
            return int(free + self._cupy.get_default_memory_pool().free_bytes() - (1 - share) * total)

    def return_free_memory(self) -> None:
        self._transfers.unload()  # which would hold on to the host's arrays
        with self._current():
            self._cupy.get_default_memory_pool().free_all_blocks()

    def most_blocks(self, shared_bytes: int = 0) -> int:
        """Give the most blocks of threads that can run at once. CUDA keeps a kilobyte beside each."""
        return self._n_processors * max(min(self._processor_bytes // (shared_bytes + 1024), _BLOCKS_PER_PROCESSOR), 1)

    def blocks(self, n_rows: int, shared_bytes: int = 0) -> int:
        return min(-(-n_rows // THREADS), self.most_blocks(shared_bytes))

    def launch(
        self,
        file: str,
        name: str,
        grid: tuple[int, ...],
        *arguments: Argument,
        shared_bytes: int = 0,
        threads: int = THREADS,
    ) -> None:
        """Run a kernel, unless the grid is empty. NumPy arrays are copied in, and integers and floats have 64 bits."""
        if 0 in grid:
            return
        passed = tuple(map(self._argument, arguments))
        with self._current():
            self._kernel(file, name)(grid, (threads,), passed, shared_mem=int(shared_bytes))
        for argument, on_gpu in zip(arguments, passed):
            if isinstance(argument, Sums):
                np.add(argument.array, self.read(on_gpu), out=argument.array)

    def _argument(self, argument: CupyArray) -> CupyArray:
        if isinstance(argument, self._cupy.ndarray):
            assert argument.flags.c_contiguous and argument.device.id == self.number
            return argument
        if isinstance(argument, np.ndarray):
            return self.copy(argument)
        if isinstance(argument, Sums):
            return self.zeros(argument.array.shape, argument.array.dtype)
        return np.float64(argument) if isinstance(argument, float) else np.int64(argument)

    def _kernel(self, file: str, name: str) -> Any:
        if (file, name) not in self._kernels:
            kernel = self._cupy.RawKernel(source(f"{file}.cu"), name, options=OPTIONS)
            kernel.max_dynamic_shared_size_bytes = self.shared_bytes
            self._kernels[file, name] = kernel
        return self._kernels[file, name]

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Make this GPU current. All threads use its default stream, so their work runs in order."""
        with self._device, self._cupy.cuda.Stream.null:
            yield


@functools.cache
def find_gpu(number: int) -> Gpu:
    return Gpu(number)


def gpu_of(array: CupyArray) -> Gpu:
    return find_gpu(array.device.id)


def over_rows(file: str, name: str, rows: Array, *arguments: Argument, shared_bytes: int = 0) -> None:
    """Launch a kernel with a thread for each entry on the last axis of `rows`, whose number is its first argument."""
    gpu, n_rows = gpu_of(rows), rows.shape[-1]
    gpu.launch(file, name, (gpu.blocks(n_rows, shared_bytes),), n_rows, *arguments, shared_bytes=shared_bytes)


def _cupy_with_gpu(number: int) -> Any:
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        raise InputError(
            f"task_type='GPU' needs CuPy, which cannot be imported. Run {_INSTALL}. Or use task_type='CPU', which "
            "gives the same model."
        ) from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise InputError(
            f"task_type='GPU' needs an NVIDIA GPU, but CUDA finds none ({error}). Install NVIDIA's driver and check "
            "CUDA_VISIBLE_DEVICES, or use task_type='CPU', which gives the same model."
        ) from error
    if number >= count:
        raise InputError(f"devices names GPU {number}, but CUDA finds {count}, numbered from 0. Name one of those.")
    return cupy
