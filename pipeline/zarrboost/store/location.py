"""A path or URL with the file system that serves it."""

from __future__ import annotations

import math
import os
import posixpath
import re
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import IO, TYPE_CHECKING, Any

import fsspec
from fsspec.utils import glob_translate

from zarrboost.documents import Document
from zarrboost.errors import InputError, StorageError
from zarrboost.redacting import without_secrets
from zarrboost.store.remote import Remote, asking, hide_secrets
from zarrboost.store.stamps import Stamp

if TYPE_CHECKING:
    from zarr.abc.store import Store


StorageOptions = dict[str, Any] | None  # for fsspec
REQUESTS_AT_ONCE = 16
_READ_AHEAD = 4 << 20
_COPY_SECONDS = 3600


@dataclass(frozen=True, repr=False)
class Location:
    """A path in a file system. Local paths are absolute, so that workers in another folder find them."""

    fs: Any
    path: str

    @classmethod
    def of(cls, url: str | os.PathLike[str], storage_options: StorageOptions = None) -> Location:
        if not isinstance(url, str | os.PathLike) or not os.fspath(url):
            raise InputError(f"Expected a path or URL, not {url!r}.")
        if not isinstance(storage_options, Mapping | None):
            raise InputError(f"storage_options must be a dict, not a {type(storage_options).__name__}.")
        try:
            fs, path = fsspec.core.url_to_fs(os.fspath(url), **(storage_options or {}))
        except (ImportError, ValueError, TypeError) as error:
            # A password with a slash is misread as a port, which is then quoted.
            reason = "its port is no number. Percent-encode any password" if "Port could" in str(error) else error
            refusal = InputError(f"Cannot open {os.fspath(url)}: {reason}")
            hide_secrets(refusal, storage_options)
            raise refusal from None
        return cls.on(fs, path)

    @classmethod
    def on(cls, fs: Any, path: str) -> Location:
        """Make a location for a new job, and drop what fsspec remembers of earlier listings."""
        fs.invalidate_cache()
        return cls(fs if {"file", "memory"} & _protocols(fs) else Remote(fs, options=fs.storage_options), path)

    def __str__(self) -> str:
        return self.path if self.is_local else without_secrets(self.fs.unstrip_protocol(self.path))

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def __truediv__(self, name: str) -> Location:
        return self.at(posixpath.join(self.path, name))

    def at(self, path: str) -> Location:
        return replace(self, path=path)

    @property
    def name(self) -> str:
        """The path's last part, without a web address's query, which may be a signature."""
        return posixpath.basename(self.path if self.can_be_listed else self.path.partition("?")[0])

    @property
    def parent(self) -> Location:
        folder = posixpath.dirname(self.path)
        return self.at(
            f"{folder}/" if self.is_local and re.fullmatch("[A-Za-z]:", folder) else folder or self.path * self.is_local
        )

    def resolved(self) -> Location:
        """Follow any links in a local path. The result has forward slashes on Windows too, as fsspec's paths do."""
        return self.at(os.path.realpath(self.path).replace(os.path.sep, "/")) if self.is_local else self

    @property
    def is_local(self) -> bool:
        return "file" in _protocols(self.fs)

    @property
    def can_be_listed(self) -> bool:
        """Whether the storage tells what its folders hold, which a web server need not."""
        return "http" not in _protocols(self.fs)

    @property
    def is_on_azure(self) -> bool:
        return bool({"abfs", "az"} & _protocols(self.fs))

    @property
    def in_this_process(self) -> bool:
        return "memory" in _protocols(self.fs)

    def info(self) -> Document | None:
        """Give fsspec's details of the path, or None if nothing is there. Unlike `exists`, a failing service raises."""
        try:
            return self.fs.info(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self) -> bool:
        return os.path.lexists(self.path) if self.is_local else self.info() is not None

    def is_folder(self) -> bool:
        return self.fs.isdir(self.path)

    def is_link(self) -> bool:
        return self.is_local and os.path.islink(self.path)

    def is_file(self) -> bool:
        return os.path.isfile(self.path) if self.is_local else (self.info() or {}).get("type") == "file"

    def children(self) -> list[Location]:
        """List what the folder holds now, whatever an earlier listing said."""
        self.fs.invalidate_cache(self.path)
        try:
            paths = [path.rstrip("/") for path in self.fs.ls(self.path, detail=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [self.at(path) for path in sorted(paths) if path != self.path]

    def matches(self) -> list[Location]:
        """List the paths that match this glob. fsspec's own glob would pass over a folder that it fails to list."""
        if self.is_local or not self.can_be_listed:
            return list(map(self.at, self.fs.glob(self.path)))
        root, found = re.split(r"[*?\[]", self.path)[0].rpartition("/")[0], []
        folders = [root]
        depth = math.inf if "**" in self.path else self.path[len(root) :].count("/")
        while folders and (depth := depth - 1) >= 0:
            with suppress(FileNotFoundError):
                listed, folders = folders, []
                entries = [
                    entry
                    for path in listed
                    for entry in self.fs.ls(path, detail=True)
                    if entry["name"].rstrip("/") != path
                ]
                found += [entry["name"].rstrip("/") for entry in entries]
                folders = [entry["name"].rstrip("/") for entry in entries if entry["type"] == "directory"]
        return list(map(self.at, filter(re.compile(glob_translate(self.path)).match, found)))

    def stamp(self, fresh: bool = True) -> Stamp | None:
        """Give the file's stamp, or None if it is absent. Unless `fresh`, it may come from this job's listing."""
        if self.is_local:
            try:
                return Stamp.of_status(os.stat(self.path))
            except (FileNotFoundError, NotADirectoryError):
                return None
        if fresh:  # fsspec also answers from the parent's listing, which not every file system drops with a path's
            self.fs.invalidate_cache(self.path)
            self.fs.invalidate_cache(self.parent.path)
        return Stamp.of_info(info) if (info := self.info()) else None

    def asking(self) -> AbstractContextManager[None]:
        """Surround the requests that another library, such as Zarr, sends here by itself."""
        return asking(str(self), self.fs.options) if isinstance(self.fs, Remote) else nullcontext()

    def open(self, mode: str = "rb") -> IO[bytes]:
        """Open the file. A remote one reads less far ahead than the 50 MB that s3fs would."""
        ahead = {"block_size": _READ_AHEAD} if mode == "rb" and isinstance(self.fs, Remote) else {}
        return self.fs.open(self.path, mode, **ahead)

    def head(self, size: int) -> bytes:
        if isinstance(self.fs, Remote) and "s3" in _protocols(self.fs):
            return self.fs.cat_file(self.path, start=0, end=size) if self.fs.size(self.path) else b""
        with self.open() as file:
            return file.read(size)

    def write(self, content: bytes) -> None:
        self.fs.pipe_file(self.path, content)

    def copy_to(self, target: Location, size: int) -> None:
        """Copy an object of this size within its storage, and wait for the copy. Azure's is empty until it ends."""
        self.fs.cp_file(self.path, target.path)
        started = time.monotonic()
        while not (copy := target.stamp()) or copy.size != size:
            if not self.stamp():
                raise FileNotFoundError(f"{self} was removed while it was copied.")
            if (waited := time.monotonic() - started) > _COPY_SECONDS:
                raise StorageError(f"The storage has not finished a copy to {target} in an hour. Run the job again.")
            time.sleep(min(0.05 + waited / 10, 5))

    def remove_file(self) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm_file(self.path)

    def remove(self) -> None:
        """Remove the file or folder, with all that is in it."""
        self.fs.invalidate_cache()
        with suppress(FileNotFoundError):
            self.fs.rm(self.path, recursive=True)

    def contains(self, other: Location) -> bool:
        """Tell whether `other` is this place or lies within it, through any links."""
        outer, inner = (
            os.path.normcase(place.resolved().path + "/") if place.is_local else place.path + "/"
            for place in (self, other)
        )
        return self.fs.protocol == other.fs.protocol and inner.startswith(outer if self.path != "/" else outer[:1])

    def zarr_store(self, read_only: bool) -> Store:
        from zarr.storage import FsspecStore, LocalStore

        if self.is_local:
            return LocalStore(self.path, read_only=read_only)
        store = FsspecStore.from_mapper(self.fs.get_mapper(self.path), read_only=read_only)
        store.fs.invalidate_cache()  # a twin of ours, with listings of its own
        return store


def _protocols(fs: Any) -> set[str]:
    return {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)
