"""Reading a stored pool, with every chunk checked."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from zarrboost.arrays import Array
from zarrboost.display import Summary, one_line
from zarrboost.documents import Document
from zarrboost.errors import InputError, SourceNotFoundError, raise_if_storage, shorten
from zarrboost.store import layout
from zarrboost.store.atomic.generations import POINTER, is_generation
from zarrboost.store.atomic.staging import Staging
from zarrboost.store.location import Location, StorageOptions
from zarrboost.store.stamps import Stamp, require_same
from zarrboost.store.stored_array import StoredArray

if TYPE_CHECKING:
    import dask.array as da


class StoredPool:
    """A quantized table on disk, as `quantize` and `open_pool` return it. It can stand wherever a table is taken."""

    def __init__(self, location: Location) -> None:
        while True:
            stamp = (location / "zarr.json").stamp()
            try:
                return self._open(location, stamp)
            except InputError:
                now = (location / "zarr.json").stamp()
                if not (stamp and now) or stamp.still_holds(now):  # or else it was replaced meanwhile
                    raise

    def _open(self, location: Location, stamp: Stamp | None) -> None:
        if not stamp and (not location.exists() or _is_unfinished(location)):
            raise SourceNotFoundError(f"There is no pool at {location}. Check the path, or make one with quantize.")
        with _reporting_damage(location):
            rows, saved = location, dict(_metadata(location))
            if saved["version"] > layout.VERSION:
                raise InputError(
                    f"The pool {location} has format version {saved['version']}, but this zarrboost reads up to "
                    f"version {layout.VERSION}. Upgrade zarrboost."
                )
            if is_generation(name := saved.get(POINTER)):
                saved = dict(_metadata(rows := Staging(location / str(name)).place))
            self._fingerprint = saved.pop("fingerprint")
            self._header = header = layout.Header.from_json(saved)
            dtypes = layout.DTYPES if saved["version"] >= 3 else layout.EARLIER_DTYPES
            arrays = {
                name: StoredArray.open(rows / name, (width, header.n_rows), dtypes[name], header.chunk_rows)
                for name, width in header.widths.items()
            }
            shape = len(arrays), header.n_chunks
            checksums = StoredArray.open(rows / layout.CHECKSUMS, shape, "uint32", layout.CHECKSUMS_PER_CHUNK).whole()
            if layout.fingerprint(saved, checksums) != self._fingerprint:
                raise ValueError("its metadata does not match its fingerprint")
        n_texts = None if header.label_texts is None else len(header.label_texts)
        self._chunks = Chunks(location, stamp, arrays, dict(zip(arrays, checksums)), n_texts)

    def __len__(self) -> int:
        return self._header.n_rows

    def __repr__(self) -> str:
        return f"<StoredPool at {self.path}: {len(self):,} rows, {len(self.feature_names):,} features>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def summary(self) -> Summary:
        """Describe the pool's size, label and features, for printing."""
        header = self._header
        facts = {"path": self.path, "rows": f"{len(self):,}", "chunks": f"{header.n_chunks:,}"}
        for role in [name for name in header.widths if name not in layout.FEATURES]:
            facts[role] = shorten(header.role_columns.get(role, ())) or "from an array"
        if header.label_texts:
            facts["classes"] = shorten(header.label_texts)
        return Summary("StoredPool", facts, ["feature", "kind"], list(header.describe_features().items()))

    @property
    def path(self) -> str:
        """The pool's path or URL."""
        return str(self._chunks.location)

    @property
    def feature_names(self) -> list[str]:
        """The names of the pool's features, in their order."""
        return list(self._header.schema.names)

    def get_borders(self) -> dict[str, Array]:
        """Give the borders of each numeric feature, as float32 unless that would merge its values.

        A value's bin is the number of borders below it.
        """
        schema = self._header.schema
        return {schema.names[at]: values.copy() for at, values in zip(schema.numbers, self._header.borders.values)}

    def to_dask(self) -> da.Array:
        """Give the bins of the numeric features, as a lazy uint8 array of (rows, features)."""
        import dask.array as da

        width = len(self._header.schema.numbers)
        chunks = da.core.normalize_chunks((self._header.chunk_rows, -1), (len(self), width))
        if not width:
            return da.zeros((len(self), 0), chunks=chunks, dtype=np.uint8)
        read = partial(_bins_block, self._chunks)
        return da.map_blocks(read, chunks=chunks, meta=np.empty((0, 0), np.uint8), name=f"bins-{self._fingerprint}")


@dataclass(frozen=True, eq=False)
class Chunks:
    """A pool's arrays, small enough to send to every task."""

    location: Location
    stamp: Stamp | None  # of its metadata
    arrays: dict[str, StoredArray]
    checksums: dict[str, Array]
    n_label_texts: int | None

    def read(self, number: int, names: Iterable[str]) -> dict[str, Array]:
        """Read one chunk of each named array."""
        try:
            with _reporting_damage(self.location):
                return {name: self._read(number, name) for name in names}
        except InputError:
            require_same(self.location, self.stamp, (self.location / "zarr.json").stamp())
            raise

    def _read(self, number: int, name: str) -> Array:
        try:
            chunk = self.arrays[name].chunk(number)
        except FileNotFoundError:
            raise ValueError(f"chunk {number} of {name!r} is missing") from None
        if layout.checksum(chunk) != self.checksums[name][number]:
            raise ValueError(f"chunk {number} of {name!r} does not match its checksum")
        if name == "label" and self.n_label_texts is not None:
            positions = chunk[~np.isnan(chunk)]
            if (positions != positions.clip(0, self.n_label_texts - 1).round()).any():
                raise ValueError(f"chunk {number} has a label that its metadata lacks")
        return chunk


def open_pool(path: str | os.PathLike[str], *, storage_options: StorageOptions = None) -> StoredPool:
    """Open a pool that `quantize` wrote. Its rows are read, and checked, when they are used.

    Parameters
    ----------
    path
        A path or URL.
    storage_options
        Passed to fsspec.

    Examples
    --------
    >>> import zarrboost as zb
    >>> _ = zb.quantize([[0.5], [1.5]], "rows.zarr")
    >>> zb.open_pool("rows.zarr").get_borders()
    {'0': array([1.], dtype=float32)}
    """
    return StoredPool(Location.of(path, storage_options))


def is_pool(location: Location) -> bool:
    """Tell whether this is a pool, or what is left of one."""
    if (location / layout.CHECKSUMS / "zarr.json").exists():
        return any((location / name).exists() for name in layout.FEATURES)
    try:
        return bool(_metadata(location))
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise_if_storage(error)
        return False


def _is_unfinished(location: Location) -> bool:
    return bool(children := location.children()) and all(is_generation(child.name) for child in children)


def _metadata(location: Location) -> Document:
    marker = location / "zarr.json"
    if not marker.exists():
        raise ValueError("it has no zarr.json")
    size = marker.fs.size(marker.path) or 0
    layout.require_within(size, layout.MAX_METADATA_BYTES, "bytes of metadata", "fewer features")
    with marker.open() as file:
        attributes = json.load(file).get("attributes", {})
    if layout.ATTRIBUTE not in attributes:
        raise ValueError("it has no pool metadata")
    return attributes[layout.ATTRIBUTE]


def _bins_block(chunks: Chunks, block_id: tuple[int, int]) -> Array:
    return chunks.read(block_id[0], ["bins"])["bins"].T


@contextmanager
def _reporting_damage(location: Location) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise_if_storage(error)
        raise InputError(
            f"The pool {location} is damaged or incomplete, or is no pool ({one_line(error, 200)}). "
            "Quantize its source again."
        ) from error
