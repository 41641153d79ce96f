"""Keeping a Dask collection's partitions on local disk, so that a job's passes do not each compute them again."""

from __future__ import annotations

import os
import pickle
import shutil
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array, is_on_gpu
from zarrboost.kernels.devices import to_host


class Place(NamedTuple):
    job: str
    work_dir: str | None


class _Spool:
    """One process's file for a job. It has no name, and goes with the last partition in it."""

    def __init__(self, work_dir: str | None) -> None:
        self._folder, self._size, self._lock = work_dir or tempfile.gettempdir(), 0, threading.Lock()
        os.makedirs(self._folder, exist_ok=True)
        self._file = tempfile.TemporaryFile(prefix="zarrboost-", dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, frames: Sequence[Array]) -> int:
        """Where they start. More than half of the disk's room is never taken, since the binned rows may need it."""
        with self._lock:
            start, size = self._size, sum(map(len, frames))
            if start + 2 * size > shutil.disk_usage(self._folder).free:
                raise OSError("The disk has too little room.")
            self._file.seek(start)
            self._file.writelines(frame.data for frame in frames)
            self._file.flush()
            self._size += size
        return start

    def read(self, start: int, sizes: Sequence[int]) -> list[Array]:
        frames = [np.empty(size, np.uint8) for size in sizes]
        with self._lock:
            self._file.seek(start)
            if [self._file.readinto(frame.data) for frame in frames] != list(sizes):
                raise OSError(f"A temporary file in {self._folder} was cut short. Choose another work_dir.")
        return frames


_spools: weakref.WeakValueDictionary[Place, _Spool] = weakref.WeakValueDictionary()
_opening = threading.Lock()


class Spooled:
    """A pickled partition, on disk if there is room. Sent to another process, it takes its contents along."""

    def __init__(self, place: Place, n_rows: Sequence[int], frames: Sequence[Array]) -> None:
        self._place, self._n_rows, self._sizes = place, n_rows, list(map(len, frames))
        self._frames: Sequence[Array] = frames
        with suppress(OSError):
            with _opening:
                self._spool = _spools[place] = _spools.get(place) or _Spool(place.work_dir)
            self._start, self._frames = self._spool.write(frames), ()

    @classmethod
    def of(cls, place: Place, partition: Array) -> Spooled:
        """Without room on the disk, or if it cannot be pickled, only its length is kept. A tuple has several."""
        lengths = [part.shape[0] for part in (partition if isinstance(partition, tuple) else [partition])]
        buffers: list[pickle.PickleBuffer] = []
        try:
            body = pickle.dumps(
                to_host(partition) if is_on_gpu(partition) else partition, 5, buffer_callback=buffers.append
            )
        except (pickle.PicklingError, AttributeError, TypeError):
            return cls(place, lengths, ())
        parts = [memoryview(body), *(buffer.raw() for buffer in buffers)]
        spooled = cls(place, lengths, [np.frombuffer(part, np.uint8) for part in parts])
        return cls(place, lengths, ()) if spooled._frames else spooled

    def describe(self) -> tuple[Sequence[int], bool]:
        """Its rows, and whether they were kept."""
        return self._n_rows, bool(self._sizes)

    def read(self) -> object:
        if not self._sizes:
            raise OSError(
                f"A partition that was lost with its worker cannot be kept again in "
                f"{self._place.work_dir or tempfile.gettempdir()}. Free some space there, or choose another work_dir."
            )
        body, *buffers = self._contents()
        return pickle.loads(body.data, buffers=buffers)

    def __reduce__(self) -> tuple[type[Spooled], tuple[Place, Sequence[int], Sequence[Array]]]:
        return Spooled, (self._place, self._n_rows, self._contents() if self._sizes else ())

    def __sizeof__(self) -> int:
        return 100 + sum(map(len, self._frames))

    def _contents(self) -> Sequence[Array]:
        return self._frames or self._spool.read(self._start, self._sizes)
