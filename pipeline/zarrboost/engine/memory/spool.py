"""Keeping a Dask collection's partitions on local disk, so that a job's passes do not each compute them again."""

from __future__ import annotations

import pickle
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from zarrboost.arrays import Array
from zarrboost.engine.memory.scratch import Scratch, from_frames, to_frames
from zarrboost.kernels.devices import to_host, when_written


class Place(NamedTuple):
    job: str
    work_dir: str | None


_spools: weakref.WeakValueDictionary[Place, Scratch] = weakref.WeakValueDictionary()
_opening = threading.Lock()


class Spooled:
    """A pickled partition, on disk if there is room. Sent to another process, it takes its contents along."""

    def __init__(self, place: Place, n_rows: Sequence[int], frames: Sequence[Array]) -> None:
        self._place, self._n_rows, self._sizes = place, n_rows, list(map(len, frames))
        self._frames: Sequence[Array] = frames
        with suppress(OSError):
            with _opening:
                self._spool = _spools[place] = _spools.get(place) or Scratch(place.work_dir)
            self._stretch, self._frames = self._spool.write(frames), ()

    @classmethod
    def of(cls, place: Place, partition: Array) -> Spooled:
        """Spool a partition, or a tuple of them. If there is no room or it cannot be pickled, keep only the lengths."""
        lengths = [part.shape[0] for part in (partition if isinstance(partition, tuple) else [partition])]
        try:
            frames = to_frames(to_host(when_written(partition)))
        except (pickle.PicklingError, AttributeError, TypeError):
            return cls(place, lengths, ())
        spooled = cls(place, lengths, frames)
        return cls(place, lengths, ()) if spooled._frames else spooled

    def describe(self) -> tuple[Sequence[int], bool]:
        """Give the number of rows in each part, and whether they were kept."""
        return self._n_rows, bool(self._sizes)

    def read(self) -> object:
        if not self._sizes:
            raise OSError(
                f"A partition that was lost with its worker cannot be kept again in "
                f"{self._place.work_dir or tempfile.gettempdir()}. Free some space there, or choose another work_dir."
            )
        return from_frames(self._contents())

    def __reduce__(self) -> tuple[type[Spooled], tuple[Place, Sequence[int], Sequence[Array]]]:
        return Spooled, (self._place, self._n_rows, self._contents() if self._sizes else ())

    def __sizeof__(self) -> int:
        return 100 + sum(map(len, self._frames))

    def _contents(self) -> Sequence[Array]:
        return self._frames or self._spool.read(self._stretch)
