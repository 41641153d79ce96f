"""The allocators of the process that we are a guest in: Arrow's pool, and the C library's heap.

Each thread that decodes a table would keep its largest buffers, hundreds of megabytes in all. So memory is given back
after use. No setting outlasts a task, and the C library's settings are never touched, since they cannot be restored.
"""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_lock = threading.Lock()
_readers = 0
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
    try:
        yield
    finally:
        with _lock:
            _usual_pool.release_unused()  # which Arrow's own code goes on using
            _readers -= 1
            if not _readers:
                pa.set_memory_pool(_usual_pool)


def return_free_memory() -> None:
    pa.default_memory_pool().release_unused()
    if trim := getattr(_libc, "malloc_trim", None):  # which only glibc has
        trim(0)
