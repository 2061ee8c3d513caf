"""Writing a file so that a failure leaves the old one whole, and a success keeps its permissions."""

import mmap
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from netsharp.errors import NetsharpError

UNFINISHED = ".netsharp-*.tmp"
WINDOWS_DEVICE = re.compile(r"(?i)^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$))")
"""Matches at the start of a name that Windows takes for a device's."""

_NOT_IN_WINDOWS_NAMES = re.compile(r'[<>:"|?*\x00-\x1f]|[. ]$')
_CHECKPOINT_SUFFIXES = (".checkpoint", ".resume")
_PAUSES = (0.01, 0.03, 0.1, 0.3, 0.6) if sys.platform == "win32" else ()
"""The seconds between tries. Windows cannot replace an open file, and virus scanners open each new one."""


def write_whole(path: Path, pieces: Iterable[bytes]) -> None:
    """Write a file for the user, who is told in plain words if that fails."""
    if path.is_dir():
        raise NetsharpError(f"cannot write {path}: it is a folder; name a file in it")
    try:
        with replacing(path) as file:
            file.writelines(pieces)
    except OSError as error:
        raise NetsharpError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that takes the place of `path` once the block has finished."""
    with _temporary_for(path) as (temporary, file):
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        with _blaming_other_programs(path):
            patiently(lambda: temporary.replace(path))


def check_writable(path: Path) -> None:
    """Raise now the OSError that `replacing` would raise after the work.

    `tempfile` won't do: on Windows it tries name after name, for hours, in a folder that can't be written.
    """
    with _temporary_for(path):
        pass
    if sys.platform == "win32" and path.exists():
        with _blaming_other_programs(path):
            patiently(lambda: path.rename(path))  # fails while most programs have it open
            patiently(lambda: path.open("r+b").close())  # and this while one has loaded it as a library


def check_replaceable(path: Path, mark: bytes, kind: bytes = rb"\S") -> None:
    """Refuse to replace someone's own work: a file that matches the pattern `kind`, but not `mark`."""
    if not os.path.lexists(path):
        return
    with suppress(OSError):  # one that can't be read may hold anything
        if path.is_dir() or not path.stat().st_size:  # writing to a folder has its own error
            return
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if re.search(mark, content) or not re.search(kind, content):
                return
    raise NetsharpError(
        f"this would replace {path}, which netsharp didn't write; move that file, or choose another name"
    )


def patiently(step: Callable[[], object]) -> None:
    """Take a step that fails on Windows while anything has the file open, trying again for a second."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            step()
            return
        time.sleep(pause)
    step()


@contextmanager
def _blaming_other_programs(path: Path) -> Iterator[None]:
    """Explain a PermissionError, of which Windows says only that access is denied."""
    try:
        yield
    except PermissionError as error:
        if sys.platform == "win32" and os.access(path, os.W_OK):
            reason = "another program has it open (close it there), or it is protected"
            raise PermissionError(error.errno, reason, str(path)) from error
        raise


@contextmanager
def _temporary_for(path: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """Create a new file beside `path`, with the permissions that `path` has."""
    if sys.platform == "win32" and (
        WINDOWS_DEVICE.match(path.name) or _NOT_IN_WINDOWS_NAMES.search(path.name)
    ):
        raise OSError(0, "Windows does not allow that name", str(path))
    # No shorter than the final name, so that one which is too long for the system fails at once.
    temporary = path.with_name(UNFINISHED.replace("*", secrets.token_hex(8).ljust(len(path.name) - 14, "0")))
    # A checkpoint holds what its model will, so it starts as private as the model that is there.
    is_new_checkpoint = path.suffix in _CHECKPOINT_SUFFIXES and not path.exists()
    old = path.with_suffix("") if is_new_checkpoint else path
    has_old = old.is_file()
    try:
        with open(temporary, "xb", opener=partial(os.open, mode=0o600 if has_old else 0o666)) as file:
            if has_old:
                _copy_permissions(old, temporary)
            yield temporary, file
    finally:
        patiently(lambda: temporary.unlink(missing_ok=True))


def _copy_permissions(old: Path, new: Path) -> None:
    """Copy what permissions the file system has. If that fails, `new` stays its owner's alone."""
    if sys.platform == "win32":
        import ctypes

        security, access_list, size = ctypes.windll.advapi32, 4, ctypes.c_uint32()
        security.GetFileSecurityW(str(old), access_list, None, 0, ctypes.byref(size))
        descriptor = ctypes.create_string_buffer(size.value)
        if security.GetFileSecurityW(str(old), access_list, descriptor, size, ctypes.byref(size)):
            security.SetFileSecurityW(str(new), access_list, descriptor)
    else:
        status = old.stat()
        with suppress(OSError):  # only root may
            os.chown(new, status.st_uid, -1)
        with suppress(OSError):
            os.chown(new, -1, status.st_gid)  # first, or the mode would let another group in
            shutil.copystat(old, new)  # with Linux's access lists
            os.utime(new)
