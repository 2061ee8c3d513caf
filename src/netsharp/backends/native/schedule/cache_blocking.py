"""Cache blocking: a few rows at a time go through a run of stages, so that they stay in the L2 cache.

A run can hold a whole training step: the layers, the loss, the way back, and the weights' gradients, to which
each chunk adds its share. The batch's values then never exist all at once.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from math import prod

from netsharp.backends.native import cost_model
from netsharp.backends.native.heuristics import Heuristics
from netsharp.backends.native.ir.index import Axis, Index
from netsharp.backends.native.ir.nests import Buffer
from netsharp.backends.native.ir.stages import Chunks, Segment, Stage
from netsharp.backends.native.request import Request
from netsharp.backends.native.schedule.barriers import in_levels
from netsharp.llvm.sizes import ceil_div


def blockable(stages: Iterable[Stage], request: Request, parts: int) -> set[Stage]:
    """The stages that are to take a few rows at a time. There are none if all rows fit in the cache."""
    share, heuristics = ceil_div(request.capacity, parts), request.heuristics
    by_rows = [stage for stage in stages if _is_row_by_row(stage, share)]
    large = {stage for stage in by_rows if not _wants_many_rows(stage, heuristics)}
    if not _chunks(large, heuristics):
        return set()

    def cycles(stage: Stage) -> float:
        return cost_model.stage_cycles(replace(stage, chunks=Chunks(1, share)), request.target.registers)

    # A small stage, such as a loss, would cut the run in two, which costs more than its half-empty tiles.
    most = heuristics.small_stage * sum(map(cycles, large))
    return large | {stage for stage in by_rows if not stage.skip and cycles(stage) <= most}


def block_for_cache(
    segment: Segment, earlier: Mapping[Stage, Iterable[Stage]], by_rows: Set[Stage], heuristics: Heuristics
) -> Segment:
    """Brings the blockable stages of each phase together, in the odd levels, and sets their chunks."""

    def gap(first: Stage, second: Stage) -> int:
        if first in by_rows and second in by_rows:
            return 2 if _sums_rows(first) else 0
        return first in by_rows or second in by_rows

    def blocked(phase: Sequence[Stage]) -> list[Stage]:
        ordered: list[Stage] = []
        for stages in in_levels(phase, earlier, by_rows, heuristics, gap, by_rows.__contains__):
            chunks = _chunks(stages, heuristics) if stages[0] in by_rows and len(stages) > 1 else None
            ordered += [_in_chunks(stage, chunks) for stage in stages] if chunks else stages
        return ordered

    return segment if segment.loop else replace(segment, phases=list(map(blocked, segment.phases)))


def _rows(stage: Stage) -> Axis:
    return next(axis for axis in stage.nest.all_axes if axis.is_batch)


def _sums_rows(stage: Stage) -> bool:
    """Whether what it writes is complete only after the last chunk."""
    return _rows(stage) not in stage.nest.writes()[0].axes


def _is_row_by_row(stage: Stage, share: int) -> bool:
    """Whether it could take its part's rows in chunks. A loop keeps every step's values, so gains nothing."""
    nest = stage.nest
    if nest.loop or sum(axis.is_batch for axis in nest.all_axes) != 1:
        return False
    rows = _rows(stage)
    is_partial_sum = nest.part and nest.reduction and nest.reduction.reducer == "add"
    if not (rows in nest.axes[:1] or (is_partial_sum and rows not in nest.axes)):
        return False
    if stage.replicated or stage.is_weight_bound or (stage.share(rows) or rows.extent) != share:
        return False
    if rows != stage.vector_axis and (stage.unit(rows) > 1 or (stage.split and not stage.share(rows))):
        return False
    return all(
        access.indices[0] == Index.of(rows) for access in nest.reads() + nest.writes() if rows in access.axes
    )


def _wants_many_rows(stage: Stage, heuristics: Heuristics) -> bool:
    """Whether it needs them to fill its vectors, its tiles or its sums."""
    nest, rows = stage.nest, _rows(stage)
    if rows not in nest.axes:
        return nest.all_axes == (*nest.axes, rows)
    is_short = nest.axes[-1].extent < heuristics.large_row
    return rows == stage.vector_axis or (rows == stage.row_axis and (bool(nest.reduction) or is_short))


def _chunks(stages: Iterable[Stage], heuristics: Heuristics) -> Chunks | None:
    """Chunks that fit in the cache, or None if blocking would gain nothing."""
    share, own, common = 1, dict[Buffer, int](), dict[Buffer, int]()
    for stage in stages:
        rows = _rows(stage)
        share = stage.share(rows) or rows.extent
        for access in stage.nest.reads() + stage.nest.writes():
            has_rows, buffer = rows in access.axes, access.buffer
            shape = buffer.shape[has_rows or stage.nest.part in access.axes :]
            (own if has_rows else common)[buffer] = buffer.dtype.size * prod(shape)
    # Every chunk goes through all the weights, so it is not to be much smaller than they are.
    size = max(heuristics.chunk_bytes, heuristics.chunk_to_weights * sum(common.values()))
    count = ceil_div(share, max(1, int(size // max(sum(own.values()), 1))))
    return Chunks(ceil_div(share, count), count) if count > 1 else None


def _in_chunks(stage: Stage, chunks: Chunks) -> Stage:
    """A sum over the rows is then added to memory by each chunk."""
    nest = stage.nest if _rows(stage) in stage.nest.axes else replace(stage.nest, scatters=True)
    return replace(stage, nest=nest, chunks=chunks)
