"""Scheduling: each nest's tile, how threads share it, and where they must wait for each other."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

from netsharp.backends.native import costs
from netsharp.backends.native.index import Axis, Index
from netsharp.backends.native.layout import Panels
from netsharp.backends.native.nests import Buffer, Load, Nest, loads
from netsharp.backends.native.stages import Stage, vectorise
from netsharp.backends.native.target import CACHE_LINE, Target

CYCLES_WORTH_A_THREAD = 6000
WIDEST_SINGLE_ROW = 12


@dataclass(frozen=True)
class Schedule:
    phases: list[list[Stage]]
    """All parts finish a phase before any starts the next."""
    parts: int
    panels: dict[Buffer, Panels]
    cycles: float
    """An estimate of one batch's time."""


def schedule(nests_for: Callable[[int], Sequence[Nest]], target: Target, most_parts: int) -> Schedule:
    """The faster of one part and as many as the work can use. `nests_for` takes that number."""
    serial = _Scheduler(nests_for(1), target, 1).run()
    parts = min(most_parts, int(serial.cycles // CYCLES_WORTH_A_THREAD))
    if parts < 2:
        return serial
    return min(serial, _Scheduler(nests_for(parts), target, parts).run(), key=lambda option: option.cycles)


class _Scheduler:
    """Decides nest by nest, preferring to leave data in the cache of the core that last had it."""

    def __init__(self, nests: Sequence[Nest], target: Target, parts: int) -> None:
        self._nests = nests
        self._target = target
        self._parts = parts
        self._panels: dict[Buffer, Panels] = {}
        self._owner: dict[Buffer, tuple[int, int] | None] = {}
        self._private: set[Buffer] = set()
        self._written = {place.buffer for nest in nests for place in nest.writes()}
        self._accesses: dict[Buffer, list[Load]] = defaultdict(list)
        for nest in nests:
            for access in nest.reads() + nest.writes():
                self._accesses[access.buffer].append(access)

    def run(self) -> Schedule:
        stages: dict[Nest, Stage] = {}
        phase_of: dict[Nest, int] = {}
        phases: dict[int, list[Stage]] = defaultdict(list)
        cycles = 0.0
        for nest in self._nests:
            options = [self._tiled(stage) for stage in self._sharings(vectorise(nest, self._target.lanes))]
            stages[nest] = stage = min(options, key=self._preference)
            cycles += self._cycles(stage)
            self._record(stage)
            waits = [phase_of[earlier] + self._conflict(stages[earlier], stage) for earlier in nest.after]
            phase_of[nest] = max(waits, default=0)
            phases[phase_of[nest]].append(stage)
        cycles += len(phases) * costs.BARRIER * (self._parts > 1)
        return Schedule([phases[number] for number in sorted(phases)], self._parts, self._panels, cycles)

    def _sharings(self, stage: Stage) -> list[Stage]:
        nest = stage.nest
        if nest.part:
            return [stage.divided(nest.axes[0], self._parts)]
        if self._parts == 1:
            return [stage]
        options = [stage]
        if all(place.buffer.space == "scratch" for place in nest.writes()):
            options.insert(0, replace(stage, replicated=True))
        for axis in nest.axes:
            if axis.extent > stage.unit(axis) and not (stage.skip and axis == stage.skip.axis):
                options.append(stage.divided(axis, self._parts))
        return [option for option in options if not (nest.scatters and option.split) or _own_sums(option)]

    def _tiled(self, stage: Stage) -> Stage:
        if stage.vector_axis is None or stage.folded_axis or stage.transposes:
            return stage
        nest, width = stage.nest, stage.span(stage.vector_axis) // stage.lanes
        if panels := self._panels_along(stage):
            vectors = min(width, panels.width // stage.lanes)
        elif nest.reduction and stage.row_axis and not stage.skip and costs.is_product(stage):
            terms = prod(axis.extent for axis in nest.reduction.axes)
            vectors = costs.best_vectors(stage.span(stage.row_axis), width, terms, self._target.registers)
        elif nest.reduction:
            vectors = costs.even_width(width, WIDEST_SINGLE_ROW if costs.is_product(stage) else 4)
        else:
            vectors = costs.even_width(width, 4) if costs.epilogue_cycles(stage) < 6 else 1
        return replace(stage, vectors=vectors)

    def _panels_along(self, stage: Stage) -> Panels | None:
        assert stage.vector_axis
        for access in stage.nest.reads() + stage.nest.writes():
            streamed = stage.nest.reduction or access.buffer.space == "state"
            panels = self._panels.get(access.buffer)
            if panels and streamed and access.pattern(stage.vector_axis, stage.lanes) == "contiguous":
                return panels
        return None

    def _shared_accesses(self, stage: Stage) -> dict[Buffer, Load]:
        """Those to buffers that change and that another core may have had."""
        accesses = stage.nest.reads() + ([] if stage.replicated else stage.nest.writes())
        return {
            access.buffer: access
            for access in accesses
            if access.buffer in self._written and access.buffer not in self._private
        }

    def _moved_lines(self, stage: Stage) -> float:
        """Cache lines that one part must fetch from other cores."""
        lines = 0.0
        for buffer, access in self._shared_accesses(stage).items():
            owned = stage.owned(access)
            if owned is None or owned != self._owner.get(buffer, owned):
                # State comes back to its owner to be updated, so it moves twice.
                trips = 2 if buffer.space == "state" else 1
                touched = 1 / self._parts if owned and stage.split else 1
                lines += trips * touched * (1 - 1 / self._parts) * prod(buffer.shape) * 4 / CACHE_LINE
        return lines

    def _cycles(self, stage: Stage) -> float:
        moving = self._moved_lines(stage) * costs.LINE_BETWEEN_CORES
        return costs.stage_cycles(stage, self._target.registers) + moving

    def _preference(self, stage: Stage) -> float:
        waits = any(
            load.buffer.space == "scratch"
            and load.buffer not in self._private
            and stage.owned(load) != self._owner[load.buffer]
            for load in stage.nest.reads()
        )
        # Whatever is not replicated may make a later stage wait, and most likely if it is not split.
        later_waits = 0 if stage.replicated else 0.25 if stage.split else 0.5
        return self._cycles(stage) + costs.BARRIER * (waits + later_waits)

    def _record(self, stage: Stage) -> None:
        if stage.replicated:
            self._private.update(place.buffer for place in stage.nest.writes())
        for buffer, access in self._shared_accesses(stage).items():
            if owned := stage.owned(access):
                self._owner.setdefault(buffer, owned)
        if stage.vector_axis and costs.is_product(stage):
            for load in loads(stage.nest.term()):
                if self._suits_panels(load, stage.vector_axis):
                    self._keep_in_panels(load.buffer, stage)

    def _suits_panels(self, load: Load, vector_axis: Axis) -> bool:
        """Weights do, and copies that are made for one product."""
        accesses = self._accesses[load.buffer]
        if len(load.indices) < 2 or load.indices[-1] != Index.of(vector_axis):
            return False
        aligned = all(a.indices[-1] in map(Index.of, a.axes) for a in accesses)
        return aligned and (load.buffer.space == "state" or len(accesses) == 2)

    def _keep_in_panels(self, buffer: Buffer, stage: Stage) -> None:
        assert stage.vector_axis
        panels = self._panels.setdefault(
            buffer, Panels(stage.span(stage.vector_axis), stage.vectors * stage.lanes)
        )
        # A weight's moments are updated with it, point for point, so they are laid out like it.
        for nest in self._nests:
            places = [place.buffer for place in nest.writes() if place.buffer.space == "state"]
            if buffer in places:
                self._panels.update({other: panels for other in places if other not in self._panels})

    def _conflict(self, earlier: Stage, later: Stage) -> bool:
        """Whether one part writes what another part reads."""
        return self._parts > 1 and any(
            place.buffer is load.buffer
            and place.buffer not in self._private
            and (writer.owned(place) is None or writer.owned(place) != reader.owned(load))
            for writer, reader in ((earlier, later), (later, earlier))
            for load in reader.nest.reads()
            for place in writer.nest.writes()
        )


def _own_sums(stage: Stage) -> bool:
    """Whether the parts of a scatter add to different places."""
    (place,) = stage.nest.writes()
    owned = stage.owned(place)
    assert stage.split
    return owned is not None and place.buffer.shape[owned[0]] == stage.split.axis.extent
