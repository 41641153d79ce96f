"""Memory for cached arrays: in the process while it is small enough, then in a file on local disk."""

from __future__ import annotations

import math
import mmap
import os
import tempfile
import threading
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import psutil
from numpy.typing import DTypeLike

from zarrboost.arrays import Array, read_only
from zarrboost.engine.memory import allocators

_SMALLEST_SEGMENT = 64 << 20
_LARGEST_SEGMENT = 4 << 30
_ALIGNMENT = 64

Shapes = dict[str, tuple[tuple[int, ...], DTypeLike]]


class Arrays(dict[str, Array]):
    """Arrays by name. Subclasses have a cheaper place for them to rest in between uses."""

    gpu: int | None = None  # on which they are used

    def changed(self, *names: str) -> None:
        """Say that these arrays were written to, which matters where they are copies."""

    def at_rest(self) -> Arrays:
        """Give the arrays where they lie between uses, which is where their first contents are written."""
        return self

    def row(self, name: str, number: int) -> Array:
        """Give one entry of an array's first axis, for reading, without the cost of fetching the others."""
        return read_only(self[name][number])

    def for_histograms(self, name: str, columns: slice) -> Any:
        """Give some byte columns, in the form that their device's histograms read."""
        return read_only(self[name][columns])

    def release_pages(self) -> None:
        """Stop pages on disk from counting as the process's memory. They keep their contents."""

    def put_away(self) -> None:
        """Give up all that is held only while the arrays are worked on."""
        self.release_pages()


class MappedArrays(Arrays):
    """Zeroed arrays, carved from one range of a mapping."""

    def __init__(self, shapes: Shapes, mapping: mmap.mmap, start: int, size: int, on_disk: bool) -> None:
        self._mapping, self._start, self._size, self._on_disk = mapping, start, size, on_disk
        for name, (shape, dtype) in shapes.items():
            self[name] = np.ndarray(shape, dtype, mapping, start)
            start += _padded(self[name].nbytes, _ALIGNMENT)

    def release_pages(self) -> None:
        if self._on_disk and hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED, self._start, self._size)


class Arena:
    """An allocator that uses memory until the process would exceed `ceiling` bytes, and then files on disk.

    The process's real size decides, so other fits and other people's tasks on the same worker are allowed for. Files
    have no name, so the system frees them however the process ends.
    """

    def __init__(self, ceiling: int, work_dir: str | None) -> None:
        self._ceiling, self._work_dir = ceiling, work_dir
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._segment: mmap.mmap | None = None
        self._used = 0
        self.bytes_on_disk = 0
        self.on_close: set[Callable[[], None]] = set()

    def allocate(self, shapes: Shapes) -> Arrays:
        size = _padded(max(size_of(shapes), 1), mmap.PAGESIZE)
        with self._lock:
            if psutil.Process().memory_info().rss + size > self._ceiling:
                return MappedArrays(shapes, *self._reserve_on_disk(size), size, on_disk=True)
            mapping = allocators.own_pages(size)
            allocators.claim(mapping)  # so that the next check sees the pages
        return MappedArrays(shapes, mapping, 0, size, on_disk=False)

    def close(self) -> None:
        self._close_file()
        for release in self.on_close:
            release()

    def _close_file(self) -> None:
        if self._file is not None:
            self._file.close()

    def _reserve_on_disk(self, size: int) -> tuple[mmap.mmap, int]:
        try:
            if self._segment is None or self._used + size > len(self._segment):
                self._add_segment(max(size, min(max(self.bytes_on_disk, _SMALLEST_SEGMENT), _LARGEST_SEGMENT)))
            assert self._file is not None and self._segment is not None
            # A full disk is an error here; under a mapped page it would kill the process.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._file.fileno(), self._used, size)
            else:
                self._file.seek(self._used)
                self._file.write(bytes(size))
                self._file.flush()
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot keep the training cache in {self._work_dir or tempfile.gettempdir()}: {error.strerror}. "
                "Free some space there, choose another work_dir, or raise memory_limit.",
            ) from error
        start, self._used = self._used, self._used + size
        self.bytes_on_disk += size
        return self._segment, start

    def _add_segment(self, size: int) -> None:
        """Map another file. Files are few and large, because each mapping holds a file descriptor."""
        self._close_file()
        if self._work_dir:
            os.makedirs(self._work_dir, exist_ok=True)
        self._file = tempfile.TemporaryFile(prefix="zarrboost-", dir=self._work_dir)  # noqa: SIM115
        self._file.truncate(size)
        self._segment = allocators.in_huge_pages(mmap.mmap(self._file.fileno(), size))
        self._used = 0


def size_of(shapes: Shapes) -> int:
    return sum(_padded(math.prod(shape) * np.dtype(dtype).itemsize, _ALIGNMENT) for shape, dtype in shapes.values())


def _padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
