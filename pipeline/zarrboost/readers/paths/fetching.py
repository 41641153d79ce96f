"""A remote file of which just the wanted ranges are fetched, once, in few and large requests."""

from __future__ import annotations

import errno
import io
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zarrboost.engine.memory.scratch import Scratch, Stretch, shared
from zarrboost.readers.paths.files import File
from zarrboost.readers.table import ranges
from zarrboost.store.stamps import unseen

_GAP_BYTES = 8 << 10  # between ranges, which cost less than another request
_TAIL_BYTES = 64 << 10  # Arrow reads so much of a file's end in any case
_REQUEST_BYTES, _BYTES_AT_ONCE = 4 << 20, 16 << 20
Range = tuple[int, int]


class _Copy(NamedTuple):
    scratch: Scratch
    ranges: list[Range]  # in the file
    starts: list[int]  # of each in the scratch file


class FetchedFile(io.RawIOBase):
    """A remote file whose tail is kept in memory. Bytes outside that and the fetched ranges are asked for when read."""

    def __init__(self, file: File) -> None:
        if file.stamp is None:
            raise unseen(file.location)
        self._file, self._size = file, file.stamp.size
        self._tail_start = max(self._size - _TAIL_BYTES, 0)
        self._position = 0
        self._copy: _Copy | None = None

    def fetch(self, wanted: Iterable[Range], share: bool) -> None:
        """Copy the ranges to local disk, if there is room. With `share`, this process's tasks use one copy."""
        joined = _joined((start, min(stop, self._tail_start)) for start, stop in wanted if start < self._tail_start)
        if not joined:
            return
        key = self._file.location, self._file.stamp, *joined
        try:
            self._copy = shared(key, lambda: self._fetch(joined)) if share else self._fetch(joined)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
                raise

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self._size if size < 0 else min(self._position + size, self._size)
        parts = []
        while self._position < stop:
            parts.append(self._read_some(self._position, stop))
            self._position += len(parts[-1])
        return b"".join(parts)

    def _read_some(self, start: int, stop: int) -> bytes:
        """Give the first bytes of a range, as many as lie together in the tail, in the copy or in neither."""
        if start >= self._tail_start:
            return self._tail[start - self._tail_start : stop - self._tail_start]
        stop = min(stop, self._tail_start)
        if copy := self._copy:
            index = bisect_right(copy.ranges, start, key=lambda fetched: fetched[1])
            if index < len(copy.ranges):
                first, last = copy.ranges[index]
                if first <= start:
                    stretch = Stretch(copy.starts[index] + start - first, [min(stop, last) - start])
                    return copy.scratch.read(stretch)[0].tobytes()
                stop = min(stop, first)
        [answer] = self._get([(start, stop)])
        self._file.require_unchanged()
        return answer

    @cached_property
    def _tail(self) -> bytes:
        [content] = self._get([(self._tail_start, self._size)])
        self._file.require_unchanged()
        return content

    def _fetch(self, joined: list[Range]) -> _Copy:
        scratch = Scratch()
        requests = [
            (first + start, first + stop)
            for first, last in joined
            for start, stop in ranges(last - first, _REQUEST_BYTES)
        ]
        for together in _in_waves(requests):
            scratch.write([np.frombuffer(content, np.uint8) for content in self._get(together)])
        self._file.require_unchanged()
        return _Copy(scratch, joined, np.cumsum([0, *(last - first for first, last in joined)]).tolist())

    def _get(self, wanted: list[Range]) -> list[bytes]:
        location = self._file.location
        if wanted == [(0, self._size)]:  # which a server that knows no ranges can give too
            contents = [location.fs.cat_file(location.path)]
        else:
            starts, stops = map(list, zip(*wanted))
            contents = location.fs.cat_ranges([location.path] * len(wanted), starts, stops)
        with location.asking():
            for content, (start, stop) in zip(contents, wanted):
                if isinstance(content, Exception):
                    raise content
                if len(content) != stop - start:
                    raise OSError(f"it gave {len(content)} bytes for a range of {stop - start}")
        return contents


def _joined(wanted: Iterable[Range]) -> list[Range]:
    joined: list[Range] = []
    for start, stop in sorted(wanted):
        if joined and start <= joined[-1][1] + _GAP_BYTES:
            start, stop = joined[-1][0], max(stop, joined.pop()[1])
        joined.append((start, stop))
    return joined


def _in_waves(requests: list[Range]) -> Iterator[list[Range]]:
    wave, size = [], 0
    for start, stop in requests:
        wave.append((start, stop))
        if (size := size + stop - start) >= _BYTES_AT_ONCE or len(wave) == 64:
            yield wave
            wave, size = [], 0
    yield from [wave] * bool(wave)
