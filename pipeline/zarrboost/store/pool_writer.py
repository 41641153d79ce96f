"""Writing a stored pool. Each task writes whole chunks, so any task may run twice."""

from __future__ import annotations

from typing import Any

import numpy as np
import zarr
from zarr.codecs import ZstdCodec

from zarrboost.errors import InputError
from zarrboost.kernels.cpu.jit import Array
from zarrboost.store import layout
from zarrboost.store.location import Location


class PoolWriter:
    def __init__(self, location: Location, header: layout.Header) -> None:
        self.location, self.header = location, header
        self._group = zarr.create_group(location.zarr_store(read_only=False), zarr_format=3)
        self._arrays = {
            name: self._create(name, (width, header.n_rows), header.chunk_rows, layout.DTYPES[name])
            for name, width in header.widths.items()
        }
        self._checksums = self._create(layout.CHECKSUMS, (len(header.widths), header.n_chunks), 2**20, "uint32")

    def empty_chunk(self, number: int) -> dict[str, Array]:
        n_rows = min(self.header.chunk_rows, self.header.n_rows - number * self.header.chunk_rows)
        return {name: np.empty((width, n_rows), layout.DTYPES[name]) for name, width in self.header.widths.items()}

    def write_chunk(self, number: int, chunk: dict[str, Array]) -> list[int]:
        """Write one chunk of every array, and return their checksums."""
        start = number * self.header.chunk_rows
        for name, array in self._arrays.items():
            array[:, start : start + chunk[name].shape[1]] = chunk[name]
        return [layout.checksum(chunk[name]) for name in self._arrays]

    def require_visible(self) -> None:
        """A worker with a disk of its own would otherwise write chunks that nobody can read."""
        if not (self.location / "zarr.json").exists():
            raise InputError(
                f"The workers cannot see {self.location.parent}. Write the pool to storage that they share, or "
                "pass the table straight to fit, which needs none."
            )

    def finish(self, checksums: list[list[int]]) -> None:
        """Write the metadata, which makes the pool one. `checksums` has an entry for each chunk, in order."""
        by_array = np.array(checksums, np.uint32).T
        self._checksums[...] = by_array
        saved = self.header.to_json()
        self._group.attrs[layout.ATTRIBUTE] = {**saved, "fingerprint": layout.fingerprint(saved, by_array)}

    def _create(self, name: str, shape: tuple[int, int], chunk_rows: int, dtype: str) -> Any:
        return self._group.create_array(
            name,
            shape=shape,
            chunks=(shape[0], min(chunk_rows, shape[1])),
            dtype=dtype,
            compressors=ZstdCodec(level=1, checksum=True),
            config={"write_empty_chunks": True},
        )
