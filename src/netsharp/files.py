"""Writing a file so that a failure or an interruption leaves the old one whole."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from netsharp.errors import NetsharpError

UNFINISHED = ".netsharp-*.tmp"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that takes the place of `path` once the block has finished."""
    temporary = path.with_name(UNFINISHED.replace("*", secrets.token_hex(8)))
    try:
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_whole(path: Path, pieces: Iterable[bytes]) -> None:
    """Write a file for the user, who is told in plain words if that fails."""
    if path.is_dir():
        raise NetsharpError(f"cannot write {path}: it is a folder; name a file in it")
    try:
        with replacing(path) as file:
            file.writelines(pieces)
    except OSError as error:
        raise NetsharpError(f"cannot write {path}: {error.strerror or error}") from error
