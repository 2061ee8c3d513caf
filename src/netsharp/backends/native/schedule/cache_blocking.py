"""Cache blocking: a few rows at a time go through a run of stages, so that they stay in the L2 cache."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod

from netsharp.backends.native.heuristics import Heuristics
from netsharp.backends.native.ir.index import Index
from netsharp.backends.native.ir.stages import Chunks, Segment, Stage
from netsharp.backends.native.schedule.barriers import in_levels


def block_for_cache(
    segment: Segment, earlier: Mapping[Stage, Iterable[Stage]], heuristics: Heuristics
) -> Segment:
    if segment.loop:  # a step's rows are small, and its buffers hold every step's
        return segment
    return replace(segment, phases=[_blocked(phase, earlier, heuristics) for phase in segment.phases])


def _blocked(
    phase: Sequence[Stage], earlier: Mapping[Stage, Iterable[Stage]], heuristics: Heuristics
) -> list[Stage]:
    """Brings the stages of a phase that work row by row together, and sets their chunks."""
    by_rows = {stage: _is_row_by_row(stage, heuristics) for stage in phase}  # those stages get the odd levels
    ordered: list[Stage] = []
    for stages in in_levels(
        phase, earlier, heuristics, lambda a, b: by_rows[a] != by_rows[b], by_rows.__getitem__
    ):
        chunks = _chunks(stages, heuristics) if by_rows[stages[0]] else None
        ordered += [replace(stage, chunks=chunks) for stage in stages]
    return ordered


def _is_row_by_row(stage: Stage, heuristics: Heuristics) -> bool:
    nest = stage.nest
    batch_axes = [axis for axis in nest.all_axes if axis.is_batch]
    if not nest.axes or batch_axes != [nest.axes[0]] or nest.axes[0] == stage.vector_axis:
        return False
    rows = nest.axes[0]
    if rows == stage.row_axis and (
        nest.reduction or stage.unit(rows) > 1 or nest.axes[-1].extent < heuristics.large_row
    ):
        return False
    if stage.replicated or stage.is_weight_bound or (stage.split and not stage.share(rows)):
        return False
    return all(
        access.indices[0] == Index.of(rows) for access in nest.reads() + nest.writes() if rows in access.axes
    )


def _chunks(stages: list[Stage], heuristics: Heuristics) -> Chunks | None:
    """The largest equal chunks that fit in the cache, or None if blocking would gain nothing."""
    shares = {stage.span(stage.nest.axes[0]) for stage in stages}
    if len(stages) < 2 or len(shares) > 1:
        return None
    buffers = {
        access.buffer
        for stage in stages
        for access in stage.nest.reads() + stage.nest.writes()
        if stage.nest.axes[0] in access.axes
    }
    share, row_bytes = shares.pop(), sum(buffer.dtype.size * prod(buffer.shape[1:]) for buffer in buffers)
    fitting = max(1, heuristics.chunk_bytes // max(row_bytes, 1))
    rows = max(size for size in range(1, min(share, fitting) + 1) if share % size == 0)
    return Chunks(rows, share // rows) if rows < share else None
