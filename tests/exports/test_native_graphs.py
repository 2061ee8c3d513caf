"""Random graphs, in the loops and the memory plan of each kind of target, run on this processor."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
from random_graphs import assert_same_arrays, random_case

from netsharp.backends.native.standalone import add_program
from netsharp.backends.reference import ReferenceRunner
from netsharp.llvm.builder import INT, POINTER, Function
from netsharp.llvm.jit import LoadedCode, object_code
from netsharp.llvm.library import Library
from netsharp.llvm.pool import allocate
from netsharp.llvm.target import host
from netsharp.model.export.native.platforms import platform_for

GUARD_BYTES = 256


def run_standalone(program, state, inputs, outputs, target):
    library, f = Library(target), Function()
    standalone = add_program(library, program, state)
    scratch = allocate(standalone.scratch_bytes + 2 * GUARD_BYTES)
    scratch[:] = 255
    arrays = [scratch[GUARD_BYTES:], *(inputs[name] for name in program.inputs), *outputs.values()]
    f.invoke(standalone.function, *(f.parameter(POINTER) for _ in arrays))
    f.parameter(POINTER)
    library.export("run", library.add(f), [POINTER] * len(arrays), INT)
    code = LoadedCode(object_code(library.text(), host()), host())
    ctypes.CFUNCTYPE(None)(code.address("run"))(*(ctypes.c_void_p(x.ctypes.data) for x in arrays))
    assert (scratch[:GUARD_BYTES] == 255).all() and (scratch[-GUARD_BYTES:] == 255).all()


@pytest.mark.parametrize(
    ("seed", "sequences"), [*((seed, False) for seed in range(12)), (4, True), (9, True)]
)
@pytest.mark.parametrize("kind", ["values", "gradients"])
@pytest.mark.slow
def test_one_row_matches_the_reference(kind, seed, sequences):
    assert_one_row_matches(random_case(seed, kind, sequences))


def assert_one_row_matches(case):
    inputs = {name: np.ascontiguousarray(rows[:1]) for name, rows in case.inputs.items()}
    expected = ReferenceRunner(case.program, case.state, 1).run(inputs, np.arange(1))
    for name in ("cortex-m4", "wasm", "host"):
        outputs = {name: np.zeros_like(array) for name, array in expected.items()}
        run_standalone(case.program, case.state, inputs, outputs, platform_for(Path("m.o"), name).target)
        assert_same_arrays(outputs, expected)
