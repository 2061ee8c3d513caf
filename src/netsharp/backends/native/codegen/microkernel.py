"""The microkernel generator, which turns any stage into a function of vector code.

There is no library of kernels. A stage's loops are emitted round one tile, which is a register tile of sums,
a tile of horizontal reductions, a square that is transposed, or a plain row of vectors.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial

from netsharp.backends.native import cost_model
from netsharp.backends.native.codegen.expressions import Evaluator, Point
from netsharp.backends.native.codegen.loops import Loops, NonzeroLoops
from netsharp.backends.native.codegen.prefetch import Prefetches
from netsharp.backends.native.codegen.reductions import Reductions, Spill
from netsharp.backends.native.ir.index import Axis, Index
from netsharp.backends.native.ir.nests import Expr, Load, Nest, Number, Reduced, Store
from netsharp.backends.native.ir.stages import Skip, Split, Stage, sharing_vectors
from netsharp.backends.native.schedule.memory_planning import MemoryPlan
from netsharp.backends.native.schedule.vectorisation import ignores_zero_sums, is_transposed
from netsharp.forking import cached_property
from netsharp.llvm import intrinsics
from netsharp.llvm.builder import REAL, Value, Variable, constant
from netsharp.llvm.target import Target

UNROLLED_EPILOGUE_CYCLES = 110
"""A tile whose epilogue costs more is finished row by row, in a loop, to keep the code small."""
ROWS_IN_A_BLOCK = 32


def emit_stage(stage: Stage, plan: MemoryPlan, target: Target) -> Evaluator:
    """Emits the stage's function. The evaluator holds it, and lists the arguments that it takes."""
    evaluator = Evaluator(plan, target.lanes, stage.prefetches)
    _Microkernel(stage, evaluator, target).emit()
    return evaluator


class _Microkernel:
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
    def reductions(self) -> Reductions:
        return Reductions(self.stage, self.evaluator, self.loops, self.scans)

    def emit(self) -> None:
        stage, nest = self.stage, self.nest
        if nest.scatters:
            clearing = _clearing(stage)
            with ExitStack() as guards:
                if stage.chunks and not clearing.chunks:  # a sum over all the chunks
                    guards.enter_context(
                        self.f.when(self.f.compare("eq", self.evaluator.argument("chunk"), 0))
                    )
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
        if stage.transposes and any(load.buffer.space == "input" for load in nest.reads()):
            # The caller's rows come from far away, so each is read to its end while it is near.
            return [
                *(axis for axis in nest.axes[:-1] if axis != stage.row_axis and not axis.is_batch),
                stage.row_axis,
            ]
        rows_inside = stage.is_weight_bound
        others = [
            axis for axis in nest.axes[:-1] if axis != stage.row_axis and (rows_inside or not axis.is_batch)
        ]
        reusing = sharing_vectors(nest, others)
        return [*(reusing if cost_model.is_product(stage) else []), stage.row_axis]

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
        # Values come before any store that may be over something that they read. A block's never is.
        values = (self.evaluator.value(store.value, point, known) for store in self.nest.stores)
        for store, value in zip(
            self.nest.stores, values if self.nest.is_block else list(values), strict=True
        ):
            masks = [self.loops.own_lanes(axis, point[axis]) for axis in [self.stage.vector_axis] if axis]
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
        columns: list[Point] = [
            {
                **corner,
                across: corner[across].without(self.evaluator.lane) + column,
                down: corner[down] + self._lane,
            }
            for column in range(self.lanes)
        ]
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
        spill = Spill(self.evaluator, REAL, height * width)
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
        spill = Spill(self.evaluator, totals[0].element, len(totals))
        for number, total in enumerate(totals):
            spill.put(Index(number), total)
        with self.loops.count(len(tile)) as row:
            for column, point in enumerate(_moved(tile[0], row_axis, tile[0][0][row_axis] + row)):
                self._finish(point, dict.fromkeys(self._reduced, spill.get(row * width + column)))


def _clearing(scatter: Stage) -> Stage:
    """A stage that zeroes the places that one part of the scatter is about to add to."""
    (place,) = scatter.nest.writes()
    axes = tuple(Axis(f"c{d}", size) for d, size in enumerate(place.buffer.shape))
    chunks = scatter.chunks if scatter.chunks and scatter.nest.axes[0] in place.axes else None
    axes = (scatter.nest.axes[0], *axes[1:]) if chunks else axes
    whole = Load(place.dtype, tuple(map(Index.of, axes)), place.buffer)
    nest = Nest(axes, [Store(whole, Number(place.dtype, 0))])
    owned = scatter.owned(place) if scatter.split else None
    split = Split(axes[owned[0]], owned[1]) if owned else None
    return Stage(nest, scatter.lanes, axes[-1] if axes else None, vectors=4, split=split, chunks=chunks)


def _moved(points: list[Point], axis: Axis, to: Index) -> list[Point]:
    return [{**point, axis: to} for point in points]
