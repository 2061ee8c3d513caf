"""Compiling a routine for the kinds of its arguments, and running its tasks on the pool's threads."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from math import prod
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from netsharp.graph import Array
from netsharp.llvm.abi import ENTRY, FLAG_SPACING, Call
from netsharp.llvm.builder import BYTE, DOUBLE, INT, POINTER, REAL, WORD
from netsharp.llvm.cache import load_module, source_digest
from netsharp.llvm.launcher import barrier, entry_point
from netsharp.llvm.module import Module
from netsharp.llvm.pacing import SECONDS_PER_CALL
from netsharp.llvm.pool import Launcher, allocate, shared_pool
from netsharp.llvm.routines.language import Code, Memory, Term
from netsharp.llvm.sizes import round_up
from netsharp.llvm.target import CACHE_LINE, Target, host

_BY_TYPE: dict[np.dtype[Any], str] = {
    np.dtype("f4"): REAL,
    np.dtype("f8"): DOUBLE,
    np.dtype("i4"): INT,
    np.dtype("i8"): WORD,
    np.dtype("u1"): BYTE,
}
_FIRST_TASKS_EACH = 8
_NOTHING = np.zeros(0, np.uint8)


class _Word(IntEnum):
    """The words of a call's first array. The workers write only to the cache line of the first word."""

    NEXT_TASK = 0
    STOP = FLAG_SPACING
    NUMBERS = FLAG_SPACING + 1


@dataclass(frozen=True)
class Scratch:
    """An argument that gives each thread an array of its own. It is zero before that thread's first task."""

    size: int
    dtype: DTypeLike = np.float32


@dataclass(frozen=True)
class Fixed:
    """A number that the routine gets as it is, and is compiled for."""

    number: int


class Team(NamedTuple):
    """The threads of a call, as one of them sees it."""

    member: Term
    size: Term
    wait: Callable[[], None]
    """Emits a barrier, which every member must reach."""

    def share(self, count: Term) -> tuple[Term, Term]:
        """The start and the stop of this member's part of so many things."""
        return count * self.member // self.size, count * (self.member + 1) // self.size


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """Makes an array of zeros that starts on a cache line."""
    return allocate(prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)


class Routine:
    """A function `(code, task, *arguments)` that writes the code for one task.

    It gets arrays as Memory, numbers as terms of 64 bits, and named tuples field by field. Text, truth values
    and None reach it as they are, and it is compiled for each combination of those and of the arrays' types.
    Nothing checks its indices.
    """

    def __init__(self, write: Callable[..., None]) -> None:
        self._write = write
        self._compiled: dict[tuple[Any, ...], _Compiled] = {}

    def __call__(self, tasks: int, threads: int, *arguments: Any) -> None:
        """Runs the tasks. Threads take them in turn, so results must not depend on which thread has which."""
        workers = shared_pool().team(max(1, min(threads, tasks)))
        compiled, words, arrays = self._prepared(workers, arguments)
        # Python gets control back now and then, for Ctrl-C.
        done, at_once = 0, _FIRST_TASKS_EACH * workers
        while done < tasks:
            started, stop = perf_counter(), min(tasks, done + at_once)
            words[_Word.NEXT_TASK], words[_Word.STOP] = done, stop
            compiled.launch(workers, words, *arrays)
            fitting = at_once * SECONDS_PER_CALL / (perf_counter() - started + 1e-6)
            done, at_once = stop, round_up(1 + int(fitting), _FIRST_TASKS_EACH * workers)

    def _prepared(self, workers: int, arguments: tuple[Any, ...]) -> tuple["_Compiled", Array, list[Array]]:
        call = _Arguments(workers)
        key = (host(), tuple(map(call.add, arguments)))
        if (compiled := self._compiled.get(key)) is None:
            compiled = self._compiled[key] = _Compiled(self, *key)
        words = np.zeros(_Word.NUMBERS + len(call.numbers), np.int64)
        words[_Word.NUMBERS :] = call.numbers
        return compiled, words, call.arrays

    @property
    def identity(self) -> list[str]:
        """The facts for the cache's key. A routine's code may come from its own package and from `llvm`."""
        package = Path(self._write.__code__.co_filename).parent
        return [self._write.__module__, self._write.__qualname__, source_digest(package)]

    def module_text(self, target: Target, kinds: tuple[Any, ...]) -> str:
        code = Code(target)
        f = code.f
        call, worker = f.parameter(POINTER), Term(f, f.parameter(WORD))
        arrays = (f.word(call, position, POINTER) for position in range(Call.ORDER, 2**31))
        words = Memory(f, next(arrays), WORD)
        numbers = (words + position for position in range(_Word.NUMBERS, 2**31))

        def received(kind: Any) -> Any:
            match kind:
                case ("array", element):
                    return Memory(f, next(arrays), element)
                case ("scratch", element):
                    return Memory(f, next(arrays), element) + next(numbers)[0] * worker
                case ("number", element):
                    return Memory(f, next(numbers).pointer, element)[0]
                case ("fields", maker, fields):
                    return maker(*map(received, fields))
            return kind.number if isinstance(kind, Fixed) else kind

        module = Module(target)

        def wait() -> None:
            f.invoke(module.add(barrier(target)), call, worker.value)

        team = Team(worker, Term(f, f.word(call, Call.WORKERS)), wait)
        self._emit(code, team, words, list(map(received, kinds)))
        return module.text({ENTRY: entry_point(module.add(f), target)})

    def _emit(self, code: Code, team: Team, words: Memory, arguments: list[Any]) -> None:
        def next_task() -> Term:
            return Term(code.f, code.f.fresh(f"atomicrmw add {words.pointer}, i64 1 monotonic", WORD))

        stop, task = words[_Word.STOP], code.variable(next_task())
        with code.while_(lambda: task < stop):
            self._write(code, task.now, *arguments)
            task.set(next_task())


class TeamRoutine(Routine):
    """A function `(code, team, *arguments)` that all threads run at once, for steps too short to be tasks."""

    def __call__(self, threads: int, *arguments: Any) -> None:  # type: ignore[override]
        """The team may be smaller than asked for. Nothing interrupts it, so a call should be short."""
        workers = shared_pool().team(threads)
        compiled, words, arrays = self._prepared(workers, arguments)
        compiled.launch(workers, words, *arrays)

    def _emit(self, code: Code, team: Team, words: Memory, arguments: list[Any]) -> None:
        self._write(code, team, *arguments)


routine, team_routine = Routine, TeamRoutine


class _Arguments:
    def __init__(self, workers: int) -> None:
        self._workers = workers
        self.arrays: list[Array] = []
        self.numbers: list[int] = []

    def add(self, argument: Any) -> Any:
        """Adds an argument and gives its kind, which is all that the code depends on."""
        if isinstance(argument, np.ndarray):
            assert argument.flags.c_contiguous
            self.arrays.append(argument)
            return "array", _BY_TYPE[argument.dtype]
        if argument is None or isinstance(argument, bool | str | Fixed):
            return argument
        if isinstance(argument, int | np.integer):
            self.numbers.append(int(argument))
            return "number", WORD
        if isinstance(argument, float | np.floating):
            self.numbers += struct.unpack("q", struct.pack("d", argument))
            return "number", DOUBLE
        if isinstance(argument, Scratch):
            each = round_up(argument.size + 1, 2 * CACHE_LINE)
            self.numbers.append(each)
            return "scratch", self.add(aligned((each * self._workers,), argument.dtype))[1]
        return "fields", type(argument), tuple(map(self.add, argument))


class _Compiled:
    def __init__(self, routine: Routine, target: Target, kinds: tuple[Any, ...]) -> None:
        facts = [routine.identity, repr(kinds), target.registers]
        self._code = load_module(facts, target, partial(routine.module_text, target, kinds))
        self._spare: list[Launcher] = []

    def launch(self, workers: int, *arrays: Array) -> None:
        try:
            launcher = self._spare.pop()
        except IndexError:
            launcher = shared_pool().launcher(self._code.address(ENTRY), _NOTHING, _NOTHING, 0)
        launcher.call[Call.WORKERS] = workers
        launcher.launch(*arrays)
        self._spare.append(launcher)
