"""Putting a staged output in its place."""

from __future__ import annotations

import ctypes
import os
import sys
import tempfile
from contextlib import suppress

from zarrboost.store.atomic.staging import Staging
from zarrboost.store.location import Location

_HERE, _EXCHANGE = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE


def flush(file: Location) -> None:
    """Write a local file through to the disk, or a crash of the machine could leave its new name on an empty file."""
    with open(file.path, "rb+") as opened:
        os.fsync(opened.fileno())


def replace_file(staging: Staging, target: Location) -> None:
    if target.is_on_azure:  # whose copy would empty the old file at its start, while an upload replaces it at its end
        with tempfile.TemporaryDirectory(prefix="zarrboost-") as folder:
            target.fs.get_file(staging.place.path, fetched := os.path.join(folder, "new"))
            target.fs.put_file(fetched, target.path)
        return
    if not target.is_local:
        return staging.place.copy_to(target, target.fs.size(staging.place.path))
    os.replace(staging.place.path, target.path)


def swap_folder(staging: Staging, target: Location) -> bool:
    """Swap a local folder with the staged one in one step, and tell whether the system could."""
    if not target.exists():
        os.rename(staging.place.path, target.path)
        return True
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    new, old = os.fsencode(staging.place.path), os.fsencode(target.path)
    return rename is not None and not rename(_HERE, new, _HERE, old, _EXCHANGE)


def move_folder(staging: Staging, target: Location) -> None:
    """Move a local folder aside, and then move the staged one into its place."""
    os.rename(target.path, old := (staging.folder / "old").path)
    try:
        os.rename(staging.place.path, target.path)
    except BaseException:
        with suppress(OSError):
            os.rename(old, target.path)
        raise
