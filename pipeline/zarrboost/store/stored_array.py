"""One array of a stored pool, read from its files.

Zarr would allocate whatever a file's metadata or a chunk's own header asks for. Here the pool's header decides how many
bytes are read, and how many they may become.
"""

from __future__ import annotations

import json
from dataclasses import dataclass

import numpy as np
from numcodecs import Zstd

from zarrboost.arrays import Array
from zarrboost.store.location import Location

_METADATA_BYTES = 1 << 16


@dataclass(frozen=True)
class StoredArray:
    """A Zarr 3 array of (columns, length), little-endian, in zstd chunks that have all columns."""

    location: Location
    shape: tuple[int, int]
    dtype: np.dtype
    chunk_length: int

    @classmethod
    def open(cls, location: Location, shape: tuple[int, int], dtype: str, chunk_length: int) -> StoredArray:
        """Open an array, and raise ValueError unless its own metadata has this shape, type and chunk length."""
        array = cls(location, shape, np.dtype(dtype), min(chunk_length, shape[1]))
        saved = json.loads(_start_of(location / "zarr.json", _METADATA_BYTES))
        if (
            saved["shape"] != list(shape)
            or saved["data_type"] != dtype
            or saved["chunk_grid"]["configuration"]["chunk_shape"] != [shape[0], array.chunk_length]
            or [codec["name"] for codec in saved["codecs"]] != ["bytes", "zstd"]
        ):
            raise ValueError(f"the array {location.name!r} has the wrong shape, type, chunks or codecs")
        return array

    def chunk(self, number: int) -> Array:
        out = np.zeros((self.shape[0], self.chunk_length), self.dtype.newbyteorder("<"))
        most_bytes = out.nbytes + out.nbytes // 128 + 1024  # zstd adds a little to what it cannot compress
        Zstd().decode(_start_of(self.location / f"c/0/{number}", most_bytes), out)
        return np.ascontiguousarray(out[:, : self.shape[1] - number * self.chunk_length], self.dtype)

    def whole(self) -> Array:
        return np.hstack([self.chunk(number) for number in range(-(-self.shape[1] // self.chunk_length))])


def _start_of(location: Location, size: int) -> bytes:
    return location.fs.cat_file(location.path, start=0, end=size)  # one request, where opening a file takes two
