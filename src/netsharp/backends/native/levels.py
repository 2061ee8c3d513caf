"""Putting stages into successive groups, each stage as early as it can go."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from netsharp.backends.native import costs
from netsharp.backends.native.stages import Stage


def in_levels(
    stages: Sequence[Stage],
    earlier: Mapping[Stage, Iterable[Stage]],
    gap: Callable[[Stage, Stage], int],
    lowest: Callable[[Stage], int] = lambda stage: 0,
) -> list[list[Stage]]:
    """A stage is at least `gap` levels after each earlier one.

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
        if all(other in copies for other in before) and _is_large_copy(stage):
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


def _is_large_copy(stage: Stage) -> bool:
    nest = stage.nest
    return not any(axis.is_batch for axis in nest.all_axes) and all(
        place.buffer.space == "scratch" and costs.lines_in(place.buffer) >= costs.CACHED_LINES / 4
        for place in nest.writes()
    )
