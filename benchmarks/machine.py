"""The machine and the libraries that the figures belong to."""

import os
import platform
import re
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import llvmlite.binding as llvm
from joblib import cpu_count

CORES: int = cpu_count()
LIBRARIES = ("netsharp", "llvmlite", "numpy", "polars", "torch", "jax", "scikit-learn")
_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def limit_to_avx2() -> None:
    """For netsharp and the peak, here and in the workers. The peers are asked to do the same."""
    os.environ.update(_AVX2)
    llvm.get_host_cpu_name = lambda: "haswell"
    llvm.get_host_cpu_features = lambda: llvm.FeatureMap(avx=True, avx2=True, fma=True, sse2=True)


if _AVX2.items() <= os.environ.items():
    limit_to_avx2()


def description() -> str:
    facts = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", facts.read_text()) if facts.exists() else None
    processor = f"{name[1] if name else platform.processor()} ({llvm.get_host_cpu_name()})"
    libraries = ", ".join(f"{library} {_version(library)}" for library in LIBRARIES)
    return (
        f"{processor}, {CORES} cores, {platform.system()}.\nPython {platform.python_version()}, {libraries}."
    )


def _version(library: str) -> str:
    try:
        return version(library)
    except PackageNotFoundError:
        return "not installed"
