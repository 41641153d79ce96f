"""A path or URL with the file system that serves it."""

from __future__ import annotations

import os
import posixpath
import re
from dataclasses import dataclass, field, replace
from typing import IO, TYPE_CHECKING, Any

import fsspec

from zarrboost.errors import InputError, SourceNotFoundError

if TYPE_CHECKING:
    from zarr.abc.store import Store


StorageOptions = dict[str, Any] | None  # for fsspec


@dataclass(frozen=True)
class Location:
    """Local paths are absolute, so that workers in another folder find them."""

    fs: Any = field(repr=False)
    path: str

    @classmethod
    def of(cls, url: str | os.PathLike[str], storage_options: StorageOptions = None) -> Location:
        if not isinstance(url, str | os.PathLike) or not os.fspath(url):
            raise InputError(f"Expected a path or URL, not {url!r}.")
        try:
            fs, path = fsspec.core.url_to_fs(os.fspath(url), **(storage_options or {}))
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot open {_without_secrets(os.fspath(url))}: {error}") from error
        return cls(fs, path)

    def __str__(self) -> str:
        return self.path if self.is_local else _without_secrets(self.fs.unstrip_protocol(self.path))

    def __truediv__(self, name: str) -> Location:
        return self.at(posixpath.join(self.path, name))

    def at(self, path: str) -> Location:
        return replace(self, path=path)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        return self.at(posixpath.dirname(self.path))

    @property
    def is_local(self) -> bool:
        return "file" in self.fs.protocol

    @property
    def in_this_process(self) -> bool:
        return "memory" in self.fs.protocol

    def exists(self) -> bool:
        return os.path.lexists(self.path) if self.is_local else self.fs.exists(self.path)

    def is_folder(self) -> bool:
        return self.fs.isdir(self.path)

    def open(self, mode: str = "rb") -> IO[bytes]:
        return self.fs.open(self.path, mode)

    def head(self, size: int) -> bytes:
        with self.open() as file:
            return file.read(size)

    def unseen(self) -> SourceNotFoundError:
        return unseen(str(self))

    def contains(self, other: Location) -> bool:
        """Whether `other` is this place or lies within it, through any links."""
        if self.is_local and other.is_local:
            outer, inner = os.path.realpath(self.path), os.path.realpath(other.path)
            return inner == outer or inner.startswith(outer.rstrip(os.sep) + os.sep)
        return self.fs.protocol == other.fs.protocol and (other.path + "/").startswith(self.path + "/")

    def zarr_store(self, read_only: bool) -> Store:
        from zarr.storage import FsspecStore, LocalStore

        if self.is_local:
            return LocalStore(self.path, read_only=read_only)
        return FsspecStore.from_mapper(self.fs.get_mapper(self.path), read_only=read_only)


def unseen(place: str) -> SourceNotFoundError:
    """The error for a task that does not find what the caller found."""
    return SourceNotFoundError(
        f"{_without_secrets(place)} is gone, or the workers cannot see it. On a cluster, use storage that all workers "
        "share."
    )


def _without_secrets(url: str) -> str:
    return re.sub(r"(?<=://)[^/@]*@", "", url).partition("?")[0]
