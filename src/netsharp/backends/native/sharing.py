"""How threads share each nest.

A nest can be split along one of its axes, split along its reduction into partial sums, repeated by every
thread, or left to the first. Moving a cache line between cores costs as much as fifty multiply-adds, so
the choices are made together, to minimise computing plus moving.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from netsharp.backends.native import costs
from netsharp.backends.native.choosing import Cost, cheapest
from netsharp.backends.native.index import Axis, Index
from netsharp.backends.native.nests import Buffer, Folded, Load, Nest, Reduction, Store
from netsharp.backends.native.stages import FIRST_PART, Ownership, Stage
from netsharp.backends.native.tiling import tiled
from netsharp.backends.native.vectorising import vectorise
from netsharp.llvm.target import Target

CYCLES_WORTH_PARTIAL_SUMS = 1000


class _Access(NamedTuple):
    owned: Ownership | None
    replicated: bool


class _Way:
    """One way to run a nest: a stage, or a stage of partial sums and one that finishes them."""

    def __init__(self, stages: list[Stage], target: Target, parts: int) -> None:
        self.stages = stages
        self.reads: dict[Buffer, set[_Access]] = defaultdict(set)
        self.writes: dict[Buffer, _Access] = {}
        self.cycles = 0.0
        for stage in stages:
            for load in stage.nest.reads():
                self.reads[load.buffer].add(_Access(stage.owned(load), stage.replicated))
            for place in stage.nest.writes():
                self.writes[place.buffer] = _Access(stage.owned(place), stage.replicated)
            self.cycles += costs.stage_cycles(tiled(stage, target), target.registers) + costs.uncached_cycles(
                stage
            )
        self.cycles += sum(_handover(buffer, self, self, parts) for buffer in self.writes)


def share(nests: Sequence[Nest], target: Target, parts: int) -> tuple[dict[Nest, list[Stage]], float]:
    """Each nest's stages, and an estimate of the cycles that one part takes for all of them."""
    ways = [[_Way(stages, target, parts) for stages in _options(nest, target, parts)] for nest in nests]
    terms: list[Cost] = [((n,), np.array([way.cycles for way in own])) for n, own in enumerate(ways)]
    writer = {place.buffer: n for n, nest in enumerate(nests) for place in nest.writes()}
    for n, nest in enumerate(nests):
        for buffer in dict.fromkeys(load.buffer for load in nest.reads()):
            if parts > 1 and (w := writer.get(buffer, n)) != n:
                table = np.array([[_handover(buffer, a, b, parts) for b in ways[n]] for a in ways[w]])
                terms.append(((w, n), table) if w < n else ((n, w), table.T))
    chosen = cheapest([len(own) for own in ways], terms)
    cycles = sum(float(table[tuple(chosen[n] for n in variables)]) for variables, table in terms)
    return {nest: own[choice].stages for nest, own, choice in zip(nests, ways, chosen, strict=True)}, cycles


def _handover(buffer: Buffer, writer: _Way, reader: _Way, parts: int) -> float:
    """What it costs for a part to get what it reads of the buffer from the parts that wrote it."""
    written, cycles = writer.writes[buffer], 0.0
    for read in reader.reads.get(buffer, ()):
        if not written.replicated and (read.owned != written.owned or read.owned is None):
            wanted = 1 if read.owned in (None, FIRST_PART) else 1 / parts
            foreign = 1 if written.owned == FIRST_PART else 1 - 1 / parts
            lines = min(costs.lines_in(buffer) * wanted, 2 * costs.CACHED_LINES)
            # State is usually read a whole step after it was written, with barriers between anyway.
            waiting = costs.BARRIER * (0.1 if buffer.space == "state" or not buffer.shape else 1)
            cycles = max(cycles, waiting + lines * foreign * costs.LINE_BETWEEN_CORES)
    return cycles


def _options(nest: Nest, target: Target, parts: int) -> list[list[Stage]]:
    stage = vectorise(nest, target.lanes)
    # Finding the non-zeros doesn't pay when each serves only a vector or two.
    stages = [stage, replace(stage, skip=None)] if stage.skip else [stage]
    return [option for each in stages for option in _shared(each, target, parts)]


def _shared(stage: Stage, target: Target, parts: int) -> list[list[Stage]]:
    nest = stage.nest
    if nest.part:
        return [[stage.divided(nest.axes[0], parts)]]
    if parts == 1:
        return [[stage]]
    options = [[option] for option in _whole_results(stage, parts)]
    costly = costs.stage_cycles(tiled(stage, target), target.registers) > CYCLES_WORTH_PARTIAL_SUMS
    if nest.reduction and nest.axes and not nest.scatters and costly:
        split = stage.divided(
            max(
                nest.reduction.axes,
                key=lambda axis: (axis == stage.folded_axis and axis.is_batch, axis.extent),
            ),
            parts,
        ).split
        assert split
        if split.parts > 1:
            partial, finish = _in_two_steps(nest, split.parts)
            finishes = _whole_results(vectorise(finish, target.lanes), parts)
            options += [[replace(stage, nest=partial, split=split), second] for second in finishes]
    return options


def _whole_results(stage: Stage, parts: int) -> list[Stage]:
    nest, options = stage.nest, [stage]
    if all(place.buffer.space == "scratch" for place in nest.writes()):
        options.insert(0, replace(stage, replicated=True))
    for axis in nest.axes:
        option = stage.divided(axis, parts)
        assert option.split
        if option.split.parts > 1 and (not nest.scatters or _adds_to_own_places(option, axis)):
            options.append(option)
    return options


def _adds_to_own_places(scatter: Stage, axis: Axis) -> bool:
    (place,) = scatter.nest.writes()
    owned = scatter.owned(place)
    return owned is not None and place.buffer.shape[owned.dimension] == axis.extent


def _in_two_steps(nest: Nest, parts: int) -> tuple[Nest, Nest]:
    assert nest.reduction
    dtype, part, each = nest.reduction.term.dtype, Axis("part", parts), Axis("k0", parts)
    sums = Buffer(dtype, shape=(parts, *(axis.extent for axis in nest.axes)))
    own_sum, each_sum = (Load(dtype, (Index.of(axis), *nest.point), sums) for axis in (part, each))
    partial = Nest(nest.axes, [Store(own_sum, Folded(dtype))], nest.reduction, part=part)
    return partial, Nest(nest.axes, nest.stores, Reduction(nest.reduction.reducer, (each,), each_sum))
