"""Code for processors that this machine may not have: AVX-512 is compiled, and NEON runs under QEMU."""

import subprocess
from dataclasses import replace
from functools import partial
from pathlib import PosixPath

import llvmlite.binding as llvm
import numpy as np
import pytest
from random_graphs import KINDS, assert_same_arrays, random_case, results
from random_networks import dense, random_convolutional, random_perceptron, row_losses

from netsharp import graph as g
from netsharp.backends.native import NativeRunner, compile
from netsharp.backends.native.heuristics import Heuristics
from netsharp.backends.native.request import Request
from netsharp.backends.native.runtime import cache, executable, runner
from netsharp.backends.reference import ReferenceRunner
from netsharp.llvm import jit
from netsharp.llvm.abi import Call
from netsharp.llvm.launcher import launcher_module
from netsharp.llvm.target import Target, host
from netsharp.nn.update_rules import AdamW
from netsharp.training.step import training_step

pytestmark = pytest.mark.slow
AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma")
AVX512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx2,+fma,+avx512f")
NEON = Target("aarch64-unknown-linux-gnu", "generic", "+neon")
LINKER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
emulated = pytest.mark.linux("QEMU and a cross compiler")

IMAGE_ADDRESS, IMAGE_BYTES = 0x2000_0000, 1 << 24
# Maps the file on standard input at a known address, and runs the call that it starts with.
MAIN = f"""
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare void @prepare(ptr, i64)
declare void @run(ptr, i64)
define i32 @main() {{
  %address = inttoptr i64 {IMAGE_ADDRESS} to ptr
  %call = call ptr @mmap(ptr %address, i64 {IMAGE_BYTES}, i32 3, i32 17, i32 0, i64 0)
  call void @prepare(ptr %call, i64 0)
  call void @run(ptr %call, i64 0)
  ret i32 0
}}
"""


def digits_step():
    state, rng = {}, np.random.default_rng(0)
    hidden = g.sigmoid(dense(g.batch_input("x", (784,)), "hidden", 100, state, rng))
    losses = row_losses(g.softmax_cross_entropy, dense(hidden, "last", 10, state, rng))
    return training_step(losses, AdamW(), g.constant(0.01))


@pytest.mark.parametrize("sparse", [(), ("x",)], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("target", "instruction", "register"),
    [(AVX2, "vfmadd", "%ymm"), (AVX512, "vfmadd", "%zmm"), (NEON, "fmla", ".4s")],
    ids=["avx2", "avx512", "neon"],
)
def test_products_are_full_width_multiply_adds(target, instruction, register, sparse):
    _, module = compile.generate(Request(digits_step(), 32, 2, sparse, target))
    machine = jit._machine(target)
    lines = machine.emit_assembly(llvm.parse_assembly(module)).splitlines()
    products = [line for line in lines if instruction in line]
    assert sum(register in line for line in products) > max(50, 0.8 * len(products))
    assert not [line for line in lines if any(name in line for name in ("memcpy", "memset", "expf"))]


@pytest.mark.linux("calls code for macOS, which passes its arguments as Linux does")
@pytest.mark.parametrize("make", [partial(random_perceptron, density=1.0), random_convolutional])
def test_code_for_macos_trains_like_the_reference(make):
    """LLVM loads it with another linker than Linux's code, and finds its functions by other names."""
    case = make(1)
    target = replace(host(), triple=f"{host().triple.split('-')[0]}-apple-darwin23.0.0")
    arguments = case.program, case.state, case.batch_size
    found = results(NativeRunner(*arguments, sample=case.inputs, target=target), case.inputs, case.order)
    assert_same_arrays(found, results(ReferenceRunner(*arguments), case.inputs, case.order))


@pytest.mark.linux("on Windows, llvmlite changes the format of every object")
def test_code_for_apple_silicon_loads():
    target = Target("arm64-apple-darwin23.0.0", "apple-m1", "")
    _, step = compile.generate(Request(digits_step(), 32, 2, (), target))
    for module, entry in ((step, "run"), (launcher_module(target), "launch")):
        assert jit.LoadedCode(jit.object_code(module, target), target).address(entry)


class Program(PosixPath):
    def address(self, name):
        return 0


class Emulated(executable.Executable):
    """Lays each call's memory out in a file, which the emulated program maps and changes."""

    def _prepare(self):
        """The emulated program does this before each call."""

    def _launch(self, workers, first, stop, arrays):
        image = np.memmap(self._code.with_name("image"), np.uint8, "w+", shape=IMAGE_BYTES)
        blocks = [self._memory, np.zeros(self.manifest.scratch_bytes, np.uint8), *arrays]
        offsets = np.cumsum([4096, *(-(-block.nbytes // 64) * 64 for block in blocks)])[:-1]
        views = [
            image[offset:][: block.nbytes].view(block.dtype).reshape(block.shape)
            for offset, block in zip(offsets, blocks, strict=True)
        ]
        for view, block in zip(views, blocks, strict=True):
            view[...] = block
        call, addresses = image[:4096].view(np.int64), IMAGE_ADDRESS + offsets
        call[[Call.FIRST, Call.STOP, Call.WORKERS]] = first, stop, 1
        call[[Call.STATE, Call.SCRATCH]] = addresses[:2]
        call[Call.ORDER :][: len(arrays)] = addresses[2:]
        with self._code.with_name("image").open("r+b") as file:
            subprocess.run([EMULATOR, self._code], stdin=file, check=True, timeout=120)
        for view, block in zip(views, blocks, strict=True):
            block[...] = view


@pytest.fixture
def run_on_neon(monkeypatch, tmp_path, need):
    need(LINKER, EMULATOR)

    def link(request):
        manifest, code = compile.compile_program(request)
        (tmp_path / "model.o").write_bytes(code)
        (tmp_path / "main.o").write_bytes(jit.object_code(MAIN, NEON))
        subprocess.run([LINKER, "-static", "main.o", "model.o", "-o", "program"], cwd=tmp_path, check=True)
        return manifest, Program(tmp_path / "program")

    def check(case):
        arguments = case.program, case.state, case.batch_size
        on_neon = NativeRunner(
            *arguments,
            threads=2,
            sample=case.inputs,
            target=NEON,
            heuristics=Heuristics(uses_every_thread=True),
        )
        expected = results(ReferenceRunner(*arguments), case.inputs, case.order)
        assert_same_arrays(results(on_neon, case.inputs, case.order), expected)

    monkeypatch.setattr(cache, "load", link)
    monkeypatch.setattr(runner, "Executable", Emulated)
    return check


@emulated
@pytest.mark.parametrize("seed", [3, 7, 11])
@pytest.mark.parametrize("kind", KINDS)
def test_neon_matches_the_reference_on_random_graphs(run_on_neon, kind, seed):
    run_on_neon(random_case(seed, kind))


@emulated
@pytest.mark.parametrize("number", [0, 4, 5, 6])
@pytest.mark.parametrize("density", [1.0, 0.1])
def test_neon_trains_like_the_reference(run_on_neon, density, number):
    run_on_neon(random_perceptron(number, density))


@emulated
@pytest.mark.parametrize("number", [1, 2, 3])
def test_neon_trains_convolutions_like_the_reference(run_on_neon, number):
    run_on_neon(random_convolutional(number))
