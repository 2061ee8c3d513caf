"""Reductions, with their running totals in registers."""

from collections.abc import Callable
from contextlib import ExitStack
from math import prod

from netsharp.backends.native import costs
from netsharp.backends.native.evaluation import Evaluator, Point
from netsharp.backends.native.index import Axis, Index
from netsharp.backends.native.loops import Loops
from netsharp.backends.native.nests import loads
from netsharp.backends.native.skipping import Scans
from netsharp.backends.native.stages import Stage
from netsharp.llvm import intrinsics as arithmetic
from netsharp.llvm.builder import Value, Variable
from netsharp.llvm.intrinsics import ELEMENTS

UNROLLED_STEPS = 128


class Sums:
    def __init__(self, stage: Stage, evaluator: Evaluator, loops: Loops, scans: Scans) -> None:
        assert stage.nest.reduction
        self._stage, self._reduction, self._lanes = stage, stage.nest.reduction, stage.lanes
        self._e, self._f, self._loops, self._scans = evaluator, evaluator.f, loops, scans

    def start(self, count: int) -> list[Variable]:
        start = arithmetic.identity(
            self._reduction.reducer, ELEMENTS[self._reduction.term.dtype], self._lanes
        )
        return [Variable(start) for _ in range(count)]

    def _hoist(self, points: list[Point]) -> None:
        """Load what the reduction doesn't vary before its loops, where the builder will find it again."""
        for load in loads(self._reduction.subexpressions):
            if set(load.axes).isdisjoint(self._reduction.axes):
                for point in points:
                    self._e.value(load, point, {})

    def add_terms(
        self, totals: list[Variable], points: list[Point], inner: Point, mask: Value | None
    ) -> None:
        for total, point in zip(totals, points, strict=True):
            term = self._e.value(self._reduction.term, {**point, **inner}, {})
            new = arithmetic.FUNCTIONS[self._reduction.reducer](self._f, term, total.value)
            total.value = self._f.select(mask, new, total.value) if mask else new

    def tile(self, points: list[Point], each_step: Callable[[Point], None]) -> list[Value]:
        """The register tile: a vector of totals for each point."""
        totals, skip = self.start(len(points)), self._stage.skip
        self._hoist(points)
        looped = list(self._reduction.axes)
        # A kernel's few cells are not worth a loop.
        unrolled: list[dict[Axis, Index]] = [{}]
        while looped and not skip and not looped[-1].is_batch and not self._stage.share(looped[-1]):
            terms = len(unrolled) * looped[-1].extent
            if terms > costs.SHORT_SUM or terms * len(points) > UNROLLED_STEPS:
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

    def fold_all(self, point: Point) -> Value:
        """One result, reduced along a contiguous axis."""
        folded = self._fold_lanes(self._lane_totals([point]) * self._lanes)
        return self._f.pure(f"extractelement {folded}, i32 0", folded.element) if self._lanes > 1 else folded

    def fold(self, rows: list[Point]) -> Callable[[Index], Value]:
        """The same for a vector of results in each row of a tile. Gives them by the row's number."""
        axis, lanes = self._stage.vector_axis, self._lanes
        assert axis
        is_long = len(rows) > 1 or prod(over.extent for over in self._reduction.axes) > lanes
        together = min(lanes, costs.SUMS_SIDE_BY_SIDE) if is_long else 1
        spill = Spill(self._e, ELEMENTS[self._reduction.term.dtype], lanes * len(rows))
        first = rows[0][axis].without(self._e.lane)
        with self._loops.steps(axis, first, lanes // together, together) as start:  # the rest is padding
            columns = [start - first + column for column in range(together)]
            points: list[Point] = [
                {**row, axis: row[axis].without(self._e.lane) + at} for row in rows for at in columns
            ]
            places = [at + number * lanes for number in range(len(rows)) for at in columns]
            for place, total in zip(places, self._lane_totals(points), strict=True):
                spill.put(place, total)
        return lambda row: self._fold_lanes([spill.get(row * lanes + at) for at in range(lanes)])

    def _fold_lanes(self, square: list[Value]) -> Value:
        return arithmetic.fold_lanes(self._f, self._reduction.reducer, square)

    def _lane_totals(self, points: list[Point]) -> list[Value]:
        along = self._stage.folded_axis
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
        self._e, self._element, self._lanes = evaluator, element, evaluator.lane.extent
        self._base = evaluator.f.stack(element, count * self._lanes)

    def _at(self, number: Index) -> Value:
        return self._e.f.element_at(self._base, self._element, self._e.integer(number * self._lanes))

    def put(self, number: Index, value: Value) -> None:
        self._e.f.store(self._at(number), value)

    def get(self, number: Index) -> Value:
        return self._e.f.load(self._at(number), self._element, self._lanes)
