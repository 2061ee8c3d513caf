"""The module round the stages: the loop over batches, the barriers and the floating-point mode."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from math import prod

from netsharp.backends.native.calls import ENTRY, FLAG_SPACING, PREPARE, Call
from netsharp.backends.native.chunking import runs
from netsharp.backends.native.evaluation import Argument
from netsharp.backends.native.kernels import emit_stage
from netsharp.backends.native.memory import MemoryPlan
from netsharp.backends.native.nests import Buffer
from netsharp.backends.native.scheduling import Schedule
from netsharp.backends.native.stages import Stage
from netsharp.backends.native.waiting import wait_while
from netsharp.llvm.builder import BYTE, INT, POINTER, WORD, Function, Value, constant
from netsharp.llvm.module import Module
from netsharp.llvm.target import Target


def emit_module(
    schedule: Schedule, plan: MemoryPlan, target: Target, capacity: int, arrays: Sequence[tuple[str, str]]
) -> str:
    """LLVM IR. `arrays` lists the space and name of the caller's arrays, in the order of a call."""
    module = Module(target)
    bodies = {
        ENTRY: _Batches(module, schedule, plan, target, arrays).emit(capacity),
        PREPARE: _Batches(module, schedule, plan, target, arrays).emit_preparation(),
    }
    return module.text({name: entry_point(module.add(body), target) for name, body in bodies.items()})


def entry_point(body: str, target: Target) -> Function:
    f = Function()
    arguments = [f.parameter(POINTER), f.parameter(WORD)]
    with flushing_denormals(f, target):
        f.invoke(body, *arguments)
    return f


@contextmanager
def flushing_denormals(f: Function, target: Target) -> Iterator[None]:
    """They are slow. LLVM may move arithmetic across the change of mode, so put only calls in the block."""
    if target.is_x86:
        place = f.stack(INT, 1)
        f.effect(f.call("llvm.x86.sse.stmxcsr", "void", place))
        mode, flush_bits = f.load(place, INT), 0x8040
    else:
        mode, flush_bits = f.fresh(f.call("llvm.aarch64.get.fpcr", WORD), WORD), 1 << 24

    def set_mode(bits: Value) -> None:
        if target.is_x86:
            f.store(place, bits)
            f.effect(f.call("llvm.x86.sse.ldmxcsr", "void", place))
        else:
            f.effect(f.call("llvm.aarch64.set.fpcr", "void", bits))

    set_mode(f.binary("or", mode, flush_bits))
    yield
    set_mode(mode)


def _barrier(target: Target) -> Function:
    """Each worker counts its arrivals in its own flag, and waits until every flag has caught up."""
    f = Function()
    call, worker = f.parameter(POINTER), f.parameter(WORD)

    def flag(number: Value) -> Value:
        return f.element_at(f.word(call, Call.FLAGS, POINTER), WORD, f.multiply(number, FLAG_SPACING))

    workers = f.word(call, Call.WORKERS)
    with f.when(f.compare("gt", workers, 1)):
        arrivals = f.add(f.load(flag(worker), WORD), 1)
        f.release(flag(worker), arrivals)
        functions = [f.word(call, position, POINTER) for position in (Call.YIELD, Call.SLEEP)]
        with f.loop(workers) as other:
            wait_while(f, target, lambda: f.compare("lt", f.acquire(flag(other)), arrivals), *functions)
    return f


class _Batches:
    def __init__(
        self,
        module: Module,
        schedule: Schedule,
        plan: MemoryPlan,
        target: Target,
        arrays: Sequence[tuple[str, str]],
    ) -> None:
        self._module, self._schedule, self._plan, self._target = module, schedule, plan, target
        self._arrays = {array: position for position, array in enumerate(arrays, len(Call))}
        self.f = Function()
        self._call, self._worker = self.f.parameter(POINTER), self.f.parameter(WORD)

    def _word(self, position: int, element: str = WORD) -> Value:
        return self.f.word(self._call, position, element)

    def emit(self, capacity: int) -> Function:
        f, parts = self.f, self._schedule.parts
        with f.loop(self._word(Call.STOP), start=self._word(Call.FIRST), step=capacity) as start:
            left = f.subtract(self._word(Call.STOP), start)
            given: dict[Argument, Value] = {
                "part": constant(0),
                "rows": f.minimum(left, capacity),
                "rows left": left,
                "order": f.element_at(self._word(Call.ORDER, POINTER), INT, start),
            }
            for phase in self._schedule.phases:
                with ExitStack() as loops:
                    if parts > 1:
                        own_parts = f.loop(parts, start=self._worker, step=self._word(Call.WORKERS))
                        given["part"] = loops.enter_context(own_parts)
                    for run in runs(phase):
                        self._run_chunks(run, given, start)
                if phase is not self._schedule.phases[-1] or self._schedule.waits_at_end:
                    f.invoke(self._module.add(_barrier(self._target)), self._call, self._worker)
        return f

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
        kernel, part = emit_stage(stage, self._plan, self._target), given["part"]
        busy = self._schedule.parts if stage.replicated else stage.split.parts if stage.split else 1
        with ExitStack() as guards:
            if busy < self._schedule.parts:
                guards.enter_context(self.f.when(self.f.compare("lt", part, busy)))
            arguments = [
                self._address(wanted, given, start) if isinstance(wanted, Buffer) else given[wanted]
                for wanted in kernel.arguments
            ]
            self.f.invoke(self._module.add(kernel.f), *arguments)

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
            arena = f.element_at(
                arena, BYTE, f.add(f.multiply(given["part"], sizes["private"] - slot.stride), sizes["shared"])
            )
        if slot.chunk_stride:
            arena = f.element_at(arena, BYTE, f.multiply(given["chunk"], -slot.chunk_stride))
        return f.element_at(arena, BYTE, slot.offset)
