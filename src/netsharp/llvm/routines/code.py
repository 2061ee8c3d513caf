"""The control flow of a routine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from netsharp.llvm import builder
from netsharp.llvm.builder import INT, POINTER, WORD, Function, constant
from netsharp.llvm.routines.terms import Memory, Number, Term, Variable
from netsharp.llvm.target import Target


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
