"""Outputs that appear whole or not at all, and never at the cost of an input or of another kind of file."""

from __future__ import annotations

import errno
import glob
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from zarrboost import doubts
from zarrboost.errors import InputError, OutputExistsError
from zarrboost.store.location import Location

_KNOWN_SUFFIXES = (
    "onnx ort pmml xml coreml mlmodel mlpackage ubj ubjson xgb lgb lgbm txt pkl pickle joblib dill skops h5 hdf5 keras "
    "pb tflite pt pth safetensors npy npz rds c cpp h hpp java js py r sql so json yaml yml gz bz2 xz zst tar "
    "csv tsv parquet pq feather arrow xlsx nc zarr zbm cbm"
)


@dataclass(frozen=True)
class Output:
    """A place to write a `kind` of thing. `is_kind` recognizes an earlier one, the only thing `overwrite` replaces."""

    location: Location
    kind: str
    is_kind: Callable[[Location], bool]
    overwrite: bool

    def check(self, inputs: Iterable[Location] = ()) -> None:
        """Refuse now what would be refused, or would do harm, after the work."""
        target = self.location
        for source in inputs:
            if source.contains(target) or target.contains(source):
                raise InputError(f"The output {target} lies on the input {source}. Choose another output path.")
        if target.is_local:
            _check_writable(target)
        if not target.exists() or _is_empty(target):
            return
        if not self.is_kind(target):
            raise OutputExistsError(
                f"{target} already exists and is not a {self.kind}, so even overwrite does not replace it. "
                "Choose another output path."
            )
        if not self.overwrite:
            raise OutputExistsError(
                f"{target} already exists. Choose another path, or pass overwrite=True (--overwrite) to replace it."
            )

    @contextmanager
    def staged(self, job: str | None = None) -> Iterator[Location]:
        """A hidden place beside the output. What the block writes there takes the output's place if it succeeds.

        With a `job`, the place is named after it and outlives an interruption, so that the same job can go on there.
        """
        self.check()
        target = self.location
        if target.is_local:
            target = target.at(os.path.realpath(target.path))
            os.makedirs(target.parent.path, exist_ok=True)
        staging = _beside(target, "partial", job)
        try:
            yield staging
            self.check()
            _replace(target, staging)
        except BaseException as error:
            full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            if job is None or full or isinstance(error, InputError):
                _remove(staging)
            if full:
                raise OSError(
                    errno.ENOSPC, f"There is no space left to write {target}. Free some, or write elsewhere."
                ) from error
            raise
        _remove_leftovers(target)

    def remove(self) -> None:
        _remove(self.location)
        _remove_leftovers(self.location)


def warn_of_name(location: Location, content: str, advice: str, *own_suffixes: str) -> None:
    """Warn of a name that promises another program a format that it will not find."""
    _, dot, suffix = location.name.lower().rpartition(".")
    if dot and suffix in _KNOWN_SUFFIXES.split() and suffix not in own_suffixes:
        doubts.warn(f"{location.name} is written as {content}, not in the .{suffix} format. {advice}")


def _remove_leftovers(target: Location) -> None:
    """What killed runs had begun for this output."""
    for path in target.fs.glob(glob.escape(f"{target.parent.path}/.{target.name[:100]}.") + "?" * 12 + ".partial"):
        _remove(target.at(path))


def _check_writable(target: Location) -> None:
    folder = target.parent
    while not folder.exists():
        folder = folder.parent
    if not folder.is_folder() or not os.access(folder.path, os.W_OK):
        raise InputError(f"Cannot write {target}, as {folder} is not a writable folder. Choose another output path.")


def _is_empty(location: Location) -> bool:
    """Temporary files and folders are often made before they are filled, and nothing is lost with them."""
    if location.is_folder():
        return not location.fs.ls(location.path)
    return location.fs.isfile(location.path) and location.fs.size(location.path) == 0


def _beside(target: Location, suffix: str, job: str | None = None) -> Location:
    return target.parent / f".{target.name[:100]}.{(job or uuid.uuid4().hex)[:12]}.{suffix}"


def _move(source: Location, target: Location) -> None:
    if source.is_local:
        if not source.is_folder():  # or a crash of the machine could leave the new name on an empty file
            with open(source.path, "rb+") as file:
                os.fsync(file.fileno())
        os.replace(source.path, target.path)
        return
    source.fs.invalidate_cache()
    paths = source.fs.find(source.path)
    last = [path for path in paths if path in (source.path, f"{source.path}/zarr.json")]  # which make it an output
    for batch in filter(None, [sorted(set(paths) - set(last)), last]):
        source.fs.copy(batch, [target.path + path.removeprefix(source.path) for path in batch])
    _remove(source)


def _replace(target: Location, staging: Location) -> None:
    if not target.exists() or not (target.is_folder() or staging.is_folder()):
        _move(staging, target)
        return
    old = _beside(target, "old")  # a folder cannot be replaced in one step
    _move(target, old)
    try:
        _move(staging, target)
    except BaseException:
        _move(old, target)
        raise
    _remove(old)


def _remove(location: Location) -> None:
    with suppress(OSError):
        location.fs.invalidate_cache()
        location.fs.rm(location.path, recursive=True)
