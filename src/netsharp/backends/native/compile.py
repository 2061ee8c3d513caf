"""The pipeline from a program to an object file. No pass knows of layers.

    graph --lower/--> loop nests --schedule/--> stages and a memory plan --codegen/--> LLVM IR --> object code

`ir/` defines the nests and the stages, and `printer.py` shows each of these forms. In the order of running:
`plan_stages` rewrites the graph, `_schedule` lowers and schedules it, and `generate` does the rest.
"""

from dataclasses import replace
from functools import partial

from netsharp.backends.native.codegen.driver import emit_module
from netsharp.backends.native.cost_model import BARRIER
from netsharp.backends.native.ir.stages import Schedule
from netsharp.backends.native.lower.bufferisation import bufferise
from netsharp.backends.native.lower.layout_assignment import assign_layouts
from netsharp.backends.native.lower.legalisation import pad_images, separate_loops, split_merged_axes
from netsharp.backends.native.lower.lowering import lower
from netsharp.backends.native.lower.sparse_updates import update_sparsely
from netsharp.backends.native.printer import dump, show_loops, show_schedule
from netsharp.backends.native.request import Manifest, Request
from netsharp.backends.native.schedule.barriers import dependencies, needs_final_barrier, place_barriers
from netsharp.backends.native.schedule.cache_blocking import block_for_cache, blockable
from netsharp.backends.native.schedule.fusion import fuse
from netsharp.backends.native.schedule.hoisting import hoist
from netsharp.backends.native.schedule.memory_planning import plan_memory
from netsharp.backends.native.schedule.parallelisation import choose_parts, has_independent_rows, parallelise
from netsharp.backends.native.schedule.prefetch import plan_prefetches
from netsharp.backends.native.schedule.tiling import tile
from netsharp.backends.native.schedule.vectorisation import vectorise
from netsharp.graph import Program
from netsharp.graph.composite import expand_composites
from netsharp.graph.printer import show_program
from netsharp.graph.simplify import simplify
from netsharp.llvm.jit import assembly, object_code

MOST_INDEPENDENT_ROWS = 48
"""Where rows are independent, taking more of them at a time would only crowd the cache."""


def compile_program(request: Request) -> tuple[Manifest, bytes]:
    manifest, module = generate(request)
    dump("assembly", assembly, module, request.target)
    return manifest, object_code(module, request.target)


def generate(request: Request) -> tuple[Manifest, str]:
    """Compiles the program as far as LLVM IR."""
    if independent_rows := has_independent_rows(request):
        request = replace(request, capacity=min(request.capacity, MOST_INDEPENDENT_ROWS), most_parts=1)
    schedule = plan_stages(request)
    memory = plan_memory(schedule, request)
    dump("schedule", show_schedule, schedule, memory, request.target)
    module = emit_module(schedule, memory, request)
    dump("llvm", str, module)

    sources = {load.buffer for stage in schedule.preparation for load in stage.nest.reads()}
    manifest = Manifest(
        parts=schedule.parts,
        capacity=request.capacity,
        independent_rows=independent_rows,
        state_bytes=memory.sizes["state"],
        scratch_bytes=memory.sizes["shared"] + schedule.parts * memory.sizes["private"],
        cycles=schedule.cycles,
        slots={b.name: (slot.offset, slot.layout) for b, slot in memory.slots.items() if b.space == "state"},
        prepared_from=sorted(buffer.name for buffer in sources if buffer.space == "state"),
    )
    return manifest, module


def plan_stages(request: Request) -> Schedule:
    """Rewrites the graph, and then schedules it for as many threads as pay their way."""
    program = request.program
    dump("graph", show_program, program)
    program = program.transformed(expand_composites).transformed(split_merged_axes).transformed(simplify)
    program = update_sparsely(program, request)
    program = program.transformed(partial(pad_images, request=request)).transformed(separate_loops)
    dump("primitives", show_program, program)
    schedule = choose_parts(partial(_schedule, program, request), request)
    dump("loops", show_loops, schedule.nests)
    return schedule


def _schedule(program: Program, request: Request, parts: int) -> Schedule:
    """Lowers a graph of primitives, and schedules it with each batch's work divided into so many parts."""
    orders = assign_layouts(program, request, parts)
    stored = bufferise(program, request.capacity, orders.keys())
    nests = lower(program, orders, stored, request, parts)  # which also packs the operands of products
    nests = fuse(nests, request.heuristics)
    hoisted = hoist(nests) if request.prepares else []

    vectorised = {nest: vectorise(nest, request) for nest in nests}
    once = {nest: [vectorised.pop(nest)] for nest in hoisted}
    stages, cycles = parallelise(vectorised, request, parts)
    stages, panels = tile(once | stages, request)
    preparation = [stage for nest in hoisted for stage in stages.pop(nest)]

    earlier = dependencies(stages)
    by_rows = blockable(earlier, request, parts)
    segments = place_barriers(earlier, by_rows, parts, request.heuristics)
    segments = [block_for_cache(segment, earlier, by_rows, request.heuristics) for segment in segments]
    segments = plan_prefetches(segments, request.target)
    waits_at_end = parts > 1 and needs_final_barrier(segments)
    if parts > 1:
        cycles += BARRIER * (sum(segment.barriers + 1 for segment in segments) - 1 + waits_at_end)
    return Schedule(nests, preparation, segments, waits_at_end, parts, panels, cycles)
