"""The machine and the libraries that the figures belong to."""

import platform
import re
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import llvmlite.binding as llvm
from joblib import cpu_count

CORES: int = cpu_count()
LIBRARIES = ("netsharp", "llvmlite", "numpy", "polars", "torch", "jax", "scikit-learn")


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
