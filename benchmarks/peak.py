"""The machine's ceiling: a loop of nothing but fused multiply-adds, on all cores at once."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
from llvmlite import ir

from benchmarks.machine import CORES

ROUNDS = 20_000_000
CHAINS = 12
"""Independent sums: enough to hide the latency of two FMA units, and they fit in 16 registers."""


def peak_flops() -> float:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    chains = CHAINS if features.get("sse2") else 2 * CHAINS  # Arm has 32 registers, and up to four units
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), features.flatten()
    )
    with llvm.create_mcjit_compiler(llvm.parse_assembly(str(_loop(lanes, chains))), machine) as engine:
        engine.finalize_object()
        spin = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(engine.get_function_address("spin"))
        seconds = []
        with ThreadPoolExecutor(CORES) as pool:
            for _ in range(30):
                start = time.perf_counter()
                list(pool.map(spin, [0.5] * CORES))
                seconds.append(time.perf_counter() - start)
    return 2 * lanes * chains * ROUNDS * CORES / min(seconds)


def _loop(lanes: int, chains: int) -> ir.Module:
    module, real, integer = ir.Module(), ir.FloatType(), ir.IntType(32)
    vector = ir.VectorType(real, lanes)
    fma = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32")
    function = ir.Function(module, ir.FunctionType(real, [real]), "spin")
    entry, body, end = (function.append_basic_block() for _ in range(3))

    code = ir.IRBuilder(entry)
    factor = vector(None)
    for lane in range(lanes):
        factor = code.insert_element(factor, function.args[0], integer(lane))
    code.branch(body)

    code.position_at_end(body)
    olds = [code.phi(integer), *(code.phi(vector) for _ in range(chains))]
    firsts = [integer(0), *(vector([float(chain)] * lanes) for chain in range(chains))]
    count, sums = code.add(olds[0], integer(1)), [code.call(fma, [factor, factor, old]) for old in olds[1:]]
    for old, first, new in zip(olds, firsts, [count, *sums], strict=True):
        old.add_incoming(first, entry)
        old.add_incoming(new, body)
    code.cbranch(code.icmp_signed("<", count, integer(ROUNDS)), body, end)

    # Every lane of every sum reaches the result, so none of the work can be dropped.
    code.position_at_end(end)
    total = real(0)
    for vector_sum in sums:
        for lane in range(lanes):
            total = code.fadd(total, code.extract_element(vector_sum, integer(lane)))
    code.ret(total)
    return module
