"""Taking a few rows at a time through a run of stages, so that large rows stay in the second cache."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from math import prod

from netsharp.backends.native.index import Index
from netsharp.backends.native.levels import in_levels
from netsharp.backends.native.stages import Chunks, Stage, is_weight_bound

CHUNK_BYTES = 512 * 1024
LARGE_ROW = 2048
"""In elements. Shorter flat rows go to products, whose tiles want many at a time."""


def in_chunks(phase: Sequence[Stage], earlier: Mapping[Stage, Iterable[Stage]]) -> list[Stage]:
    """The stages in an order that brings those that work row by row together, with their chunks set."""
    by_rows = {stage: _is_row_by_row(stage) for stage in phase}  # those stages get the odd levels
    ordered: list[Stage] = []
    for stages in in_levels(phase, earlier, lambda a, b: by_rows[a] != by_rows[b], by_rows.__getitem__):
        chunks = _chunks(stages) if by_rows[stages[0]] else None
        ordered += [replace(stage, chunks=chunks) for stage in stages]
    return ordered


def runs(phase: Sequence[Stage]) -> Iterator[list[Stage]]:
    """The stages that take turns at each chunk. Every other stage is a run by itself."""
    return (list(group) for _, group in groupby(phase, lambda stage: stage.chunks or stage))


def _is_row_by_row(stage: Stage) -> bool:
    nest = stage.nest
    batch_axes = [axis for axis in nest.all_axes if axis.is_batch]
    if not nest.axes or batch_axes != [nest.axes[0]] or nest.axes[0] == stage.vector_axis:
        return False
    rows = nest.axes[0]
    if rows == stage.row_axis and (
        nest.reduction or stage.unit(rows) > 1 or nest.axes[-1].extent < LARGE_ROW
    ):
        return False
    if stage.replicated or is_weight_bound(nest) or (stage.split and not stage.share(rows)):
        return False
    return all(
        access.indices[0] == Index.of(rows) for access in nest.reads() + nest.writes() if rows in access.axes
    )


def _chunks(stages: list[Stage]) -> Chunks | None:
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
    rows = max(
        size
        for size in range(1, max(1, min(share, CHUNK_BYTES // max(row_bytes, 1))) + 1)
        if share % size == 0
    )
    return Chunks(rows, share // rows) if rows < share else None
