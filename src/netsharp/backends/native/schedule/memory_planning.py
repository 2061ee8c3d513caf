"""Memory planning: each buffer's padding, and its place in one of three arenas.

Loops run on past the ends of axes, to whole vectors and whole shares, and compute values that nothing
uses. That is safe because every buffer is given room for all that any loop can reach.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf
from typing import Literal, TypeAlias

from netsharp.backends.native import cost_model
from netsharp.backends.native.heuristics import Heuristics
from netsharp.backends.native.ir.index import Atom, Axis, Index
from netsharp.backends.native.ir.layout import Layout
from netsharp.backends.native.ir.nests import Buffer, Indices, Load
from netsharp.backends.native.ir.stages import Ownership, Schedule, Segment, Stage, runs
from netsharp.backends.native.request import Request
from netsharp.graph import DType
from netsharp.llvm.sizes import round_up
from netsharp.llvm.target import CACHE_LINE

Arena: TypeAlias = Literal["state", "shared", "private"]
"""State lasts; shared scratch belongs to a call; private scratch belongs to one part of a call."""

MOST_SPARE_BYTES = 4 << 20
"""Up to this, parts that split a buffer by columns each get a whole copy, so that they share no line."""


@dataclass(frozen=True)
class Slot:
    arena: Arena
    offset: int
    """The distance of element 0 from the start of the arena, in bytes."""
    layout: Layout
    stride: int
    """If a part has room only for its own rows, this is the bytes that each part before it has."""
    chunk_stride: int
    """The bytes of a chunk, if all chunks use the room of the first because no other stage needs them."""


@dataclass(frozen=True)
class MemoryPlan:
    slots: dict[Buffer, Slot]
    sizes: dict[Arena, int]
    far: set[Buffer]
    """The buffers that will have left the L2 cache by the time they are used."""
    cached_lines: int
    """About how many lines of one buffer that cache keeps."""


@dataclass(frozen=True)
class _Use:
    stage: Stage
    access: Load
    is_write: bool
    phases: range
    turns: range
    """Its phase, and the turns of its run's stages, counted through all phases. In a loop, all the loop's."""
    turn: int

    def reached(self) -> Indices:
        """The access's indices, with each axis as long as the stage's loops really run."""

        def widened(atom: Atom) -> Index:
            if isinstance(atom, Axis):
                atom = replace(atom, extent=self.stage.reach(atom, self.is_write))
            return Index.of(atom)

        return tuple(index.substituted(widened) for index in self.access.indices)


def plan_memory(schedule: Schedule, request: Request) -> MemoryPlan:
    """Gives each buffer a slot. Buffers that are never in use together may share memory."""
    lanes, heuristics = request.target.lanes, request.heuristics
    slots: dict[Buffer, Slot] = {}
    arenas: dict[Arena, _Allocator] = {"state": _Allocator(), "shared": _Allocator(), "private": _Allocator()}
    needs = []
    for buffer, uses in _uses(schedule).items():
        slot, size = _room_for(buffer, uses, schedule, lanes)
        needs.append((_lifetime(slot, size, uses, schedule, heuristics), buffer, slot, size))
    for lifetime, buffer, slot, size in sorted(needs, key=lambda need: need[0][0]):
        slots[buffer] = replace(slot, offset=arenas[slot.arena].take(size, *lifetime) + slot.offset)
    sizes = {name: arena.size for name, arena in arenas.items()}
    far = _far_buffers(slots, schedule.parts, heuristics.cached_lines)
    return MemoryPlan(slots, sizes, far, heuristics.cached_lines)


def _room_for(buffer: Buffer, uses: list[_Use], schedule: Schedule, lanes: int) -> tuple[Slot, int]:
    """The buffer's slot within room of its own, and that room's size in bytes."""
    layout = Layout(_padded_shape(buffer, uses, lanes), schedule.panels.get(buffer), buffer.order)
    item, alignment = buffer.dtype.size, alignment_for(lanes)
    before, after = (elements * item for elements in _reach(layout, uses))
    before = round_up(before, alignment)
    arena = _arena(buffer, uses, layout, after * (schedule.parts - 1))
    stride = chunk_stride = 0
    if arena == "private" and layout.row_size:
        row_bytes = layout.row_size * item
        (rows, parts), (chunk_rows, chunks) = _rows_of_a_part(uses), _rows_of_a_chunk(uses)
        stride, chunk_stride = rows * row_bytes, chunk_rows * row_bytes
        after -= stride * (parts - 1) + chunk_stride * (chunks - 1)
    return Slot(arena, before, layout, stride, chunk_stride), before + round_up(after, alignment)


def _far_buffers(slots: dict[Buffer, Slot], parts: int, cached_lines: int) -> set[Buffer]:
    def lines(buffer: Buffer) -> float:
        return cost_model.lines_in(buffer) / parts

    weights = [buffer for buffer in slots if buffer.space != "scratch"]
    far = {buffer for buffer, slot in slots.items() if lines(buffer) > cached_lines and not slot.chunk_stride}
    if sum(map(lines, weights)) > 2 * cached_lines:
        far.update(buffer for buffer in weights if lines(buffer) > cached_lines / 16)
    return far


def alignment_for(lanes: int) -> int:
    """The alignment of every buffer, in bytes. A processor without vectors has little memory to spare."""
    return CACHE_LINE if lanes > 1 else max(dtype.size for dtype in DType)


def _lifetime(
    slot: Slot, size: int, uses: list[_Use], schedule: Schedule, heuristics: Heuristics
) -> tuple[int, float]:
    """When a buffer is first and last in use: in turns if it is private, and otherwise in phases."""
    if slot.chunk_stride:  # nothing in it outlasts a chunk
        return uses[0].turn, uses[-1].turn
    if slot.arena == "private":
        return uses[0].turns[0], uses[-1].turns[-1]
    is_reused = slot.arena == "shared" and schedule.waits_at_end and size >= heuristics.least_reused_bytes
    return uses[0].phases[0], uses[-1].phases[-1] if is_reused else inf


def _reach(layout: Layout, uses: list[_Use]) -> tuple[int, int]:
    """How many elements loops can touch before element 0, and from it on."""
    addresses = [layout.address(use.reached()) for use in uses]
    return max(0, *(-at.lowest for at in addresses)), max(layout.size, *(at.highest + 1 for at in addresses))


def _arena(buffer: Buffer, uses: list[_Use], layout: Layout, bytes_for_copies: int) -> Arena:
    if buffer.space != "scratch":
        return "state"
    if uses[0].stage.replicated:
        return "private"
    if _owner(uses) is None:
        return "shared"
    needs_no_copies = _rows_of_a_part(uses)[0] and layout.row_size
    return "private" if needs_no_copies or bytes_for_copies <= MOST_SPARE_BYTES else "shared"


def _owner(uses: list[_Use]) -> Ownership | None:
    """The elements that each part touches, or None unless every use gives it the same ones."""
    owners = {use.stage.owned(use.access) for use in uses}
    return owners.pop() if len(owners) == 1 else None


def _rows_of_a_part(uses: list[_Use]) -> tuple[int, int]:
    """The length and number of the stretches of the first dimension, if each part keeps to its own."""
    owner, split = _owner(uses), uses[0].stage.split
    return (owner.share, split.parts) if split and owner and owner.dimension == 0 else (0, 1)


def _rows_of_a_chunk(uses: list[_Use]) -> tuple[int, int]:
    """The length and number of the chunks, if no stage outside their run needs the rows."""
    first, chunks = uses[0], uses[0].stage.chunks
    has_rows = any(axis.is_batch for axis in first.access.axes)
    if chunks and has_rows and first.turns == uses[-1].turns:
        return chunks.rows, chunks.count
    return 0, 1


def _uses(schedule: Schedule) -> dict[Buffer, list[_Use]]:
    """Every use of each buffer that needs a place. The buffers are in the order of their first use."""
    uses: dict[Buffer, list[_Use]] = defaultdict(list)
    for turn, (stage, phases, turns) in enumerate(_when(schedule)):
        for is_write, accesses in ((False, stage.nest.reads()), (True, stage.nest.writes())):
            for access in accesses:
                if access.buffer.space in ("state", "prepared", "scratch"):
                    uses[access.buffer].append(_Use(stage, access, is_write, phases, turns, turn))
    return uses


def _when(schedule: Schedule) -> Iterator[tuple[Stage, range, range]]:
    """Yields each stage with its phases and turns."""
    phase = turn = 0
    for segment in (Segment(None, [schedule.preparation]), *schedule.segments):
        whole = range(phase, phase + len(segment.phases)), range(turn, turn + sum(map(len, segment.phases)))
        for stages in segment.phases:
            for run in runs(stages):
                own = whole if segment.loop else (range(phase, phase + 1), range(turn, turn + len(run)))
                yield from ((stage, *own) for stage in run)
                turn += len(run)
            phase += 1


def _padded_shape(buffer: Buffer, uses: list[_Use], lanes: int) -> tuple[int, ...]:
    shape = list(buffer.shape)
    for use in uses:
        if use.is_write:
            shape = [max(size, index.highest + 1) for size, index in zip(shape, use.reached(), strict=True)]
    if len(shape) > 1 and lanes > 1:
        shape[-1] = round_up(shape[-1], lanes)
        # Rows a multiple of 512 bytes apart would crowd into a few sets of the cache.
        if shape[-1] * buffer.dtype.size % 512 == 0:
            shape[-1] += CACHE_LINE // buffer.dtype.size
    return tuple(shape)


class _Allocator:
    """Allocates by first fit, for requests that come in the order of their first use."""

    def __init__(self) -> None:
        self.size = 0
        self._taken: list[tuple[int, int, float]] = []

    def take(self, size: int, first: int, last: float) -> int:
        self._taken = sorted(block for block in self._taken if block[2] >= first)
        offset = 0
        for start, stop, _ in self._taken:
            if start - offset >= size:
                break
            offset = stop
        self._taken.append((offset, offset + size, last))
        self.size = max(self.size, offset + size)
        return offset
