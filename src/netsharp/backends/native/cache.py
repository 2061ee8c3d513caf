"""Compiled programs, kept in this process and on disk. Any fault of the disk costs only time."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path

import platformdirs

from netsharp.backends.native.calls import Manifest
from netsharp.backends.native.request import Request, cache_key
from netsharp.files import UNFINISHED, replacing
from netsharp.llvm.jit import LoadedCode, object_code
from netsharp.llvm.target import Target, host

MAX_DISK_BYTES = 64 * 2**20
MAX_LOADED = 64
_SUFFIX = ".netsharp-code"
_DIGEST_BYTES = 32


@dataclass(frozen=True)
class _Keyed:
    key: str
    request: Request = field(compare=False)


def load(request: Request) -> tuple[Manifest, LoadedCode]:
    return _loaded(_Keyed(request.key(), request))


@lru_cache(MAX_LOADED)
def _loaded(keyed: _Keyed) -> tuple[Manifest, LoadedCode]:
    manifest, code = compiled(keyed.request, keyed.key)
    return manifest, LoadedCode(code, keyed.request.target)


def compiled(request: Request, key: str) -> tuple[Manifest, bytes]:
    def make() -> bytes:
        from netsharp.backends.native.compiler import compile_program  # a cached program needs none of it

        manifest, code = compile_program(request)
        return manifest.to_json().encode() + b"\n" + code

    manifest, _, code = _kept(key, make).partition(b"\n")
    return Manifest.from_json(manifest), code


def launcher() -> LoadedCode:
    def make() -> bytes:
        from netsharp.backends.native.launching import launcher_module

        return object_code(launcher_module(host()), host())

    return LoadedCode(_kept(cache_key(["launcher", object.__basicsize__], host()), make), host())


def routine(facts: object, target: Target, module_text: Callable[[], str]) -> LoadedCode:
    """`facts` must cover all that decides the text, beyond this package's own source."""
    return LoadedCode(_kept(cache_key(facts, target), lambda: object_code(module_text(), target)), target)


def _kept(key: str, make: Callable[[], bytes]) -> bytes:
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


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _read(key: str) -> bytes:
    path = _folder() / (key + _SUFFIX)
    entry = path.read_bytes()
    digest, content = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    if digest != _digest(key, content):  # LLVM crashes on a damaged object
        raise OSError(f"{path} is damaged")
    with suppress(OSError):
        path.touch()
    return content


def _write(key: str, content: bytes) -> None:
    folder = _folder()
    with replacing(folder / (key + _SUFFIX)) as file:
        file.write(_digest(key, content) + content)
    # With what killed writers left behind. A listing has the sizes; on Windows, asking each file is slow.
    with os.scandir(folder) as listing:
        entries = [x for x in listing if x.name.endswith(_SUFFIX) or fnmatch(x.name, UNFINISHED)]
    total = 0
    for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime, reverse=True):
        total += entry.stat().st_size
        if total > MAX_DISK_BYTES:
            Path(entry).unlink(missing_ok=True)
