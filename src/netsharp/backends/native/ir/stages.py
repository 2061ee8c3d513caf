"""Stages and schedules. A stage is a nest, with how it uses vectors and registers and how threads share it.

A batch's work is divided into a fixed number of *parts*. Threads run the parts, and any number of threads
gives the same bits for them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from netsharp.backends.native.ir.index import Axis
from netsharp.backends.native.ir.layout import Panels
from netsharp.backends.native.ir.nests import Buffer, Load, Nest, Time, loads
from netsharp.llvm.sizes import ceil_div, round_up

SCAN_WIDTH = 64
"""How many values are tested for zero at once. Each takes one bit of an integer register."""
WIDEST_SINGLE_ROW = 12
"""The most vectors in an ordinary tile of one row. Every target has the registers for them."""


@dataclass(frozen=True)
class Split:
    """Part p takes `share` positions of the axis from `p * share`. The last may run on into padding."""

    axis: Axis
    share: int

    @property
    def parts(self) -> int:
        return ceil_div(self.axis.extent, self.share)


@dataclass(frozen=True, eq=False)
class Chunks:
    """Cache blocking: stages that follow each other take a part's rows in `count` turns of up to `rows`."""

    rows: int
    count: int


class Ownership(NamedTuple):
    """Part p touches only the elements from `p * share` to `(p + 1) * share` of a dimension."""

    dimension: int
    share: int


FIRST_PART = Ownership(-1, 0)
"""The ownership of a buffer that only part 0 touches."""


@dataclass(frozen=True)
class Lookahead:
    """Each tile asks for one of the `pieces` of a row that `reader` will load for the next batch."""

    reader: Stage
    load: Load
    lines: int
    pieces: int


@dataclass(frozen=True)
class Skip:
    """The loop over `axis` visits only the places where `load` is not zero."""

    axis: Axis
    load: Load
    across: Axis | None = None
    """The rows' axis, if that and not `axis` is the one that runs along memory."""

    @property
    def width(self) -> int:
        return min(SCAN_WIDTH, max(8, 1 << (self.axis.extent - 1).bit_length()))


@dataclass(frozen=True, eq=False)
class Stage:
    """A nest, with the choices that the scheduling passes have made for it."""

    nest: Nest
    lanes: int
    vector_axis: Axis | None = None
    """Results are stored a vector at a time along this axis."""
    row_axis: Axis | None = None
    """A register tile is some rows along this axis, by `vectors` vectors."""
    vectors: int = 1
    horizontal_axis: Axis | None = None
    """If it is set, the reduction itself runs in vectors along this axis, and then across their lanes."""
    transposes: bool = False
    """Whether a tile is a square that is read along its rows and transposed in registers."""
    is_weight_bound: bool = False
    """Whether its weights overflow the cache, so that all rows should use a panel before the next is read."""
    skip: Skip | None = None
    split: Split | None = None
    replicated: bool = False
    """Whether every part computes its own copy. With neither this nor a split, part 0 does all."""
    chunks: Chunks | None = None
    lookahead: Lookahead | None = None
    prefetches: bool = True
    """Whether it asks for the next batch's inputs itself, as it reads this one's."""

    def unit(self, axis: Axis) -> int:
        """The step of the loops over the axis, to a multiple of which they round its length up."""
        if self.skip and axis == self.skip.axis:
            return self.skip.width
        in_vectors = axis in (self.vector_axis, self.horizontal_axis) or self._is_transposed(axis)
        return self.lanes if in_vectors or self._is_scanned_across(axis) else 1

    def _is_transposed(self, axis: Axis) -> bool:
        return self.transposes and axis == self.row_axis

    def _is_scanned_across(self, axis: Axis) -> bool:
        return self.skip is not None and axis == self.skip.across

    def share(self, axis: Axis) -> int | None:
        """How much of the axis each part has, if it is the one that is split."""
        return self.split.share if self.split and axis == self.split.axis else None

    def span(self, axis: Axis) -> int:
        """How much of the axis one part's loops cover in a call."""
        if self.chunks and axis.is_batch:
            return round_up(self.chunks.rows, self.unit(axis))
        return round_up(self.share(axis) or axis.extent, self.unit(axis))

    def reach(self, axis: Axis, writing: bool) -> int:
        """How much of the axis all parts cover, padding included."""
        if writing and self._is_transposed(axis) and axis.extent < self.lanes:
            return axis.extent
        before_last = (self.split.parts - 1) * (self.share(axis) or 0) if self.split else 0
        if self.chunks and axis.is_batch:
            before_last += self.chunks.rows * (self.chunks.count - 1)
        return before_last + self.span(axis)

    def divided(self, axis: Axis, parts: int) -> Stage:
        """Splits the axis. Shares depend little on the stage, so that the next stage can have the same."""
        in_vectors = axis.extent > self.lanes or self.unit(axis) > 1
        whole_vectors = self._is_transposed(axis) or self._is_scanned_across(axis)
        unit = self.lanes if whole_vectors or (in_vectors and not axis.is_batch) else 1
        return replace(self, split=Split(axis, round_up(ceil_div(axis.extent, parts), unit)))

    def owned(self, access: Load) -> Ownership | None:
        """The elements of an access that each part touches, or None if parts overlap."""
        if self.split is None:
            return None if self.replicated else FIRST_PART
        if self.nest.part and self.nest.part in access.axes:
            return Ownership(0, 1)
        for dimension, index in enumerate(access.indices):
            factor = index.terms.get(self.split.axis, 0)
            if factor and index.without(self.split.axis).within(factor):
                return Ownership(dimension, factor * self.split.share)
        return None

    @property
    def has_tile(self) -> bool:
        """Whether its width in vectors is free to choose."""
        return bool(self.vector_axis) and not (self.horizontal_axis or self.transposes)

    @property
    def is_blocked(self) -> bool:
        """Whether a block of rows all finish one scan before the next, to share its weights in cache."""
        if not (self.skip and self.row_axis and self.nest.reduction and len(self.nest.reduction.axes) == 1):
            return False
        # Between scans the sums wait in memory, which costs a very wide tile more than it gains.
        one_scan = self.span(self.skip.axis) == self.skip.width
        return one_scan or self.skip.across is not None or self.vectors <= WIDEST_SINGLE_ROW


def vector_operands(nest: Nest) -> list[Load]:
    """The loads of its reduction that differ along its last axis."""
    return [load for load in loads(nest.term()) if nest.axes[-1] in load.axes]


def sharing_vectors(nest: Nest, axes: Iterable[Axis]) -> list[Axis]:
    """Those of the axes along which the reduction reads the same vectors."""
    return [axis for axis in axes if all(axis not in load.axes for load in vector_operands(nest))]


@dataclass(frozen=True)
class Segment:
    """The stages of one loop over steps, or of what lies between two. A barrier separates segments."""

    loop: Time | None
    phases: list[list[Stage]]
    """A barrier makes all parts finish a phase before any starts the next."""
    waits_for_step: bool = False
    """Whether they also finish a step's last phase before any starts the loop's next step."""

    @property
    def barriers(self) -> int:
        return (len(self.phases) - 1 + self.waits_for_step) * (self.loop.extent if self.loop else 1)

    def mapped(self, change: Callable[[Stage], Stage]) -> Segment:
        return replace(self, phases=[list(map(change, phase)) for phase in self.phases])


@dataclass(frozen=True)
class Schedule:
    """The stages of a whole program, in the order in which they run."""

    nests: list[Nest]
    """The nests that the stages were made from."""
    preparation: list[Stage]
    """The hoisted stages, which run on one thread when the state is set."""
    segments: list[Segment]
    """The stages of a batch."""
    waits_at_end: bool
    """Whether all parts finish a batch's last phase before any starts the next batch."""
    parts: int
    panels: dict[Buffer, Panels]
    cycles: float
    """An estimate of one batch's time."""

    @property
    def stages(self) -> list[Stage]:
        return stages_in(self.segments)


def stages_in(segments: Iterable[Segment]) -> list[Stage]:
    return [stage for segment in segments for phase in segment.phases for stage in phase]


def runs(phase: Sequence[Stage]) -> Iterator[list[Stage]]:
    """Yields the groups of stages that take turns at each chunk. Every other stage is a run by itself."""
    return (list(group) for _, group in groupby(phase, lambda stage: stage.chunks or stage))
