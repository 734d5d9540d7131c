"""Write a file so that it appears whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of ``path`` once the block ends without an error.

    A symbolic link is written through, and a file that is replaced keeps its permissions.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "Not a regular file", os.fspath(path))
    draft = target.with_name(f".{target.name[:32]}.{os.urandom(8).hex()}.tmp")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with draft.open("r+b") as handle:
            with suppress(OSError):  # There may be no old file, or a disk without permissions.
                shutil.copymode(target, draft)
            # The caller gets a duplicate, since wrappers like to close the file that they wrap.
            with os.fdopen(os.dup(handle.fileno()), "wb") as file:
                yield file
            os.fsync(handle.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
