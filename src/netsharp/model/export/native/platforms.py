"""The systems and processors that machine code can be exported for, and the kinds of file that each has."""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from netsharp.errors import NetsharpError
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
