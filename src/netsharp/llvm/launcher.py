"""The machine code round a call: its entry point, its hand-over to the pool's threads, and their waiting.

Python is not involved between a team's start and its end, so a hand-over takes well under a microsecond, and
Ctrl-C cannot leave a team short of a worker.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum

from netsharp.llvm.abi import FLAG_SPACING, Call, Job, Seat
from netsharp.llvm.builder import BIT, BYTE, INT, POINTER, WORD, Function, Value, Variable, constant
from netsharp.llvm.module import Module
from netsharp.llvm.target import Target

SPINS_BEFORE_YIELDING = 2000
SPINS_BEFORE_SLEEPING = 6000
SPINS_BEFORE_SLEEPING_ON_WINDOWS = 1_000_000
"""Windows' shortest nap lasts until the clock's next tick, up to 15.6 ms, while the other threads wait.

So they must yield for several ticks, or they too would nap, and hold each other up at every barrier.
"""
SPINS_WHILE_IDLE = SPINS_BEFORE_YIELDING + 1000
"""An idle thread stays awake for about a third of a millisecond, most of which it offers to other threads."""
_DATA_POINTER = object.__basicsize__
"""The offset of the data's address in an array object. NumPy's C interface puts it right after the header."""


class _Status(IntEnum):
    IDLE = 0
    ASLEEP = 1
    INVITED = 2
    WORKING = 3


def launcher_module(target: Target) -> str:
    module = Module(target)
    work = module.add(_work())
    return module.text({"launch": _builtin(module.add(_launch(work, target))), "serve": _serve(work, target)})


def _call_word(f: Function, job: Value, position: Call, element: str = WORD) -> Value:
    return f.word(job, len(Job) + position, element)


def _data(f: Function, array: Value) -> Value:
    return f.load(f.element_at(array, BYTE, _DATA_POINTER), POINTER)


def _builtin(launch: str) -> Function:
    """Emits a method of a job's array, in Python's METH_FASTCALL convention. It releases the GIL."""
    f = Function()
    job = _data(f, f.parameter(POINTER))
    f.store(f.element_at(job, WORD, Job.ARRAYS), f.parameter(POINTER))
    f.store(f.element_at(job, WORD, Job.ARRAY_COUNT), f.parameter(WORD))
    thread = f.fresh(f"call ptr {f.word(job, Job.LEAVE_PYTHON, POINTER).name}()", POINTER)
    f.invoke(launch, job)
    f.effect(f"call void {f.word(job, Job.ENTER_PYTHON, POINTER).name}({thread})")
    f.result = f.fresh(f"call ptr {f.word(job, Job.MAKE_RESULT, POINTER).name}(i64 1)", POINTER)
    return f


def _changed(f: Function, status: Value, old: _Status, new: _Status) -> Value:
    pair = f.fresh(f"cmpxchg {status}, i64 {old}, i64 {new} acq_rel acquire", "{i64, i1}")
    return f.fresh(f"extractvalue {pair}, 1", BIT)


def _work() -> Function:
    """Emits the function that makes one worker's call from the job, and runs it."""
    f = Function()
    job, worker, workers = f.parameter(POINTER), f.parameter(WORD), f.parameter(WORD)
    arrays, given = f.word(job, Job.ARRAY_COUNT), f.element_at(job, WORD, len(Job))
    call = f.fresh(f"alloca i64, {f.add(arrays, Call.ORDER)}", POINTER)
    for position in range(Call.ORDER):
        f.store(f.element_at(call, WORD, position), f.word(given, position))
    with f.loop(arrays) as number:
        array = f.word(f.word(job, Job.ARRAYS, POINTER), number, POINTER)
        f.store(f.element_at(call, WORD, f.add(number, Call.ORDER)), _data(f, array))

    scratch_each = f.word(job, Job.SCRATCH_EACH)
    together = f.compare("eq", scratch_each, 0)
    callers, caller = f.select(together, constant(1), workers), f.select(together, constant(0), worker)
    first = f.word(given, Call.FIRST)
    rows = f.subtract(f.word(given, Call.STOP), first)
    own = {
        Call.FIRST: f.add(first, f.binary("udiv", f.multiply(rows, caller), callers)),
        Call.STOP: f.add(first, f.binary("udiv", f.multiply(rows, f.add(caller, 1)), callers)),
        Call.SCRATCH: f.add(f.word(given, Call.SCRATCH), f.multiply(caller, scratch_each)),
        Call.WORKERS: f.select(together, workers, 1),
    }
    for position, value in own.items():
        f.store(f.element_at(call, WORD, position), value)
    f.effect(f"call void {f.word(job, Job.ENTRY, POINTER).name}({call}, {f.subtract(worker, caller)})")
    return f


def _launch(work: str, target: Target) -> Function:
    """Emits the function that runs a job on a team. While another caller has the pool, it works alone."""
    f = Function()
    job = f.parameter(POINTER)
    pool, wanted = f.word(job, Job.POOL, POINTER), _call_word(f, job, Call.WORKERS)
    team = Variable(constant(1))
    with f.when(f.compare("gt", wanted, 1), [team]):
        team.value = f.select(_changed(f, pool, _Status.IDLE, _Status.WORKING), wanted, 1)
    workers = team.value
    with f.when(f.compare("eq", workers, 1)):
        f.invoke(work, job, constant(0), workers)
    with f.when(f.compare("gt", workers, 1)):
        flags = _call_word(f, job, Call.FLAGS, POINTER)
        with f.loop(workers) as worker:
            f.store(f.element_at(flags, WORD, f.multiply(worker, FLAG_SPACING)), constant(0))
        with f.loop(workers, start=constant(1)) as worker:
            seat = f.element_at(pool, WORD, f.multiply(worker, FLAG_SPACING))
            f.store(f.element_at(seat, WORD, Seat.JOB), job)
            was = f.fresh(f"atomicrmw xchg {seat}, i64 {_Status.INVITED} acq_rel", WORD)
            with f.when(f.compare("eq", was, _Status.ASLEEP)):
                f.effect(f"call void {f.word(seat, Seat.RELEASE, POINTER).name}({f.word(seat, Seat.LOCK)})")
        f.invoke(work, job, constant(0), workers)
        with f.loop(workers, start=constant(1)) as worker:
            seat = f.element_at(pool, WORD, f.multiply(worker, FLAG_SPACING))
            # If a worker hasn't started by now, no barrier needed it, and its share needn't wait for it.
            with f.when(_changed(f, seat, _Status.INVITED, _Status.IDLE)):
                f.invoke(work, job, worker, workers)
            functions = [_call_word(f, job, position, POINTER) for position in (Call.YIELD, Call.SLEEP)]
            wait_while(f, target, lambda: f.compare("eq", f.acquire(seat), _Status.WORKING), *functions)
        f.release(pool, constant(_Status.IDLE))
    return f


def _serve(work: str, target: Target) -> Function:
    """Emits the loop in which a pool's thread waits for jobs. It never returns."""
    f = Function()
    seat, worker = f.parameter(POINTER), f.parameter(WORD)
    with f.do_while(lambda: constant(1, BIT)):
        spins = Variable(constant(0))

        def idle() -> Value:
            patient = f.compare("lt", spins.value, SPINS_WHILE_IDLE)
            return f.binary("and", patient, f.compare("eq", f.acquire(seat), _Status.IDLE))

        with f.while_(idle, [spins]):
            pause(f, target, spins, f.word(seat, Seat.YIELD, POINTER))
        tired = f.compare("ge", spins.value, SPINS_WHILE_IDLE)
        with f.when(tired), f.when(_changed(f, seat, _Status.IDLE, _Status.ASLEEP)):
            f.effect(f"call i32 {f.word(seat, Seat.ACQUIRE, POINTER).name}({f.word(seat, Seat.LOCK)}, i32 1)")
        with f.when(_changed(f, seat, _Status.INVITED, _Status.WORKING)):
            job = f.word(seat, Seat.JOB, POINTER)
            f.invoke(work, job, worker, _call_word(f, job, Call.WORKERS))
            f.release(seat, constant(_Status.IDLE))
    return f


def wait_while(
    f: Function, target: Target, condition: Callable[[], Value], yielding: Value, sleeping: Value
) -> None:
    """Spins, then yields, then sleeps in short naps. The two values are the system's functions."""
    spins = Variable(constant(0))
    patience = SPINS_BEFORE_SLEEPING_ON_WINDOWS if target.is_windows else SPINS_BEFORE_SLEEPING
    with f.while_(condition, [spins]):
        waited_long = f.compare("gt", spins.value, patience)
        pause(f, target, spins, f.select(waited_long, sleeping, yielding))


def pause(f: Function, target: Target, spins: Variable, giving_way: Value) -> None:
    """Emits one round of a waiting loop, counted in `spins`. Later rounds call `giving_way(1)`."""
    if target.is_x86:
        f.effect(f.call("llvm.x86.sse2.pause", "void"))
    else:
        f.effect(f.call("llvm.aarch64.isb", "void", constant(15, INT)))
    spins.value = f.add(spins.value, 1)
    with f.when(f.compare("gt", spins.value, SPINS_BEFORE_YIELDING)):
        f.effect(f"call void {giving_way.name}(i32 1)")


def entry_point(body: str, target: Target) -> Function:
    f = Function()
    arguments = [f.parameter(POINTER), f.parameter(WORD)]
    with flushing_denormals(f, target):
        f.invoke(body, *arguments)
    return f


@contextmanager
def flushing_denormals(f: Function, target: Target) -> Iterator[None]:
    """Flushes slow denormals in the block. Put only calls there, since LLVM may move arithmetic out."""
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


def barrier(target: Target) -> Function:
    """Emits a barrier. Each worker counts its arrivals in its flag, and waits for all flags to catch up."""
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
