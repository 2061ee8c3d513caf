"""Barrier placement: grouping stages into phases, within which no part reads what another writes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from netsharp.backends.native import cost_model
from netsharp.backends.native.heuristics import Heuristics
from netsharp.backends.native.ir.nests import Buffer, Nest
from netsharp.backends.native.ir.stages import Ownership, Stage


def dependencies(stages: Mapping[Nest, Sequence[Stage]]) -> dict[Stage, list[Stage]]:
    """For each stage, in order, the stages that must finish before it starts."""
    return {
        stage: [*(other for before in nest.after for other in stages.get(before, ())), *own[:number]]
        for nest, own in stages.items()
        for number, stage in enumerate(own)
    }


def place_barriers(
    earlier: Mapping[Stage, Iterable[Stage]], parts: int, heuristics: Heuristics
) -> list[list[Stage]]:
    """Groups the stages into as few phases as will do. There is always at least one."""
    footprints = {stage: _Footprint([stage]) for stage in earlier}

    def barriers(first: Stage, second: Stage) -> int:
        return parts > 1 and footprints[first].conflicts(footprints[second])

    return in_levels(list(earlier), earlier, heuristics, barriers) or [[]]


def needs_final_barrier(phases: Sequence[Sequence[Stage]]) -> bool:
    """Whether the first phase of a batch conflicts with the last phase of the batch before."""
    return _Footprint(phases[-1]).conflicts(_Footprint(phases[0]))


def in_levels(
    stages: Sequence[Stage],
    earlier: Mapping[Stage, Iterable[Stage]],
    heuristics: Heuristics,
    gap: Callable[[Stage, Stage], int],
    lowest: Callable[[Stage], int] = lambda stage: 0,
) -> list[list[Stage]]:
    """Groups stages into levels, each as early as it can go: at least `gap` levels after each earlier one.

    A large copy of weights waits for nothing, and goes as late as it can: it is then still in the cache
    when it is used, and its memory serves the next copy too.
    """
    level: dict[Stage, int] = {}
    later: dict[Stage, list[Stage]] = defaultdict(list)
    copies: dict[Stage, None] = {}
    for stage in stages:
        before = [other for other in earlier[stage] if other in level]
        level[stage] = max([lowest(stage), *(level[other] + gap(other, stage) for other in before)])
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


def _is_large_copy(stage: Stage, heuristics: Heuristics) -> bool:
    nest = stage.nest
    return not any(axis.is_batch for axis in nest.all_axes) and all(
        place.buffer.space == "scratch" and cost_model.lines_in(place.buffer) >= heuristics.cached_lines / 4
        for place in nest.writes()
    )


class _Footprint:
    """What some stages read and write, and which part touches what."""

    def __init__(self, stages: Iterable[Stage]) -> None:
        self._reads: dict[Buffer, set[Ownership | None]] = defaultdict(set)
        self._writes: dict[Buffer, Ownership | None] = {}
        for stage in stages:
            for load in stage.nest.reads():
                self._reads[load.buffer].add(stage.owned(load))
            if not stage.replicated:
                self._writes |= {place.buffer: stage.owned(place) for place in stage.nest.writes()}

    def conflicts(self, other: "_Footprint") -> bool:
        """Whether one part writes what another part reads."""
        return any(
            owned is None or reader._reads[buffer] != {owned}
            for writer, reader in ((self, other), (other, self))
            for buffer, owned in writer._writes.items()
            if buffer in reader._reads
        )
