"""The one emitter of loops: any stage becomes a function of vector code."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial

from netsharp.backends.native import costs
from netsharp.backends.native.evaluation import Evaluator, Point
from netsharp.backends.native.index import Axis, Index
from netsharp.backends.native.loops import Loops
from netsharp.backends.native.memory import MemoryPlan
from netsharp.backends.native.nests import Expr, Folded, Load, Nest, Number, Store
from netsharp.backends.native.prefetching import Prefetches
from netsharp.backends.native.skipping import Scans
from netsharp.backends.native.stages import Skip, Split, Stage, is_weight_bound, sharing_vectors
from netsharp.backends.native.sums import Spill, Sums
from netsharp.backends.native.vectorising import ignores_zero_sums, is_turned
from netsharp.forking import cached_property
from netsharp.llvm import intrinsics as arithmetic
from netsharp.llvm.builder import REAL, Value, Variable, constant
from netsharp.llvm.target import Target

UNROLLED_EPILOGUE_CYCLES = 110
"""A tile whose epilogue costs more is finished row by row, in a loop, to keep the code small."""
ROWS_IN_A_BLOCK = 32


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
        self.scans = Scans(stage, evaluator, self.loops)
        self._prefetches = Prefetches(stage, evaluator)
        self._lane = Index.of(evaluator.lane)
        self._folded = [expr for expr in self.nest.epilogue() if isinstance(expr, Folded)]

    @cached_property
    def sums(self) -> Sums:
        return Sums(self.stage, self.e, self.loops, self.scans)

    def emit(self) -> None:
        stage, nest = self.stage, self.nest
        if nest.scatters:
            clearing = _clearing(stage)
            with ExitStack() as guards:
                if stage.chunks and not clearing.chunks:  # a sum over all the chunks
                    guards.enter_context(self.f.when(self.f.compare("eq", self.e.argument("chunk"), 0)))
                _Kernel(clearing, self.e, self._target).emit()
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
        in_panels = not nest.is_block and any(self.e.layout(access.buffer).panels for access in nest.writes())
        if stage.row_axis is None or not (nest.reduction or stage.transposes or stage.skip or in_panels):
            return []
        if stage.transposes and any(load.buffer.space == "input" for load in nest.reads()):
            # The caller's rows come from far away, so each is read to its end while it is near.
            return [
                *(axis for axis in nest.axes[:-1] if axis != stage.row_axis and not axis.is_batch),
                stage.row_axis,
            ]
        rows_inside = is_weight_bound(nest)
        others = [
            axis for axis in nest.axes[:-1] if axis != stage.row_axis and (rows_inside or not axis.is_batch)
        ]
        reusing = sharing_vectors(nest, others)
        return [*(reusing if costs.is_product(stage) else []), stage.row_axis]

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

    def _tile(self, tile: list[list[Point]]) -> None:
        points = [point for row in tile for point in row]
        number = self._prefetches.start_tile()
        if self.nest.is_block and len(self.nest.axes) > 1:
            self._prefetches.next_block(points[0])
        if self.stage.transposes:
            self._transposing_tile(points)
        elif self.stage.folded_axis:
            self._folding_tile(points)
        elif self.nest.reduction:
            each_step = partial(self._prefetches.request, tile, number)
            self._finish_tile(tile, self.sums.tile(points, each_step))
        else:
            for point in points:
                self._finish(point, {})

    def _finish(self, point: Point, known: dict[Expr, Value]) -> None:
        # Values come before any store that may be over something that they read. A block's never is.
        values = (self.e.value(store.value, point, known) for store in self.nest.stores)
        for store, value in zip(
            self.nest.stores, values if self.nest.is_block else list(values), strict=True
        ):
            masks = [self.loops.own_lanes(axis, point[axis]) for axis in [self.stage.vector_axis] if axis]
            for axis in store.place.unpadded_axes:
                real = self.e.inside(point[axis], axis.extent)
                if real and self.nest.scatters:  # adding zeros is quicker than a masked store
                    value = self.f.select(real, value, 0)
                else:
                    masks.append(real)
            self.e.store(store.place, point, value, masks, adding=self.nest.scatters)

    def _folding_tile(self, rows: list[Point]) -> None:
        first, row_axis = rows[0], self.stage.row_axis
        if self.stage.vector_axis is None:
            self._finish(first, dict.fromkeys(self._folded, self.sums.fold_all(first)))
            return
        results = self.sums.fold(rows)
        with self.loops.count(len(rows)) as row:
            point = {**first, row_axis: first[row_axis] + row} if row_axis else first
            self._finish(point, dict.fromkeys(self._folded, results(row)))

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

    def _block(self, columns: list[Point], axis: Axis, skip: Skip, first: Index, height: int) -> None:
        """Rows that skip different terms share no registers, but they can share the first cache."""
        width = len(columns)

        def rows(start: Index, every: bool = False) -> AbstractContextManager[tuple[Index, Value]]:
            return self.scans.rows(skip, {**columns[0], axis: first, skip.axis: start}, axis, height, every)

        def added(totals: list[Variable], row: Index, start: Index, found: Value) -> list[Value]:
            self._prefetches.start_tile()
            with self.scans.each_bit(found, skip.width, totals) as bit:
                self.sums.add_terms(
                    totals, _moved(columns, axis, first + row), {skip.axis: start + bit}, None
                )
            return [total.value for total in totals]

        if self.stage.span(skip.axis) == skip.width:
            start = self.loops.first(skip.axis)
            with rows(start, every=not ignores_zero_sums(self.nest)) as (row, found):
                sums = added(self.sums.start(width), row, start, found)
                self._finish_tile([_moved(columns, axis, first + row)], sums)
            return
        spill = Spill(self.e, REAL, height * width)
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
        if len(tile) == 1 or len(totals) * costs.epilogue_cycles(self.stage) <= UNROLLED_EPILOGUE_CYCLES:
            for point, total in zip((point for row in tile for point in row), totals, strict=True):
                self._finish(point, dict.fromkeys(self._folded, total))
            return
        assert row_axis
        spill = Spill(self.e, totals[0].element, len(totals))
        for number, total in enumerate(totals):
            spill.put(Index(number), total)
        with self.loops.count(len(tile)) as row:
            for column, point in enumerate(_moved(tile[0], row_axis, tile[0][0][row_axis] + row)):
                self._finish(point, dict.fromkeys(self._folded, spill.get(row * width + column)))


def _clearing(scatter: Stage) -> Stage:
    """Zeros for the places that a part of the scatter is about to add to."""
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
