"""Loop nests: the one form that every operation is lowered to.

A nest runs over its axes. At each point it may reduce a scalar expression over further axes, and it then
stores any number of scalar expressions, which can use the reduced value. This one is a dense layer:

    for i0 < rows, i1 < 48
        for k0 < 200
            total += x[i0, k0] * weights[k0, i1]
        y[i0, i1] = maximum(0, total + biases[i1])

Nests with the same `loop` run in turn at each step of a sequence, as a recurrent layer's do.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from netsharp.backends.native.ir.index import Atom, Axis, Index
from netsharp.forking import cached_property
from netsharp.graph import DType
from netsharp.llvm.sizes import ceil_div

Indices: TypeAlias = tuple[Index, ...]
Pattern: TypeAlias = Literal["invariant", "contiguous", "scattered"]


@dataclass(eq=False)
class Buffer:
    """An array. Axes of size 1 are left out, except for the rows of inputs and outputs."""

    dtype: DType
    space: Literal["input", "output", "state", "scratch", "prepared"] = "scratch"
    name: str = ""
    has_rows: bool = False
    """Whether it is the caller's array and its first axis is the batch."""
    mostly_zeros: bool = False
    shape: tuple[int, ...] = ()
    """The sizes of its axes as they are stored, outermost first."""
    order: tuple[int, ...] = ()
    """The logical axis that each of those is."""
    places: int = 1
    """The number of steps' values that it holds, if a loop writes it."""
    has_many_writers: bool = False
    """Whether nests write it in pieces, or one goes on from another's values, as with a loop's state."""

    @property
    def is_temporary(self) -> bool:
        """Whether it is scratch that one nest fills, which may therefore run earlier, or in every part."""
        return self.space == "scratch" and not self.has_many_writers


@dataclass(frozen=True, eq=False)
class Time(Atom):
    """The step that a loop over a sequence is at."""

    extent: int
    reverse: bool

    @property
    def index(self) -> Index:
        return Index(0, {self: 1})


@dataclass(frozen=True, eq=False)
class Expr:
    dtype: DType

    def parts(self) -> Iterable[Expr]:
        return ()


@dataclass(frozen=True, eq=False)
class Number(Expr):
    value: float


@dataclass(frozen=True, eq=False)
class Reduced(Expr):
    """The result of the nest's reduction."""


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    """A call of a scalar function, of `cast`, or of `branch`: a select that skips an unwanted side."""

    function: str
    operands: tuple[Expr, ...]

    def parts(self) -> Iterable[Expr]:
        return self.operands


@dataclass(frozen=True, eq=False)
class Indexed(Expr):
    indices: Indices

    def parts(self) -> Iterable[Expr]:
        return self._positions

    @cached_property
    def _positions(self) -> list[Expr]:
        return [
            atom.position for index in self.indices for atom in index.leaves() if isinstance(atom, Lookup)
        ]

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(dict.fromkeys(axis for index in self.indices for axis in index.axes()))


@dataclass(frozen=True, eq=False)
class Position(Indexed):
    """The value of its one index."""


@dataclass(frozen=True, eq=False)
class Inside(Indexed):
    """Whether each index is at least 0 and below its size."""

    sizes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Load(Indexed):
    buffer: Buffer

    @cached_property
    def unpadded_axes(self) -> list[Axis]:
        """The axes that are not a whole dimension of the buffer, so that no padding lies past their ends."""
        dimensions = list(zip(self.indices, self.buffer.shape, strict=True))
        return [axis for axis in self.axes if (Index.of(axis), axis.extent) not in dimensions]

    def pattern(self, axis: Axis, lanes: int) -> Pattern:
        """How the address moves from lane to lane of a vector along `axis`."""
        if (axis, lanes) not in self._patterns:
            self._patterns[axis, lanes] = self._pattern(axis, lanes)
        return self._patterns[axis, lanes]

    @cached_property
    def _patterns(self) -> dict[tuple[Axis, int], Pattern]:
        return {}

    def _pattern(self, axis: Axis, lanes: int) -> Pattern:
        if axis not in self.axes:
            return "invariant"
        if all(axis not in index.axes() for index in self.indices[-1:]):
            return "scattered"
        lane = Axis("lane", lanes)
        vectors = Index.of(Axis("vector", ceil_div(axis.extent, lanes))) * lanes + Index.of(lane)
        *leading, last = (
            i.substituted(lambda a: vectors if a == axis else Index.of(a)) for i in self.indices
        )
        others = {other for index in (*leading, last.without(lane)) for other in index.axes()}
        shuffled = self.buffer.space == "input" and not leading
        if shuffled or others & {axis, lane} or last.terms.get(lane) != 1:
            return "scattered"
        return "contiguous"


@dataclass(frozen=True, eq=False)
class PreviousStep(Load):
    """A load of a loop's state. It waits for no nest of the current step, which writes to another place."""


@dataclass(frozen=True, eq=False)
class Lookup(Atom):
    """An index that comes from data, clamped to its range."""

    position: Expr
    extent: int

    def axes(self) -> Iterator[Axis]:
        for expr in subexpressions([self.position]):
            if isinstance(expr, Indexed):
                yield from expr.axes


@dataclass(frozen=True)
class Reduction:
    reducer: str
    axes: tuple[Axis, ...]
    term: Expr

    @cached_property
    def subexpressions(self) -> list[Expr]:
        return subexpressions([self.term])


@dataclass(frozen=True)
class Store:
    place: Load
    value: Expr


@dataclass(eq=False)
class Nest:
    """Loops over some axes, with an optional reduction and some stores at each point."""

    axes: tuple[Axis, ...]
    stores: list[Store]
    """Change these only through `set_stores`, which drops what was derived from them."""
    reduction: Reduction | None = None
    scatters: bool = False
    """Whether it adds to places that may repeat. It first clears its buffer, unless another nest has."""
    part: Axis | None = None
    """If it is set, each part sums its own rows, and this axis indexes the place of that part's sum."""
    after: set[Nest] = field(default_factory=set)
    """The nests that must finish first."""
    loop: Time | None = None
    """The loop at each step of which it runs."""

    @property
    def is_exact(self) -> bool:
        """Whether its loops must stop at the real rows, because others would land on places that count."""
        return self.scatters or any(place.parts() for place in self.writes())

    @property
    def adds_to(self) -> list[Load]:
        """The places where it goes on from another nest's values, and so reads too."""
        return [place for place in self.writes() if self.scatters and place.buffer.has_many_writers]

    @property
    def repeats(self) -> int:
        return self.loop.extent if self.loop else 1

    @property
    def point(self) -> Indices:
        return tuple(Index.of(axis) for axis in self.axes)

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        return (*self.axes, *(self.reduction.axes if self.reduction else ()))

    @property
    def is_block(self) -> bool:
        """Whether each point stores several elements of one buffer, as Winograd's transforms do."""
        return len(self.stores) > 1 and self.stores[0].place.buffer is self.stores[1].place.buffer

    def term(self) -> list[Expr]:
        """The subexpressions inside the reduction."""
        return self.reduction.subexpressions if self.reduction else []

    def epilogue(self) -> list[Expr]:
        """The subexpressions outside the reduction."""
        return self._epilogue_and_reads[0]

    def reads(self) -> list[Load]:
        return self._epilogue_and_reads[1]

    @cached_property
    def _epilogue_and_reads(self) -> tuple[list[Expr], list[Load]]:
        epilogue = subexpressions(
            root for store in self.stores for root in (store.value, *store.place.parts())
        )
        return epilogue, loads(self.term() + epilogue)

    def set_stores(self, stores: list[Store]) -> None:
        self.stores = stores
        vars(self).pop("_epilogue_and_reads", None)

    def writes(self) -> list[Load]:
        return [store.place for store in self.stores]


def subexpressions(roots: Iterable[Expr]) -> list[Expr]:
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        for part in pending.pop().parts():
            if part not in found:
                found[part] = None
                pending.append(part)
    return list(found)


def loads(exprs: Iterable[Expr]) -> list[Load]:
    return [expr for expr in exprs if isinstance(expr, Load)]
