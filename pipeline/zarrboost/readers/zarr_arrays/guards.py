"""Making sure that a Zarr store is the one that a job opened. Zarr reads a chunk that is gone as the fill value."""

from __future__ import annotations

import itertools
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple
from zipfile import BadZipFile

from zarrboost.errors import InputError, raise_if_storage
from zarrboost.readers.zarr_arrays.stores import InStore, anchor, archive_of, innermost, location_of
from zarrboost.store.location import REQUESTS_AT_ONCE, Location
from zarrboost.store.remote import Remote
from zarrboost.store.stamps import Stamp, require_same


class Watch(NamedTuple):
    """Some files of an array, and their stamp when it was opened. The key "" stands for the location itself."""

    location: Location | InStore
    keys: tuple[str, ...]
    stamp: Stamp | None

    @classmethod
    def on(cls, location: Location | InStore, keys: tuple[str, ...]) -> Watch:
        return cls(location, keys, Stamp.of_all(_stamps(cls(location, keys, None).files)))

    @property
    def files(self) -> list[Location | InStore]:
        return [self.location / key if key else self.location for key in self.keys]


class Watcher:
    """A watcher makes the watches on an array's chunks, from one look at them all."""

    def __init__(self, array: Any) -> None:
        from zarrboost.readers.zarr_arrays.chunks import stored_starts  # which imports Zarr

        self._array, self._starts, self._listed = array, stored_starts(array), None
        self._location = location_of(array) or InStore.of(array)
        self._fixed: list[Watch] | None = None  # the watches of every region, if they do not go by chunks
        if archive := archive_of(array):
            self._fixed = [Watch.on(archive, ("",))]
        elif isinstance(self._location, Location) and not self._location.can_be_listed:
            self._fixed = []
        elif isinstance(self._location, Location) and isinstance(self._location.fs, Remote):
            found = self._location.fs.find(self._location.path, detail=True)
            self._listed = {path.removeprefix(self._location.path + "/"): info for path, info in found.items()}

    def of(self, region: Sequence[slice]) -> list[Watch]:
        """Give the watches on the chunks in a region, which may leave out the last axes."""
        if self._fixed is not None:
            return self._fixed
        runs = [*region, *(slice(0, size) for size in self._array.shape[len(region) :])]
        by_axis = (
            range(max(bisect_right(starts, run.start) - 1, 0), bisect_left(starts, run.stop))
            for run, starts in zip(runs, self._starts)
        )
        keys = tuple(map(self._array.metadata.encode_chunk_key, itertools.product(*by_axis)))
        if self._listed is None:
            return [Watch.on(self._location, keys)]
        infos = map(self._listed.get, keys)
        return [Watch(self._location, keys, Stamp.of_all([Stamp.of_info(info) if info else None for info in infos]))]


def metadata_watches(collections: Iterable[object]) -> list[Watch]:
    """Watch the metadata of the Zarr arrays behind Dask's or xarray's, whose tasks' chunks we cannot tell."""
    if (zarr := sys.modules.get("zarr")) is None:
        return []
    watches = {}
    for source in (source for collection in collections for source in _sources(collection)):
        while type(source).__module__.startswith("xarray."):  # which wraps an array several times
            source = getattr(source, "array", getattr(source, "_array", None))
        if not isinstance(source, zarr.Array) or id(source.store) in watches:
            continue
        if isinstance(innermost(source.store), zarr.storage.MemoryStore):  # which would travel whole with each task
            continue
        anchor(source)
        if archive := archive_of(source):
            watches[id(source.store)] = Watch.on(archive, ("",))
        else:
            key = "zarr.json" if source.metadata.zarr_format == 3 else ".zarray"
            watches[id(source.store)] = Watch.on(location_of(source) or InStore.of(source), (key,))
    return list(watches.values())


def _sources(collection: Any) -> Iterator[object]:
    if not hasattr(collection, "numblocks"):
        yield collection
        return
    for name, layer in collection.dask.layers.items():
        if name.startswith("original-"):
            yield from (getattr(node, "value", node) for node in layer.values())


def require_unchanged(watches: Sequence[Watch]) -> None:
    stamps = iter(_stamps([file for watch in watches for file in watch.files]))
    for watch in watches:
        require_same(watch.location, watch.stamp, Stamp.of_all(list(itertools.islice(stamps, len(watch.keys)))))


def _stamps(files: Sequence[Location | InStore]) -> list[Stamp | None]:
    if len(files) < 2 or (isinstance(files[0], Location) and not isinstance(files[0].fs, Remote)):
        return [file.stamp() for file in files]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        return list(threads.map(lambda file: file.stamp(), files))


@contextmanager
def reading_chunks(origin: Location | None, watches: Sequence[Watch]) -> Iterator[None]:
    """Name the Zarr store in what goes wrong while its chunks are read, and see afterwards that they are the same."""
    try:
        with zarr_requests(origin):
            try:
                yield
            except (RuntimeError, ValueError, EOFError, BadZipFile) as error:
                if isinstance(error, InputError):
                    raise
                raise_if_storage(error)
                raise InputError(
                    f"Cannot read the chunks of {origin or 'the table'} ({error}). Write it again."
                ) from error
    except InputError:
        require_unchanged(watches)
        raise
    require_unchanged(watches)


def zarr_requests(origin: Location | None) -> AbstractContextManager[None]:
    """Give the context that names a remote store in the faults of the requests that Zarr makes by itself."""
    return origin.asking() if origin else nullcontext()
