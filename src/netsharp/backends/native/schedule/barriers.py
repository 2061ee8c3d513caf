"""Barrier placement: grouping stages into phases, within which no part reads what another writes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set

from netsharp.backends.native import cost_model
from netsharp.backends.native.heuristics import Heuristics
from netsharp.backends.native.ir.nests import Buffer, Nest, Time
from netsharp.backends.native.ir.stages import Ownership, Segment, Stage
from netsharp.llvm.sizes import round_up


def dependencies(stages: Mapping[Nest, Sequence[Stage]]) -> dict[Stage, list[Stage]]:
    """For each stage, in order, the stages that must finish before it starts."""
    return {
        stage: [*(other for before in nest.after for other in stages.get(before, ())), *own[:number]]
        for nest, own in stages.items()
        for number, stage in enumerate(own)
    }


def place_barriers(
    earlier: Mapping[Stage, Iterable[Stage]], by_rows: Set[Stage], parts: int, heuristics: Heuristics
) -> list[Segment]:
    """Groups the stages into segments, and those into as few phases as will do. There is at least one."""
    footprints = {stage: _Footprint([stage]) for stage in earlier}

    def barriers(first: Stage, second: Stage) -> int:
        return parts > 1 and footprints[first].conflicts(footprints[second])

    segments = []
    for stages in _between_loops(earlier):
        loop, phases = stages[0].nest.loop, in_levels(stages, earlier, by_rows, heuristics, barriers)
        segments.append(Segment(loop, phases, bool(loop) and parts > 1 and _conflict(phases[-1], phases[0])))
    return segments or [Segment(None, [[]])]


def _between_loops(earlier: Mapping[Stage, Iterable[Stage]]) -> list[list[Stage]]:
    """Groups the stages of each loop, under an odd number, and puts the others as early as they can go."""
    loops: dict[Time, int] = {}
    number: dict[Stage, int] = {}
    groups: dict[int, list[Stage]] = defaultdict(list)
    for stage, before in earlier.items():
        if stage.nest.loop:
            number[stage] = loops.setdefault(stage.nest.loop, 2 * len(loops) + 1)
        else:
            number[stage] = max((round_up(number[other], 2) for other in before), default=0)
        groups[number[stage]].append(stage)
    return [groups[each] for each in sorted(groups)]


def needs_final_barrier(segments: Sequence[Segment]) -> bool:
    """Whether the first phase of a batch conflicts with the last phase of the batch before."""
    return _conflict(segments[-1].phases[-1], segments[0].phases[0])


def _conflict(first: Iterable[Stage], second: Iterable[Stage]) -> bool:
    return _Footprint(first).conflicts(_Footprint(second))


def in_levels(
    stages: Sequence[Stage],
    earlier: Mapping[Stage, Iterable[Stage]],
    by_rows: Set[Stage],
    heuristics: Heuristics,
    gap: Callable[[Stage, Stage], int],
    lowest: Callable[[Stage], int] = lambda stage: 0,
) -> list[list[Stage]]:
    """Groups stages into levels, each as early as it can go: at least `gap` levels after each earlier one.

    A large copy of weights waits for nothing, and goes as late as it can: it is then still in the cache
    when it is used, and its memory serves the next copy too.

    The network's stages that go `by_rows` start only when all that they need from outside is ready, such as
    the count of the labels. Waiting for that halfway would cut their run in two.
    """
    level: dict[Stage, int] = {}
    later: dict[Stage, list[Stage]] = defaultdict(list)
    copies: dict[Stage, None] = {}
    network, start = _in_network(stages, earlier, by_rows), 0
    for stage in sorted(stages, key=network.__contains__):
        if stage in network and network[stage] == 0:
            needs = ((a, b) for b in network if b in by_rows for a in earlier[b] if a in level)
            start = max((level[a] + gap(a, b) for a, b in needs), default=0)
        before = [other for other in earlier[stage] if other in level]
        level[stage] = max([lowest(stage), start, *(level[other] + gap(other, stage) for other in before)])
        for other in before:
            later[other].append(stage)
        if all(other in copies for other in before) and _is_large_copy(stage, heuristics):
            copies[stage] = None

    position = {stage: (number, 0) for number, stage in enumerate(stages)}
    for rank, stage in enumerate(reversed(copies), 1):
        if later[stage]:
            level[stage] = min(level[other] - gap(stage, other) for other in later[stage])
            position[stage] = (min(position[other][0] for other in later[stage]), -rank)
    groups: dict[int, list[Stage]] = defaultdict(list)
    for stage in sorted(stages, key=position.__getitem__):
        groups[level[stage]].append(stage)
    return [groups[number] for number in sorted(groups)]


def _in_network(
    stages: Sequence[Stage], earlier: Mapping[Stage, Iterable[Stage]], by_rows: Set[Stage]
) -> dict[Stage, int]:
    """Numbers the stages from those on in which rows meet weights."""
    found: dict[Stage, int] = {}
    for stage in stages:
        has_weights = any(load.buffer.space == "state" and load.indices for load in stage.nest.reads())
        if (stage in by_rows and has_weights) or not found.keys().isdisjoint(earlier[stage]):
            found[stage] = len(found)
    return found


def _is_large_copy(stage: Stage, heuristics: Heuristics) -> bool:
    nest = stage.nest
    return not (nest.loop or any(axis.is_batch for axis in nest.all_axes)) and all(
        place.buffer.space == "scratch" and cost_model.lines_in(place.buffer) >= heuristics.cached_lines / 4
        for place in nest.writes()
    )


class _Footprint:
    """What some stages read and write, and which part touches what."""

    def __init__(self, stages: Iterable[Stage]) -> None:
        self._reads: dict[Buffer, set[Ownership | None]] = defaultdict(set)
        self._writes: set[tuple[Buffer, Ownership | None]] = set()
        for stage in stages:
            for load in stage.nest.reads() + stage.nest.adds_to:
                self._reads[load.buffer].add(stage.owned(load))
            if not stage.replicated:
                self._writes |= {(place.buffer, stage.owned(place)) for place in stage.nest.writes()}

    def conflicts(self, other: "_Footprint") -> bool:
        """Whether one part writes what another part reads."""
        return any(
            owned is None or reader._reads[buffer] != {owned}
            for writer, reader in ((self, other), (other, self))
            for buffer, owned in writer._writes
            if buffer in reader._reads
        )
