"""The processor that code is made for."""

from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

CACHE_LINE = 64


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    """The features as LLVM spells them: `+avx2,+fma`. The vector width is read from here, not from `cpu`."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm64(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_windows(self) -> bool:
        return self.triple.split("-")[2] == "windows"

    @property
    def has_system(self) -> bool:
        """Whether programs are loaded by an operating system, at an address of its choice."""
        return self.triple.split("-")[2] not in ("none", "unknown")

    @property
    def pointer_bytes(self) -> int:
        return 8 if self.is_x86 or self.is_arm64 else 4

    @property
    def lanes(self) -> int:
        """The number of float32 values in a vector."""
        features = set(self.features.split(","))
        if self.pointer_bytes == 4 and not features & {"+neon", "+simd128"}:
            return 1
        return 16 if "+avx512f" in features else 8 if "+avx" in features else 4

    @property
    def registers(self) -> int:
        return 32 if self.is_arm64 or self.lanes == 16 else 16


@cache
def host() -> Target:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask on some Arm systems, all of which have NEON
        features = ""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
