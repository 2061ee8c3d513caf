"""Prefetch instructions, which ask for distant memory before it is needed.

A product asks for a line or two at a time, while its multipliers are busy. Asking for many at once would
stall it for as long as the misses themselves.
"""

from collections.abc import Iterator
from math import prod

from netsharp.backends.native import cost_model
from netsharp.backends.native.codegen.expressions import Evaluator, Point, Register
from netsharp.backends.native.codegen.loops import Loops
from netsharp.backends.native.ir.index import Index
from netsharp.backends.native.ir.nests import Load, loads
from netsharp.backends.native.ir.stages import Lookahead, Stage
from netsharp.llvm.builder import BYTE, WORD, Value, constant
from netsharp.llvm.sizes import ceil_div
from netsharp.llvm.target import CACHE_LINE

MOST_LINES_IN_A_STEP = 2


class Prefetches:
    """Emits one stage's prefetches: of the next panel, of the next block, and of the next batch's rows."""

    def __init__(self, stage: Stage, evaluator: Evaluator) -> None:
        self._stage, self._evaluator, self._f = stage, evaluator, evaluator.f
        is_tiled = cost_model.is_product(stage) and stage.row_axis and stage.vector_axis and not stage.skip
        far = [load for load in loads(stage.nest.term()) if is_tiled and evaluator.is_far(load.buffer)]
        self._streamed = [load for load in far if stage.vector_axis in load.axes]
        self._crossed = [
            load for load in far if stage.row_axis and load.indices[-1] == Index.of(stage.row_axis)
        ]
        """The loads with each term in another line, a row further on, which processors can't foresee."""
        self._tiles_done = self._f.stack(WORD, 1) if stage.lookahead or self._streamed else None
        if self._tiles_done:
            self._f.store(self._tiles_done, constant(0))

    def start_tile(self) -> Value:
        """Counts a tile, and gives its number. That is always 0 if nothing is prefetched."""
        if self._tiles_done is None:
            return constant(0)
        number = self._f.load(self._tiles_done, WORD)
        self._f.store(self._tiles_done, self._f.add(number, 1))
        if self._stage.lookahead:
            self._look_ahead(self._stage.lookahead, number)
        return number

    def _look_ahead(self, ahead: Lookahead, number: Value) -> None:
        f = self._f
        reader, (rows, columns) = Loops(ahead.reader, self._evaluator), ahead.reader.nest.axes
        pieces = ahead.reader.span(rows) * ahead.pieces
        with f.when(f.compare("lt", number, pieces)):
            row, piece = divmod(Index.of(Register(number, pieces)), ahead.pieces)
            start = self._evaluator.in_input(
                ahead.load.buffer, reader.first(rows) + row + rows.extent, [reader.first(columns)]
            )
            start = f.element_at(start, BYTE, self._evaluator.integer(piece * (ahead.lines * CACHE_LINE)))
            for line in range(ahead.lines):
                f.prefetch(f.element_at(start, BYTE, line * CACHE_LINE))

    def next_block(self, point: Point) -> None:
        """Prefetches the places of the next block's stores, which are too scattered for the processor."""
        axis = self._stage.nest.axes[-2]
        for place in self._stage.nest.writes():
            self._evaluator.f.prefetch(self._evaluator.first_lane(place, {**point, axis: point[axis] + 1}))

    def request(self, tile: list[list[Point]], number: Value, inner: Point) -> None:
        """Prefetches in the tile of this number, at the step `inner` of its reduction."""
        for load in self._streamed:
            for pointer in self._in_next_panel(load, tile, number, inner):
                self._evaluator.f.prefetch(pointer)
        for load in self._crossed:
            here = self._evaluator.first_lane(load, {**tile[0][0], **inner})
            self._f.prefetch(self._f.element_at(here, BYTE, CACHE_LINE))

    def _in_next_panel(
        self, load: Load, tile: list[list[Point]], number: Value, inner: Point
    ) -> Iterator[Value]:
        """Yields addresses in the next panel, at whose lines the tiles of this panel take turns."""
        stage, layout, f = self._stage, self._evaluator.layout(load.buffer), self._f
        lines = ceil_div(len(tile[0]) * stage.lanes * load.dtype.size, CACHE_LINE)
        tiles = ceil_div(prod(stage.span(a) for a in stage.nest.axes if a not in load.axes), len(tile))
        each = ceil_div(lines, tiles)
        distance = load.dtype.size * layout.panel_size if layout.panels else lines * CACHE_LINE
        for request in range(each if each <= MOST_LINES_IN_A_STEP else 0):
            line = Index.of(
                Register(f.binary("urem", f.add(f.multiply(number, each), request), lines), lines)
            )
            here = self._evaluator.first_lane(load, {**tile[0][0], **inner})
            yield f.element_at(here, BYTE, self._evaluator.integer(line * CACHE_LINE + distance))
