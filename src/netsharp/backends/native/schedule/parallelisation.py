"""Parallelisation: how many parts a batch's work is divided into, and how they share each nest.

A nest can be split along one of its axes, split along its reduction into partial sums, repeated by every
thread, or left to the first. Moving a cache line between cores costs as much as fifty multiply-adds, so
the choices are made together, to minimise computing plus moving.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from netsharp.backends.native import cost_model
from netsharp.backends.native.ir.index import Axis, Index
from netsharp.backends.native.ir.nests import Buffer, Load, Nest, Reduced, Reduction, Store, loads
from netsharp.backends.native.ir.stages import FIRST_PART, Ownership, Schedule, Split, Stage
from netsharp.backends.native.request import Request
from netsharp.backends.native.schedule.pbqp import Cost, cheapest
from netsharp.backends.native.schedule.tiling import tiled
from netsharp.backends.native.schedule.vectorisation import vectorise
from netsharp.graph import BATCH, walk
from netsharp.graph.composite import expand_composites
from netsharp.graph.node import batch_axes
from netsharp.llvm.sizes import ceil_div, round_up

CYCLES_WORTH_A_THREAD = 8000
LEAST_GAIN_FROM_THREADS = 1.1
MOST_IMBALANCE = 1.15
VALUES_TO_A_WEIGHT = 4


def has_independent_rows(request: Request) -> bool:
    """Whether threads can each take whole batches. A batch of one row is quicker when they share it."""
    program = request.program
    outputs_have_rows = all(BATCH in y.shape for y in program.outputs.values())
    if request.capacity == 1 or program.updates or not outputs_have_rows:
        return False
    # Rows meet only where a node drops a batch axis, or has two.
    batches = {node: len(batch_axes(node.shape)) for node in walk(expand_composites(program.roots))}
    return all(
        max(map(batches.__getitem__, node.operands), default=0) <= count <= 1
        for node, count in batches.items()
    )


def choose_parts(schedule_for: Callable[[int], Schedule], request: Request) -> Schedule:
    """The schedule with as many parts as pay their way. `schedule_for` takes their number."""
    if request.heuristics.uses_every_thread:
        return schedule_for(request.most_parts)
    best = schedule_for(1)
    parts = min(request.most_parts, int(best.cycles // CYCLES_WORTH_A_THREAD))
    # Time falls and then rises with the parts, so stop once halving them has stopped helping.
    options: list[Schedule] = []
    while parts > 1 and (len(options) < 2 or options[-1].cycles < options[-2].cycles):
        options.append(schedule_for(parts))
        parts //= 2
    for option in reversed(options):
        if option.cycles * LEAST_GAIN_FROM_THREADS < best.cycles:
            best = option
    return best


class _Band(NamedTuple):
    """Part p touches `length` positions of a buffer's dimension, from `start + p * step`."""

    dimension: int
    start: int
    step: int
    length: int

    def of(self, part: int, size: int) -> range:
        first = self.start + part * self.step
        return range(max(0, first), min(size, first + self.length))


class _Access(NamedTuple):
    owned: Ownership | None
    replicated: bool
    band: _Band | None


def _access(stage: Stage, access: Load) -> _Access:
    band = None
    for dimension, index in enumerate(access.indices):
        if (split := stage.split) and (factor := index.terms.get(split.axis, 0)) > 0:
            rest, step = index.without(split.axis), factor * split.share
            band = _Band(dimension, rest.lowest, step, step - factor + rest.highest - rest.lowest + 1)
    return _Access(stage.owned(access), stage.replicated, band)


class _Strategy:
    """One way to run a nest: a stage, or a stage of partial sums and one that finishes them."""

    def __init__(self, stages: list[Stage], request: Request, parts: int) -> None:
        self.stages, self.loop = stages, stages[0].nest.loop
        self.reads: dict[Buffer, set[_Access]] = defaultdict(set)
        self.writes: dict[Buffer, _Access] = {}
        self.cycles = 0.0
        for stage in stages:
            for load in stage.nest.reads() + stage.nest.adds_to:
                self.reads[load.buffer].add(_access(stage, load))
            for place in stage.nest.writes():
                self.writes[place.buffer] = _access(stage, place)
            uncached = cost_model.uncached_cycles(stage, request.heuristics.cached_lines)
            self.cycles += (_cycles(stage, request) + uncached) * stage.nest.repeats
        self.cycles += sum(_handover(buffer, self, self, request, parts) for buffer in self.writes)


def parallelise(
    vectorised: Mapping[Nest, Stage], request: Request, parts: int
) -> tuple[dict[Nest, list[Stage]], float]:
    """Gives each nest's stages, and an estimate of the cycles that one part takes for all of them."""
    nests = list(vectorised)
    is_clear = _is_clearly_data_parallel(nests, request.capacity, parts)
    by_rows = parts > 1 and request.heuristics.either("data parallel", parts, is_clear)
    strategies = [
        [_Strategy(stages, request, parts) for stages in _options(stage, request, parts, by_rows)]
        for stage in vectorised.values()
    ]
    terms: list[Cost] = [
        ((n,), np.array([strategy.cycles for strategy in own])) for n, own in enumerate(strategies)
    ]
    writers: dict[Buffer, set[int]] = defaultdict(set)
    for n, nest in enumerate(nests):
        for place in nest.writes():
            writers[place.buffer].add(n)
    for n, nest in enumerate(nests if parts > 1 else []):
        for buffer in dict.fromkeys(load.buffer for load in nest.reads() + nest.adds_to):
            for w in sorted(writers[buffer] - {n}):
                table = np.array(
                    [[_handover(buffer, a, b, request, parts) for b in strategies[n]] for a in strategies[w]]
                )
                terms.append(((w, n), table) if w < n else ((n, w), table.T))
    sizes = [len(own) for own in strategies]
    chosen = [
        request.heuristics.choose("parallelisation", n, best, partial(range, sizes[n]))
        for n, best in enumerate(cheapest(sizes, terms))
    ]
    cycles = sum(float(table[tuple(chosen[n] for n in variables)]) for variables, table in terms)
    return {nest: strategies[n][chosen[n]].stages for n, nest in enumerate(nests)}, cycles


def _is_clearly_data_parallel(nests: list[Nest], rows: int, parts: int) -> bool:
    """Whether the rows divide evenly and outweigh the weights, so that other splits need not be weighed."""
    values = weights = 0
    for nest in nests:
        if nest.axes and nest.axes[0].is_batch:
            values += sum(cost_model.lines_in(place.buffer) for place in nest.writes() if not nest.is_exact)
            common = (load.buffer for load in loads(nest.term()) if nest.axes[0] not in load.axes)
            weights += sum(map(cost_model.lines_in, common)) * nest.repeats
    return round_up(rows, parts) <= rows * MOST_IMBALANCE and values >= weights * VALUES_TO_A_WEIGHT


def _handover(buffer: Buffer, writer: _Strategy, reader: _Strategy, request: Request, parts: int) -> float:
    """What it costs for a part to get what it reads of the buffer from the parts that wrote it."""
    written, cycles = writer.writes[buffer], 0.0
    repeats = writer.loop.extent if writer.loop and writer.loop is reader.loop else 1
    # Of a loop's buffer, a step writes one place. So does the nest that sets its state.
    places = 1 if writer.loop and repeats == 1 else buffer.places
    for read in reader.reads.get(buffer, ()):
        if not written.replicated and (read.owned != written.owned or read.owned is None):
            wanted, foreign = _fetched(buffer, written, read, parts)
            lines = min(cost_model.lines_in(buffer) / places * wanted, 2 * request.heuristics.cached_lines)
            # State is usually read a whole step after it was written, with barriers between anyway.
            waiting = cost_model.BARRIER * (0.1 if buffer.space == "state" or not buffer.shape else 1)
            cycles = max(cycles, waiting + lines * foreign * cost_model.LINE_BETWEEN_CORES)
    return cycles * repeats


def _fetched(buffer: Buffer, written: _Access, read: _Access, parts: int) -> tuple[float, float]:
    """The share of the buffer that a part reads, and the share of that which other parts wrote."""
    own, band = written.band, read.band
    if own and band and own.dimension == band.dimension and own.length <= own.step:
        # Bands of an image overlap only by a halo, where a window reaches over their edge.
        size = buffer.shape[band.dimension]
        pairs = [(band.of(part, size), own.of(part, size)) for part in {0, parts // 2, parts - 1}]
        halo = max(len(a) - len(range(max(a.start, b.start), min(a.stop, b.stop))) for a, b in pairs)
        return halo / size, 1
    wanted = 1 if read.owned in (None, FIRST_PART) else 1 / parts
    return wanted, 1 if written.owned == FIRST_PART else 1 - 1 / parts


def _cycles(stage: Stage, request: Request) -> float:
    return cost_model.stage_cycles(tiled(stage, request), request.target.registers)


def _options(stage: Stage, request: Request, parts: int, by_rows: bool) -> list[list[Stage]]:
    # Finding the non-zeros doesn't pay when each serves only a vector or two.
    stages = [stage, replace(stage, skip=None)] if stage.skip else [stage]
    return [option for each in stages for option in _ways_to_share(each, request, parts, by_rows)]


def _ways_to_share(stage: Stage, request: Request, parts: int, by_rows: bool) -> list[list[Stage]]:
    nest = stage.nest
    if nest.part:
        return [[stage.divided(nest.axes[0], parts)]]
    if parts == 1:
        return [[stage]]
    options = [[option] for option in _without_partial_sums(stage, parts)]
    if request.capacity < parts and not nest.scatters:
        # With too few rows to share, the parts may take equal bands of an image or a sequence.
        bands = (Split(axis, ceil_div(axis.extent, parts)) for axis in nest.axes if stage.unit(axis) == 1)
        options += [[replace(stage, split=x)] for x in bands if x != stage.divided(x.axis, parts).split]
    if by_rows and len(nest.all_axes) > 2 and nest.axes[:1] and nest.axes[0].is_batch:
        return [[option] for (option,) in options if option.share(nest.axes[0])] or options
    costly = _cycles(stage, request) > request.heuristics.cycles_worth_partial_sums
    if nest.reduction and nest.axes and not nest.scatters and costly:
        over = nest.reduction.axes
        longest = max(over, key=lambda a: (a == stage.horizontal_axis and a.is_batch, a.extent))
        # Split by rows, each part sums what it has just computed.
        for axis in (a for a in over if a == longest or a.is_batch):
            split = stage.divided(axis, parts).split
            assert split
            if split.parts > 1:
                partial_sums, finish = _factored(nest, split.parts)
                first = replace(stage, nest=partial_sums, split=split, is_weight_bound=False)
                options += [
                    [first, last] for last in _without_partial_sums(vectorise(finish, request), parts)
                ]
    return options


def _without_partial_sums(stage: Stage, parts: int) -> list[Stage]:
    """The stage repeated by every part, left to the first, and split along each axis, where that is safe."""
    nest, options = stage.nest, [stage]
    if all(place.buffer.is_temporary for place in nest.writes()):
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


def _factored(nest: Nest, parts: int) -> tuple[Nest, Nest]:
    """Factors a reduction into a nest of each part's partial sums, and a nest that adds those up."""
    assert nest.reduction
    dtype, part, each = nest.reduction.term.dtype, Axis("part", parts), Axis("k0", parts)
    sums = Buffer(dtype, shape=(parts, *(axis.extent for axis in nest.axes)))
    own_sum, each_sum = (Load(dtype, (Index.of(axis), *nest.point), sums) for axis in (part, each))
    partial_sums = Nest(
        nest.axes, [Store(own_sum, Reduced(dtype))], nest.reduction, part=part, loop=nest.loop
    )
    total = Reduction(nest.reduction.reducer, (each,), each_sum)
    return partial_sums, Nest(nest.axes, nest.stores, total, loop=nest.loop)
