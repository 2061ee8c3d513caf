"""Compiling a program for export: a function of one row, with constant weights, no threads and no set-up."""

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from netsharp.backends.native.codegen.driver import each_step
from netsharp.backends.native.codegen.microkernel import emit_stage
from netsharp.backends.native.compile import plan_stages
from netsharp.backends.native.ir.nests import Buffer
from netsharp.backends.native.ir.stages import Stage
from netsharp.backends.native.neighbours.scan import scan
from netsharp.backends.native.printer import dump, show_schedule
from netsharp.backends.native.request import Request
from netsharp.backends.native.schedule.memory_planning import MemoryPlan, alignment_for, plan_memory
from netsharp.graph import Array, DType, Program, name_of
from netsharp.graph.neighbours import DISTANCES, POSITIONS, ROWS, Search, split_at_search
from netsharp.llvm.builder import BYTE, INT, POINTER, WORD, Function, Value, constant
from netsharp.llvm.jit import LoadedCode, object_code
from netsharp.llvm.launcher import flushing_denormals
from netsharp.llvm.library import Library
from netsharp.llvm.module import Module
from netsharp.llvm.pool import allocate
from netsharp.llvm.sizes import round_up
from netsharp.llvm.target import Target, host


@dataclass(frozen=True)
class Standalone:
    function: str
    """The function's name. It takes pointers to the scratch memory, to each input and to each output."""
    scratch_bytes: int
    alignment: int
    """The alignment of the scratch memory, which may hold anything at the start."""


def add_program(library: Library, program: Program, state: Mapping[str, Array]) -> Standalone:
    if search := split_at_search(program):
        return _add_search(library, program, search, state)
    target = library.scheduled_for
    request = Request(program, 1, 1, (), target, prepares=True)
    schedule = plan_stages(request)
    # There is no next batch to fetch, and a scan for zeros needs registers of 64 bits.
    can_scan = target.pointer_bytes == 8

    def alone(stage: Stage) -> Stage:
        return replace(stage, lookahead=None, prefetches=False, skip=stage.skip if can_scan else None)

    schedule = replace(schedule, segments=[segment.mapped(alone) for segment in schedule.segments])
    plan = plan_memory(schedule, request)
    dump("schedule", show_schedule, schedule, plan, target)
    alignment = alignment_for(target.lanes)
    prepared = _prepared(schedule.preparation, plan, target, state)
    data, offsets = _kept(prepared, plan, schedule.stages, alignment)
    weights, first_row = library.constant(data, alignment), library.constant(bytes(DType.INT32.size))

    f = Function()
    scratch = f.parameter(POINTER)
    arrays = {("input", name): f.parameter(POINTER) for name in program.inputs}
    arrays |= {("output", name): f.parameter(POINTER) for name in program.outputs}
    one = constant(1, WORD if target.pointer_bytes == 8 else INT)
    given = {"part": constant(0, one.element), "rows": one, "rows left": one, "order": first_row}

    def address(buffer: Buffer) -> Value:
        if buffer in offsets:
            return f.element_at(weights, BYTE, offsets[buffer])
        if slot := plan.slots.get(buffer):
            return f.element_at(scratch, BYTE, slot.offset + (slot.arena == "private") * plan.sizes["shared"])
        return arrays[buffer.space, buffer.name]

    # The 32-bit processors have no penalty for denormals, or no mode for them.
    with flushing_denormals(f, target) if target.pointer_bytes == 8 else nullcontext():
        for segment in schedule.segments:
            with each_step(f, segment.loop) as time:
                given["time"] = time if one.element == WORD else f.convert("trunc", time, INT)
                for stage in chain(*segment.phases):
                    kernel = emit_stage(stage, plan, target)
                    arguments = [address(x) if isinstance(x, Buffer) else given[x] for x in kernel.arguments]
                    f.invoke(library.add_stage(kernel.f), *arguments)
    return Standalone(library.add(f), plan.sizes["shared"] + plan.sizes["private"], alignment)


def _add_search(library: Library, program: Program, search: Search, state: Mapping[str, Array]) -> Standalone:
    before, after = (add_program(library, part, state) for part in (search.before, search.after))
    f = Function()
    scratch = f.parameter(POINTER)
    arrays, outputs = (
        {name: f.parameter(POINTER) for name in names} for names in (program.inputs, program.outputs)
    )
    size = max(before.scratch_bytes, after.scratch_bytes)
    sizes = {
        ROWS: search.points.shape[1] * DType.FLOAT32.size,
        DISTANCES: search.k * DType.FLOAT32.size,
        POSITIONS: search.k * DType.INT32.size,
    }
    for name, length in sizes.items():
        start = round_up(size, before.alignment)
        arrays[name], size = f.element_at(scratch, BYTE, start), start + length
    points = library.constant(state[name_of(search.points)].tobytes())
    f.invoke(before.function, scratch, *(arrays[name] for name in (*search.before.inputs, ROWS)))
    scanning = library.add_stage(scan(search, library.scheduled_for))
    f.invoke(scanning, points, *(arrays[name] for name in (ROWS, DISTANCES, POSITIONS)))
    f.invoke(after.function, scratch, *(arrays[name] for name in search.after.inputs), *outputs.values())
    return Standalone(library.add(f), size, before.alignment)


def _prepared(stages: Sequence[Stage], plan: MemoryPlan, target: Target, state: Mapping[str, Array]) -> Array:
    """The state's arena, after this processor has run the hoisted stages in loops of the target's shape."""
    memory = allocate(plan.sizes["state"])
    for buffer, slot in plan.slots.items():
        if buffer.space == "state":
            slot.layout.pack(np.asarray(state[buffer.name]), memory[slot.offset :].view(buffer.dtype))
    if stages:
        module, f = Module(host()), Function()
        arena = f.parameter(POINTER)
        for stage in stages:
            kernel = emit_stage(stage, plan, target)
            arguments = [
                f.element_at(arena, BYTE, plan.slots[x].offset) if isinstance(x, Buffer) else constant(0)
                for x in kernel.arguments
            ]
            f.invoke(module.add(kernel.f), *arguments)
        code = LoadedCode(object_code(module.text({"prepare": f}), host()), host())
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address("prepare"))(memory.ctypes.data)
    return memory


def _kept(
    memory: Array, plan: MemoryPlan, stages: Iterable[Stage], alignment: int
) -> tuple[bytes, dict[Buffer, int]]:
    """The arena without what only the hoisted stages read, and the offsets at which the rest now starts."""
    needed = {load.buffer for stage in stages for load in stage.nest.reads()}
    slots = [(buffer, slot) for buffer, slot in plan.slots.items() if slot.arena == "state"]
    keeps, offsets, dropped = np.ones(len(memory), bool), {}, 0
    for buffer, slot in sorted(slots, key=lambda pair: pair[1].offset):
        if buffer in needed:
            offsets[buffer] = slot.offset - dropped
        else:
            size = slot.layout.size * buffer.dtype.size // alignment * alignment
            keeps[slot.offset : slot.offset + size] = False
            dropped += size
    return memory[keeps].tobytes(), offsets
