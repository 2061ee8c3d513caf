"""The driver: the loops over batches and steps that call each stage's function, and their barriers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from math import prod

from netsharp.backends.native.codegen.expressions import Argument
from netsharp.backends.native.codegen.kernels import Kernels
from netsharp.backends.native.ir.nests import Buffer, Time
from netsharp.backends.native.ir.stages import Schedule, Stage, runs
from netsharp.backends.native.request import PREPARE, Request
from netsharp.backends.native.schedule.memory_planning import MemoryPlan
from netsharp.llvm.abi import ENTRY, Call
from netsharp.llvm.builder import BYTE, INT, POINTER, WORD, Function, Value, constant
from netsharp.llvm.launcher import barrier, entry_point
from netsharp.llvm.module import Module


def emit_module(schedule: Schedule, plan: MemoryPlan, request: Request) -> str:
    """The whole program as LLVM IR, with the entry points ENTRY and PREPARE."""
    target = request.target
    module = Module(target)
    bodies = {
        ENTRY: _BatchLoop(module, schedule, plan, request).emit(request.capacity),
        PREPARE: _BatchLoop(module, schedule, plan, request).emit_preparation(),
    }
    return module.text({name: entry_point(module.add(body), target) for name, body in bodies.items()})


@contextmanager
def each_step(f: Function, loop: Time | None) -> Iterator[Value]:
    """Emits the loop over a sequence's steps, if there is one, and gives the step."""
    with f.loop(loop.extent) if loop else nullcontext(constant(0)) as done:
        yield f.subtract(constant(loop.extent - 1), done) if loop and loop.reverse else done


class _BatchLoop:
    """Emits the body of an entry point, and adds the stages' functions to the module."""

    def __init__(self, module: Module, schedule: Schedule, plan: MemoryPlan, request: Request) -> None:
        self._module, self._schedule, self._plan, self._target = module, schedule, plan, request.target
        arrays = [("input", name) for name in request.program.inputs]
        arrays += [("output", name) for name in request.program.outputs]
        self._arrays = {array: position for position, array in enumerate(arrays, len(Call))}
        self._kernels, self.f = Kernels(module, plan), Function()
        self._call, self._worker = self.f.parameter(POINTER), self.f.parameter(WORD)

    def _word(self, position: int, element: str = WORD) -> Value:
        return self.f.word(self._call, position, element)

    def emit(self, capacity: int) -> Function:
        f = self.f
        with f.loop(self._word(Call.STOP), start=self._word(Call.FIRST), step=capacity) as start:
            left = f.subtract(self._word(Call.STOP), start)
            given: dict[Argument, Value] = {
                "part": constant(0),
                "rows": f.minimum(left, capacity),
                "rows left": left,
                "order": f.element_at(self._word(Call.ORDER, POINTER), INT, start),
            }
            for segment in self._schedule.segments:
                with each_step(f, segment.loop) as given["time"]:
                    for phase in segment.phases:
                        self._run_phase(phase, given, start)
                        if phase is not segment.phases[-1] or segment.waits_for_step:
                            self._wait()
                is_last = segment is self._schedule.segments[-1]
                if not segment.waits_for_step and (self._schedule.waits_at_end or not is_last):
                    self._wait()
        return f

    def _wait(self) -> None:
        if self._schedule.parts > 1:
            self.f.invoke(self._module.add(barrier(self._target)), self._call, self._worker)

    def _run_phase(self, phase: list[Stage], given: dict[Argument, Value], start: Value) -> None:
        with ExitStack() as loops:
            if (parts := self._schedule.parts) > 1:
                own_parts = self.f.loop(parts, start=self._worker, step=self._word(Call.WORKERS))
                given["part"] = loops.enter_context(own_parts)
            for run in runs(phase):
                self._run_chunks(run, given, start)

    def emit_preparation(self) -> Function:
        for stage in self._schedule.preparation:
            self._run(stage, {"part": constant(0)}, constant(0))
        return self.f

    def _run_chunks(self, run: list[Stage], given: dict[Argument, Value], start: Value) -> None:
        chunks = run[0].chunks
        with self.f.loop(chunks.count) if chunks else nullcontext(constant(0)) as chunk:
            for stage in run:
                self._run(stage, {**given, "chunk": chunk}, start)

    def _run(self, stage: Stage, given: dict[Argument, Value], start: Value) -> None:
        (name, parameters), part = self._kernels.of(stage), given["part"]
        busy = self._schedule.parts if stage.replicated else stage.split.parts if stage.split else 1
        with self.f.when(self.f.compare("lt", part, busy)) if busy < self._schedule.parts else nullcontext():
            arguments = [
                self._address(wanted, given, start) if isinstance(wanted, Buffer) else given[wanted]
                for wanted in parameters
            ]
            self.f.invoke(name, *arguments)

    def _address(self, buffer: Buffer, given: dict[Argument, Value], start: Value) -> Value:
        f = self.f
        if buffer not in self._plan.slots:
            array = self._word(self._arrays[buffer.space, buffer.name], POINTER)
            if buffer.space == "output" and buffer.has_rows:
                row_bytes = prod(buffer.shape[1:]) * buffer.dtype.size
                return f.element_at(array, BYTE, f.multiply(start, row_bytes))
            return array
        slot, sizes = self._plan.slots[buffer], self._plan.sizes
        arena = self._word(Call.STATE if slot.arena == "state" else Call.SCRATCH, POINTER)
        if slot.arena == "private":
            earlier_parts = f.multiply(given["part"], sizes["private"] - slot.stride)
            arena = f.element_at(arena, BYTE, f.add(earlier_parts, sizes["shared"]))
        if slot.chunk_stride:
            arena = f.element_at(arena, BYTE, f.multiply(given["chunk"], -slot.chunk_stride))
        return f.element_at(arena, BYTE, slot.offset)
