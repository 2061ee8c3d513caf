"""An object becomes a library for any system, through the linkers in the `ziglang` package."""

import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from netsharp.errors import NetsharpError, needs_extra
from netsharp.model.export.native.platforms import Platform

_WASM_STACK_BYTES = 1 << 16


def check_linker(path: Path) -> None:
    if not find_spec("ziglang"):
        raise NetsharpError(
            needs_extra(f"a {path.suffix} file", "link") + "; or export a .o file, and link that yourself"
        )


def linked(code: bytes, platform: Platform, file_name: str, symbols: Sequence[str]) -> bytes:
    """Link a library. It calls itself `file_name`, so that programs look for it by name alone."""
    with TemporaryDirectory(prefix="netsharp-") as folder:
        Path(folder, "model.o").write_bytes(code)
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), folder)
        command = [sys.executable, "-m", "ziglang", *_arguments(platform, file_name, symbols), "model.o"]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | caches, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise NetsharpError(
                f"linking {file_name} failed; export a .o file, and link that yourself. "
                f"The linker said: {done.stderr.strip()[:1000]}"
            )
        return Path(folder, file_name).read_bytes()


def _arguments(platform: Platform, file_name: str, symbols: Sequence[str]) -> list[str]:
    output = f"./{file_name}"  # which can't be taken for an option
    match platform.library_suffix:
        case ".dll":
            return ["lld-link", "/dll", "/noentry", "/nodefaultlib", "/noimplib", "/brepro", f"/out:{output}"]
        case ".dylib":
            system = f"{'x86_64' if platform.target.is_x86 else 'aarch64'}-macos.11.0"
            bare = ["-fno-compiler-rt", "-fno-ubsan-rt", "-OReleaseFast", "-fstrip"]
            names = ["--name", "model", "-install_name", f"@rpath/{file_name}", f"-femit-bin={output}"]
            return ["build-lib", "-dynamic", "-target", system, *bare, *names]
        case ".wasm":
            exports = [f"--export={symbol}" for symbol in (*symbols, "__heap_base")]
            return [
                "wasm-ld",
                "--no-entry",
                *exports,
                "-z",
                f"stack-size={_WASM_STACK_BYTES}",
                "-o",
                output,
            ]
    return ["ld.lld", "-shared", "--no-undefined", f"--soname={file_name}", "-o", output]
