"""Where each kind of Zarr store keeps an array's objects, and how to tell that one has changed."""

from __future__ import annotations

import posixpath
import zlib
from dataclasses import dataclass, replace
from typing import Any

from zarrboost.store.location import Location
from zarrboost.store.stamps import Stamp

_END_BYTES = 1 << 20


@dataclass(frozen=True, eq=False)
class InStore:
    """An array or one of its objects, in a store that has no `Location`."""

    store: Any
    path: str
    has_shards: bool

    @classmethod
    def of(cls, array: Any) -> InStore:
        from zarr.codecs import ShardingCodec

        codecs = getattr(array.metadata, "codecs", ())  # which format 2 lacks
        return cls(array.store, array.path, any(isinstance(codec, ShardingCodec) for codec in codecs))

    def __str__(self) -> str:
        return f"The array {self.path or '/'!r} in a {type(self.store).__name__}"

    def __truediv__(self, key: str) -> InStore:
        return replace(self, path=posixpath.join(self.path, key))

    def stamp(self) -> Stamp | None:
        """Give the object's stamp, or None if nothing is there.

        Only obstore tells an object's version, so in other stores the content is read. A shard may be larger than
        memory, and is known by its two ends, one of which has the offset and size of each of its chunks.
        """
        from zarr.abc.store import RangeByteRequest, SuffixByteRequest
        from zarr.core.buffer import default_buffer_prototype
        from zarr.core.sync import sync
        from zarr.storage import ObjectStore

        if isinstance(store := innermost(self.store), ObjectStore):
            try:
                found = store.store.head(self.path)
            except FileNotFoundError:
                return None
            return Stamp(found["size"], found["e_tag"] or str(found["last_modified"]))
        ranges = [RangeByteRequest(0, _END_BYTES), SuffixByteRequest(_END_BYTES)] if self.has_shards else [None]
        size = checksum = 0
        for byte_range in ranges:
            if (content := sync(self.store.get(self.path, default_buffer_prototype(), byte_range))) is None:
                return None
            size, checksum = size + len(content), zlib.crc32(content.as_numpy_array(), checksum)
        return Stamp(size, str(checksum))


def innermost(store: Any) -> Any:
    """Look through Zarr's own wrappers, which log or cache. Those of others may change the keys."""
    from zarr.storage import WrapperStore

    while isinstance(store, WrapperStore) and type(store).__module__.startswith("zarr."):
        store = store._store
    return store


def anchor(node: Any) -> None:
    """Make the path of an array's or group's store absolute, or workers in another folder would find no chunks.

    The store is changed in place, since Dask's graphs and xarray's variables hold it too. It names the same files.
    """
    from zarr.storage import LocalStore, ZipStore

    if isinstance(store := innermost(node.store), LocalStore):
        store.root = store.root.absolute()
    elif isinstance(store, ZipStore) and store.path:
        store.path = store.path.absolute()


def archive_of(node: Any) -> Location | None:
    """Give the ZIP file that holds an array, unless it is open for writing, and so changes as it is flushed."""
    from zarr.storage import ZipStore

    store = innermost(node.store)
    return Location.of(store.path) if isinstance(store, ZipStore) and store.path and store._zmode == "r" else None


def location_of(node: Any) -> Location | None:
    """Give the folder of an array or group, unless its store has no paths."""
    from zarr.storage import FsspecStore, LocalStore

    if isinstance(store := innermost(node.store), LocalStore):
        return Location.of(store.root / node.path)
    if not isinstance(store, FsspecStore):
        return None
    fs = getattr(store.fs, "sync_fs", store.fs)
    fs.invalidate_cache()
    if getattr(fs, "asynchronous", False):
        fs = type(fs)(*fs.storage_args, **fs.storage_options | {"asynchronous": False})
    return Location.on(fs, f"{store.path}/{node.path}".rstrip("/"))
