"""The file operations that ``atomic`` needs, on every system but Windows."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

assert sys.platform != "win32"

import fcntl  # noqa: E402


def open_replaceable(path: Path) -> BinaryIO:
    """Open a file to read or map, in a way that does not keep it from being replaced."""
    return path.open("rb")


def check_replaceable(path: Path) -> None:
    """Refuse a file that some program keeps from being replaced, as only on Windows it can."""


def move(source: Path, target: Path) -> Path:
    """Give a file or a folder a name that is free, and return that."""
    return source.rename(target)


def replace(draft: Path, target: Path) -> None:
    """Put a file in another's place. Whoever reads the old one can go on doing so."""
    draft.replace(target)


def create_draft(draft: Path, target: Path, mode: int) -> BinaryIO:
    """Create a file that is never more open than ``target``, or has ``mode`` if there is none.

    The file is locked until it is closed or its process ends, which `remove_if_abandoned` respects.
    """
    with suppress(FileNotFoundError):
        mode = target.stat().st_mode & stat.S_IRWXU  # Only the owner's, until the group is right.
    while True:
        file = os.fdopen(os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode), "r+b")
        with suppress(OSError):  # Where a disk has no locks, no draft is ever taken for abandoned.
            fcntl.flock(file, fcntl.LOCK_EX)
        if draft.exists():
            copy_permissions(target, draft)
            return file
        file.close()  # Another save removed the draft in the instant before it was locked.


def remove_if_abandoned(draft: Path) -> None:
    """Delete a file that `create_draft` made, unless its writer still has it open."""
    with suppress(OSError), draft.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        if os.path.samestat(draft.stat(), os.fstat(file.fileno())):  # It was not created anew.
            draft.unlink()


def copy_permissions(source: Path, path: Path, add: int = 0) -> None:
    """Give ``path`` the group and the mode of ``source``, if that exists, and the bits ``add``."""
    with suppress(OSError):  # The disk may have no permissions.
        status = source.stat()
        mode = stat.S_IMODE(status.st_mode) | add
        if path.stat().st_gid != status.st_gid:
            try:
                os.chown(path, -1, status.st_gid)
            except OSError:  # The source's rights for its group must not pass to another group.
                mode &= ~stat.S_IRWXG
        path.chmod(mode)
