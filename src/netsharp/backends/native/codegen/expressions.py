"""Instructions for a nest's expressions, loads and stores, at one point or at one vector of points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Literal, TypeAlias

from netsharp.backends.native import cost_model
from netsharp.backends.native.ir.index import Atom, Axis, Division, Index
from netsharp.backends.native.ir.layout import Layout
from netsharp.backends.native.ir.nests import (
    Apply,
    Buffer,
    Expr,
    Indices,
    Inside,
    Load,
    Lookup,
    Number,
    Position,
    Time,
)
from netsharp.backends.native.schedule.memory_planning import MemoryPlan
from netsharp.llvm import intrinsics
from netsharp.llvm.builder import BIT, BYTE, INT, POINTER, WORD, Function, Value, constant, vector
from netsharp.llvm.intrinsics import ELEMENTS

ROWS_AHEAD = 16
"""How many rows ahead an input is prefetched, when a whole batch would leave the cache before its turn."""

Point: TypeAlias = Mapping[Axis, Index]
"""The index at which each axis stands. At most one of them has the lane axis in it."""
Argument: TypeAlias = Buffer | Literal["part", "chunk", "time", "rows", "rows left", "order"]
"""What the driver can pass to a stage. `order` starts at this batch and has `rows left` entries."""


@dataclass(frozen=True, eq=False)
class Register(Atom):
    """An index that the code has computed."""

    value: Value
    extent: int


class Evaluator:
    """Emits the straight-line code of a stage's function, and notes the arguments that it needs."""

    def __init__(self, plan: MemoryPlan, lanes: int, prefetches: bool) -> None:
        self._prefetches = prefetches
        self.f = Function()
        self.arguments: dict[Argument, Value] = {}
        self.lane = Axis("lane", lanes)
        self._plan = plan

    def argument(self, wanted: Argument) -> Value:
        if wanted not in self.arguments:
            is_pointer = isinstance(wanted, Buffer) or wanted == "order"
            self.arguments[wanted] = self.f.parameter(POINTER if is_pointer else WORD)
        return self.arguments[wanted]

    def layout(self, buffer: Buffer) -> Layout:
        return self._plan.slots[buffer].layout if buffer in self._plan.slots else Layout(buffer.shape)

    def is_far(self, buffer: Buffer) -> bool:
        return buffer in self._plan.far

    def value(self, expr: Expr, point: Point, known: dict[Expr, Value]) -> Value:
        """Emits an expression, as a vector if lanes differ. `known` remembers values at this point."""
        if expr not in known:
            known[expr] = self._computed(expr, point, known)
        return known[expr]

    def _computed(self, expr: Expr, point: Point, known: dict[Expr, Value]) -> Value:
        match expr:
            case Number(dtype, number):
                return constant(number, ELEMENTS[dtype])
            case Position(_, indices):
                return self.integer(self._bound(indices, point, known)[0], INT)
            case Inside(_, indices, sizes):
                tests = [test for test in map(self.inside, self._bound(indices, point, known), sizes) if test]
                return reduce(partial(self.f.binary, "and"), tests) if tests else constant(1, BIT)
            case Load(dtype, indices, buffer):
                stored = self._load(buffer, self._bound(indices, point, known))
                return intrinsics.cast(self.f, stored, ELEMENTS[dtype])
            case Apply(dtype, "cast", [x]):
                return intrinsics.cast(self.f, self.value(x, point, known), ELEMENTS[dtype])
            case Apply(_, "branch", [test, first, second]):
                chosen = self.value(test, point, known)
                sides = (
                    self.f.if_any(lanes, partial(self.value, side, point, dict(known)))
                    for lanes, side in ((chosen, first), (self.f.binary("xor", chosen, 1), second))
                )
                return self.f.select(chosen, *sides)
            case Apply(_, function, operands):
                return intrinsics.FUNCTIONS[function](
                    self.f, *[self.value(x, point, known) for x in operands]
                )
        raise AssertionError(f"{expr} has no value here")

    # Indices

    def _bound(self, indices: Indices, point: Point, known: dict[Expr, Value]) -> list[Index]:
        def bind(atom: Atom) -> Index:
            if isinstance(atom, Lookup):
                position = self.value(atom.position, point, known)
                return Index.of(
                    Register(self.f.minimum(self.f.maximum(position, 0), atom.extent - 1), atom.extent)
                )
            if isinstance(atom, Time):
                return Index.of(Register(self.argument("time"), atom.extent))
            assert isinstance(atom, Axis)
            return point[atom]

        return [index.substituted(bind) for index in indices]

    def integer(self, index: Index, element: str = WORD) -> Value:
        """Emits an index. One that differs between lanes is twice as fast with a 32-bit `element`."""
        total = None
        for atom, factor in index.terms.items():
            term = self._atom(atom, element)
            term = term if factor == 1 else self.f.binary("mul nsw", term, factor)
            total = term if total is None else self.f.binary("add nsw", total, term)
        if total is None:
            return constant(index.offset, element)
        return self.f.binary("add nsw", total, index.offset) if index.offset else total

    def _atom(self, atom: Atom, element: str) -> Value:
        if isinstance(atom, Division):
            dividend = self.integer(atom.dividend, INT if atom.dividend.highest < 2**31 else WORD)
            value = self.f.binary("urem" if atom.is_remainder else "udiv", dividend, atom.divisor)
        elif isinstance(atom, Register):
            value = atom.value
        else:
            return vector(range(self.lane.extent), element)
        if value.element == element:
            return value
        return self.f.convert("zext" if element == WORD else "trunc", value, element)

    def _varies(self, index: Index) -> bool:
        """Whether the index differs between lanes."""
        return any(map(self._atom_varies, index.terms))

    def _atom_varies(self, atom: Atom) -> bool:
        if isinstance(atom, Division):
            return self._varies(atom.dividend)
        return atom.value.lanes > 1 if isinstance(atom, Register) else True

    def _is_run(self, index: Index) -> bool:
        """Whether the index rises by one from lane to lane."""
        return index.terms.get(self.lane) == 1 and not self._varies(index.without(self.lane))

    def inside(self, index: Index, limit: Value | int) -> Value | None:
        """Whether 0 <= index < limit, or None if that is certain."""
        if isinstance(limit, int):
            if index.within(limit):
                return None
            if index.terms == {self.lane: 1}:
                return vector([0 <= index.offset + lane < limit for lane in range(self.lane.extent)], BIT)
        limit = limit if isinstance(limit, int) else self.f.convert("trunc", limit, INT)
        return self.f.binary("icmp ult", self.integer(index, INT), limit)

    def _clamped(self, index: Index, limit: Value | int) -> Value:
        if isinstance(limit, int) and index.within(limit):
            return self.integer(index)
        last = limit - 1 if isinstance(limit, int) else self.f.subtract(limit, 1)
        value = self.f.minimum(self.integer(index), last)
        return value if index.lowest >= 0 else self.f.maximum(value, 0)

    # Memory

    def pointer(self, buffer: Buffer, address: Index) -> Value:
        """Emits an address. The constant is added last, so that a tile's accesses share a register."""
        element = _stored_element(buffer)
        base = self.argument(buffer)
        varying = Index(0, {a: factor for a, factor in address.terms.items() if self._atom_varies(a)})
        common = Index(0, {a: factor for a, factor in address.terms.items() if a not in varying.terms})
        if common.terms:
            base = self.f.element_at(base, element, self.integer(common))
        base = self.f.element_at(base, element, address.offset)
        if varying.terms:
            narrow = max(-varying.lowest, varying.highest) < 2**31
            base = self.f.element_at(base, element, self.integer(varying, INT if narrow else WORD))
        return base

    def first_lane(self, access: Load, point: Point) -> Value:
        address = self.layout(access.buffer).address(self._bound(access.indices, point, {}))
        return self.pointer(access.buffer, address.without(self.lane))

    def _load(self, buffer: Buffer, at: list[Index]) -> Value:
        if buffer.space == "input":
            return self._load_input(buffer, at)
        return self._read(buffer, self.layout(buffer).address(at))

    def _read(self, buffer: Buffer, address: Index, mask: Value | None = None) -> Value:
        """Loads a value. A nest overwrites an element only after its last use, so loads are reused."""
        element, lanes = _stored_element(buffer), self.lane.extent
        if not self._varies(address):
            return self.f.load(self.pointer(buffer, address), element, unchanging=True)
        if not self._is_run(address):
            return self._masked(self.pointer(buffer, address), element)
        pointer = self.pointer(buffer, address.without(self.lane))
        if mask is None:
            return self.f.load(pointer, element, lanes, unchanging=True)
        return self._masked(pointer, element, mask)

    def _masked(self, pointer: Value, element: str, mask: Value | None = None) -> Value:
        return self.f.load_some(pointer, element, mask or constant(1, BIT, self.lane.extent), unchanging=True)

    def _load_input(self, buffer: Buffer, at: list[Index]) -> Value:
        """Loads from the caller's array, which has no padding, so every index is clamped or masked."""
        row, *columns = at
        mask = None
        masked = bool(columns) and self._is_run(columns[-1]) and not any(map(self._varies, at[:-1]))
        if masked:
            mask = self.inside(columns[-1], buffer.shape[-1])
        for d in range(len(columns) - masked):
            size = buffer.shape[d + 1]
            if not columns[d].within(size):
                columns[d] = Index.of(Register(self._clamped(columns[d], size), size))
        # Shuffled rows come from main memory, so ask now for the same place in a later one.
        if masked and self._prefetches:
            is_cached = cost_model.lines_in(buffer) < self._plan.cached_lines
            self.f.prefetch(
                self.in_input(buffer, row + (buffer.shape[0] if is_cached else ROWS_AHEAD), columns)
            )
        return self._read(buffer, self.layout(buffer).address([self._data_row(row), *columns]), mask)

    def in_input(self, buffer: Buffer, row: Index, columns: list[Index]) -> Value:
        address = self.layout(buffer).address([self._data_row(row), *columns])
        return self.pointer(buffer, address.without(self.lane))

    def _data_row(self, row: Index) -> Index:
        place = self.f.element_at(self.argument("order"), INT, self._clamped(row, self.argument("rows left")))
        number = self.f.load(place, INT, unchanging=True) if place.lanes == 1 else self._masked(place, INT)
        return Index.of(Register(self.f.convert("zext", number, WORD), 2**31))

    def store(
        self, place: Load, point: Point, value: Value, masks: Sequence[Value | None], *, adding: bool
    ) -> None:
        buffer, at = place.buffer, self._bound(place.indices, point, {})
        address = self.layout(buffer).address(at)
        lanes = self.lane.extent if self._varies(address) else 1
        assert lanes == 1 or self._is_run(address)
        pointer = self.pointer(buffer, address.without(self.lane))
        value = self.f.splat(intrinsics.cast(self.f, value, _stored_element(buffer)), lanes)
        if adding:
            value = self.f.add(self.f.load(pointer, value.element, lanes), value)
        if buffer.space == "output":
            limits: Sequence[Value | int] = (
                [self.argument("rows"), *buffer.shape[1:]] if buffer.has_rows else buffer.shape
            )
            masks = [*masks, *map(self.inside, at, limits)]
        needed = [mask for mask in masks if mask]
        mask = reduce(partial(self.f.binary, "and"), needed) if needed else None
        if mask is None:
            self.f.store(pointer, value)
        elif mask.lanes == 1:
            with self.f.when(mask):
                self.f.store(pointer, value)
        else:
            self.f.effect(self.f.call(f"llvm.masked.store.{value.suffix}.p0", "void", value, pointer, mask))


def _stored_element(buffer: Buffer) -> str:
    return BYTE if buffer.dtype == "bool" else ELEMENTS[buffer.dtype]
