"""Compiled programs, kept in this process and on disk."""

import gc
import os
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec

from netsharp.backends.native.request import DUMP_VARIABLE, Manifest, Request
from netsharp.llvm.cache import cached
from netsharp.llvm.jit import LoadedCode

MAX_LOADED = 64


@dataclass(frozen=True)
class _Keyed:
    """A request that `lru_cache` knows by its key, since equal graphs are different objects."""

    key: str
    dump: str | None
    request: Request = field(compare=False)


def load(request: Request) -> tuple[Manifest, LoadedCode]:
    return _loaded(_Keyed(request.key(), os.environ.get(DUMP_VARIABLE), request))


@lru_cache(MAX_LOADED)
def _loaded(keyed: _Keyed) -> tuple[Manifest, LoadedCode]:
    # A dump is printed by the passes, so they must run even if their result is on disk.
    manifest, code = _compile(keyed.request) if keyed.dump else compiled(keyed.request, keyed.key)
    return manifest, LoadedCode(code, keyed.request.target)


def compiled(request: Request, key: str) -> tuple[Manifest, bytes]:
    def make() -> bytes:
        manifest, code = _compile(request)
        return msgspec.json.encode(manifest) + b"\n" + code

    manifest, _, code = cached(key, make).partition(b"\n")
    return msgspec.json.decode(manifest, type=Manifest), code


def _compile(request: Request) -> tuple[Manifest, bytes]:
    from netsharp.backends.native.compile import compile_program  # a cached program needs none of the passes

    # The passes make objects enough to set off full collections, each 0.2 s once PyTorch is imported.
    collects = gc.isenabled()
    gc.disable()
    try:
        return compile_program(request)
    finally:
        if collects:
            gc.enable()
