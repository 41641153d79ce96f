"""Keeping a local output as private as the one that it replaces, from its first byte on."""

from __future__ import annotations

import os
import stat
import sys
from contextlib import suppress
from typing import NamedTuple

from zarrboost.store.location import Location

_ACL = "system.posix_acl_access"  # where Linux keeps the rights of further users and groups


class Access(NamedTuple):
    """The owner, group and rights of a file or folder."""

    mode: int
    owner: int
    group: int
    acl: bytes | None

    @classmethod
    def of(cls, location: Location, is_folder: bool) -> Access | None:
        """Give that of what is there, as it would be for a folder or a file. None if there are no such rights."""
        if not location.is_local or os.name != "posix":
            return None
        try:
            status, acl = os.stat(location.path), None
        except (FileNotFoundError, NotADirectoryError):
            return None
        with suppress(OSError):
            acl = os.getxattr(location.path, _ACL) if sys.platform == "linux" else None
        mode, was_folder = stat.S_IMODE(status.st_mode), stat.S_ISDIR(status.st_mode)
        if is_folder != was_folder:
            mode = mode | (mode & 0o444) >> 2 if is_folder else mode & 0o666
        return cls(mode | stat.S_IRWXU * is_folder, status.st_uid, status.st_gid, acl)

    def give_to(self, path: str) -> None:
        """Set these rights on a path. Only root can set the owner. If the group is not kept, ours gets no rights."""
        for owner in self.owner, -1:
            with suppress(OSError):
                os.chown(path, owner, self.group)
                break
        if sys.platform == "linux":
            with suppress(OSError):
                os.removexattr(path, _ACL)  # which the folder above may have handed down
            if self.acl:
                os.setxattr(path, _ACL, self.acl)
        mode = self.mode if os.stat(path).st_gid == self.group else self.mode & ~stat.S_IRWXG
        _set_mode(path, mode)


def close_to_others(folder: Location, old: Location) -> None:
    """Guard the staging folder of an output that replaces another. Workers of a group that may write there get in."""
    if access := Access.of(old, is_folder=True):
        shared = old.is_folder() and access.mode & stat.S_IWGRP and os.stat(folder.path).st_gid == access.group
        _set_mode(folder.path, access.mode & ~stat.S_IRWXO if shared else stat.S_IRWXU)


def keep_access(new: Location, old: Location) -> None:
    """Give a file, or a Zarr store with all that is in it, the rights of the one that it is to replace."""
    of_files = Access.of(old / "zarr.json", is_folder=False) or Access.of(old, is_folder=False)
    of_folders = Access.of(old, is_folder=True)
    if not (of_files and of_folders):
        return
    if new.is_file():
        of_files.give_to(new.path)
    for folder, _, names in os.walk(new.path, topdown=False):
        for name in names:
            of_files.give_to(os.path.join(folder, name))
        of_folders.give_to(folder)


def _set_mode(path: str, mode: int) -> None:
    with suppress(PermissionError):  # from a disk whose files all have one mode, such as FAT's or a Windows share's
        os.chmod(path, mode)
