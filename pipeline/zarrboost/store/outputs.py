"""Outputs that appear whole or not at all, and never at the cost of an input or of another kind of file."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from zarrboost import input_warnings
from zarrboost.errors import InputError, OutputExistsError, StorageError
from zarrboost.store.atomic import generations, remote_groups, replacing
from zarrboost.store.atomic.access import close_to_others, keep_access
from zarrboost.store.atomic.staging import Overtaken, Staging, beside, left_beside
from zarrboost.store.location import Location

POOL = "pool"  # the kind that must stay whole while it is replaced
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
        target.fs.invalidate_cache()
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
        """Yield a hidden location. What the block writes there takes the output's place if it succeeds.

        With a `job`, the place outlives an interruption, so that the same job can go on there.
        """
        self.check()
        target = self.location.resolved()
        if target.is_local:
            os.makedirs(target.parent.path, exist_ok=True)
        if inside := self.kind == POOL and not target.is_local:
            left = [child for child in target.children() if generations.is_generation(child.name)]
            left = [child for child in left if not generations.is_current(target, Staging(child))]
            staging = Staging.begin(partial(generations.within, target), job, left)
        else:
            staging = Staging.begin(partial(beside, target), job, left_beside(target) if job else [])
        try:
            close_to_others(staging.folder, target)
            yield staging.place
            is_group = not (inside or target.is_local) and staging.place.is_folder()
            if inside:
                generations.switch(target, staging, self.check)
            else:
                self._put_in_place(staging, target)
        except BaseException as error:
            _fail(error, staging, target, keep=job is not None)
            raise
        finally:
            staging.release()
        if not is_group:
            return _clear_beside(target)
        with suppress(OSError):  # others were cleared before, and any since then may be replacing the group by now
            staging.folder.remove()

    def remove(self) -> None:
        with suppress(OSError):
            self.location.remove()
        _clear_beside(self.location)

    def _put_in_place(self, staging: Staging, target: Location) -> None:
        self.check()
        if not staging.is_owned():
            raise Overtaken.at(target)
        is_folder = staging.place.is_folder()
        if target.is_local and not is_folder:
            replacing.flush(staging.place)
        keep_access(staging.place, target)
        if target.is_local and target.exists() and target.is_folder() != is_folder:  # and so it is empty
            (os.remove if is_folder else os.rmdir)(target.path)
        if not is_folder:
            replacing.replace_file(staging, target)
        elif not target.is_local:
            remote_groups.replace_group(staging, target)
        elif replacing.swap_folder(staging, target):
            return
        elif self.kind == POOL:
            inner = Staging(generations.within(target, staging.folder.name.split(".")[-2]))
            os.rename(staging.folder.path, inner.folder.path)
            generations.switch(target, inner, self.check)
        else:
            replacing.move_folder(staging, target)


def _fail(error: BaseException, staging: Staging, target: Location, keep: bool) -> None:
    """Remove what was staged unless it is to be kept and can serve again, and name the causes that would mislead."""
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    overtaken = False
    with suppress(OSError):
        overtaken = isinstance(error, Exception) and staging.folder.parent.exists() and not staging.is_owned()
        if not keep or full or overtaken or isinstance(error, InputError):
            staging.revoke()
            staging.release()
            if not (generations.is_generation(staging.folder.name) and generations.is_current(target, staging)):
                staging.folder.remove()
    if full:
        raise OSError(
            errno.ENOSPC, f"There is no space left to write {target}. Free some, or write elsewhere."
        ) from error
    if type(error).__module__.startswith(("botocore", "aiohttp")):  # which Zarr lets through
        with target.asking():
            raise error
    if overtaken and not isinstance(error, Overtaken | OutputExistsError | StorageError):
        raise Overtaken.at(target) from error


def warn_of_name(location: Location, content: str, advice: str, *own_suffixes: str) -> None:
    """Warn of a name that promises another program a format that it will not find."""
    _, dot, suffix = location.name.lower().rpartition(".")
    if dot and suffix in _KNOWN_SUFFIXES.split() and suffix not in own_suffixes:
        input_warnings.warn(f"{location.name} is written as {content}, not in the .{suffix} format. {advice}")


def uninterrupted(write: Callable[[], object]) -> None:
    """Write on another thread, so that a signal waits for the end. zipfile would turn it into another error."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(write).result()


def _clear_beside(target: Location) -> None:
    """Remove what this job, and dead ones, had staged for the output. What resists is left to the next."""
    with suppress(OSError):
        for folder in left_beside(target):
            Staging(folder).clear()


def _check_writable(target: Location) -> None:
    folder = target.parent
    while not folder.exists() and folder != folder.parent:  # a drive that is missing is its own parent
        folder = folder.parent
    if not folder.is_folder() or not os.access(folder.path, os.W_OK):
        raise InputError(f"Cannot write {target}, as {folder} is not a writable folder. Choose another output path.")


def _is_empty(location: Location) -> bool:
    """Tell whether nothing of value is there: an empty file or folder, or what a failed job left unfinished."""
    if not location.is_folder():
        return location.is_file() and location.fs.size(location.path) == 0
    names = [child.name for child in location.children()]
    return all(map(generations.is_generation, names)) or remote_groups.is_unfinished(location)
