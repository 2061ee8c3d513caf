"""Scheduling: from nests to stages, in phases with a barrier between each and the next."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

from netsharp.backends.native.costs import BARRIER
from netsharp.backends.native.layout import Panels
from netsharp.backends.native.lookahead import with_lookahead
from netsharp.backends.native.nests import Buffer, Nest
from netsharp.backends.native.sharing import share
from netsharp.backends.native.stages import Stage
from netsharp.backends.native.target import Target
from netsharp.backends.native.tiling import Tiler

CYCLES_WORTH_A_THREAD = 8000
LEAST_GAIN_FROM_THREADS = 1.1


@dataclass(frozen=True)
class Schedule:
    phases: list[list[Stage]]
    """All parts finish a phase before any starts the next."""
    waits_at_end: bool
    """Whether they also finish a batch's last phase before any starts the next batch."""
    parts: int
    panels: dict[Buffer, Panels]
    cycles: float
    """An estimate of one batch's time."""


def schedule(nests_for: Callable[[int], Sequence[Nest]], target: Target, most_parts: int) -> Schedule:
    """With as many parts as pay their way. `nests_for` takes their number."""
    best = schedule_parts(nests_for(1), target, 1)
    parts = min(most_parts, int(best.cycles // CYCLES_WORTH_A_THREAD))
    # Time falls and then rises with the parts, so stop once halving them has stopped helping.
    options: list[Schedule] = []
    while parts > 1 and (len(options) < 2 or options[-1].cycles < options[-2].cycles):
        options.append(schedule_parts(nests_for(parts), target, parts))
        parts //= 2
    for option in reversed(options):
        if option.cycles * LEAST_GAIN_FROM_THREADS < best.cycles:
            best = option
    return best


def schedule_parts(nests: Sequence[Nest], target: Target, parts: int) -> Schedule:
    shared, cycles = share(nests, target, parts)
    tiler = Tiler([stage for stages in shared.values() for stage in stages], target)
    phase_of: dict[Stage, int] = {}
    done: dict[Nest, list[Stage]] = defaultdict(list)
    for nest in nests:
        for stage in map(tiler.tile, shared[nest]):
            earlier = [other for before in (*nest.after, nest) for other in done[before]]
            phase_of[stage] = max(
                (phase_of[e] + (parts > 1 and _conflict(e, stage)) for e in earlier), default=0
            )
            done[nest].append(stage)
    phases: list[list[Stage]] = [[] for _ in range(max(phase_of.values(), default=0) + 1)]
    for stage, phase in zip(with_lookahead(list(phase_of), target), phase_of.values(), strict=True):
        phases[phase].append(stage)
    waits_at_end = parts > 1 and any(_conflict(a, b) for a, b in product(phases[-1], phases[0]))
    cycles += BARRIER * (len(phases) - 1 + waits_at_end)
    return Schedule(phases, waits_at_end, parts, tiler.panels, cycles)


def _conflict(a: Stage, b: Stage) -> bool:
    """Whether one part writes what another part reads."""
    return any(
        place.buffer is load.buffer
        and (writer.owned(place) is None or writer.owned(place) != reader.owned(load))
        for writer, reader in ((a, b), (b, a))
        if not writer.replicated
        for place in writer.nest.writes()
        for load in reader.nest.reads()
    )
