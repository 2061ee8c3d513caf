"""Prefetch planning: the next batch's rows are fetched while a product keeps the arithmetic units busy."""

from dataclasses import replace
from math import prod

from netsharp.backends.native import cost_model
from netsharp.backends.native.ir.stages import Lookahead, Segment, Stage, stages_in
from netsharp.llvm.sizes import ceil_div
from netsharp.llvm.target import CACHE_LINE, Target

MOST_LINES_AT_ONCE = 16
MOST_BYTES = 1 << 20
"""Prefetching more than this would only push the product's own operands out of the cache."""


def plan_prefetches(segments: list[Segment], target: Target) -> list[Segment]:
    """Has the last product with enough tiles ask for a few lines of the widest input in each tile."""
    stages = [stage for stage in stages_in(segments) if not stage.nest.loop]
    readers = [
        (stage, load)
        for stage in stages
        for load in stage.nest.reads()
        if load.buffer.space == "input" and len(load.indices) == 2 and load.indices == stage.nest.point
    ]
    if not readers:
        return segments
    reader, load = max(readers, key=lambda found: found[1].buffer.shape[1])
    rows, columns = map(reader.span, reader.nest.axes)
    row_lines = ceil_div(columns * load.dtype.size, CACHE_LINE) + 1
    if reader.chunks or row_lines * rows * CACHE_LINE > MOST_BYTES:
        return segments
    changed: dict[Stage, Stage] = {}
    for stage in reversed(stages):
        if cost_model.is_product(stage) and not stage.chunks and (stage.split or not reader.split):
            tiles_per_row = _tiles(stage, target) // rows
            if tiles_per_row and (lines := ceil_div(row_lines, tiles_per_row)) <= MOST_LINES_AT_ONCE:
                ahead = Lookahead(reader, load, lines, ceil_div(row_lines, lines))
                changed = {stage: replace(stage, lookahead=ahead), reader: replace(reader, prefetches=False)}
                break
    return [segment.mapped(lambda stage: changed.get(stage, stage)) for segment in segments]


def _tiles(product: Stage, target: Target) -> int:
    *others, vector_axis = product.nest.axes
    panels = ceil_div(product.span(vector_axis), product.vectors * product.lanes)
    # About half the rows of a product that skips zeros are passed over.
    height = 2 if product.skip else cost_model.tile_rows(product, product.vectors, target.registers)
    scans = product.span(product.skip.axis) // product.skip.width if product.skip else 1
    return panels * scans * prod(map(product.span, others)) // height
