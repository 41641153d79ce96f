"""Making sure that a Zarr store is the one that a job opened. Zarr reads a chunk that is gone as the fill value."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from zarrboost.errors import InputError, raise_if_storage
from zarrboost.store.location import Location
from zarrboost.store.remote import Remote, asking
from zarrboost.store.stamps import Stamp

_REQUESTS_AT_ONCE = 16


class Watch(NamedTuple):
    """Some files of an array, as they were."""

    array: Location
    keys: tuple[str, ...]
    stamp: Stamp | None


def anchor(node: Any) -> None:
    """Make the path of an array's or group's store absolute, or workers in another folder would find no chunks.

    The store is changed in place, since Dask's graphs and xarray's variables hold it too. It names the same files.
    """
    from zarr.storage import LocalStore, ZipStore

    if isinstance(node.store, LocalStore):
        node.store.root = node.store.root.absolute()
    elif isinstance(node.store, ZipStore):
        node.store.path = node.store.path.absolute()


def location_of(node: Any) -> Location | None:
    """Of an array or group, unless its store has no paths."""
    from zarr.storage import FsspecStore, LocalStore

    if isinstance(node.store, LocalStore):
        return Location.of(node.store.root / node.path)
    if not isinstance(node.store, FsspecStore):
        return None
    fs = getattr(node.store.fs, "sync_fs", node.store.fs)
    fs.invalidate_cache()
    if getattr(fs, "asynchronous", False):
        fs = type(fs)(*fs.storage_args, **fs.storage_options | {"asynchronous": False})
    return Location.on(fs, f"{node.store.path}/{node.path}".rstrip("/"))


class Watcher:
    """Makes the watches on an array's chunks, from one look at them all."""

    def __init__(self, array: Any) -> None:
        self._array, self._place, self._listed = array, location_of(array), None
        if self._place and not self._place.can_be_listed:
            self._place = None
        if self._place and isinstance(self._place.fs, Remote):
            self._listed = self._place.fs.find(self._place.path, detail=True)

    def of(self, region: Sequence[slice]) -> list[Watch]:
        """`region` may leave out the last axes."""
        if self._place is None:
            return []
        runs = [*region, *(slice(0, size) for size in self._array.shape[len(region) :])]
        steps = [max(step, 1) for step in self._array.shards or self._array.chunks]
        numbers = itertools.product(*(range(run.start // step, -(-run.stop // step)) for run, step in zip(runs, steps)))
        keys = tuple(map(self._array.metadata.encode_chunk_key, numbers))
        if self._listed is None:
            return [Watch(self._place, keys, Stamp.of_all([(self._place / key).stamp() for key in keys]))]
        infos = (self._listed.get((self._place / key).path) for key in keys)
        return [Watch(self._place, keys, Stamp.of_all([Stamp.of_info(info) if info else None for info in infos]))]


def metadata_watches(collections: Iterable[object]) -> list[Watch]:
    """For the Zarr arrays behind Dask's or xarray's, of which we cannot tell what chunks a task reads."""
    if (zarr := sys.modules.get("zarr")) is None:
        return []
    watches = {}
    for source in (source for collection in collections for source in _sources(collection)):
        while type(source).__module__.startswith("xarray."):  # which wraps an array several times
            source = getattr(source, "array", getattr(source, "_array", None))
        if not isinstance(source, zarr.Array) or id(source.store) in watches:
            continue
        anchor(source)
        if place := location_of(source):
            key = "zarr.json" if source.metadata.zarr_format == 3 else ".zarray"
            watches[id(source.store)] = Watch(place, (key,), Stamp.of_all([(place / key).stamp()]))
    return list(watches.values())


def _sources(collection: Any) -> Iterator[object]:
    if not hasattr(collection, "numblocks"):
        yield collection
        return
    for name, layer in collection.dask.layers.items():
        if name.startswith("original-"):
            yield from (getattr(node, "value", node) for node in layer.values())


def require_unchanged(watches: Sequence[Watch]) -> None:
    files = [watch.array / key for watch in watches for key in watch.keys]
    if len(files) > 1 and isinstance(files[0].fs, Remote):
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            stamps = iter(list(threads.map(Location.stamp, files)))
    else:
        stamps = map(Location.stamp, files)
    for watch in watches:
        watch.array.require_stamp(watch.stamp, Stamp.of_all(list(itertools.islice(stamps, len(watch.keys)))))


@contextmanager
def reading_chunks(origin: Location | None, watches: Sequence[Watch]) -> Iterator[None]:
    """Name the Zarr store in what goes wrong while its chunks are read, and see afterwards that they are the same."""
    try:
        with zarr_requests(origin):
            try:
                yield
            except (RuntimeError, ValueError) as error:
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
    """Zarr asks a remote store by itself."""
    return asking(str(origin)) if origin and isinstance(origin.fs, Remote) else nullcontext()
