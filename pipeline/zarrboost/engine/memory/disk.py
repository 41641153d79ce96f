"""Arrays that rest in a file, and are read and written whole, by other threads than those that work on them.

A mapped file would do the same in scattered faults, which leave both the disk and the processors mostly idle.
"""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from mmap import mmap
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from zarrboost.arrays import Array
from zarrboost.engine.memory import allocators
from zarrboost.engine.memory.arrays import Arrays, Shapes, padded
from zarrboost.engine.memory.budget import free_memory
from zarrboost.engine.memory.scratch import explaining_failure, nameless_file

_SECTOR = 4096  # bytes, in which a disk is read and written when the page cache is passed by
_N_THREADS = 4  # and so the requests that the disk has at once
_CACHED_SHARE = 0.4  # of the machine's free memory, up to which a file is left to the page cache


class DiskFile:
    """A nameless file, with the threads that read and write it and their buffers. All go with the last reference."""

    def __init__(self, work_dir: str | None) -> None:
        self._work_dir, self._file = work_dir, nameless_file(work_dir)
        weakref.finalize(self, self._file.close)
        self._threads = ThreadPoolExecutor(_N_THREADS, "zarrboost-disk")
        self._free_pages: dict[int, list[mmap]] = defaultdict(list)  # by size
        self._lock, self._of_thread = threading.Lock(), threading.local()
        self._most_cached: float = _CACHED_SHARE * free_memory()
        self.size = 0

    def buffer(self, n_bytes: int) -> Array:
        """Give whole sectors of memory, whose pages are used again once nothing refers to them."""
        size = padded(max(n_bytes, 1), _SECTOR)
        capacity = 1 << (size - 1).bit_length()
        with self._lock:
            free = self._free_pages[capacity]
            pages = free.pop() if free else allocators.own_pages(capacity)
        buffer = np.frombuffer(pages, np.uint8, size)
        weakref.finalize(buffer, free.append, pages).atexit = False
        return buffer

    def reserve(self, n_bytes: int) -> int:
        """Give the start of a new stretch of the file."""
        with self._lock:
            start, self.size = self.size, self.size + n_bytes
            if self.size > self._most_cached:
                self._most_cached = math.inf
                self._pass_cache_by()
        return start

    def read(self, start: int, n_bytes: int, written: Future[None]) -> Future[Array]:
        """Begin to read a stretch, which waits until that has been `written`."""
        return self._threads.submit(self._read, start, self.buffer(n_bytes), written)

    def write(self, start: int, buffer: Array) -> Future[None]:
        """Begin to write a stretch, once this thread's last is written, so that a slow disk lets no buffers pile up."""
        if last := getattr(self._of_thread, "writing", None):
            last.result()
        self._of_thread.writing = self._threads.submit(self._write, start, buffer)
        return self._of_thread.writing

    def _pass_cache_by(self) -> None:
        """Stop using the page cache, which would evict each page before its next use, at the price of copying it."""
        import fcntl  # which Windows lacks

        with suppress(OSError):  # from a file system that has no direct access
            fcntl.fcntl(self._file, fcntl.F_SETFL, getattr(os, "O_DIRECT", 0))

    def _read(self, start: int, buffer: Array, written: Future[None]) -> Array:
        written.result()
        with explaining_failure(self._work_dir):
            if os.preadv(self._file.fileno(), [buffer.data], start) != len(buffer):
                raise OSError(0, "its file was cut short")
        return buffer

    def _write(self, start: int, buffer: Array) -> None:
        with explaining_failure(self._work_dir):
            done = 0
            while done < len(buffer):  # on a disk that fills up, only the second call says so
                done += os.pwrite(self._file.fileno(), buffer[done:].data, start + done)


class _Stored(NamedTuple):
    start: int
    n_bytes: int
    dtype: np.dtype
    written: Future[None]


class DiskArrays(Arrays):
    """Arrays that are each read when first asked for, and stay until all are put away. They start as zeros."""

    on_disk = True

    def __init__(self, shapes: Shapes, file: DiskFile) -> None:
        self._shapes, self._file = shapes, file
        self._lock = threading.RLock()  # since fits share blocks, and a thread reads ahead in arrays that others use
        self._stored: dict[str, _Stored] = {}
        self._reading: dict[str, Future[Array]] = {}
        self._buffers: dict[str, Array] = {}  # in which the present arrays lie
        self._changed: set[str] = set()
        self._following: DiskArrays | None = None

    def __missing__(self, name: str) -> Array:
        shape, dtype = self._shapes[name]
        if not math.prod(shape):
            return np.zeros(shape, dtype)
        self._read_ahead(name)
        if (following := self._following) is not None:
            following._read_ahead(name)
        with self._lock:
            if name not in self:
                self._buffers[name] = self._fetch(name)
                self[name] = np.ndarray(shape, dtype, self._buffers[name])
            return self[name]

    def precede(self, following: Arrays) -> None:
        self._following = following if isinstance(following, DiskArrays) and following is not self else None

    def changed(self, *names: str) -> None:
        self._changed.update(names)

    def put_away(self) -> None:
        with self._lock:
            for name in self._changed & self.keys():
                self._store(name)
            for held in self, self._buffers, self._reading, self._changed:
                held.clear()
            self._following = None

    def _read_ahead(self, name: str) -> None:
        with self._lock:
            if name not in self and name not in self._reading and (stored := self._stored.get(name)):
                self._reading[name] = self._file.read(stored.start, stored.n_bytes, stored.written)

    def _fetch(self, name: str) -> Array:
        """Give a buffer that holds the array in its own type."""
        shape, dtype = self._shapes[name]
        if name not in self._stored:
            self._changed.add(name)
            return self._filled(shape, dtype, 0)
        self._read_ahead(name)
        buffer, stored_type = self._reading.pop(name).result(), self._stored[name].dtype
        return buffer if stored_type == dtype else self._filled(shape, dtype, np.ndarray(shape, stored_type, buffer))

    def _store(self, name: str) -> None:
        array, buffer = _narrowed(self[name]), self._buffers[name]
        if array is not self[name]:
            buffer = self._filled(array.shape, array.dtype, array)
        before = self._stored.get(name)
        if before:
            before.written.result()
        start = before.start if before and before.dtype == array.dtype else self._file.reserve(len(buffer))
        self._stored[name] = _Stored(start, len(buffer), array.dtype, self._file.write(start, buffer))

    def _filled(self, shape: tuple[int, ...], dtype: DTypeLike, values: Array | int) -> Array:
        buffer = self._file.buffer(math.prod(shape) * np.dtype(dtype).itemsize)
        np.ndarray(shape, dtype, buffer)[...] = values
        return buffer


def _narrowed(array: Array) -> Array:
    """Give float32 as bytes if that loses nothing, as with classes and with weights of one."""
    if array.dtype != np.float32:
        return array
    with np.errstate(invalid="ignore"):
        as_bytes = array.astype(np.uint8)
    is_same = np.array_equal(as_bytes.astype(np.float32).view(np.uint32), array.view(np.uint32))
    return as_bytes if is_same else array
