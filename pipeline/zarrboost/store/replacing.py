"""Putting a staged output in its place."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress

from zarrboost.store.location import Location
from zarrboost.store.staging import Overtaken, Staging, left_beside

CLAIM = ".zarrboost-unfinished"  # in a remote folder while it is copied, so that the next job knows it for ours
_HERE, _EXCHANGE = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE


def replace_file(staging: Staging, target: Location) -> None:
    if not target.is_local:
        return target.fs.cp_file(staging.place.path, target.path)
    with open(staging.place.path, "rb+") as file:  # or a crash of the machine could leave the name on an empty file
        os.fsync(file.fileno())
    os.replace(staging.place.path, target.path)


def swap_folder(staging: Staging, target: Location) -> bool:
    """On a local disk, in one step, if the system can. What was there ends in the staging folder."""
    if not target.exists():
        os.rename(staging.place.path, target.path)
        return True
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    new, old = os.fsencode(staging.place.path), os.fsencode(target.path)
    return rename is not None and not rename(_HERE, new, _HERE, old, _EXCHANGE)


def move_folder(staging: Staging, target: Location) -> None:
    """On a local disk, in two steps."""
    os.rename(target.path, old := (staging.folder / "old").path)
    try:
        os.rename(staging.place.path, target.path)
    except BaseException:
        with suppress(OSError):
            os.rename(old, target.path)
        raise


def copy_folder(staging: Staging, target: Location) -> None:
    """A Zarr group, to object storage. Its metadata goes first and comes last, so that no mixture can be opened.

    Other writers lose their staged objects before that, and so can copy no more.
    """
    fs = target.fs
    fs.invalidate_cache()
    names = [path.removeprefix(staging.place.path) for path in fs.find(staging.place.path)]
    if not staging.is_owned():
        raise Overtaken.at(target)
    for other in left_beside(target):
        if other != staging.folder:
            Staging(other).clear()
    fs.pipe_file((target / CLAIM).path, b"")
    old = {path.removeprefix(target.path) for path in fs.find(target.path)} - {f"/{CLAIM}"}
    root = ["/zarr.json"]
    arrays = [name for name in names if name.endswith("/zarr.json") and name not in root]
    for removed in old & {*root}, (old & {*arrays}) | old - {*names}:
        if removing := bool(removed) and staging.is_owned():
            fs.rm([target.path + name for name in sorted(removed)])
        if not staging.is_owned():
            if removing:  # which may have hit the other job's result, after it took its claim away
                fs.rm_file((target / "zarr.json").path)
                fs.pipe_file((target / CLAIM).path, b"")
            raise Overtaken.at(target)
    for copied in sorted({*names} - {*arrays, *root}), arrays, root:
        if copied:
            fs.copy([staging.place.path + name for name in copied], [target.path + name for name in copied])
    with suppress(OSError):
        fs.rm_file((target / CLAIM).path)
