"""The inner loops of reductions, which keep their running totals in registers."""

from collections.abc import Callable
from contextlib import ExitStack
from math import prod

from netsharp.backends.native import cost_model
from netsharp.backends.native.codegen.expressions import Evaluator, Point
from netsharp.backends.native.codegen.loops import Loops, NonzeroLoops
from netsharp.backends.native.ir.index import Axis, Index
from netsharp.backends.native.ir.nests import loads
from netsharp.backends.native.ir.stages import Stage
from netsharp.llvm import intrinsics
from netsharp.llvm.builder import Value, Variable
from netsharp.llvm.intrinsics import ELEMENTS

UNROLLED_STEPS = 128


class Reductions:
    def __init__(self, stage: Stage, evaluator: Evaluator, loops: Loops, scans: NonzeroLoops) -> None:
        assert stage.nest.reduction
        self._stage, self._reduction, self._lanes = stage, stage.nest.reduction, stage.lanes
        self._evaluator, self._f, self._loops, self._scans = evaluator, evaluator.f, loops, scans

    def start(self, count: int) -> list[Variable]:
        start = intrinsics.identity(
            self._reduction.reducer, ELEMENTS[self._reduction.term.dtype], self._lanes
        )
        return [Variable(start) for _ in range(count)]

    def _hoist(self, points: list[Point]) -> None:
        """Loads the reduction's invariants before its loops, where the IR builder finds them again."""
        for load in loads(self._reduction.subexpressions):
            if set(load.axes).isdisjoint(self._reduction.axes):
                for point in points:
                    self._evaluator.value(load, point, {})

    def add_terms(
        self, totals: list[Variable], points: list[Point], inner: Point, mask: Value | None
    ) -> None:
        for total, point in zip(totals, points, strict=True):
            term = self._evaluator.value(self._reduction.term, {**point, **inner}, {})
            new = intrinsics.FUNCTIONS[self._reduction.reducer](self._f, term, total.value)
            total.value = self._f.select(mask, new, total.value) if mask else new

    def tile(self, points: list[Point], each_step: Callable[[Point], None]) -> list[Value]:
        """Emits the register tile, and gives a vector of totals for each point."""
        totals, skip = self.start(len(points)), self._stage.skip
        self._hoist(points)
        looped = list(self._reduction.axes)
        # A kernel's few cells are not worth a loop.
        unrolled: list[dict[Axis, Index]] = [{}]
        while looped and not skip and not looped[-1].is_batch and not self._stage.share(looped[-1]):
            terms = len(unrolled) * looped[-1].extent
            if terms > cost_model.SHORT_SUM or terms * len(points) > UNROLLED_STEPS:
                break
            axis = looped.pop()
            unrolled = [{axis: Index(k), **rest} for k in range(axis.extent) for rest in unrolled]
        with ExitStack() as loops:
            inner = self._loops.enter(loops, looped[:-1] if skip else looped, totals)
            if skip:
                inner[skip.axis] = loops.enter_context(
                    self._scans.each_nonzero(skip, {**points[0], **inner}, totals)
                )
            if looped:
                each_step(inner | unrolled[0])
            for cell in unrolled:
                self.add_terms(totals, points, inner | cell, None)
        return [total.value for total in totals]

    def horizontal(self, point: Point) -> Value:
        """Gives one result, reduced in vectors along a contiguous axis and then across the lanes."""
        total = self._reduce_lanes(self._lane_totals([point]) * self._lanes)
        return self._f.pure(f"extractelement {total}, i32 0", total.element) if self._lanes > 1 else total

    def horizontal_tile(self, rows: list[Point]) -> Callable[[Index], Value]:
        """Does the same for a vector of results in each row of a tile, and gives them by the row's number."""
        axis, lanes = self._stage.vector_axis, self._lanes
        assert axis
        is_long = len(rows) > 1 or prod(over.extent for over in self._reduction.axes) > lanes
        together = min(lanes, cost_model.SUMS_SIDE_BY_SIDE) if is_long else 1
        spill = Spill(self._evaluator, ELEMENTS[self._reduction.term.dtype], lanes * len(rows))
        first = rows[0][axis].without(self._evaluator.lane)
        with self._loops.steps(axis, first, lanes // together, together) as start:  # the rest is padding
            columns = [start - first + column for column in range(together)]
            points: list[Point] = [
                {**row, axis: row[axis].without(self._evaluator.lane) + at} for row in rows for at in columns
            ]
            places = [at + number * lanes for number in range(len(rows)) for at in columns]
            for place, total in zip(places, self._lane_totals(points), strict=True):
                spill.put(place, total)
        return lambda row: self._reduce_lanes([spill.get(row * lanes + at) for at in range(lanes)])

    def _reduce_lanes(self, square: list[Value]) -> Value:
        return intrinsics.reduce_lanes(self._f, self._reduction.reducer, square)

    def _lane_totals(self, points: list[Point]) -> list[Value]:
        along = self._stage.horizontal_axis
        assert along
        totals, others = self.start(len(points)), [axis for axis in self._reduction.axes if axis != along]
        # A batch is only a few vectors, and their number varies, so it makes a poor innermost loop.
        outer_axes, inner_axes = ([], others) if along.is_batch else (others, [])
        self._hoist(points)
        with ExitStack() as outside:
            outer = self._loops.enter(outside, outer_axes, totals)
            for at, mask in self._loops.vectors(along, totals):
                with ExitStack() as inside:
                    inner = self._loops.enter(inside, inner_axes, totals)
                    self.add_terms(totals, points, {**outer, **inner, along: at}, mask)
        return [total.value for total in totals]


class Spill:
    """Vectors on the stack, where a loop can index them."""

    def __init__(self, evaluator: Evaluator, element: str, count: int) -> None:
        self._evaluator, self._element, self._lanes = evaluator, element, evaluator.lane.extent
        self._base = evaluator.f.stack(element, count * self._lanes)

    def _at(self, number: Index) -> Value:
        return self._evaluator.f.element_at(
            self._base, self._element, self._evaluator.integer(number * self._lanes)
        )

    def put(self, number: Index, value: Value) -> None:
        self._evaluator.f.store(self._at(number), value)

    def get(self, number: Index) -> Value:
        return self._evaluator.f.load(self._at(number), self._element, self._lanes)
