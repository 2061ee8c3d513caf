"""A pytest plugin that runs tests as on an x86 processor with narrower vectors, whose sums round differently.

    pytest -p vector_width --processor avx2 tests/learners

Programs that a test starts compile for the real processor.
"""

import os
from typing import NamedTuple

import llvmlite.binding as llvm
import pytest


class Processor(NamedTuple):
    llvm_name: str
    features: tuple[str, ...]
    openblas_name: str
    unused_by_numpy: str


PROCESSORS = {
    "avx2": Processor("haswell", ("avx", "avx2", "fma"), "Haswell", "X86_V4 AVX512_ICL AVX512_SPR"),
    "sse2": Processor("x86-64", ("sse2",), "Nehalem", "X86_V3 X86_V4 AVX512_ICL AVX512_SPR"),
}


def pytest_addoption(parser):
    parser.addoption("--processor", choices=PROCESSORS, help="compile for narrower vectors")


def pytest_configure(config):
    if not (name := config.getoption("processor")):
        return
    processor, real = PROCESSORS[name], llvm.get_host_cpu_features()
    if not all(map(real.get, processor.features)):
        raise pytest.UsageError(f"this processor cannot run code for {name}")
    # Both libraries read these when they are first imported, which is after this.
    os.environ["OPENBLAS_CORETYPE"] = processor.openblas_name
    os.environ["NPY_DISABLE_CPU_FEATURES"] = processor.unused_by_numpy
    llvm.get_host_cpu_name = lambda: processor.llvm_name
    llvm.get_host_cpu_features = lambda: llvm.FeatureMap(dict.fromkeys(processor.features, True))


def pytest_report_header():
    from netsharp.llvm.target import host

    return f"vectors of {host().lanes} reals, for {host().cpu}"
