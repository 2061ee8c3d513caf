"""The pipeline from a program to an object file."""

from dataclasses import replace

from netsharp.backends.native.calls import Manifest
from netsharp.backends.native.convolutions import with_padded_images
from netsharp.backends.native.driver import emit_module
from netsharp.backends.native.fusion import fuse
from netsharp.backends.native.legalisation import split_merged_axes
from netsharp.backends.native.lowering import lower
from netsharp.backends.native.memory import plan_memory
from netsharp.backends.native.nests import Nest
from netsharp.backends.native.preparing import mark_prepared
from netsharp.backends.native.request import Request
from netsharp.backends.native.scheduling import Schedule, schedule
from netsharp.graph import BATCH, walk
from netsharp.graph.composite import expand_composites
from netsharp.graph.node import batch_axes
from netsharp.graph.simplify import simplify
from netsharp.llvm.jit import object_code

MOST_ROWS_APART = 48
"""Where batches mean nothing, more rows at a time would only crowd the cache."""


def plan_stages(request: Request) -> Schedule:
    program = request.program.transformed(expand_composites).transformed(split_merged_axes)
    program = program.transformed(simplify)
    program = program.transformed(
        lambda roots: with_padded_images(roots, request.capacity, request.sparse_inputs, request.target.lanes)
    )

    def nests_for(parts: int) -> list[Nest]:
        nests = fuse(lower(program, request.capacity, request.sparse_inputs, parts, request.target.lanes))
        if request.prepares:
            mark_prepared(nests)
        return nests

    return schedule(nests_for, request.target, request.most_parts)


def _rows_apart(request: Request) -> bool:
    """Not for a capacity of one row, which threads had better share."""
    program = request.program
    if (
        request.capacity == 1
        or program.updates
        or any(BATCH not in y.shape for y in program.outputs.values())
    ):
        return False
    return all(
        max((len(batch_axes(x.shape)) for x in node.operands), default=0) <= len(batch_axes(node.shape)) <= 1
        for node in walk(expand_composites(program.roots))
    )


def generate(request: Request) -> tuple[Manifest, str]:
    """The program as LLVM IR."""
    if rows_apart := _rows_apart(request):
        request = replace(request, capacity=min(request.capacity, MOST_ROWS_APART), most_parts=1)
    stages = plan_stages(request)
    memory = plan_memory(stages, request.target.lanes)
    sources = {load.buffer for stage in stages.preparation for load in stage.nest.reads()}
    manifest = Manifest(
        parts=stages.parts,
        capacity=request.capacity,
        rows_apart=rows_apart,
        state_bytes=memory.sizes["state"],
        scratch_bytes=memory.sizes["shared"] + stages.parts * memory.sizes["private"],
        cycles=stages.cycles,
        slots={b.name: (slot.offset, slot.layout) for b, slot in memory.slots.items() if b.space == "state"},
        prepared_from=sorted(buffer.name for buffer in sources if buffer.space == "state"),
    )
    arrays = [("input", name) for name in request.program.inputs]
    arrays += [("output", name) for name in request.program.outputs]
    return manifest, emit_module(stages, memory, request.target, request.capacity, arrays)


def compile_program(request: Request) -> tuple[Manifest, bytes]:
    manifest, module = generate(request)
    return manifest, object_code(module, request.target)
