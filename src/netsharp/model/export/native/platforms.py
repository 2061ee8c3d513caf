"""The systems that machine code is exported for: their processors, kinds of file and linkers."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from netsharp.errors import NetsharpError, needs_extra
from netsharp.llvm.target import Target, host
from netsharp.wording import quoted

_HOST = "host"
_NAMED = {
    "win-x64": "x86_64-pc-windows-gnu",
    "linux-x64": "x86_64-unknown-linux-gnu",
    "linux-arm64": "aarch64-unknown-linux-gnu",
    "mac-arm64": "arm64-apple-macosx11.0.0",
    "mac-x64": "x86_64-apple-macosx11.0.0",
    "pi64": "aarch64-unknown-linux-gnu",
    "pi32": "armv6-unknown-linux-gnueabihf",
    "pi32-neon": "armv7-unknown-linux-gnueabihf",
    "cortex-m4": "thumbv7em-unknown-none-eabihf",
    "wasm": "wasm32-unknown-unknown",
}
_DEFAULTS = {".so": "linux-x64", ".dll": "win-x64", ".dylib": "mac-arm64", ".wasm": "wasm"}
"""The target for each kind of library, where it is not the kind that this machine loads."""

_PROCESSORS = {
    "x86_64": ("x86-64", "", "any x86-64 processor, with AVX2 where it has that"),
    "aarch64": ("generic", "+neon", "any 64-bit Arm processor"),
    "arm64": ("generic", "+neon", "any 64-bit Arm processor"),
    "armv6": ("arm1176jzf-s", "", "any Raspberry Pi; pi32-neon is faster from the Pi 2 on"),
    "armv7": ("cortex-a7", "+neon,+vfp4", "Cortex-A7 and later, as in the Raspberry Pi 2 and later"),
    "thumbv6m": ("cortex-m0", "", "any Cortex-M, with the C compiler's routines for floats"),
    "thumbv7m": ("cortex-m3", "", "Cortex-M3 and later, with the C compiler's routines for floats"),
    "thumbv7em": ("cortex-m4", "", "Cortex-M4F and M7, with the FPU switched on"),
    "thumbv8m.main": ("cortex-m33", "", "Cortex-M33 and later, with the FPU switched on"),
    "wasm32": ("generic", "+simd128", "WebAssembly with SIMD"),
}
"""For each architecture: LLVM's processor and features, and what the code then runs on."""
_TRIPLE = re.compile(
    r"([\w.]+)(?:-\w+)?-"
    r"(linux-(?:gnu|musl|android)(?:eabi|eabihf)?|windows(?:-gnu|-msvc)?|(?:darwin|macosx|macos)[\d.]*"
    r"|none-eabi|none-eabihf|unknown)",
    re.ASCII,
)

_FUNCTION = re.compile(r"^(\w+):\n\t\.fnstart\n(.*?)\.fnend", re.MULTILINE | re.DOTALL)
_CALL = re.compile(r"\t(?:bl|b|b\.w)(?:eq|ne)?\t(\w+)")
_REALIGNING = re.compile(r"\tmov\tsp, ")
_MOST_ALIGNMENT = 64
_FLOAT_ROUTINE_BYTES = 64
"""An allowance for the C compiler's routines, on a processor without an FPU."""


@dataclass(frozen=True)
class Platform:
    name: str
    target: Target
    runs_on: str
    faster: Target | None = None
    """The target of a second, faster copy of the code, which callers choose at run time."""

    @property
    def library_suffix(self) -> str | None:
        system = self.target.triple.split("-")[2]
        if system.startswith(("darwin", "macos")):
            return ".dylib"
        return {"windows": ".dll", "unknown": ".wasm", "none": None}.get(system, ".so")

    @property
    def is_microcontroller(self) -> bool:
        return self.library_suffix is None


def platform_for(path: Path, name: str | None) -> Platform:
    """Find a target by name. The default is every machine like this one, unless the suffix is another's."""
    suffix, own = path.suffix.lower(), _own_triple()
    if name == _HOST:
        platform = Platform(_HOST, replace(host(), triple=own), f"processors like this one ({host().cpu})")
    elif name is not None:
        platform = _baseline(name, _NAMED.get(name, name))
    elif suffix in (".o", Platform(own, Target(own, "", ""), "").library_suffix):
        platform = _baseline(next((short for short in _NAMED if _NAMED[short] == own), own), own)
    else:
        return platform_for(path, _DEFAULTS[suffix])
    if suffix not in (".o", platform.library_suffix):
        suffixes = " or ".join(filter(None, (platform.library_suffix, ".o")))
        raise NetsharpError(f"cannot export to {path}: for {platform.name}, the name must end in {suffixes}")
    return platform


def _own_triple() -> str:
    """This machine's triple, made general, since the exact one would tie a library to this macOS."""
    processor, _, system, *_ = host().triple.split("-")
    if system.startswith(("darwin", "macos")):
        return _NAMED["mac-x64" if host().is_x86 else "mac-arm64"]
    return f"{processor}-pc-windows-gnu" if system == "windows" else host().triple


def _baseline(name: str, triple: str) -> Platform:
    parts = _TRIPLE.fullmatch(triple)
    if not (parts and parts[1] in _PROCESSORS and _suits(*parts.groups())):
        raise NetsharpError(
            f"there is no target {quoted(name)}; use {', '.join(_NAMED)} or {_HOST}, or a triple such as "
            f"aarch64-linux-android or thumbv6m-none-eabi that starts with {', '.join(_PROCESSORS)}"
        )
    processor, system = parts.groups()
    # With fewer than four parts LLVM would miss the hard-float ABI. Its MSVC objects need that C runtime.
    if system.startswith("windows"):
        triple = f"{processor}-pc-windows-gnu"
    else:
        triple = f"{processor}-{'apple' if system.startswith(('darwin', 'macos')) else 'unknown'}-{system}"
    cpu, features, runs_on = _PROCESSORS[processor]
    target = Target(triple, cpu, features)
    return Platform(
        name, target, runs_on, replace(target, features="+avx,+avx2,+fma") if target.is_x86 else None
    )


def _suits(processor: str, system: str) -> bool:
    if processor == "wasm32" or system == "unknown":
        return (processor, system) == ("wasm32", "unknown")
    if processor in ("thumbv6m", "thumbv7m"):
        return system == "none-eabi"
    return processor.startswith(("armv", "thumb")) == ("eabi" in system)


def stack_bytes(assembly: str) -> int:
    """The most stack that Cortex-M code uses, interrupts aside, read from the directives for its frames."""
    bodies = dict(_FUNCTION.findall(assembly))

    @cache
    def deepest(name: str) -> int:
        if name not in bodies:
            return _FLOAT_ROUTINE_BYTES
        return _frame_bytes(bodies[name]) + max(map(deepest, _CALL.findall(bodies[name])), default=0)

    return max(map(deepest, bodies))


def _frame_bytes(body: str) -> int:
    saved = re.findall(r"\.(v?)save\t\{(.*)\}", body)
    registers = sum((8 if is_double else 4) * len(names.split(",")) for is_double, names in saved)
    local = sum(map(int, re.findall(r"\.pad\t#(\d+)", body)))
    return registers + local + (_MOST_ALIGNMENT if _REALIGNING.search(body) else 0)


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
            stack = ["-z", f"stack-size={_WASM_STACK_BYTES}"]
            return ["wasm-ld", "--no-entry", *exports, *stack, "-o", output]
    return ["ld.lld", "-shared", "--no-undefined", f"--soname={file_name}", "-o", output]
