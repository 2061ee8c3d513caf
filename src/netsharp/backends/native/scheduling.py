"""Scheduling: from nests to stages, in phases with a barrier between each and the next."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from netsharp.backends.native.chunking import in_chunks
from netsharp.backends.native.costs import BARRIER
from netsharp.backends.native.layout import Panels
from netsharp.backends.native.levels import in_levels
from netsharp.backends.native.lookahead import with_lookahead
from netsharp.backends.native.nests import Buffer, Nest
from netsharp.backends.native.preparing import is_preparation
from netsharp.backends.native.sharing import share
from netsharp.backends.native.stages import Ownership, Stage
from netsharp.backends.native.tiling import Tiler
from netsharp.backends.native.vectorising import vectorise
from netsharp.llvm.target import Target

CYCLES_WORTH_A_THREAD = 8000
LEAST_GAIN_FROM_THREADS = 1.1


@dataclass(frozen=True)
class Schedule:
    preparation: list[Stage]
    """What runs when the state is set, on one thread."""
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
    preparation = [vectorise(nest, target.lanes) for nest in nests if is_preparation(nest)]
    nests = [nest for nest in nests if not is_preparation(nest)]
    shared, cycles = share(nests, target, parts)
    tiler = Tiler([*preparation, *(stage for stages in shared.values() for stage in stages)], target)
    preparation = list(map(tiler.tile, preparation))
    earlier: dict[Stage, list[Stage]] = {}
    done: dict[Nest, list[Stage]] = defaultdict(list)
    for nest in nests:
        for stage in map(tiler.tile, shared[nest]):
            earlier[stage] = [other for before in (*nest.after, nest) for other in done[before]]
            done[nest].append(stage)
    footprints = {stage: _Footprint([stage]) for stage in earlier}

    def barriers(first: Stage, second: Stage) -> int:
        return parts > 1 and footprints[first].conflicts(footprints[second])

    grouped = in_levels(list(earlier), earlier, barriers)
    phases = with_lookahead([in_chunks(phase, earlier) for phase in grouped] or [[]], target)
    waits_at_end = parts > 1 and _Footprint(phases[-1]).conflicts(_Footprint(phases[0]))
    cycles += BARRIER * (len(phases) - 1 + waits_at_end)
    return Schedule(preparation, phases, waits_at_end, parts, tiler.panels, cycles)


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
