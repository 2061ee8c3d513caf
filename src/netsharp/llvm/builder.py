"""A typed builder of LLVM IR text, with structured loops.

It writes phi nodes and reuses equal values itself, so LLVM's optimiser need not run: the text goes
straight to the code generator. That, and not building llvmlite's objects, keeps compiling short.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

REAL, INT, BYTE, BIT, WORD, POINTER = "float", "i32", "i8", "i1", "i64", "ptr"
DOUBLE = "double"
_SIZES = {REAL: 4, DOUBLE: 8, INT: 4, BYTE: 1, WORD: 8, POINTER: 8}


class Value(NamedTuple):
    """An operand of LLVM's IR: a register or a constant, which is a scalar or a vector."""

    name: str
    element: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_name(self.element, self.lanes)

    @property
    def is_real(self) -> bool:
        return self.element in (REAL, DOUBLE)

    @property
    def suffix(self) -> str:
        """How intrinsics' names spell its type."""
        element = {REAL: "f32", DOUBLE: "f64", POINTER: "p0"}.get(self.element, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


@dataclass(eq=False)
class Variable:
    """A value that loops may carry from one round to the next."""

    value: Value


def type_name(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def constant(number: float, element: str = WORD, lanes: int = 1) -> Value:
    if element in (REAL, DOUBLE):
        with np.errstate(over="ignore"):
            name = "0x" + struct.pack(">d", np.float32(number) if element == REAL else number).hex()
    else:
        name = str(int(number))
    return Value(name if lanes == 1 else f"splat ({element} {name})", element, lanes)


def vector(integers: Sequence[int], element: str) -> Value:
    return Value("<" + ", ".join(f"{element} {int(i)}" for i in integers) + ">", element, len(integers))


class Function:
    """The body of one function. Operands are splatted to match, as NumPy would."""

    def __init__(self) -> None:
        self.declarations: dict[str, None] = {}
        self.result: Value | None = None
        self._parameters: list[str] = []
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._block = "entry"
        self._numbers = count()
        self._known: dict[str, Value] = {}

    def parameter(self, element: str, attributes: str = "") -> Value:
        value = Value(f"%p{len(self._parameters)}", element)
        self._parameters.append(f"{element} {attributes} {value.name}")
        return value

    def text(self) -> str:
        """All of the function's definition that follows its name."""
        lines = [f"({', '.join(self._parameters)}) #0 {{", "entry:", *self._entry, *self._lines]
        return "\n".join([*lines, f"ret {self.result or 'void'}", "}"])

    # Instructions

    def effect(self, instruction: str) -> None:
        self._lines.append(instruction)

    def fresh(self, instruction: str, element: str, lanes: int = 1) -> Value:
        value = Value(f"%v{next(self._numbers)}", element, lanes)
        self._lines.append(f"{value.name} = {instruction}")
        return value

    def pure(self, instruction: str, element: str, lanes: int = 1) -> Value:
        """Emits an instruction that gives the same value anywhere below it, unless it is there already."""
        if instruction not in self._known:
            self._known[instruction] = self.fresh(instruction, element, lanes)
        return self._known[instruction]

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if not value.name.startswith("%"):
            return Value(f"splat ({value})", value.element, lanes)
        kind = type_name(value.element, lanes)
        first = self.pure(f"insertelement {kind} poison, {value}, i32 0", value.element, lanes)
        return self.shuffle(first, first, [0] * lanes)

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        mask = vector(picks, INT) if any(picks) else Value("zeroinitializer", INT, len(picks))
        return self.pure(f"shufflevector {a}, {b}, {mask}", a.element, len(picks))

    def matched(self, first: Value, *others: Value | float) -> list[Value]:
        values = [first, *(x if isinstance(x, Value) else constant(x, first.element) for x in others)]
        lanes = max(value.lanes for value in values)
        return [self.splat(value, lanes) for value in values]

    def binary(self, opcode: str, a: Value, b: Value | float) -> Value:
        a, b = self.matched(a, b)
        return self.pure(f"{opcode} {a}, {b.name}", BIT if "cmp" in opcode else a.element, a.lanes)

    def add(self, a: Value, b: Value | float) -> Value:
        return self.binary("fadd contract" if a.is_real else "add", a, b)

    def subtract(self, a: Value, b: Value | float) -> Value:
        return self.binary("fsub contract" if a.is_real else "sub", a, b)

    def multiply(self, a: Value, b: Value | float) -> Value:
        return self.binary("fmul contract" if a.is_real else "mul", a, b)

    def compare(self, relation: str, a: Value, b: Value | float) -> Value:
        """Compares by lt, le, gt, ge or eq. Integers are signed, and NaN makes every relation false."""
        kind = "fcmp o" if a.is_real else "icmp " if relation == "eq" else "icmp s"
        return self.binary(kind + relation, a, b)

    def select(self, condition: Value, a: Value, b: Value | float) -> Value:
        a, b, condition = self.matched(a, b, condition)
        return self.pure(f"select {condition}, {a}, {b}", a.element, a.lanes)

    def minimum(self, a: Value, b: Value | float) -> Value:
        return self.select(self.compare("lt", a, b), a, b)

    def maximum(self, a: Value, b: Value | float) -> Value:
        return self.select(self.compare("gt", a, b), a, b)

    def convert(self, opcode: str, value: Value, element: str, lanes: int | None = None) -> Value:
        lanes = lanes or value.lanes
        return self.pure(f"{opcode} {value} to {type_name(element, lanes)}", element, lanes)

    def call(self, name: str, result: str, *arguments: Value) -> str:
        """Declares an intrinsic, and gives the text of a call to it."""
        self.declarations[f"declare {result} @{name}({', '.join(x.type for x in arguments)})"] = None
        return f"call {result} @{name}({', '.join(map(str, arguments))})"

    def intrinsic(self, name: str, x: Value, *flags: Value) -> Value:
        return self.pure(self.call(f"llvm.{name}.{x.suffix}", x.type, x, *flags), x.element, x.lanes)

    # Memory

    def stack(self, element: str, size: int) -> Value:
        value = Value(f"%v{next(self._numbers)}", POINTER)
        self._entry.append(f"{value.name} = alloca [{size} x {element}], align 64")
        return value

    def element_at(self, base: Value, element: str, position: Value | int) -> Value:
        if position == 0:
            return base
        position = position if isinstance(position, Value) else constant(position)
        lanes = max(base.lanes, position.lanes)
        return self.pure(f"getelementptr {element}, {base}, {position}", POINTER, lanes)

    def load(self, pointer: Value, element: str, lanes: int = 1, *, unchanging: bool = False) -> Value:
        emit = self.pure if unchanging else self.fresh
        return emit(f"load {type_name(element, lanes)}, {pointer}, align {_SIZES[element]}", element, lanes)

    def prefetch(self, pointer: Value) -> None:
        """Asks for a line to be cached. Of a gather's vector of pointers, it takes the first."""
        if pointer.lanes > 1:
            pointer = self.pure(f"extractelement {pointer}, i32 0", POINTER)
        hints = (constant(number, INT) for number in (0, 2, 1))  # to read; into the second cache; data
        self.effect(self.call("llvm.prefetch.p0", "void", pointer, *hints))

    def load_some(self, pointer: Value, element: str, mask: Value, *, unchanging: bool = False) -> Value:
        """Loads the lanes whose mask is set, and gives zeros for the rest. A vector of pointers gathers."""
        zeros = constant(0, element, mask.lanes)
        name = f"llvm.masked.{'load' if pointer.lanes == 1 else 'gather'}.{zeros.suffix}.{pointer.suffix}"
        emit = self.pure if unchanging else self.fresh
        return emit(self.call(name, zeros.type, pointer, mask, zeros), element, mask.lanes)

    def store(self, pointer: Value, value: Value) -> None:
        self.effect(f"store {value}, {pointer}, align {_SIZES[value.element]}")

    def word(self, record: Value, position: Value | int, element: str = WORD) -> Value:
        """Loads one word from an array of 64-bit words that doesn't change."""
        return self.load(self.element_at(record, WORD, position), element, unchanging=True)

    def acquire(self, pointer: Value) -> Value:
        return self.fresh(f"load atomic i64, {pointer} acquire, align 8", WORD)

    def release(self, pointer: Value, value: Value) -> None:
        self.effect(f"store atomic {value}, {pointer} release, align 8")

    # Control

    def invoke(self, name: str, *arguments: Value) -> None:
        """Calls a function that was added to the module."""
        self.effect(f"call fastcc void {name}({', '.join(map(str, arguments))})")

    def _start(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self._block = block

    @contextmanager
    def when(self, condition: Value, carrying: Sequence[Variable] = ()) -> Iterator[None]:
        inside, end = f"b{next(self._numbers)}", f"b{next(self._numbers)}"
        skipped, before, known = self._block, [variable.value for variable in carrying], dict(self._known)
        self.effect(f"br {condition}, label %{inside}, label %{end}")
        self._start(inside)
        yield
        taken, self._known = self._block, known
        self.effect(f"br label %{end}")
        self._start(end)
        for variable, old in zip(carrying, before, strict=True):
            sources = f"[{old.name}, %{skipped}], [{variable.value.name}, %{taken}]"
            variable.value = self.fresh(f"phi {old.type} {sources}", old.element, old.lanes)

    def if_any(self, lanes: Value, compute: Callable[[], Value]) -> Value:
        """Gives what `compute` does if some lane is set, and otherwise branches round it and gives zero."""
        flags = lanes if lanes.lanes == 1 else self.convert("bitcast", lanes, f"i{lanes.lanes}", 1)
        skipped = self._block
        with self.when(self.binary("icmp ne", flags, 0)):
            value, taken = compute(), self._block
        zero = constant(0, value.element, value.lanes)
        sources = f"[{zero.name}, %{skipped}], [{value.name}, %{taken}]"
        return self.fresh(f"phi {value.type} {sources}", value.element, value.lanes)

    @contextmanager
    def do_while(self, condition: Callable[[], Value], carrying: Sequence[Variable] = ()) -> Iterator[None]:
        top, end = f"b{next(self._numbers)}", f"b{next(self._numbers)}"
        entered = self._block
        self.effect(f"br label %{top}")
        self._start(top)
        first_phi = len(self._lines)
        for variable in carrying:
            old = variable.value
            variable.value = self.fresh(f"phi {old.type} [{old.name}, %{entered}]", old.element, old.lanes)
        yield
        again = condition()
        for line, variable in enumerate(carrying, first_phi):
            self._lines[line] += f", [{variable.value.name}, %{self._block}]"
        self.effect(f"br {again}, label %{top}, label %{end}")
        self._start(end)

    @contextmanager
    def while_(self, condition: Callable[[], Value], carrying: Sequence[Variable] = ()) -> Iterator[None]:
        with self.when(condition(), carrying), self.do_while(condition, carrying):
            yield

    @contextmanager
    def loop(
        self,
        stop: Value | int,
        carrying: Sequence[Variable] = (),
        *,
        start: Value | None = None,
        step: Value | int = 1,
    ) -> Iterator[Value]:
        counter = Variable(start or constant(0))
        repeat = self.do_while if isinstance(stop, int) and stop > 0 and not start else self.while_
        with repeat(lambda: self.compare("lt", counter.value, stop), [counter, *carrying]):
            yield counter.value
            counter.value = self.binary("add nsw", counter.value, step)
