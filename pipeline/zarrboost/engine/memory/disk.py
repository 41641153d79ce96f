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
from typing import Any, NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.memory import allocators
from zarrboost.engine.memory.arrays import Arrays, Shapes, padded
from zarrboost.engine.memory.budget import free_memory
from zarrboost.engine.memory.scratch import explaining_failure, nameless_file
from zarrboost.kernels.cpu import narrowing

_SECTOR = 4096  # bytes, in which a disk is read and written when the page cache is passed by
_N_THREADS = 4  # and so the requests that the disk has at once
_CACHED_SHARE = 0.7  # of the machine's free memory, up to which a file is left to the page cache
# Classes and counts fit a byte. Scores often fit float32, since a tall table's leaves are rounded for that.
_NARROWER: dict[np.dtype, Any] = {np.dtype(np.float32): np.iinfo(np.uint8), np.dtype(np.float64): np.finfo(np.float32)}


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
    room: int  # the bytes that it may take there
    n_bytes: int
    offsets: Array | None  # of its columns, if it is narrowed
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
            stored = self._stored.get(name)
            if stored and stored.n_bytes and name not in self and name not in self._reading:
                self._reading[name] = self._file.read(stored.start, stored.n_bytes, stored.written)

    def _fetch(self, name: str) -> Array:
        """Give a buffer that holds the array in its own type."""
        shape, dtype = self._shapes[name]
        n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        if (stored := self._stored.get(name)) is None:
            self._changed.add(name)
            buffer = self._file.buffer(n_bytes)
            buffer.fill(0)
            return buffer
        self._read_ahead(name)
        if stored.offsets is None:
            return self._reading.pop(name).result()
        buffer = self._file.buffer(n_bytes)
        columns = np.ndarray(shape, dtype, buffer).reshape(-1, shape[-1])
        if stored.n_bytes:
            narrowed = np.ndarray(columns.shape, _NARROWER[columns.dtype].dtype, self._reading.pop(name).result())
            narrowing.widen(narrowed, stored.offsets, columns)
        else:
            for column, constant in zip(columns, stored.offsets):
                column.fill(constant)
        return buffer

    def _store(self, name: str) -> None:
        buffer, offsets = self._narrowed(self[name]) or (self._buffers[name], None)
        before = self._stored.get(name)
        if before and len(buffer) <= before.room:
            before.written.result()
            start, room = before.start, before.room
        else:
            start, room = self._file.reserve(len(buffer)), len(buffer)
        self._stored[name] = _Stored(start, room, len(buffer), offsets, self._file.write(start, buffer))

    def _narrowed(self, array: Array) -> tuple[Array, Array] | None:
        """Give a smaller buffer and the columns' offsets, if those hold the same values. Constants need no buffer."""
        if (narrower := _NARROWER.get(array.dtype)) is None:
            return None
        columns = array.reshape(-1, array.shape[-1])
        offsets = (columns[:, 0] if narrower.min < 0 else columns.min(axis=1)).astype(np.float64)
        buffer = self._file.buffer(array.size * narrower.dtype.itemsize)
        narrowed = np.ndarray(columns.shape, narrower.dtype, buffer)
        if not narrowing.narrow(columns, offsets, float(narrower.min), float(narrower.max), narrowed):
            return None
        is_constant = not (narrowed[:, :64].any() or narrowed.any())  # most arrays show it in their first rows
        return buffer[:0] if is_constant else buffer, offsets
