"""The one emitter of loops: any stage becomes a function of vector code."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import prod

from netsharp.backends.native import arithmetic, costs
from netsharp.backends.native.arithmetic import ELEMENTS
from netsharp.backends.native.builder import REAL, WORD, Value, Variable, constant
from netsharp.backends.native.evaluation import Evaluator, Point, Register
from netsharp.backends.native.index import Axis, Index
from netsharp.backends.native.memory import MemoryPlan
from netsharp.backends.native.nests import Expr, Folded, Load, Nest, Number, Store
from netsharp.backends.native.stages import Skip, Split, Stage, is_turned, vector_operands
from netsharp.backends.native.target import Target

UNROLLED_EPILOGUE_CYCLES = 110
"""A tile whose epilogue costs more is finished row by row, in a loop, to keep the code small."""
SUMS_SIDE_BY_SIDE = 4
"""A long sum waits on its own additions, so several run together."""
UNROLLED_TERMS = 9
UNROLLED_STEPS = 128


def emit_stage(stage: Stage, plan: MemoryPlan, target: Target) -> Evaluator:
    """The stage's function, with the arguments that it wants."""
    evaluator = Evaluator(plan, target.lanes)
    _Kernel(stage, evaluator, target).emit()
    return evaluator


class _Kernel:
    def __init__(self, stage: Stage, evaluator: Evaluator, target: Target) -> None:
        self.stage, self.nest, self.lanes = stage, stage.nest, target.lanes
        self.e, self.f = evaluator, evaluator.f
        self._target = target
        self._lane = Index.of(evaluator.lane)
        self._folded = [expr for expr in self.nest.epilogue() if isinstance(expr, Folded)]

    def emit(self) -> None:
        stage, nest = self.stage, self.nest
        if nest.scatters:
            _Kernel(_clearing(stage), self.e, self._target).emit()
        inside = self._axes_inside_panels()
        with ExitStack() as loops:
            point = self._enter(loops, [a for a in nest.axes if a != stage.vector_axis and a not in inside])
            if nest.part:
                point[nest.part] = Index.of(Register(self.e.argument("part"), nest.part.extent))
            for columns in self._vector_tiles(point):
                with ExitStack() as panel_loops:
                    fixed = self._enter(panel_loops, inside[:-1])
                    self._rows([{**column, **fixed} for column in columns], inside[-1] if inside else None)

    def _axes_inside_panels(self) -> list[Axis]:
        """A panel of vectors stays in cache while the loops that reuse it pass by. The tile's rows are last."""
        stage, nest = self.stage, self.nest
        in_panels = any(self.e.layout(access.buffer).panels for access in nest.writes())
        if stage.row_axis is None or not (nest.reduction or stage.transposes or stage.skip or in_panels):
            return []
        others = [axis for axis in nest.axes[:-1] if axis != stage.row_axis and not axis.is_batch]
        reusing = [axis for axis in others if all(axis not in load.axes for load in vector_operands(nest))]
        return [*(reusing if costs.is_product(stage) else []), stage.row_axis]

    def _rows(self, columns: list[Point], axis: Axis | None) -> None:
        skip = self.stage.skip
        if axis is None:
            self._tile([columns])
        elif skip and skip.axis == axis:
            with self._each_nonzero(skip, columns[0]) as row:
                self._tile([_moved(columns, axis, row)])
        else:
            for start, height in self._tiles(axis, self._height(axis, len(columns))):
                self._tile([_moved(columns, axis, start + row) for row in range(height)])

    def _height(self, axis: Axis, vectors: int) -> int:
        stage = self.stage
        if stage.transposes:
            return self.lanes
        if not self.nest.reduction or stage.skip:
            return 1
        terms = prod(axis.extent for axis in self.nest.reduction.axes)
        if costs.is_product(stage):
            return costs.best_rows(stage.span(axis), vectors, terms, self._target.registers)
        wanted = SUMS_SIDE_BY_SIDE // vectors if terms > UNROLLED_TERMS else 1
        return max(height for height in range(1, max(wanted, 1) + 1) if stage.span(axis) % height == 0)

    # Loops

    def _enter(
        self, loops: ExitStack, axes: Sequence[Axis], carrying: Sequence[Variable] = ()
    ) -> dict[Axis, Index]:
        return {axis: loops.enter_context(self._each(axis, 1, carrying)) for axis in axes}

    @contextmanager
    def _count(
        self, most: int, carrying: Sequence[Variable] = (), live: Value | None = None
    ) -> Iterator[Index]:
        """A loop of `most` rounds, or of `live` if that is given, which is then no more."""
        if most == 1 and live is None:
            yield Index()
        else:
            with self.f.loop(live or most, carrying) as counter:
                yield Index.of(Register(counter, most))

    def _first(self, axis: Axis) -> Index:
        split = self.stage.split
        if split and axis == split.axis:
            return Index.of(Register(self.e.argument("part"), split.parts)) * split.share
        return Index()

    @contextmanager
    def _each(
        self, axis: Axis, step: int = 1, carrying: Sequence[Variable] = (), skipped: int = 0
    ) -> Iterator[Index]:
        """Whole steps over this part's share of the axis, or as many as hold live rows."""
        first = self._first(axis) + skipped
        most, live = (self.stage.span(axis) - skipped) // step, None
        if axis.is_batch and (most > 1 or first != Index()):
            left = self.f.subtract(self.e.argument("rows"), self.e.integer(first))
            live = self.f.minimum(self.f.binary("sdiv", self.f.add(left, step - 1), step), most)
        with self._count(most, carrying, live) as i:
            yield first + i * step

    def _tiles(self, axis: Axis, size: int) -> Iterator[tuple[Index, int]]:
        """The start and size of the tiles in a loop, and then of the smaller one that is left, if any."""
        span = self.stage.span(axis)
        rest = span % size
        if span >= size:
            with self._each(axis, size) as start:
                yield start, size
        if rest:
            with self._each(axis, rest, skipped=span - rest) as start:
                yield start, rest

    def _vector_tiles(self, point: Point) -> Iterator[list[Point]]:
        axis = self.stage.vector_axis
        if axis is None:
            yield [point]
            return
        for start, size in self._tiles(axis, self.stage.vectors * self.lanes):
            yield [{**point, axis: start + column + self._lane} for column in range(0, size, self.lanes)]

    def _live_extent(self, axis: Axis) -> Value | int:
        return self.e.argument("rows") if axis.is_batch else axis.extent

    @contextmanager
    def _each_nonzero(self, skip: Skip, point: Point, carrying: Sequence[Variable] = ()) -> Iterator[Index]:
        f, width = self.f, skip.width
        with self._each(skip.axis, width, carrying) as start:
            values = f.load(self.e.first_lane(skip.load, {**point, skip.axis: start}), REAL, width)
            found = f.convert("bitcast", f.binary("fcmp une", values, 0), f"i{width}", 1)
            found = found if found.element == WORD else f.convert("zext", found, WORD)
            # Bits past the end of the axis come from padding.
            surplus = f.maximum(f.subtract(self.e.integer(start + 64), self._live_extent(skip.axis)), 0)
            bits = Variable(f.binary("and", found, f.binary("lshr", constant(-1), surplus)))
            with f.while_(lambda: f.binary("icmp ne", bits.value, 0), [bits, *carrying]):
                yield start + Index.of(Register(f.intrinsic("cttz", bits.value, constant(1, "i1")), width))
                bits.value = f.binary("and", bits.value, f.subtract(bits.value, 1))

    # Tiles

    def _tile(self, tile: list[list[Point]]) -> None:
        points = [point for row in tile for point in row]
        if self.stage.transposes:
            self._transposing_tile(points)
        elif self.stage.folded_axis:
            self._finish(points[0], dict.fromkeys(self._folded, self._fold(points[0])))
        elif self.nest.reduction:
            self._finish_tile(tile, self._accumulate(points))
        else:
            for point in points:
                self._finish(point, {})

    def _finish(self, point: Point, known: dict[Expr, Value]) -> None:
        # Every value comes before any store, which may be over something that the values read.
        values = [self.e.value(store.value, point, known) for store in self.nest.stores]
        for store, value in zip(self.nest.stores, values, strict=True):
            axis = self.stage.vector_axis
            # A scatter's spare lanes lie on places that count.
            if self.nest.scatters and axis and (live := self.e.inside(point[axis], axis.extent)):
                value = self.f.select(live, value, 0)
            self.e.store(store.place, point, value, adding=self.nest.scatters)

    def _transposing_tile(self, rows: list[Point]) -> None:
        across, down = self.stage.vector_axis, self.stage.row_axis
        assert across and down
        corner = rows[0]
        turned: list[Point] = [
            {**corner, across: corner[across].without(self.e.lane) + column, down: corner[down] + self._lane}
            for column in range(self.lanes)
        ]
        squares = {
            load: arithmetic.transposed(self.f, [self.e.value(load, point, {}) for point in turned])
            for load in self.nest.reads()
            if is_turned(load, across, down, self.lanes)
        }
        for row, point in enumerate(rows[: down.extent]):
            self._finish(point, {load: square[row] for load, square in squares.items()})

    def _totals(self, count: int) -> list[Variable]:
        reduction = self.nest.reduction
        assert reduction
        start = arithmetic.identity(reduction.reducer, ELEMENTS[reduction.term.dtype], self.lanes)
        return [Variable(start) for _ in range(count)]

    def _add_terms(
        self, totals: list[Variable], points: list[Point], inner: Point, mask: Value | None
    ) -> None:
        reduction = self.nest.reduction
        assert reduction
        for total, point in zip(totals, points, strict=True):
            term = self.e.value(reduction.term, {**point, **inner}, {})
            new = arithmetic.FUNCTIONS[reduction.reducer](self.f, term, total.value)
            total.value = self.f.select(mask, new, total.value) if mask else new

    def _accumulate(self, points: list[Point]) -> list[Value]:
        """The register tile: a vector of totals for each point."""
        assert self.nest.reduction
        totals, skip = self._totals(len(points)), self.stage.skip
        looped = list(self.nest.reduction.axes)
        # A kernel's few cells are not worth a loop.
        unrolled: list[dict[Axis, Index]] = [{}]
        while looped and not skip and not looped[-1].is_batch:
            terms = len(unrolled) * looped[-1].extent
            if terms > UNROLLED_TERMS or terms * len(points) > UNROLLED_STEPS:
                break
            axis = looped.pop()
            unrolled = [{axis: Index(k), **rest} for k in range(axis.extent) for rest in unrolled]
        with ExitStack() as loops:
            inner = self._enter(loops, looped[:-1] if skip else looped, totals)
            if skip:
                inner[skip.axis] = loops.enter_context(
                    self._each_nonzero(skip, {**points[0], **inner}, totals)
                )
            for cell in unrolled:
                self._add_terms(totals, points, inner | cell, None)
        return [total.value for total in totals]

    def _finish_tile(self, tile: list[list[Point]], totals: list[Value]) -> None:
        row_axis, width = self.stage.row_axis, len(tile[0])
        if len(tile) == 1 or len(totals) * costs.epilogue_cycles(self.stage) <= UNROLLED_EPILOGUE_CYCLES:
            for point, total in zip((point for row in tile for point in row), totals, strict=True):
                self._finish(point, dict.fromkeys(self._folded, total))
            return
        assert row_axis
        spill = _Spill(self.e, totals[0].element, len(totals))
        for number, total in enumerate(totals):
            spill.put(Index(number), total)
        with self._count(len(tile)) as row:
            for column, point in enumerate(_moved(tile[0], row_axis, tile[0][0][row_axis] + row)):
                self._finish(point, dict.fromkeys(self._folded, spill.get(row * width + column)))

    def _fold(self, point: Point) -> Value:
        """One vector of results, each reduced along a contiguous axis."""
        assert self.nest.reduction and self.stage.folded_axis
        reducer, axis = self.nest.reduction.reducer, self.stage.vector_axis
        if axis is None:
            folded = arithmetic.fold_lanes(self.f, reducer, self._lane_totals([point]) * self.lanes)
            return self.f.pure(f"extractelement {folded}, i32 0", folded.element)
        together = SUMS_SIDE_BY_SIDE if self.stage.folded_axis.extent > 2 * self.lanes else 1
        spill = _Spill(self.e, ELEMENTS[self.nest.reduction.term.dtype], self.lanes)
        with self._count(self.lanes // together) as group:
            rows = [group * together + row for row in range(together)]
            points: list[Point] = [{**point, axis: point[axis].without(self.e.lane) + row} for row in rows]
            for row, total in zip(rows, self._lane_totals(points), strict=True):
                spill.put(row, total)
        return arithmetic.fold_lanes(self.f, reducer, [spill.get(Index(row)) for row in range(self.lanes)])

    def _lane_totals(self, points: list[Point]) -> list[Value]:
        along = self.stage.folded_axis
        assert self.nest.reduction and along
        totals = self._totals(len(points))

        def add(start: Index) -> None:
            at = start + self._lane
            self._add_terms(totals, points, {**inner, along: at}, self.e.inside(at, self._live_extent(along)))

        with ExitStack() as loops:
            others = [axis for axis in self.nest.reduction.axes if axis != along]
            inner = self._enter(loops, others, totals)
            whole, rest = divmod(along.extent, self.lanes)
            if along.is_batch or not rest:
                with self._each(along, self.lanes, totals) as start:
                    add(start)
            else:
                if whole:
                    with self._count(whole, totals) as i:
                        add(i * self.lanes)
                add(Index(whole * self.lanes))
        return [total.value for total in totals]


class _Spill:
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


def _clearing(scatter: Stage) -> Stage:
    """Zeros for the places that a part of the scatter is about to add to."""
    (place,) = scatter.nest.writes()
    axes = tuple(Axis(f"c{d}", size) for d, size in enumerate(place.buffer.shape))
    whole = Load(place.dtype, tuple(map(Index.of, axes)), place.buffer)
    nest = Nest(axes, [Store(whole, Number(place.dtype, 0))])
    owned = scatter.owned(place) if scatter.split else None
    split = Split(axes[owned[0]], owned[1]) if owned else None
    in_vectors = axes and not (split and split.axis == axes[-1] and split.share % scatter.lanes)
    return Stage(nest, scatter.lanes, axes[-1] if in_vectors else None, vectors=4, split=split)


def _moved(points: list[Point], axis: Axis, to: Index) -> list[Point]:
    return [{**point, axis: to} for point in points]
