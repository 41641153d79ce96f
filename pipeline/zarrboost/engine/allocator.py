"""Telling the allocators when to keep freed memory and when to give it back.

While a table is read, every decoding thread would keep its largest buffers, hundreds of megabytes in all. While trees
are grown, fresh pages for each chunk's temporaries would cost more than the arithmetic on them. Of the C allocators
only glibc's listens.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's numbers for its settings
_KEPT_WHILE_READING = 1 << 20
_KEPT_OTHERWISE = 16 << 20  # about where glibc's own adjustment ends up
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None

_lock = threading.Lock()
_readers = 0
_training = False
_arrow_pool = pa.default_memory_pool()


@contextmanager
def reading() -> Iterator[None]:
    global _readers, _arrow_pool
    with _lock:
        _readers += 1
        if _readers == 1:
            _arrow_pool = pa.default_memory_pool()
            pa.set_memory_pool(pa.system_memory_pool())
            _configure()
    try:
        yield
    finally:
        with _lock:
            _arrow_pool.release_unused()  # which Arrow's own code goes on using
            _readers -= 1
            if not _readers:
                pa.set_memory_pool(_arrow_pool)
                _configure()


def set_training(training: bool) -> None:
    global _training
    with _lock:
        _training = training
        _configure()


def return_free_memory() -> None:
    pa.default_memory_pool().release_unused()
    if trim := getattr(_libc, "malloc_trim", None):
        trim(0)


def _configure() -> None:
    largest = _KEPT_WHILE_READING if _readers else _KEPT_OTHERWISE
    trim = 2 * largest
    if not (_readers or _training) and os.environ.get("MALLOC_TRIM_THRESHOLD_", "").isdigit():  # as Dask's nanny sets
        largest, trim = _KEPT_WHILE_READING, int(os.environ["MALLOC_TRIM_THRESHOLD_"])
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(_MMAP_THRESHOLD, largest)
        mallopt(_TRIM_THRESHOLD, trim)
