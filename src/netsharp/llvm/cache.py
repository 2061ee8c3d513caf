"""The cache of object code on disk. Any fault of the disk costs only the time to compile again."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

import llvmlite
import platformdirs

from netsharp import __version__
from netsharp.files import UNFINISHED, replacing
from netsharp.llvm.jit import LoadedCode, object_code
from netsharp.llvm.target import Target

MAX_DISK_BYTES = 64 * 2**20
_SUFFIX = ".netsharp-code"
_DIGEST_BYTES = 32


def cache_key(facts: object, target: Target) -> str:
    """A key for some code. `facts` must cover all that decides it, beyond the target and this package."""
    return _digest([facts, _toolchain_digest(target)])


@cache
def _toolchain_digest(target: Target) -> str:
    return _digest([asdict(target), __version__, llvmlite.__version__, source_digest(Path(__file__).parent)])


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, check_circular=False).encode()).hexdigest()


@cache
def source_digest(package: Path) -> str:
    """A digest of a package and its subfolders, since a checkout changes without its version changing."""
    digest = hashlib.sha256()
    for source in sorted(package.rglob("*.py")):
        digest.update(source.relative_to(package).as_posix().encode() + b"\0" + source.read_bytes())
    return digest.hexdigest()


def load_module(facts: object, target: Target, module_text: Callable[[], str]) -> LoadedCode:
    """Loads a module's code, which is written and compiled only if the cache lacks it."""
    return LoadedCode(cached(cache_key(facts, target), lambda: object_code(module_text(), target)), target)


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """The entry with this key, which `make` supplies if it is missing or damaged."""
    with suppress(OSError):
        return _read(key)
    content = make()
    with suppress(OSError):
        _write(key, content)
    return content


def _folder() -> Path:
    folder = Path(os.environ.get("NETSHARP_CACHE_DIR") or platformdirs.user_cache_dir("netsharp")) / "code"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError(f"others could put code in {folder}")
    return folder


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _read(key: str) -> bytes:
    path = _folder() / (key + _SUFFIX)
    entry = path.read_bytes()
    digest, content = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    if digest != _checksum(key, content):  # LLVM crashes on a damaged object
        raise OSError(f"{path} is damaged")
    with suppress(OSError):
        path.touch()
    return content


def _write(key: str, content: bytes) -> None:
    folder = _folder()
    with replacing(folder / (key + _SUFFIX)) as file:
        file.write(_checksum(key, content) + content)
    # With what killed writers left behind. A listing has the sizes; on Windows, asking each file is slow.
    with os.scandir(folder) as listing:
        entries = [x for x in listing if x.name.endswith(_SUFFIX) or fnmatch(x.name, UNFINISHED)]
    total = 0
    for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime, reverse=True):
        total += entry.stat().st_size
        if total > MAX_DISK_BYTES:
            Path(entry).unlink(missing_ok=True)
