"""Reductions, with their running totals in registers."""

from collections.abc import Callable
from contextlib import ExitStack

from netsharp.backends.native import arithmetic, costs
from netsharp.backends.native.arithmetic import ELEMENTS
from netsharp.backends.native.builder import Value, Variable
from netsharp.backends.native.evaluation import Evaluator, Point
from netsharp.backends.native.index import Axis, Index
from netsharp.backends.native.loops import Loops
from netsharp.backends.native.nests import loads
from netsharp.backends.native.skipping import Scans
from netsharp.backends.native.stages import Stage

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

    def fold(self, point: Point) -> Value:
        """One vector of results, each reduced along a contiguous axis."""
        assert self._stage.folded_axis
        reducer, axis = self._reduction.reducer, self._stage.vector_axis
        if axis is None:
            folded = arithmetic.fold_lanes(self._f, reducer, self._lane_totals([point]) * self._lanes)
            return (
                self._f.pure(f"extractelement {folded}, i32 0", folded.element) if self._lanes > 1 else folded
            )
        together = costs.SUMS_SIDE_BY_SIDE if self._stage.folded_axis.extent > self._lanes else 1
        spill = Spill(self._e, ELEMENTS[self._reduction.term.dtype], self._lanes)
        with self._loops.count(self._lanes // together) as group:
            rows = [group * together + row for row in range(together)]
            points: list[Point] = [{**point, axis: point[axis].without(self._e.lane) + row} for row in rows]
            for row, total in zip(rows, self._lane_totals(points), strict=True):
                spill.put(row, total)
        return arithmetic.fold_lanes(self._f, reducer, [spill.get(Index(row)) for row in range(self._lanes)])

    def _lane_totals(self, points: list[Point]) -> list[Value]:
        along = self._stage.folded_axis
        assert along
        totals = self.start(len(points))

        self._hoist(points)
        with ExitStack() as stack:
            inner = self._loops.enter(stack, [axis for axis in self._reduction.axes if axis != along], totals)
            for at, mask in self._loops.vectors(along, totals):
                self.add_terms(totals, points, {**inner, along: at}, mask)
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
