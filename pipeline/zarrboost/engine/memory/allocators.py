"""The allocators of the process that we are a guest in: Arrow's pool, and the C library's heap.

Each thread that decodes a table would keep its largest buffers, hundreds of megabytes in all. So memory is given back
after use. No setting outlasts a pass, and the C library's settings are never touched, since they cannot be restored.
"""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pyarrow as pa
from numpy.typing import DTypeLike

from zarrboost.arrays import Array

_OWN_PAGES_FROM = 1 << 17  # bytes
_HEAP_PIECE = 120_000  # bytes, which glibc still takes from the heap
_RESERVE = 48 << 20
HUGE_PAGE = 2 << 20
_MADV_POPULATE_WRITE = 23  # since Linux 5.14
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_lock = threading.Lock()
_readers = 0
_lean_size = 0  # of the process, when it last gave memory back or was seen smaller
_usual_pool = pa.default_memory_pool()


@contextmanager
def reading() -> Iterator[None]:
    """While any thread is in here, Arrow allocates from the C library, whose free memory NumPy can use too."""
    global _readers, _usual_pool
    with _lock:
        _readers += 1
        if _readers == 1:
            _usual_pool = pa.default_memory_pool()
            pa.set_memory_pool(pa.system_memory_pool())
    reserve = reserve_heap()
    try:
        yield
    finally:
        del reserve
        with _lock:
            _readers -= 1
            if not _readers:
                pa.set_memory_pool(_usual_pool)
                _usual_pool.release_unused()  # not sooner, since it also takes other readers' pages


def stay_lean(slack: int) -> None:
    """Return free memory to the system between batches, as holes in the heap grow to several times the buffers.

    They are given back once the process has grown by `slack` bytes, and not sooner, since fresh pages cost time.
    """
    global _lean_size
    if (size := psutil.Process().memory_info().rss) > _lean_size + slack:
        return_free_memory()
        size = _lean_size = psutil.Process().memory_info().rss
    _lean_size = min(size, _lean_size)


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Make an array of zeros, in pages of its own if large, since a thread's heap might never return its memory."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _OWN_PAGES_FROM or np.dtype(dtype).hasobject:
        return np.zeros(shape, dtype)
    return np.ndarray(shape, dtype, own_pages(size))


def own_pages(size: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    # Linux starts a mapping at a huge page's border only if its length is a multiple of theirs.
    excess = -size % HUGE_PAGE if size > HUGE_PAGE and sys.platform == "linux" else 0
    mapping = mmap.mmap(-1, size + excess, flags=mmap.MAP_PRIVATE)
    if excess:
        mapping.resize(size)
    return in_huge_pages(mapping)


def claim(mapping: mmap.mmap) -> None:
    """Make the pages of a new mapping resident, with one call in place of a fault for each where Linux has it."""
    global _lean_size
    _lean_size += len(mapping)  # since this growth is no hole in the heap
    if sys.platform == "linux":
        with suppress(OSError):
            return mapping.madvise(_MADV_POPULATE_WRITE)
    np.frombuffer(mapping, np.uint8)[:: mmap.PAGESIZE] = 0


def in_huge_pages(mapping: mmap.mmap) -> mmap.mmap:
    """Ask for huge pages where the system has them, so that released pages are mapped again in a few faults."""
    if len(mapping) >= HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping


def reserve_heap() -> object:
    """Have this thread's temporaries reuse their pages, for as long as the result is held.

    Dask's nanny tells glibc to give freed memory back at once, and fresh pages then cost a round more than its sums do.
    But glibc keeps, and uses first, what is free below something that is not.
    """
    if "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        return None
    pieces = [np.empty(_HEAP_PIECE, np.uint8) for _ in range(_RESERVE // _HEAP_PIECE)]
    return max(pieces, key=lambda piece: piece.ctypes.data)


def peak_memory() -> int:
    """Give the most bytes that this process has held. On Linux, getrusage would count what its parent held too."""
    if sys.platform == "linux":
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def return_free_memory() -> None:
    (_usual_pool if _readers else pa.default_memory_pool()).release_unused()  # Arrow's own code goes on using the usual
    if trim := getattr(_libc, "malloc_trim", None):  # which only glibc has
        trim(0)


def after_fork(reset: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def _forget_readers() -> None:
    global _lock, _readers
    _lock, _readers = threading.Lock(), 0


after_fork(_forget_readers)
