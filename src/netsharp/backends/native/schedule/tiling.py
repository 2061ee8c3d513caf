"""Tiling: the width of each stage's register tile, and the panels that its operands are packed in."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from math import prod

from netsharp.backends.native import cost_model
from netsharp.backends.native.ir.index import Axis, Index
from netsharp.backends.native.ir.layout import Panels
from netsharp.backends.native.ir.nests import Buffer, Load, Nest
from netsharp.backends.native.ir.stages import WIDEST_SINGLE_ROW, Stage, vector_operands
from netsharp.backends.native.request import Request
from netsharp.llvm.sizes import ceil_div, round_up

WIDEST_BLOCKED_BYTES = 448
"""Sixty-four rows of a panel this wide, and the sums beside them, fit in the L1 cache."""


def tile(
    stages: Mapping[Nest, Sequence[Stage]], request: Request
) -> tuple[dict[Nest, list[Stage]], dict[Buffer, Panels]]:
    """Sets the width of each stage's tile, and says which buffers are packed in panels for those tiles."""
    tiler = _Tiler([stage for own in stages.values() for stage in own], request)
    return {nest: list(map(tiler.tile, own)) for nest, own in stages.items()}, tiler.panels


def tiled(stage: Stage, request: Request) -> Stage:
    """The stage with the tile width that is best for it alone."""
    if not stage.has_tile:
        return stage
    assert stage.vector_axis
    reduction, width = stage.nest.reduction, stage.span(stage.vector_axis) // stage.lanes
    if not reduction:
        most = WIDEST_SINGLE_ROW if stage.skip else 5 if cost_model.epilogue_cycles(stage) < 8 else 1
    elif not cost_model.is_product(stage):
        most = 4
    elif stage.skip and any(index.divides(stage.vector_axis) for index in _vector_indices(stage)):
        # Starting a scan costs as much as several terms, so take all the registers that there are.
        widths = range(min(width, request.target.registers - 3), 0, -1)
        return replace(stage, vectors=next((w for w in widths if _has_fixed_offsets(stage, w)), widths[0]))
    elif stage.is_blocked and not stage.nest.scatters:  # a scatter's windows overlap, and so take less cache
        most = min(WIDEST_SINGLE_ROW, WIDEST_BLOCKED_BYTES // (reduction.term.dtype.size * stage.lanes))
    elif stage.skip:
        most = WIDEST_SINGLE_ROW
    elif not stage.row_axis:
        # In threes or fours, so that the weights' gradient can have tall tiles in the same panels.
        even = ceil_div(width, ceil_div(width, WIDEST_SINGLE_ROW))
        return replace(stage, vectors=even if even == width or even % 4 == 0 else round_up(even, 3))
    else:
        rows, terms = stage.span(stage.row_axis), prod(map(stage.span, reduction.axes))
        best = cost_model.best_vectors(rows, width, terms, request.target.registers)
        vectors = request.heuristics.choose(
            "tile width", (rows, width), best, lambda: range(1, min(width, 5) + 1)
        )
        return replace(stage, vectors=vectors)
    return replace(stage, vectors=ceil_div(width, ceil_div(width, most)))


def _vector_indices(stage: Stage) -> list[Index]:
    return [index for load in vector_operands(stage.nest) for index in load.indices]


def _has_fixed_offsets(stage: Stage, vectors: int) -> bool:
    """Whether the vectors of every tile of this width are the same distances apart."""
    axis, size = stage.nest.axes[-1], vectors * stage.lanes
    tile, column = Axis("tile", ceil_div(axis.extent, size)), Axis("column", size)
    tiled_axis = Index.of(tile) * size + Index.of(column)
    indices = _vector_indices(stage)
    moved = [
        index.substituted(lambda atom: tiled_axis if atom == axis else Index.of(atom)) for index in indices
    ]
    return not any({tile, column} <= set(atom.axes()) for index in moved for atom in index.terms)


class _Tiler:
    """Tiles stages in order. The first product to stream a matrix sets its panels, and later ones follow."""

    def __init__(self, stages: Sequence[Stage], request: Request) -> None:
        self.panels: dict[Buffer, Panels] = {}
        self._request = request
        self._accesses: Counter[Buffer] = Counter()
        self._unaligned: set[Buffer] = set()
        self._updated_with: dict[Buffer, list[Buffer]] = {}
        for stage in stages:
            accesses = stage.nest.reads() + stage.nest.writes()
            self._accesses.update({access.buffer for access in accesses})
            for access in accesses:
                if not any(access.indices[-1] == Index.of(a) and not a.is_batch for a in access.axes):
                    self._unaligned.add(access.buffer)
            state = [place.buffer for place in stage.nest.writes() if place.buffer.space == "state"]
            self._updated_with |= dict.fromkeys(state, state)

    def tile(self, stage: Stage) -> Stage:
        stage = tiled(stage, self._request)
        if not stage.has_tile:
            return stage
        if not stage.nest.is_block and (panels := self._panels_along(stage)):
            stage = self._within(panels, stage)
        if cost_model.is_product(stage):
            for load in filter(self._suits_panels, vector_operands(stage.nest)):
                if load.indices[-1] == stage.nest.point[-1]:  # or else its vectors are gathered
                    self._keep_in_panels(load, stage)
        return stage

    def _within(self, panels: Panels, stage: Stage) -> Stage:
        """The stage with tiles that never straddle two panels. One row's wide panels hold several tiles."""
        width = min(stage.span(stage.nest.axes[-1]), panels.width) // stage.lanes
        if not (cost_model.is_product(stage) and stage.row_axis and not stage.skip):
            return replace(stage, vectors=width)
        options = [replace(stage, vectors=n) for n in range(width, 0, -1) if width % n == 0]
        return min(
            options, key=lambda option: cost_model.stage_cycles(option, self._request.target.registers)
        )

    def _panels_along(self, stage: Stage) -> Panels | None:
        for access in stage.nest.reads() + stage.nest.writes():
            panels = self.panels.get(access.buffer)
            if panels and access.indices[-1] == stage.nest.point[-1]:
                return panels
        return None

    def _suits_panels(self, load: Load) -> bool:
        """Whether the operand can lie in panels, as weights and copies for one product can."""
        buffer = load.buffer
        aligned = len(load.indices) > 1 and buffer not in self._unaligned
        return aligned and (buffer.space == "state" or self._accesses[buffer] == 2)

    def _keep_in_panels(self, load: Load, stage: Stage) -> None:
        buffer, stacks = load.buffer, [Index.of(axis) for axis in stage.nest.axes]
        stacked = len(list(takewhile(stacks.__contains__, load.indices[:-1])))
        panels = Panels(stage.span(stage.nest.axes[-1]), stage.vectors * stage.lanes, stacked)
        panels = self.panels.setdefault(buffer, panels)
        # A weight's moments are updated with it, point for point, so they are laid out like it.
        for moment in self._updated_with.get(buffer, []):
            self.panels.setdefault(moment, panels)
