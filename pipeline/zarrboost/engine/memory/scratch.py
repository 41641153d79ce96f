"""Nameless files on local disk, which the system frees however the process ends, and sharing them between tasks."""

from __future__ import annotations

import errno
import os
import pickle
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedRandom
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from zarrboost.arrays import Array

_IDLE_SECONDS, _MOST_KEPT = 20, 32
_Value = TypeVar("_Value")


def nameless_file(work_dir: str | None) -> BufferedRandom:
    if work_dir:
        os.makedirs(work_dir, exist_ok=True)
    return tempfile.TemporaryFile(prefix="zarrboost-", dir=work_dir)


@contextmanager
def explaining_failure(work_dir: str | None) -> Iterator[None]:
    """Tell the user what to do about a failure of the disk that holds a fit's cache."""
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot keep the training cache in {work_dir or tempfile.gettempdir()}: {error.strerror}. "
            "Free some space there, choose another work_dir, or raise memory_limit.",
        ) from error


class Stretch(NamedTuple):
    start: int
    sizes: Sequence[int]


class Scratch:
    """A nameless temporary file, which goes with the last reference to it."""

    def __init__(self, work_dir: str | None = None) -> None:
        self._folder = work_dir or tempfile.gettempdir()
        self._size = 0
        self._lock = threading.Lock()
        self._file = nameless_file(work_dir)
        weakref.finalize(self, self._file.close)

    def write(self, frames: Sequence[Array]) -> Stretch:
        """Append frames. More than half of the disk's room is never taken, since the binned rows may need it."""
        with self._lock:
            start, size = self._size, sum(map(len, frames))
            if start + 2 * size > shutil.disk_usage(self._folder).free:
                raise OSError(errno.ENOSPC, f"{self._folder} has too little room. Free some, or set TMPDIR.")
            self._file.seek(start)
            self._file.writelines(frame.data for frame in frames)
            self._file.flush()
            self._size += size
        return Stretch(start, list(map(len, frames)))

    def read(self, stretch: Stretch) -> list[Array]:
        frames = [np.empty(size, np.uint8) for size in stretch.sizes]
        with self._lock:
            self._file.seek(stretch.start)
            if [self._file.readinto(frame.data) for frame in frames] != list(stretch.sizes):
                raise OSError(f"A temporary file in {self._folder} was cut short. Choose another work_dir.")
        return frames


def to_frames(value: object) -> list[Array]:
    """Pickle a value as frames of bytes, without copying its arrays."""
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return [np.frombuffer(part, np.uint8) for part in (memoryview(body), *(buffer.raw() for buffer in buffers))]


def from_frames(frames: Sequence[Array]) -> Any:
    return pickle.loads(frames[0].data, buffers=frames[1:])


class _Kept:
    def __init__(self) -> None:
        self.lock, self.made, self.used = threading.Lock(), list[object](), float("inf")


class _Store:
    def __init__(self) -> None:
        self.lock, self.kept, self.sweeping = threading.Lock(), dict[Hashable, _Kept](), False

    def sweep(self) -> None:
        while self.sweeping:
            time.sleep(1)
            with self.lock:
                self.kept = {key: one for key, one in self.kept.items() if time.monotonic() < one.used + _IDLE_SECONDS}
                self.sweeping = bool(self.kept)


_stores: dict[int, _Store] = {}  # by process, since a forked child would share its parent's places in the files


def shared(key: Hashable, make: Callable[[], _Value]) -> _Value:
    """Make a value once for all tasks in this process that ask for it within some seconds of each other."""
    store = _stores.setdefault(os.getpid(), _Store())
    with store.lock:
        kept = store.kept[key] = store.kept.pop(key, _Kept())
        if len(store.kept) > _MOST_KEPT:
            del store.kept[next(iter(store.kept))]
        if not store.sweeping:
            store.sweeping = True
            threading.Thread(target=store.sweep, name="zarrboost-scratch", daemon=True).start()
    with kept.lock:
        try:
            kept.made = kept.made or [make()]
        finally:
            kept.used = time.monotonic()
    return cast(_Value, kept.made[0])
