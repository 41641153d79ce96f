"""Making sure that a Zarr store is there, since Zarr reads each chunk of one that is not as the fill value."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from zarrboost.errors import InputError
from zarrboost.store.location import Location, unseen

if TYPE_CHECKING:
    from zarr.storage import StorePath


def store_marks(collections: Iterable[object]) -> list[StorePath]:
    """A file that the caller sees in each store behind these Zarr arrays, Dask arrays, or xarray's lazy ones."""
    if (zarr := sys.modules.get("zarr")) is None:
        return []
    marks = {}
    for source in (source for collection in collections for source in _sources(collection)):
        while type(source).__module__.startswith("xarray."):  # which wraps an array several times
            source = getattr(source, "array", getattr(source, "_array", None))
        if isinstance(source, zarr.Array) and not isinstance(source.store, zarr.storage.MemoryStore):
            marks[id(source.store)] = source.store_path / (
                "zarr.json" if source.metadata.zarr_format == 3 else ".zarray"
            )
    return [mark for mark in marks.values() if _exists(mark)]


def _sources(collection: object) -> Iterator[object]:
    if not hasattr(collection, "numblocks"):
        yield collection
        return
    for name, layer in collection.dask.layers.items():  # type: ignore[attr-defined]
        if name.startswith("original-"):
            yield from (getattr(node, "value", node) for node in layer.values())


def _exists(mark: StorePath) -> bool:
    from zarr.core.sync import sync
    from zarr.storage import LocalStore

    return (mark.store.root / mark.path).exists() if isinstance(mark.store, LocalStore) else sync(mark.exists())


def require_stores(marks: Sequence[StorePath]) -> None:
    for mark in marks:
        if not _exists(mark):
            raise unseen(str(mark).rpartition("/")[0])


@contextmanager
def reading_chunks(origin: Location | None, marks: Sequence[StorePath]) -> Iterator[None]:
    """Name the Zarr store in what goes wrong while its chunks are read."""
    require_stores(marks)
    try:
        yield
    except InputError:
        raise
    except (RuntimeError, ValueError) as error:
        raise InputError(f"Cannot read the chunks of {origin or 'the table'} ({error}). Write it again.") from error
