"""The one emitter of loops: any stage becomes a function of vector code."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from netsharp.backends.native import arithmetic, costs
from netsharp.backends.native.arithmetic import ELEMENTS
from netsharp.backends.native.builder import BYTE, REAL, WORD, Value, Variable, constant
from netsharp.backends.native.evaluation import Evaluator, Point, Register
from netsharp.backends.native.index import Axis, Index
from netsharp.backends.native.loops import Loops
from netsharp.backends.native.memory import MemoryPlan
from netsharp.backends.native.nests import Expr, Folded, Load, Nest, Number, Store, loads
from netsharp.backends.native.stages import Skip, Split, Stage, ignores_zero_sums, is_turned, vector_operands
from netsharp.backends.native.target import CACHE_LINE, Target

UNROLLED_EPILOGUE_CYCLES = 110
"""A tile whose epilogue costs more is finished row by row, in a loop, to keep the code small."""
ROWS_IN_A_BLOCK = 32
UNROLLED_STEPS = 128


def emit_stage(stage: Stage, plan: MemoryPlan, target: Target) -> Evaluator:
    """The stage's function, with the arguments that it wants."""
    evaluator = Evaluator(plan, target.lanes, stage.prefetches)
    _Kernel(stage, evaluator, target).emit()
    return evaluator


class _Kernel:
    def __init__(self, stage: Stage, evaluator: Evaluator, target: Target) -> None:
        self.stage, self.nest, self.lanes = stage, stage.nest, target.lanes
        self.e, self.f = evaluator, evaluator.f
        self._target = target
        self.loops = Loops(stage, evaluator)
        if stage.lookahead:
            self._tiles_done = self.f.stack(WORD, 1)
            self.f.store(self._tiles_done, constant(0))
        self._lane = Index.of(evaluator.lane)
        self._folded = [expr for expr in self.nest.epilogue() if isinstance(expr, Folded)]

    def emit(self) -> None:
        stage, nest = self.stage, self.nest
        if nest.scatters:
            _Kernel(_clearing(stage), self.e, self._target).emit()
        inside = self._axes_inside_panels()
        with ExitStack() as loops:
            point = self.loops.enter(
                loops, [a for a in nest.axes if a != stage.vector_axis and a not in inside]
            )
            if nest.part:
                point[nest.part] = self.loops.part
            for columns in self._vector_tiles(point):
                with ExitStack() as panel_loops:
                    fixed = self.loops.enter(panel_loops, inside[:-1])
                    self._rows([{**column, **fixed} for column in columns], inside[-1] if inside else None)

    def _axes_inside_panels(self) -> list[Axis]:
        """A panel stays in cache while the loops that reuse it pass by. The tile's rows are last."""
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
            with self.loops.each_nonzero(skip, columns[0]) as row:
                self._tile([_moved(columns, axis, row)])
        elif skip and self.stage.is_blocked:
            for start, height in self.loops.tiles(axis, ROWS_IN_A_BLOCK):
                self._block(columns, axis, skip, start, height)
        else:
            size = costs.tile_rows(self.stage, len(columns), self._target.registers)
            for start, height in self.loops.tiles(axis, size):
                self._tile([_moved(columns, axis, start + row) for row in range(height)])

    def _vector_tiles(self, point: Point) -> Iterator[list[Point]]:
        axis = self.stage.vector_axis
        if axis is None:
            yield [point]
            return
        for start, size in self.loops.tiles(axis, self.stage.vectors * self.lanes):
            yield [{**point, axis: start + column + self._lane} for column in range(0, size, self.lanes)]

    def _look_ahead(self) -> None:
        ahead, f = self.stage.lookahead, self.f
        if ahead is None:
            return
        number = f.load(self._tiles_done, WORD)
        f.store(self._tiles_done, f.add(number, 1))
        reader, (rows, columns) = Loops(ahead.reader, self.e), ahead.reader.nest.axes
        pieces = ahead.reader.span(rows) * ahead.pieces
        with f.when(f.compare("lt", number, pieces)):
            row, piece = divmod(Index.of(Register(number, pieces)), ahead.pieces)
            start = self.e.in_next_batch(ahead.load.buffer, reader.first(rows) + row, [reader.first(columns)])
            start = f.element_at(start, BYTE, self.e.integer(piece * (ahead.lines * CACHE_LINE)))
            for line in range(ahead.lines):
                self.e.prefetch(f.element_at(start, BYTE, line * CACHE_LINE))

    # Tiles

    def _tile(self, tile: list[list[Point]]) -> None:
        points = [point for row in tile for point in row]
        self._look_ahead()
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
        axis = self.stage.vector_axis
        own = self.loops.own_lanes(axis, point[axis]) if axis else None
        for store, value in zip(self.nest.stores, values, strict=True):
            mask = own
            # Where the axis shares a dimension with others, its spare lanes lie on places that count.
            if axis and store.place.indices[-1] != Index.of(axis):
                live = self.e.inside(point[axis], axis.extent)
                if live and self.nest.scatters:
                    value = self.f.select(live, value, 0)
                elif live:
                    mask = self.f.binary("and", own, live) if own else live
            self.e.store(store.place, point, value, mask, adding=self.nest.scatters)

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

    def _hoist(self, points: list[Point]) -> None:
        """Load what the reduction doesn't vary before its loops, where the builder will find it again."""
        assert self.nest.reduction
        for load in loads(self.nest.term()):
            if set(load.axes).isdisjoint(self.nest.reduction.axes):
                for point in points:
                    self.e.value(load, point, {})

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
        self._hoist(points)
        looped = list(self.nest.reduction.axes)
        # A kernel's few cells are not worth a loop.
        unrolled: list[dict[Axis, Index]] = [{}]
        while looped and not skip and not looped[-1].is_batch and not self.stage.is_split(looped[-1]):
            terms = len(unrolled) * looped[-1].extent
            if terms > costs.SHORT_SUM or terms * len(points) > UNROLLED_STEPS:
                break
            axis = looped.pop()
            unrolled = [{axis: Index(k), **rest} for k in range(axis.extent) for rest in unrolled]
        with ExitStack() as loops:
            inner = self.loops.enter(loops, looped[:-1] if skip else looped, totals)
            if skip:
                inner[skip.axis] = loops.enter_context(
                    self.loops.each_nonzero(skip, {**points[0], **inner}, totals)
                )
            for cell in unrolled:
                self._add_terms(totals, points, inner | cell, None)
        return [total.value for total in totals]

    def _block(self, columns: list[Point], axis: Axis, skip: Skip, first: Index, height: int) -> None:
        """Rows that skip different terms share no registers, but they can share the first cache."""
        width, block = len(columns), (columns, axis, skip, first, height)
        if self.stage.span(skip.axis) == skip.width:
            start = self.loops.first(skip.axis)
            with self._scanned_rows(*block, start, every=not ignores_zero_sums(self.nest)) as (row, found):
                points, totals = _moved(columns, axis, first + row), self._totals(width)
                self._add_found(totals, points, skip, start, found)
                self._finish_tile([points], [total.value for total in totals])
            return
        spill = _Spill(self.e, REAL, height * width)
        with self.loops.count(height * width) as slot:
            spill.put(slot, constant(0, REAL, self.lanes))
        with (
            self.loops.each(skip.axis, skip.width) as start,
            self._scanned_rows(*block, start) as (row, found),
        ):
            totals = [Variable(spill.get(row * width + column)) for column in range(width)]
            self._add_found(totals, _moved(columns, axis, first + row), skip, start, found)
            for column, total in enumerate(totals):
                spill.put(row * width + column, total.value)
        with self.loops.steps(axis, first, height) as at:
            sums = [spill.get((at + first * -1) * width + column) for column in range(width)]
            self._finish_tile([_moved(columns, axis, at)], sums)

    @contextmanager
    def _scanned_rows(
        self,
        columns: list[Point],
        axis: Axis,
        skip: Skip,
        first: Index,
        height: int,
        start: Index,
        every: bool = False,
    ) -> Iterator[tuple[Index, Value]]:
        """The block's rows that have a non-zero in this scan, or every row, each with its bits.

        All are scanned first, so that the processor has the next bits at hand after it has mispredicted.
        """
        f, scans = self.f, self.f.stack(WORD, height)
        corner = {**columns[0], axis: first, skip.axis: start}
        scan = self.loops.scan_across if skip.across else self.loops.scan_along
        chosen = self.loops.real_bits(axis, first, height)
        occupied = scan(skip, corner, axis, height, scans)
        with self.loops.each_bit(chosen if every else f.binary("and", chosen, occupied), height) as number:
            self._look_ahead()
            yield number, f.load(f.element_at(scans, WORD, self.e.integer(number)), WORD)

    def _add_found(
        self, totals: list[Variable], points: list[Point], skip: Skip, start: Index, found: Value
    ) -> None:
        with self.loops.each_bit(found, skip.width, totals) as bit:
            self._add_terms(totals, points, {skip.axis: start + bit}, None)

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
        with self.loops.count(len(tile)) as row:
            for column, point in enumerate(_moved(tile[0], row_axis, tile[0][0][row_axis] + row)):
                self._finish(point, dict.fromkeys(self._folded, spill.get(row * width + column)))

    def _fold(self, point: Point) -> Value:
        """One vector of results, each reduced along a contiguous axis."""
        assert self.nest.reduction and self.stage.folded_axis
        reducer, axis = self.nest.reduction.reducer, self.stage.vector_axis
        if axis is None:
            folded = arithmetic.fold_lanes(self.f, reducer, self._lane_totals([point]) * self.lanes)
            return self.f.pure(f"extractelement {folded}, i32 0", folded.element)
        together = costs.SUMS_SIDE_BY_SIDE if self.stage.folded_axis.extent > self.lanes else 1
        spill = _Spill(self.e, ELEMENTS[self.nest.reduction.term.dtype], self.lanes)
        with self.loops.count(self.lanes // together) as group:
            rows = [group * together + row for row in range(together)]
            points: list[Point] = [{**point, axis: point[axis].without(self.e.lane) + row} for row in rows]
            for row, total in zip(rows, self._lane_totals(points), strict=True):
                spill.put(row, total)
        return arithmetic.fold_lanes(self.f, reducer, [spill.get(Index(row)) for row in range(self.lanes)])

    def _lane_totals(self, points: list[Point]) -> list[Value]:
        along = self.stage.folded_axis
        assert self.nest.reduction and along
        totals = self._totals(len(points))

        self._hoist(points)
        with ExitStack() as stack:
            inner = self.loops.enter(
                stack, [axis for axis in self.nest.reduction.axes if axis != along], totals
            )
            for at, mask in self.loops.vectors(along, totals):
                self._add_terms(totals, points, {**inner, along: at}, mask)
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
    return Stage(nest, scatter.lanes, axes[-1] if axes else None, vectors=4, split=split)


def _moved(points: list[Point], axis: Axis, to: Index) -> list[Point]:
    return [{**point, axis: to} for point in points]
