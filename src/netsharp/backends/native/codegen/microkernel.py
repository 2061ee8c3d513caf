"""The microkernel generator, which turns any stage into a function of vector code.

There is no library of kernels. A stage's loops are emitted round one tile, which is a register tile of sums,
a tile of horizontal reductions, a square that is transposed, or a plain row of vectors.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from math import prod

from netsharp.backends.native import cost_model
from netsharp.backends.native.codegen.expressions import Evaluator, Point
from netsharp.backends.native.codegen.loops import Loops, NonzeroLoops
from netsharp.backends.native.codegen.prefetch import Prefetches
from netsharp.backends.native.ir.index import Axis, Index
from netsharp.backends.native.ir.nests import Expr, Load, Nest, Number, Reduced, Store, loads
from netsharp.backends.native.ir.stages import Skip, Split, Stage, sharing_vectors
from netsharp.backends.native.schedule.memory_planning import MemoryPlan
from netsharp.backends.native.schedule.vectorisation import ignores_zero_sums, is_transposed
from netsharp.forking import cached_property
from netsharp.llvm import intrinsics
from netsharp.llvm.builder import REAL, Value, Variable, constant
from netsharp.llvm.intrinsics import ELEMENTS
from netsharp.llvm.target import Target

UNROLLED_EPILOGUE_CYCLES = 110
"""A tile whose epilogue costs more is finished row by row, in a loop, to keep the code small."""
UNROLLED_STEPS = 128
ROWS_IN_A_BLOCK = 32


def emit_stage(stage: Stage, plan: MemoryPlan, target: Target) -> Evaluator:
    """Emits the stage's function. The evaluator holds it, and lists the arguments that it takes."""
    evaluator = Evaluator(plan, target.lanes, stage.prefetches)
    _Microkernel(stage, evaluator, target).emit()
    return evaluator


class _Reductions:
    """Emits the inner loops of a stage's reduction, which keep their running totals in registers."""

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
        """Reduces a vector of results in each row of a tile horizontally, and gives them by row number."""
        axis, lanes = self._stage.vector_axis, self._lanes
        assert axis
        is_long = len(rows) > 1 or prod(over.extent for over in self._reduction.axes) > lanes
        together = min(lanes, cost_model.SUMS_SIDE_BY_SIDE) if is_long else 1
        spill = _Spill(self._evaluator, ELEMENTS[self._reduction.term.dtype], lanes * len(rows))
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


class _Spill:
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


class _Microkernel:
    """Emits one stage. The loops are, from the outside in: the outer axes, the panels, and a tile's rows."""

    def __init__(self, stage: Stage, evaluator: Evaluator, target: Target) -> None:
        self.stage, self.nest, self.lanes = stage, stage.nest, target.lanes
        self.evaluator, self.f = evaluator, evaluator.f
        self._target = target
        self.loops = Loops(stage, evaluator)
        self.scans = NonzeroLoops(stage, evaluator, self.loops)
        self._prefetches = Prefetches(stage, evaluator)
        self._lane = Index.of(evaluator.lane)
        self._reduced = [expr for expr in self.nest.epilogue() if isinstance(expr, Reduced)]

    @cached_property
    def reductions(self) -> _Reductions:
        return _Reductions(self.stage, self.evaluator, self.loops, self.scans)

    def emit(self) -> None:
        stage, nest = self.stage, self.nest
        if nest.scatters and not nest.adds_to:
            clearing = _clearing(stage)
            is_cleared_once = stage.chunks and not clearing.chunks  # a sum over all the chunks
            f, argument = self.f, self.evaluator.argument
            with f.when(f.compare("eq", argument("chunk"), 0)) if is_cleared_once else nullcontext():
                _Microkernel(clearing, self.evaluator, self._target).emit()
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
        """The axes that loop inside a panel, so that it stays in cache while it is reused. Rows are last."""
        stage, nest = self.stage, self.nest
        in_panels = not nest.is_block and any(
            self.evaluator.layout(access.buffer).panels for access in nest.writes()
        )
        if stage.row_axis is None or not (nest.reduction or stage.transposes or stage.skip or in_panels):
            return []
        batch_inside = stage.is_weight_bound
        others = [a for a in nest.axes[:-1] if a != stage.row_axis and (batch_inside or not a.is_batch)]
        if stage.transposes and any(load.buffer.space == "input" for load in nest.reads()):
            # The caller's rows come from far away, so each is read to its end while it is near.
            return [*others, stage.row_axis]
        return [*(sharing_vectors(nest, others) if cost_model.is_product(stage) else []), stage.row_axis]

    def _rows(self, columns: list[Point], axis: Axis | None) -> None:
        skip = self.stage.skip
        if axis is None:
            self._tile([columns])
        elif skip and skip.axis == axis:
            with self.scans.each_nonzero(skip, columns[0]) as row:
                self._tile([_moved(columns, axis, row)])
        elif skip and self.stage.is_blocked:
            for start, height in self.loops.tiles(axis, ROWS_IN_A_BLOCK):
                self._block(columns, axis, skip, start, height)
        else:
            size = cost_model.tile_rows(self.stage, len(columns), self._target.registers)
            for start, height in self.loops.tiles(axis, size):
                self._tile([_moved(columns, axis, start + row) for row in range(height)])

    def _vector_tiles(self, point: Point) -> Iterator[list[Point]]:
        axis = self.stage.vector_axis
        if axis is None:
            yield [point]
            return
        for start, size in self.loops.tiles(axis, self.stage.vectors * self.lanes):
            yield [{**point, axis: start + column + self._lane} for column in range(0, size, self.lanes)]

    def _tile(self, tile: list[list[Point]]) -> None:
        points = [point for row in tile for point in row]
        number = self._prefetches.start_tile()
        if self.nest.is_block and len(self.nest.axes) > 1:
            self._prefetches.next_block(points[0])
        if self.stage.transposes:
            self._transposing_tile(points)
        elif self.stage.horizontal_axis:
            self._horizontal_tile(points)
        elif self.nest.reduction:
            each_step = partial(self._prefetches.request, tile, number)
            self._finish_tile(tile, self.reductions.tile(points, each_step))
        else:
            for point in points:
                self._finish(point, {})

    def _finish(self, point: Point, known: dict[Expr, Value]) -> None:
        """Emits the epilogue and the stores at one point."""
        stores, stage = self.nest.stores, self.stage
        tile_axes = stage.vector_axis, stage.row_axis if stage.chunks else None
        # A store may overwrite what a later value reads, so all values come first. A block's stores never do.
        values = (self.evaluator.value(store.value, point, known) for store in stores)
        for store, value in zip(stores, values if self.nest.is_block else list(values), strict=True):
            masks = [self.loops.own(axis, point[axis]) for axis in tile_axes if axis]
            for axis in store.place.unpadded_axes:
                real = self.evaluator.inside(point[axis], axis.extent)
                if real and self.nest.scatters:  # adding zeros is quicker than a masked store
                    value = self.f.select(real, value, 0)
                else:
                    masks.append(real)
            self.evaluator.store(store.place, point, value, masks, adding=self.nest.scatters)

    def _horizontal_tile(self, rows: list[Point]) -> None:
        first, row_axis = rows[0], self.stage.row_axis
        if self.stage.vector_axis is None:
            self._finish(first, dict.fromkeys(self._reduced, self.reductions.horizontal(first)))
            return
        results = self.reductions.horizontal_tile(rows)
        with self.loops.count(len(rows)) as row:
            point = {**first, row_axis: first[row_axis] + row} if row_axis else first
            self._finish(point, dict.fromkeys(self._reduced, results(row)))

    def _transposing_tile(self, rows: list[Point]) -> None:
        across, down = self.stage.vector_axis, self.stage.row_axis
        assert across and down
        corner = rows[0]
        left, downwards = corner[across].without(self.evaluator.lane), corner[down] + self._lane
        columns = [{**corner, across: left + column, down: downwards} for column in range(self.lanes)]
        squares = {
            load: intrinsics.transposed(self.f, [self.evaluator.value(load, point, {}) for point in columns])
            for load in self.nest.reads()
            if is_transposed(load, across, down, self.lanes)
        }
        for row, point in enumerate(rows[: down.extent]):
            self._finish(point, {load: square[row] for load, square in squares.items()})

    def _block(self, columns: list[Point], axis: Axis, skip: Skip, first: Index, height: int) -> None:
        """Emits a block of rows that skip zeros. They can share no registers, but they share the L1 cache."""
        width = len(columns)

        def rows(start: Index, every: bool = False) -> AbstractContextManager[tuple[Index, Value]]:
            return self.scans.rows(skip, {**columns[0], axis: first, skip.axis: start}, axis, height, every)

        def added(totals: list[Variable], row: Index, start: Index, found: Value) -> list[Value]:
            self._prefetches.start_tile()
            with self.scans.each_bit(found, skip.width, totals) as bit:
                self.reductions.add_terms(
                    totals, _moved(columns, axis, first + row), {skip.axis: start + bit}, None
                )
            return [total.value for total in totals]

        if self.stage.span(skip.axis) == skip.width:
            start = self.loops.first(skip.axis)
            with rows(start, every=not ignores_zero_sums(self.nest)) as (row, found):
                sums = added(self.reductions.start(width), row, start, found)
                self._finish_tile([_moved(columns, axis, first + row)], sums)
            return
        spill = _Spill(self.evaluator, REAL, height * width)
        with self.loops.count(height * width) as slot:
            spill.put(slot, constant(0, REAL, self.lanes))
        with self.loops.each(skip.axis, skip.width) as start, rows(start) as (row, found):
            totals = [Variable(spill.get(row * width + column)) for column in range(width)]
            for column, total in enumerate(added(totals, row, start, found)):
                spill.put(row * width + column, total)
        with self.loops.steps(axis, first, height) as at:
            sums = [spill.get((at - first) * width + column) for column in range(width)]
            self._finish_tile([_moved(columns, axis, at)], sums)

    def _finish_tile(self, tile: list[list[Point]], totals: list[Value]) -> None:
        row_axis, width = self.stage.row_axis, len(tile[0])
        if len(tile) == 1 or len(totals) * cost_model.epilogue_cycles(self.stage) <= UNROLLED_EPILOGUE_CYCLES:
            for point, total in zip((point for row in tile for point in row), totals, strict=True):
                self._finish(point, dict.fromkeys(self._reduced, total))
            return
        assert row_axis
        spill = _Spill(self.evaluator, totals[0].element, len(totals))
        for number, total in enumerate(totals):
            spill.put(Index(number), total)
        with self.loops.count(len(tile)) as row:
            for column, point in enumerate(_moved(tile[0], row_axis, tile[0][0][row_axis] + row)):
                self._finish(point, dict.fromkeys(self._reduced, spill.get(row * width + column)))


def _clearing(scatter: Stage) -> Stage:
    """A stage that zeroes the places that one part of the scatter is about to add to."""
    (place,) = scatter.nest.writes()
    axes = tuple(Axis(f"c{d}", size) for d, size in enumerate(place.buffer.shape))
    chunks = scatter.chunks if any(axis.is_batch for axis in place.axes) else None
    axes = (scatter.nest.axes[0], *axes[1:]) if chunks else axes
    whole = Load(place.dtype, tuple(map(Index.of, axes)), place.buffer)
    nest = Nest(axes, [Store(whole, Number(place.dtype, 0))])
    owned = scatter.owned(place) if scatter.split else None
    split = Split(axes[owned[0]], owned[1]) if owned else None
    return Stage(nest, scatter.lanes, axes[-1] if axes else None, vectors=4, split=split, chunks=chunks)


def _moved(points: list[Point], axis: Axis, to: Index) -> list[Point]:
    return [{**point, axis: to} for point in points]
