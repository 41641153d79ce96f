"""Rows that are slow to enter midway, decoded once to local disk, from where any range of them is quick to read."""

from __future__ import annotations

import errno
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from zarrboost.engine.memory import allocators
from zarrboost.engine.memory.scratch import Scratch, Stretch, from_frames, shared, to_frames
from zarrboost.readers.batch import Batch
from zarrboost.readers.table import Piece, Wanted, overlaps


class Unpacked:
    def __init__(self, batches: Iterable[Batch], slack: int) -> None:
        self._scratch = Scratch()
        self._stretches: list[Stretch] = []
        self._offsets = [0]
        for batch in batches:
            self._stretches.append(self._scratch.write(to_frames(batch)))
            self._offsets.append(self._offsets[-1] + batch.n_rows)
            del batch  # before the next is decoded
            allocators.stay_lean(slack)

    @classmethod
    def if_room(cls, batches: Iterable[Batch], slack: int) -> Unpacked | None:
        try:
            return cls(batches, slack)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
                raise
            return None

    def rows(self, start: int, stop: int) -> Iterator[Batch]:
        for index, first, last in overlaps(self._offsets, start, stop):
            yield from_frames(self._scratch.read(self._stretches[index])).select(slice(first, last))


@dataclass(frozen=True, eq=False)
class UnpackedPiece(Piece):
    """A piece that many tasks share, and that is decoded once. Otherwise each would decode all before its own rows."""

    whole: Piece
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        assert self.stop is not None
        unpacked = shared((self.key, *wanted.names), lambda: Unpacked.if_room(self.whole.batches(wanted), wanted.slack))
        if unpacked is None:
            return self.whole.cut(self.start, self.stop).batches(wanted)
        return unpacked.rows(self.start, self.stop)
