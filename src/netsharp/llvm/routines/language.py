"""The routine language: numbers, vectors, arrays and control flow, whose use writes instructions.

    with code.loop(count) as i, code.when(x[i] > 0):
        y[i] = 2 * x[i]

Python runs this once, and what it leaves in `code` is a loop with a branch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from netsharp.llvm import builder
from netsharp.llvm.builder import BIT, BYTE, DOUBLE, INT, POINTER, REAL, WORD, Function, Value, constant
from netsharp.llvm.intrinsics import FUNCTIONS
from netsharp.llvm.target import Target

Number: TypeAlias = "Term | float"

_RANKS = (BIT, BYTE, INT, WORD, REAL, DOUBLE)
"""Mixed operands take the later type. Integers that widen must not be negative."""


def _function(name: str, swapped: bool = False) -> Callable[[Term, Number], Term]:
    """Makes the method that applies one of the graph's functions to a term and another operand."""
    return lambda x, other: Term(x.f, FUNCTIONS[name](x.f, *x._values(other)[:: -1 if swapped else 1]))


def _instruction(opcode: str) -> Callable[[Term, Number], Term]:
    """Makes the method that emits one of LLVM's instructions on integers."""
    return lambda x, other: Term(x.f, x.f.binary(opcode, *x._values(other)))


class Term:
    """A number or a vector that the routine computes when it runs."""

    def __init__(self, f: Function, value: Value) -> None:
        self.f, self.holder = f, builder.Variable(value)

    @property
    def value(self) -> Value:
        return self.holder.value

    @property
    def element(self) -> str:
        return self.value.element

    @property
    def lanes(self) -> int:
        return self.value.lanes

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth value until it is run; use Code.when")

    def like(self, other: Number) -> Term:
        """Converts a number to this term's type and number of lanes."""
        term = other if isinstance(other, Term) else Term(self.f, constant(other, self.element))
        return term.to(self.element).spread(self.lanes)

    def spread(self, lanes: int) -> Term:
        return Term(self.f, self.f.splat(self.value, lanes))

    def to(self, element: str) -> Term:
        if element == self.element:
            return Term(self.f, self.value)
        widens = _RANKS.index(element) > _RANKS.index(self.element)
        if self.value.is_real:
            opcode = "fpext" if widens else "fptrunc" if element == REAL else "fptosi"
        elif element in (REAL, DOUBLE):
            opcode = "uitofp" if self.element in (BIT, BYTE) else "sitofp"
        else:
            opcode = "zext" if widens else "trunc"
        return Term(self.f, self.f.convert(opcode, self.value, element))

    def _values(self, other: Number) -> tuple[Value, Value]:
        """This term and another operand, converted to one type."""
        if not isinstance(other, Term):
            assert self.value.is_real or other == int(other)
            return self.value, constant(other, self.element)
        element = max(self.element, other.element, key=_RANKS.index)
        return self.to(element).value, other.to(element).value

    __add__ = __radd__ = _function("add")
    __mul__ = __rmul__ = _function("multiply")
    __sub__, __rsub__ = _function("subtract"), _function("subtract", swapped=True)
    __truediv__, __rtruediv__ = _function("divide"), _function("divide", swapped=True)
    __lt__, __gt__ = _function("less"), _function("less", swapped=True)
    __le__, __ge__ = _function("less_equal"), _function("less_equal", swapped=True)
    equals, at_most, at_least = _function("equal"), _function("minimum"), _function("maximum")
    __and__, __or__, __xor__ = _instruction("and"), _instruction("or"), _instruction("xor")
    __floordiv__, __lshift__, __rshift__ = _instruction("udiv"), _instruction("shl"), _instruction("lshr")

    def __invert__(self) -> Term:
        return self ^ (1 if self.element == BIT else -1)

    def __neg__(self) -> Term:
        return self * -1

    def __abs__(self) -> Term:
        return self.function("abs")

    def function(self, name: str) -> Term:
        """Applies one of the graph's functions of one operand."""
        return Term(self.f, FUNCTIONS[name](self.f, self.value))

    def choose(self, if_true: Term, if_false: Number) -> Term:
        return Term(self.f, self.f.select(self.value, *if_true._values(if_false)))

    def lowest_bit(self) -> Term:
        """The position of the lowest bit that is set, or else the number of bits."""
        return Term(self.f, self.f.intrinsic("cttz", self.value, constant(0, BIT)))

    def scrambled(self) -> Term:
        """A hash of 32-bit integers, as reals that are spread evenly from 0 to below 1."""
        x = self.to(INT)
        for factor in (0x2C1B3C6D, 0x297A2D39):
            x = (x ^ (x >> 15)) * factor
        return (x >> 8).to(REAL) * 2.0**-24

    def bit_count(self) -> Term:
        return Term(self.f, self.f.intrinsic("ctpop", self.value))

    def bits(self) -> Term:
        """Packs up to 64 truth values, or the bits of one real, into a word."""
        packed = self.f.convert("bitcast", self.value, INT if self.element == REAL else f"i{self.lanes}", 1)
        return Term(self.f, packed if packed.element == WORD else self.f.convert("zext", packed, WORD))

    def pieces(self, lanes: int) -> list[Term]:
        """Cuts a vector into shorter ones."""
        f, value, starts = self.f, self.value, range(0, self.lanes, lanes)
        if lanes == self.lanes:
            return [Term(f, value)]
        if lanes == 1:
            return [Term(f, f.pure(f"extractelement {value}, i32 {at}", self.element)) for at in starts]
        return [Term(f, f.shuffle(value, value, range(at, at + lanes))) for at in starts]

    def reduce(self, combine: Callable[[Term, Term], Term]) -> Term:
        """Combines all the lanes, whose number is a power of two, into one value."""
        return self if self.lanes == 1 else reduce(combine, self.pieces(self.lanes // 2)).reduce(combine)

    def sum(self) -> Term:
        return self.reduce(Term.__add__)


class Variable(Term):
    """A term that can be set. Operators read its present value, but an alias follows its changes."""

    def set(self, value: Number) -> None:
        self.holder.value = self.like(value).value

    def add(self, value: Number) -> None:
        self.set(self + value)

    @property
    def now(self) -> Term:
        """The present value, which later changes leave alone."""
        return Term(self.f, self.value)


@dataclass(frozen=True)
class Memory:
    """A flat array. Adding a number gives the array that starts there."""

    f: Function
    pointer: Value
    element: str

    def __add__(self, offset: Term | int) -> Memory:
        position = offset.to(WORD).value if isinstance(offset, Term) else offset
        return Memory(self.f, self.f.element_at(self.pointer, self.element, position), self.element)

    def __getitem__(self, position: Term | int) -> Term:
        return self.vector(position, 1)

    def __setitem__(self, position: Term | int, value: Number) -> None:
        """Stores a value. A vector fills as many places as it has lanes."""
        stored = value.to(self.element).value if isinstance(value, Term) else constant(value, self.element)
        self.f.store((self + position).pointer, stored)

    def vector(self, position: Term | int, lanes: int) -> Term:
        return Term(self.f, self.f.load((self + position).pointer, self.element, lanes))

    def prefetch(self) -> None:
        """Asks for the array's first line to be cached. The place need not exist."""
        self.f.prefetch(self.pointer)

    def vector_before(self, position: Term, stop: Term, lanes: int) -> Term:
        """Loads a vector that has zeros from `stop` on, where nothing is read."""
        if lanes == 1:
            return self[position]
        mask = Term(self.f, builder.vector(range(lanes), INT)) < (stop - position).to(INT)
        return Term(self.f, self.f.load_some((self + position).pointer, self.element, mask.value))


class Code:
    """The routine that is being written. A variable lasts until the end of the block that made it."""

    def __init__(self, target: Target) -> None:
        self.f, self.target, self.lanes = Function(), target, target.lanes
        self._variables: list[builder.Variable] = []

    def parameter(self, element: str) -> Memory:
        return Memory(self.f, self.f.parameter(POINTER), element)

    def constant(self, number: float, element: str = WORD, lanes: int = 1) -> Term:
        return Term(self.f, constant(number, element, lanes))

    def lane_numbers(self, lanes: int) -> Term:
        return Term(self.f, builder.vector(range(lanes), INT))

    def joined(self, numbers: Sequence[Term]) -> Term:
        """Makes a vector of these numbers."""
        whole = numbers[0].spread(len(numbers)).value
        for lane, number in enumerate(numbers[1:], 1):
            whole = self.f.pure(
                f"insertelement {whole}, {number.value}, i32 {lane}", whole.element, whole.lanes
            )
        return Term(self.f, whole)

    def variable(self, first: Number, element: str = WORD, lanes: int = 1) -> Variable:
        """Makes a variable. If it starts as a term, it takes that term's type."""
        value = first.value if isinstance(first, Term) else constant(first, element, lanes)
        variable = Variable(self.f, value)
        self._variables.append(variable.holder)
        return variable

    def local(self, element: str, size: int) -> Memory:
        return Memory(self.f, self.f.stack(element, size), element)

    @contextmanager
    def scope(self) -> Iterator[list[builder.Variable]]:
        outer = list(self._variables)
        yield outer
        self._variables = list(outer)

    @contextmanager
    def when(self, condition: Term) -> Iterator[None]:
        with self.scope() as outer, self.f.when(condition.value, outer):
            yield

    @contextmanager
    def while_(self, condition: Callable[[], Term]) -> Iterator[None]:
        with self.scope() as outer, self.f.while_(lambda: condition().value, outer):
            yield

    @contextmanager
    def loop(self, stop: Term | int, start: Term | int = 0, step: Term | int = 1) -> Iterator[Term]:
        zero = self.constant(0)
        with self.scope():
            counter, end = self.variable(zero.like(start)), zero.like(stop)
            with self.while_(lambda: counter < end):
                yield counter.now
                counter.add(step)

    def share(self, task: Term, each: int, count: Term, step: int = 1) -> AbstractContextManager[Term]:
        """Loops over this task's part of `count` things, of which every task has `each`."""
        return self.loop(((task + 1) * each).at_most(count), start=task * each, step=step)

    @contextmanager
    def each_bit(self, bits: Term) -> Iterator[Term]:
        with self.scope():
            left = self.variable(bits)
            with self.while_(lambda: ~left.equals(0)):
                yield left.lowest_bit()
                left.set(left & (left - 1))

    def along(self, size: Term, lanes: int, visit: Callable[[Term, Callable[[Memory], Term]], None]) -> None:
        """Visits each vector of arrays of this size, with its position and a way to read it from an array."""
        whole = size & -lanes
        with self.loop(whole, step=lanes) as at:
            visit(at, lambda array: array.vector(at, lanes))
        with self.when(whole < size):
            visit(whole, lambda array: array.vector_before(whole, size, lanes))

    def unless(self, condition: Term) -> AbstractContextManager[None]:
        return self.when(~condition)
