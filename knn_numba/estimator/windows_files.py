"""Windows' forms of the file operations in ``posix_files``, which describes each.

There a file cannot be renamed while it is open, unless whoever opened it agreed to that. Even then
no other file can be renamed over it, so it has to be moved aside first.
"""

import ctypes
import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

assert sys.platform == "win32"

import msvcrt  # noqa: E402
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPDWORD, LPVOID  # noqa: E402

_PAUSES = (0.01, 0.03, 0.1, 0.3, 0.6)  # A virus scanner holds each new file for a moment.
_GENERIC_READ, _GENERIC_WRITE = 0x8000_0000, 0x4000_0000
_SHARE_NONE, _SHARE_ALL = 0, 7
_CREATE_NEW, _OPEN_EXISTING = 1, 3
_DELETE_ON_CLOSE = 0x0400_0000
_DACL = 4  # The part of a security descriptor that says who may use the file.

_create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
_create_file.argtypes = LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
_create_file.restype = HANDLE
_get_file_security = ctypes.WinDLL("advapi32").GetFileSecurityW
_get_file_security.argtypes = LPCWSTR, DWORD, LPVOID, DWORD, LPDWORD


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", DWORD), ("descriptor", LPVOID), ("is_inherited", BOOL))


def _open(
    path: Path, access: int, sharing: int, creation: int, flags: int = 0, security: object = None
) -> int:
    """Call CreateFile, and return a file descriptor."""
    handle = _create_file(str(path), access, sharing, security, creation, flags, None)
    if handle == HANDLE(-1).value:
        raise ctypes.WinError(ctypes.get_last_error())
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def open_replaceable(path: Path) -> BinaryIO:
    with suppress(OSError):
        return os.fdopen(_open(path, _GENERIC_READ, _SHARE_ALL, _OPEN_EXISTING), "rb")
    return path.open("rb")  # For the usual error.


def create_draft(draft: Path, target: Path, mode: int) -> BinaryIO:
    """The draft starts with the target's access control list. Windows has no use for ``mode``."""
    size, security = DWORD(), _SecurityAttributes(ctypes.sizeof(_SecurityAttributes))
    _get_file_security(str(target), _DACL, None, 0, size)  # This only asks for the size.
    descriptor = ctypes.create_string_buffer(size.value)
    if _get_file_security(str(target), _DACL, descriptor, size, size):
        security.descriptor = ctypes.addressof(descriptor)
    access = _GENERIC_READ | _GENERIC_WRITE
    created = _open(draft, access, _SHARE_ALL, _CREATE_NEW, security=ctypes.byref(security))
    return os.fdopen(created, "r+b")


def remove_if_abandoned(draft: Path) -> None:
    with suppress(OSError):  # Opening a file without sharing it fails while its writer has it open.
        os.close(_open(draft, _GENERIC_READ, _SHARE_NONE, _OPEN_EXISTING, _DELETE_ON_CLOSE))


def copy_permissions(source: Path, path: Path, add: int = 0) -> None:
    """Windows has neither modes nor groups, and a folder inherits the rights of its parent."""


def check_replaceable(path: Path) -> None:
    if path.is_file():
        if not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, "The file is read-only", str(path))
        move(path, path)


def move(source: Path, target: Path) -> Path:
    for pause in _PAUSES:
        with suppress(PermissionError):
            return source.rename(target)
        time.sleep(pause)
    try:
        return source.rename(target)
    except PermissionError as error:
        cause = "It is open in some program, or protected. Close it, or use another name"
        raise PermissionError(errno.EACCES, cause, str(source)) from error


def replace(draft: Path, target: Path) -> None:
    try:
        draft.replace(target)
    except PermissionError:
        check_replaceable(target)
        with _set_aside(target):
            move(draft, target)


@contextmanager
def _set_aside(path: Path) -> Iterator[None]:
    """Free a file's name. It comes back after an error, and else ends with its last reader."""
    if not path.is_file():
        yield
        return
    aside = move(path, path.with_name(f".{os.urandom(8).hex()}.old"))
    try:
        yield
    except BaseException:
        move(aside, path)
        raise
    with suppress(OSError):
        os.close(os.open(aside, os.O_RDONLY | os.O_TEMPORARY))
