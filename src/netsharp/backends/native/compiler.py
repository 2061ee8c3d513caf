"""The pipeline from a program to an object file."""

from netsharp.backends.native.calls import Manifest
from netsharp.backends.native.driver import emit_module
from netsharp.backends.native.fusion import fuse
from netsharp.backends.native.jit import object_code
from netsharp.backends.native.lowering import lower
from netsharp.backends.native.memory import plan_memory
from netsharp.backends.native.nests import Nest
from netsharp.backends.native.request import Request
from netsharp.backends.native.scheduling import Schedule, schedule
from netsharp.backends.native.simplify import simplify
from netsharp.graph.composite import expand_composites


def plan_stages(request: Request) -> Schedule:
    program = request.program.transformed(expand_composites).transformed(simplify)

    def nests_for(parts: int) -> list[Nest]:
        return fuse(lower(program, request.capacity, request.sparse_inputs, parts, request.target.lanes))

    return schedule(nests_for, request.target, request.most_parts)


def generate(request: Request) -> tuple[Manifest, str]:
    """The program as LLVM IR."""
    stages = plan_stages(request)
    memory = plan_memory(stages, request.target.lanes)
    manifest = Manifest(
        parts=stages.parts,
        state_bytes=memory.sizes["state"],
        scratch_bytes=memory.sizes["shared"] + stages.parts * memory.sizes["private"],
        cycles=stages.cycles,
        slots={b.name: (slot.offset, slot.layout) for b, slot in memory.slots.items() if b.space == "state"},
    )
    arrays = [("input", name) for name in request.program.inputs]
    arrays += [("output", name) for name in request.program.outputs]
    return manifest, emit_module(stages, memory, request.target, request.capacity, arrays)


def compile_program(request: Request) -> tuple[Manifest, bytes]:
    manifest, module = generate(request)
    return manifest, object_code(module, request.target)
