"""Memory for cached arrays: in the process while it is small enough, then in files on local disk."""

from __future__ import annotations

import mmap
import os
import threading
from collections.abc import Callable
from typing import IO

import numpy as np
import psutil

from zarrboost.engine.memory import allocators
from zarrboost.engine.memory.arrays import ALIGNMENT, Arrays, Shapes, padded, size_of
from zarrboost.engine.memory.disk import DiskArrays, DiskFile
from zarrboost.engine.memory.scratch import explaining_failure, nameless_file

_SMALLEST_SEGMENT = 64 << 20
_LARGEST_SEGMENT = 4 << 30


class MappedArrays(Arrays):
    """Zeroed arrays, carved from one range of a mapping."""

    def __init__(self, shapes: Shapes, mapping: mmap.mmap, start: int, size: int, on_disk: bool) -> None:
        self._mapping, self.on_disk = mapping, on_disk
        # The system maps a huge page at a time, and so some of the neighbours' too.
        self._start = start - start % allocators.HUGE_PAGE
        self._size = padded(start + size, allocators.HUGE_PAGE) - self._start
        for name, (shape, dtype) in shapes.items():
            self[name] = np.ndarray(shape, dtype, mapping, start)
            start += padded(self[name].nbytes, ALIGNMENT)

    def release_pages(self) -> None:
        if self.on_disk and hasattr(mmap, "MADV_DONTNEED"):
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
        self._used = self._mapped_bytes = 0
        self._streamed: DiskFile | None = None
        self.on_close: set[Callable[[], None]] = set()

    @property
    def bytes_on_disk(self) -> int:
        return self._mapped_bytes + (self._streamed.size if self._streamed else 0)

    def allocate(self, shapes: Shapes, spare: int = 0, streamed: bool = False) -> Arrays:
        """Make arrays of zeros, which go to disk unless they leave `spare` bytes of memory for later ones.

        There they are mapped, unless they are `streamed`, which suits arrays that are used whole and in turn.
        """
        size = padded(max(size_of(shapes), 1), mmap.PAGESIZE)
        with self._lock:
            if psutil.Process().memory_info().rss + size + spare <= self._ceiling:
                mapping = allocators.own_pages(size)
                allocators.claim(mapping)  # so that the next check sees the pages
                return MappedArrays(shapes, mapping, 0, size, on_disk=False)
            with explaining_failure(self._work_dir):
                if streamed and hasattr(os, "preadv"):
                    self._streamed = self._streamed or DiskFile(self._work_dir)
                    return DiskArrays(shapes, self._streamed)
                return MappedArrays(shapes, *self._reserve_mapped(size), size, on_disk=True)

    def close(self) -> None:
        self._close_file()
        self._streamed = None
        for release in self.on_close:
            release()

    def _close_file(self) -> None:
        if self._file is not None:
            self._file.close()

    def _reserve_mapped(self, size: int) -> tuple[mmap.mmap, int]:
        if self._segment is None or self._used + size > len(self._segment):
            self._add_segment(max(size, min(max(self._mapped_bytes, _SMALLEST_SEGMENT), _LARGEST_SEGMENT)))
        assert self._file is not None and self._segment is not None
        # A full disk is an error here; under a mapped page it would kill the process.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(self._file.fileno(), self._used, size)
        else:
            self._file.seek(self._used)
            self._file.write(bytes(size))
            self._file.flush()
        start, self._used = self._used, self._used + size
        self._mapped_bytes += size
        return self._segment, start

    def _add_segment(self, size: int) -> None:
        """Map another file. Files are few and large, because each mapping holds a file descriptor."""
        self._close_file()
        self._file = nameless_file(self._work_dir)
        self._file.truncate(size)
        self._segment = allocators.in_huge_pages(mmap.mmap(self._file.fileno(), size))
        self._used = 0
