"""Writing a stored pool. Each task writes whole chunks, so any task may run twice."""

from __future__ import annotations

import posixpath
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import ZstdCodec

from zarrboost.arrays import Array
from zarrboost.errors import InputError
from zarrboost.store import layout
from zarrboost.store.location import Location

_FINISHED = "finished"
_EVERY_CHUNK: Any = {"write_empty_chunks": True}

Checksums = dict[int, list[int]]  # by chunk and array


class PoolWriter:
    def __init__(self, location: Location, header: layout.Header) -> None:
        self.location, self.header = location, header
        self._finished = location / _FINISHED
        location.fs.invalidate_cache()
        if location.is_local and not self._finished.exists():  # an earlier run may have left half a file
            location.remove()
        self._group: Any = zarr.open_group(location.zarr_store(read_only=False), mode="a", zarr_format=3)
        self._arrays = {
            name: self._create(name, (width, header.n_rows), header.chunk_rows, layout.DTYPES[name])
            for name, width in header.widths.items()
        }
        self._checksums = self._create(
            layout.CHECKSUMS, (len(header.widths), header.n_chunks), layout.CHECKSUMS_PER_CHUNK, "uint32"
        )
        location.fs.makedirs(self._finished.path, exist_ok=True)

    def finished_chunks(self) -> Checksums:
        """Give the checksums of each chunk that this or an earlier run wrote, which are the names of empty files."""
        self.location.fs.invalidate_cache()
        paths = self.location.fs.find(self._finished.path)
        marks = [list(map(int, posixpath.basename(path).split("-"))) for path in paths]
        return {number: checksums for number, *checksums in marks}

    def empty_chunk(self, number: int) -> dict[str, Array]:
        n_rows = min(self.header.chunk_rows, self.header.n_rows - number * self.header.chunk_rows)
        return {name: np.empty((width, n_rows), layout.DTYPES[name]) for name, width in self.header.widths.items()}

    def write_chunk(self, number: int, chunk: dict[str, Array]) -> list[int]:
        """Write one chunk of every array, and return each one's checksum."""
        start = number * self.header.chunk_rows
        for name, array in self._arrays.items():
            array[:, start : start + chunk[name].shape[1]] = chunk[name]
        checksums = [layout.checksum(chunk[name]) for name in self._arrays]
        mark = "-".join(map(str, [number, *checksums]))
        (self._finished / mark).write(b"")
        return checksums

    def require_visible(self) -> None:
        """Refuse a worker that cannot see the pool, since it would write chunks that nobody can read."""
        if not (self.location / "zarr.json").stamp():
            raise InputError(
                f"The workers cannot see {self.location.parent.parent}. Write the pool to storage that they share, or "
                "pass the table straight to fit, which needs none."
            )

    def finish(self, checksums: Checksums) -> None:
        """Write the metadata, which makes the pool one."""
        if self.finished_chunks() != checksums:  # as when another job has cleared this one's folder
            raise OSError(f"Chunks that were written to {self.location} are gone. Run the job again.")
        by_array = np.array([checksums[number] for number in range(self.header.n_chunks)], np.uint32).T
        self._checksums[...] = by_array
        saved = self.header.to_json()
        self._group.attrs[layout.ATTRIBUTE] = {**saved, "fingerprint": layout.fingerprint(saved, by_array)}
        self._finished.remove()
        for stray in Path(self.location.path).rglob("*.partial") if self.location.is_local else ():
            stray.unlink()  # what Zarr was writing when an earlier run was killed

    def _create(self, name: str, shape: tuple[int, int], chunk_rows: int, dtype: str) -> Any:
        if name in self._group:  # the oldest Zarr that we allow has no `with_config`
            found = self._group[name]
            return zarr.Array(zarr.AsyncArray(found.metadata, found.store_path, _EVERY_CHUNK))
        return self._group.create_array(
            name,
            shape=shape,
            chunks=(shape[0], min(chunk_rows, shape[1])),
            dtype=dtype,
            compressors=ZstdCodec(level=1, checksum=True),
            config=_EVERY_CHUNK,
        )
